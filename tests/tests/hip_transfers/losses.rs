//! Transfers that wait for the default stream, when their endpoint ends.

use ucxide::{Memory, Request};
use ucxide_tests::Job;
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::cuda::{DefaultStream, DriverContext};

use crate::foreign::LONG;

fn pair() -> Job {
    Job::pair().over("sm").also("hip")
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_receive_fails_with_its_sender_while_the_stream_is_stuck_and_so_does_the_one_behind_it() {
    pair().run(|rank| {
        DriverContext::primary(0);
        let (endpoint, buffer) = (rank.endpoint(), |length| zeros(rank, Memory::HIP, length));
        carry(rank, 0, 1, &mut buffer(LONG));
        if rank.index() == 0 {
            rank.barrier();
            let _sends: [Request<_>; 2] = [LONG, 8].map(|it| endpoint.start_send(7, vec![1; it]));
            endpoint.send(8, &[]).unwrap();
            return rank.barrier();
        }
        let (sinks, stall) = ([LONG, 8].map(buffer), DefaultStream::stall());
        let [lost, behind] = sinks.map(|sink| endpoint.start_recv(7, sink));
        rank.barrier();
        endpoint.recv(8, &mut []).unwrap();
        rank.kill(0);
        let _buffer = lost.wait().unwrap_err();
        stall.end();
        behind.wait().unwrap_err();
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_put_that_waits_for_the_stream_is_not_written_after_an_abort() {
    pair().run(|rank| {
        DriverContext::primary(0);
        let (endpoint, (region, key)) =
            (rank.endpoint(), expose(rank, zeros(rank, Memory::HIP, 8)));
        endpoint.get(&mut [0; 8], &key).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            rank.barrier();
            let put = endpoint.start_put(vec![1; 8], &key);
            endpoint.send(8, &[]).unwrap();
            return drop(put.wait().unwrap_err());
        }
        let stall = DefaultStream::stall();
        rank.barrier();
        endpoint.recv(8, &mut []).unwrap();
        endpoint.abort();
        stall.end();
        DefaultStream::synchronize();
        (0..100).for_each(|_| _ = rank.worker().progress());
        assert_eq!(contents(&region), [0; 8]);
    });
}
