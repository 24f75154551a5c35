//! Each AMD GPU has a default stream, and a thread that has chosen no GPU is on the first.

use std::thread;

use ucxide::Memory;
use ucxide_tests::Job;
use ucxide_tests::cuda::simulator::live;
use ucxide_tests::cuda::trial::{carry, expose, send_after_default_stream, zeros};
use ucxide_tests::cuda::{DefaultStream, DriverContext, Stream};

use crate::foreign::LONG;

/// Two processes whose transfers wait only for what they are told to.
fn unordered() -> Job {
    Job::pair().over("sm").also("hip").set("UCX_HIP_COPY_SYNC_MEMOPS", "n")
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_thread_that_has_chosen_no_gpu_follows_the_buffers_and_leaves_the_first_alone() {
    unordered().run(|rank| {
        let (second, endpoint) = (DriverContext::primary(1), rank.endpoint());
        let buffer = || zeros(rank, Memory::HIP.on_device(1), LONG);
        for handle in 0..3 {
            send_after_default_stream(rank, second, None, handle, buffer());
        }
        let stream = Stream::create();
        // SAFETY: the stream outlives the call.
        let source = unsafe { stream.then(true, buffer()) };
        let send = thread::scope(|scope| scope.spawn(|| endpoint.start_send(0, source)).join());
        endpoint.recv(0, &mut buffer()).unwrap();
        send.unwrap().wait().unwrap();
        assert_eq!(live(c"contexts"), 1, "the first GPU was used too");
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn without_sync_memops_nothing_waits_for_the_default_stream_or_for_a_regions_owner() {
    unordered().set("UCX_SERVICE_THREAD", "n").run(|rank| {
        DriverContext::primary(0);
        let mut buffer = zeros(rank, Memory::HIP, LONG);
        let (_region, key) = expose(rank, zeros(rank, Memory::HIP, LONG));
        rank.endpoint().get(&mut buffer, &key).unwrap();
        carry(rank, 0, 1, &mut buffer);
        let stall = DefaultStream::stall();
        carry(rank, 0, 2, &mut buffer);
        if rank.index() == 0 {
            rank.endpoint().get(&mut buffer, &key).unwrap();
        }
        rank.passive_barrier();
        stall.end();
    });
}
