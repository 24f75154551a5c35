//! Memory that Ucxide allocated, between two processes.

use std::time::Duration;

use ucxide::{ErrorKind, Memory};
use ucxide_tests::cuda::trial::{carry, expose, zeros};
use ucxide_tests::{Job, pattern};

use crate::foreign::{LONG, imports};

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn memory_of_one_device_reaches_another_with_and_without_ipc() {
    for (transports, is_mapped) in [("hip", true), ("hip_copy", false)] {
        Job::pair().over("sm").also(transports).run(|rank| {
            let mut buffer = zeros(rank, Memory::HIP.on_device(rank.index() as u32), LONG);
            for from in [0, 1] {
                let protocol = carry(rank, from, 1 + from as u64, &mut buffer);
                assert_eq!(protocol.starts_with("mapped"), is_mapped, "by {protocol}");
            }
            assert_eq!(rank.endpoint().counters().fallbacks, 0);
        });
    }
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn cancelled_requests_give_back_an_exported_buffer_that_still_works() {
    Job::pair().over("sm").also("hip").run(|rank| {
        let (endpoint, mut buffer) = (rank.endpoint(), zeros(rank, Memory::HIP, LONG));
        assert!(carry(rank, 0, 1, &mut buffer).starts_with("mapped"));

        let mut receive = endpoint.start_recv(2, buffer);
        receive.cancel();
        let mut send = endpoint.start_send(3, receive.wait().unwrap_err().into_buffer().unwrap());
        assert!(!send.wait_for(Duration::from_millis(10)));
        send.cancel();
        let failure = send.wait().unwrap_err();
        assert_eq!(failure.error().kind(), ErrorKind::Cancelled);
        let mut buffer = failure.into_buffer().unwrap();
        pattern::check_buffer(1, &buffer);

        rank.barrier();
        carry(rank, 1, 4, &mut buffer);
        assert!(endpoint.probe(3).unwrap().is_none());
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_peer_closes_its_mapping_of_a_region_that_is_dropped() {
    Job::pair().over("sm").also("hip").run(|rank| {
        let seed = rank.index() as u64;
        let (region, key) = expose(rank, pattern::buffer(rank.context(), Memory::HIP, seed, LONG));
        let mut sink = zeros(rank, Memory::HIP, LONG);
        rank.endpoint().get(&mut sink, &key).unwrap();
        pattern::check_buffer(rank.peer() as u64, &sink);
        assert_ne!(imports(), 0, "nothing was mapped");
        rank.barrier();
        drop((region, sink));
        rank.until(|| imports() == 0);
    });
}
