//! Transfers that follow the application's GPU work, and sleeping while a GPU works.

use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};
use ucxide::{Buffer, Owned, Request, Tags, Wakeup};
use ucxide_tests::cuda::trial::{carry, contents, expose, unmappable, zeros};
use ucxide_tests::cuda::{DriverContext, Stall, Stream};
use ucxide_tests::machine::gpu;
use ucxide_tests::{Rank, pattern};

use crate::{LONG, over_each, over_shm, pair};

/// Long enough for a transfer that does not wait to show itself.
const GLANCE: Duration = Duration::from_millis(30);

/// Holds `stream` up, with a copy of `source` to `buffer` queued behind.
fn write_late(stream: &Stream, buffer: &Buffer, source: &Buffer) -> Stall {
    let stall = stream.stall();
    // SAFETY: each test keeps both until a transfer that follows the copy has ended.
    unsafe { stream.copy(buffer, source) };
    stall
}

/// Runs `case` for a short and a long transfer, by stream and by event, with three GPU buffers that
/// hold the patterns of seeds 0, 2 and 1.
fn for_each_way(case: impl Fn(&Rank, &Stream, bool, [Buffer; 2], &Buffer)) {
    over_each(pair(true), |rank| {
        DriverContext::primary(0);
        // A driver may wait for every stream before it frees or unmaps, so all buffers share one
        // allocation that outlives the stalls.
        let (stream, mut arena) = (Stream::create(), zeros(rank, gpu(), 8 * LONG));
        for (length, by_event) in [(8, false), (8, true), (LONG, false), (LONG, true)] {
            eprintln!("{length} bytes, by event: {by_event}");
            let [mut buffer, written, other] = [0, 1, 2].map(|seed| {
                let mut view = arena.split_off(arena.len() - length).unwrap();
                view.write(0, &pattern::bytes(seed, length)).map(|()| view).unwrap()
            });
            // The same goes for the pinning and mapping that a first transfer does.
            carry(rank, 0, 0, &mut buffer);
            case(rank, &stream, by_event, [buffer, other], &written);
            rank.barrier();
        }
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_send_waits_for_the_gpu_and_holds_later_sends_back() {
    for_each_way(|rank, stream, by_event, [mut buffer, _], written| {
        let endpoint = rank.endpoint();
        if rank.index() == 1 {
            rank.barrier();
            assert!(endpoint.probe(Tags::ANY).unwrap().is_none());
            rank.barrier();
            assert_eq!(endpoint.recv(Tags::ANY, &mut buffer).unwrap().tag(), 1);
            pattern::check_buffer(1, &buffer);
            return assert_eq!(endpoint.recv(Tags::ANY, &mut [0]).unwrap().tag(), 2);
        }
        let stall = write_late(stream, &buffer, written);
        // SAFETY: the stream outlives the call.
        let mut first = endpoint.start_send(1, unsafe { stream.then(by_event, buffer) });
        let mut second = endpoint.start_send(2, vec![7]);
        assert!(!first.wait_for(GLANCE) && !second.test());
        rank.barrier();
        rank.barrier();
        stall.end();
        first.wait().unwrap();
        second.wait().unwrap();
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_receive_waits_for_the_gpu_and_keeps_its_place_in_the_order() {
    for_each_way(|rank, stream, by_event, [buffer, other], written| {
        let endpoint = rank.endpoint();
        if rank.index() == 0 {
            rank.barrier();
            let first = endpoint.start_send(0, other);
            endpoint.send(0, &[7]).unwrap();
            return drop(first.wait().unwrap());
        }
        let stall = write_late(stream, &buffer, written);
        // SAFETY: the stream outlives the call.
        let mut first = endpoint.start_recv(0, unsafe { stream.then(by_event, buffer) });
        rank.barrier();
        let mut second = [0];
        endpoint.recv(0, &mut second).unwrap();
        assert!(second == [7] && !first.wait_for(GLANCE));
        stall.end();
        // The GPU wrote first, so the message is what stays.
        pattern::check_buffer(2, &first.wait().unwrap().0.into_inner());
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_put_and_its_notification_wait_for_the_gpu() {
    for_each_way(|rank, stream, by_event, [buffer, other], written| {
        let endpoint = rank.endpoint();
        let (region, key) = expose(rank, other);
        if rank.index() == 1 {
            rank.barrier();
            pattern::check(2, &contents(&region));
            rank.barrier();
            endpoint.recv_active(5).unwrap();
            return pattern::check(1, &contents(&region));
        }
        endpoint.put(&region, &key).unwrap();
        let stall = write_late(stream, &buffer, written);
        // SAFETY: the stream outlives the call.
        let source = unsafe { stream.then(by_event, buffer) };
        let mut put = endpoint.start_put(source, key.at(0).notify(5, &[]));
        assert!(!put.wait_for(GLANCE));
        rank.barrier();
        rank.barrier();
        stall.end();
        put.wait().unwrap();
    });
}

/// Waits as an event loop would, with no timer to make up for a wake-up that is lost.
fn sleep_on<B: Owned, O: ucxide::Output<B>>(wakeup: &mut Wakeup, mut request: Request<B, O>) -> O {
    while !request.test() {
        if wakeup.arm().unwrap() {
            let watchdog = Timespec { tv_sec: 30, tv_nsec: 0 };
            let ready = poll(&mut [PollFd::new(wakeup, PollFlags::IN)], Some(&watchdog));
            assert_ne!(ready, Ok(0), "a wake-up was lost");
        }
    }
    request.wait().unwrap()
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn every_gpu_completion_wakes_a_sleeper() {
    over_each(pair(true).set("UCX_SERVICE_THREAD", "n"), |rank| {
        let (endpoint, mut wakeup) = (rank.endpoint(), rank.worker().wakeup().unwrap());
        // Device memory is mapped, and the other is staged in more pieces than a pipeline holds.
        let staged = unmappable();
        for (memory, length, rounds) in
            [(gpu(), LONG, 100), (staged, LONG, 50), (staged, 20 * LONG, 2)]
        {
            let mut buffer = pattern::buffer(rank.context(), memory, rank.index() as u64, length);
            for round in 0..rounds {
                thread::sleep(Duration::from_micros(round as u64 * 7919 % 400));
                buffer = match round % 2 == rank.index() {
                    true => sleep_on(&mut wakeup, endpoint.start_send(0, buffer)),
                    false => sleep_on(&mut wakeup, endpoint.start_recv(0, buffer)).0,
                };
            }
            pattern::check_buffer(0, &buffer);
            rank.barrier();
        }
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn waiting_for_the_gpu_takes_under_a_hundredth_of_a_core() {
    const WATCHED: Duration = Duration::from_secs(1);
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let (stream, mut buffer) = (Stream::create(), zeros(rank, gpu(), LONG));
        carry(rank, 0, 1, &mut buffer);
        let stall = stream.stall();
        // SAFETY: the stream outlives the call.
        let mut send = rank.endpoint().start_send(0, unsafe { stream.then(false, buffer) });
        assert!(!send.wait_for(GLANCE));
        // What is left of earlier work may spoil some of these.
        let is_quiet = |_| {
            let before = used();
            assert!(!send.wait_for(WATCHED));
            used() - before <= WATCHED / 100
        };
        assert!((0..10).any(is_quiet));
        stall.end();
        let mut bytes = vec![0; LONG];
        rank.endpoint().recv(0, &mut bytes).unwrap();
        pattern::check(1, &bytes);
        send.wait().unwrap();
    });
}
