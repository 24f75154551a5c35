//! A GPU that stops working ends its transfers, and keeps the memory that it may still touch.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ucxide::{Context, ErrorKind, Memory};
use ucxide_tests::cuda::simulator::{fail, hold};
use ucxide_tests::cuda::trial::zeros;
use ucxide_tests::cuda::{Allocation, DriverContext, Kind};
use ucxide_tests::pattern;

use crate::{LONG, over_shm, pair};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_copy_that_times_out_fails_both_sides_and_keeps_its_buffer_until_it_ends() {
    pair().set("UCX_STAGING_TIMEOUT", "200ms").sides(
        |rank| {
            DriverContext::primary(0);
            // No peer can map pool memory, so it is this side that copies.
            let (allocation, owner) = (Allocation::new(Kind::Pool, LONG), Arc::new(()));
            let foreign = allocation.foreign().owner(Arc::clone(&owner));
            // SAFETY: the allocation is kept until the owner has been dropped.
            let buffer = unsafe { rank.context().adopt(foreign) }.unwrap();
            hold(true);
            let failure = rank.endpoint().start_send(0, buffer).wait().unwrap_err();
            assert_eq!(failure.error().kind(), ErrorKind::TimedOut, "{failure}");
            assert!(failure.to_string().contains("UCX_STAGING_TIMEOUT"), "{failure}");
            assert!(failure.into_buffer().is_none());
            rank.barrier();
            assert_eq!(Arc::strong_count(&owner), 2);
            hold(false);
            rank.until(|| Arc::strong_count(&owner) == 1);
        },
        |rank| {
            let failure = rank.endpoint().start_recv(0, vec![0; LONG]).wait().unwrap_err();
            assert!(failure.to_string().contains("UCX_STAGING_TIMEOUT"), "{failure}");
            rank.barrier();
        },
    );
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_time_out_may_be_24_hours_but_not_25() {
    let job = |value| pair().once().set("UCX_STAGING_TIMEOUT", value).unconnected();
    job("24h").run(|_| drop(Context::new().unwrap()));
    job("25h").run(|_| {
        let error = Context::new().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Setting);
        for words in ["UCX_STAGING_TIMEOUT", "24 hours"] {
            assert!(error.to_string().contains(words), "{error}");
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn eager_messages_into_gpu_memory_hold_up_no_others_and_outlast_their_sender() {
    const SHORT: usize = 1000;
    pair().sides(
        |rank| {
            rank.endpoint().send(0, &pattern::bytes(0, SHORT)).unwrap();
            rank.barrier();
            (1..=20)
                .for_each(|tag| rank.endpoint().send(tag, &pattern::bytes(tag, SHORT)).unwrap());
            rank.endpoint().close().unwrap();
        },
        |rank| {
            let sink = || rank.context().allocate(Memory::CUDA, SHORT).unwrap();
            let receive = |tag| rank.endpoint().start_recv(tag, sink());
            receive(0).wait().unwrap();
            let mut receives: Vec<_> = (1..=20).map(receive).collect();
            let never_sent = rank.endpoint().start_recv(21, Vec::new());
            hold(true);
            rank.barrier();
            assert_eq!(never_sent.wait().unwrap_err().error().kind(), ErrorKind::Closed);
            assert!(!receives.iter_mut().any(|receive| receive.test()));
            hold(false);
            for (tag, receive) in (1..).zip(receives) {
                pattern::check_buffer(tag, &receive.wait().unwrap().0);
            }
        },
    );
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_query_or_a_wait_that_fails_is_not_taken_for_the_end_of_a_copy() {
    const REFUSED_BY_A_CAPTURE: usize = 900;
    const UNKNOWN: usize = 999;
    let failures = [
        (c"cuEventQuery", REFUSED_BY_A_CAPTURE, 50),
        (c"cuEventQuery", UNKNOWN, 1),
        (c"cuStreamSynchronize", REFUSED_BY_A_CAPTURE, -1),
        (c"cuStreamSynchronize", UNKNOWN, 1),
    ];
    over_shm().run(|rank| {
        // No peer can map pool memory, so it is this side that copies.
        let mut buffer = zeros(rank, Memory::CUDA.with_kind(ucxide::MemoryKind::POOL), LONG);
        for (seed, (function, status, times)) in (1..).zip(failures) {
            if rank.index() == 1 {
                rank.endpoint().send(seed, &pattern::bytes(seed, LONG)).unwrap();
                continue;
            }
            fail(function, status, times);
            hold(true);
            let releaser = thread::spawn(|| {
                thread::sleep(Duration::from_millis(30));
                hold(false);
            });
            // The first polls an event, and the second waits for a stream.
            if function == c"cuEventQuery" {
                rank.endpoint().recv(seed, &mut buffer).unwrap();
            } else {
                buffer.write(0, &pattern::bytes(seed, LONG)).unwrap();
                rank.endpoint().recv(seed, &mut vec![0; LONG]).unwrap();
            }
            pattern::check_buffer(seed, &buffer);
            releaser.join().unwrap();
            fail(function, 0, 0);
        }
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}
