//! Transfers while the application captures a graph.

use ucxide::{Blocks, Context, ErrorKind, Memory};
use ucxide_tests::cuda::trial::{carry, contents, expose, warnings, zeros};
use ucxide_tests::cuda::{Allocation, Capture, DriverContext, Kind, Stream};
use ucxide_tests::machine::gpu;
use ucxide_tests::{Job, Rank, pattern};

use crate::{LONG, matrix, one_process, over_each, over_shm, pair};

/// Allocates, adopts, pins, maps, loads the kernel, copies, follows a stream, and frees. If that is
/// a process's first use of the GPU, it makes every kind of driver call that Ucxide has.
fn use_everything(rank: &Rank, foreign: &Allocation, other: &Stream) {
    let endpoint = rank.endpoint();
    for memory in matrix::memories(rank) {
        for length in [9, LONG] {
            let mut buffer = zeros(rank, if rank.index() == 0 { memory } else { gpu() }, length);
            for from in [0, 1] {
                carry(rank, from, 1 + from as u64, &mut buffer);
            }
        }
    }

    // SAFETY: the caller keeps the allocation.
    let (region, key) = expose(rank, unsafe { foreign.lend(rank.context()) });
    if rank.index() == 0 {
        let source = pattern::buffer(rank.context(), gpu(), 3, LONG);
        // SAFETY: the stream outlives the call.
        endpoint.put(&unsafe { other.then(false, source) }, &key).unwrap();
        let (mut local, mut remote) = (Blocks::new(), Blocks::new());
        for offset in (0..LONG).step_by(LONG / 64).rev() {
            local.push(&region, offset, LONG / 64).unwrap();
            remote.push(&key, offset, LONG / 64).unwrap();
        }
        endpoint.get(&mut local, &remote).unwrap();
    }
    rank.barrier();
    pattern::check(3, &contents(&region));
    assert_eq!((endpoint.counters().fallbacks, warnings(rank)), (0, vec![]));
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_capture_on_another_thread_and_every_kind_of_transfer_both_succeed() {
    over_each(pair(true), |rank| {
        DriverContext::primary(0);
        // Beside a blocking stream's capture, the default stream may not be used either.
        let captured = if rank.index() == 0 { Stream::create() } else { Stream::blocking() };
        let (foreign, other) = (Allocation::new(Kind::Device, LONG), Stream::create());
        Capture::on_another_thread(&captured, || use_everything(rank, &foreign, &other));
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn the_capturing_thread_itself_can_transfer() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let captured = if rank.index() == 0 { Stream::blocking() } else { Stream::create() };
        let (foreign, other) = (Allocation::new(Kind::Device, LONG), Stream::create());
        Capture::on_this_thread(&captured, || use_everything(rank, &foreign, &other));
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_whole_context_can_open_transfer_and_close_during_a_capture() {
    Job::new(1).over("all").unconnected().run(|rank| {
        DriverContext::primary(0);
        for captured in [Stream::create(), Stream::blocking()] {
            Capture::on_another_thread(&captured, || {
                let context = Context::new().unwrap();
                let (memories, worker) = (matrix::memories(rank), context.worker().unwrap());
                one_process::move_every_pair(&memories, [&context; 2], &worker, &worker);
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn following_captured_work_is_refused_and_leaves_the_capture_valid() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let (captured, other) = (Stream::create(), Stream::create());
        for (by_event, memory) in [(false, gpu()), (true, gpu()), (true, Memory::HEAP)] {
            let (buffer, endpoint) = (zeros(rank, memory, 8), rank.endpoint());
            Capture::on_this_thread(&captured, || {
                // SAFETY: the streams outlive the calls.
                let error = endpoint.send(0, &unsafe { captured.then(by_event, &buffer) });
                let error = error.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
                assert!(error.to_string().contains("graph"), "{error}");
                let receive = endpoint.start_recv(1, vec![7; 8]);
                // SAFETY: as above.
                endpoint.send(1, &unsafe { other.then(by_event, &buffer) }).unwrap();
                assert_eq!(receive.wait().unwrap().0, [0; 8]);
            });
        }
    });
}
