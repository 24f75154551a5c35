//! Links between hosts that are cut, or that lead to the wrong one.

use std::time::Duration;

use ucxide::ErrorKind;
use ucxide_tests::loss::{Fault, Loss};
use ucxide_tests::{Job, machine, network, pattern};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_cut_link_ends_every_request_and_the_two_reconnect_once_it_is_mended() {
    for transports in ["tcp", "tcp,cma"] {
        for loss in Loss::both_ways(machine::time(Duration::from_secs(10))) {
            let job = Job::pair().over(transports).set("UCX_KEEPALIVE_INTERVAL", "100ms");
            loss.run(job.set("UCX_KEEPALIVE_TIMEOUT", "2s"), Fault::Cut);
        }
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_worker_behind_the_same_bridge_address_and_port_is_never_taken_for_the_peer() {
    network::apart(Job::pair().over("tcp")).set("UCX_TCP_PORT_RANGE", "7000-7001").run(|rank| {
        network::add_bridge(rank, "172.17.0.1/16");
        // With no cable yet, each address leads only to this host's worker at the same port.
        let near = rank.context().worker().unwrap();
        let address = rank.addresses(&near).swap_remove(rank.peer());
        let error = rank
            .worker()
            .connect(&address)
            .and_then(|endpoint| endpoint.send(1, &[1]))
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
        assert!(near.probe(1).unwrap().is_none());
    });
    network::apart(Job::pair().over("tcp")).set("UCX_TCP_PORT_RANGE", "7000-7001").run(|rank| {
        network::add_bridge(rank, "172.17.0.1/16");
        network::join(rank);
        let near = rank.context().worker().unwrap();
        let address = rank.addresses(&near).swap_remove(rank.peer());
        let send = rank
            .worker()
            .connect(&address)
            .unwrap()
            .start_send(1, pattern::bytes(rank.index() as u64, 1 << 20));
        pattern::check(rank.peer() as u64, &near.start_recv(1, vec![0; 1 << 20]).wait().unwrap().0);
        send.wait().unwrap();
    });
}
