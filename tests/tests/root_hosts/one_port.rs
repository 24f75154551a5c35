//! Whoever reaches a listener is connected, and any address of a host leads to its workers.

use std::net::TcpStream;
use std::time::Duration;

use ucxide::{Address, ConnectOptions, Endpoint, ErrorKind};
use ucxide_tests::{Job, Rank, network, pattern};

const LONG: usize = 4 << 20;

fn pair(transports: &str) -> Job {
    network::apart(Job::pair().over(transports)).set("UCX_TCP_AF_PRIO", "inet")
}

/// Swaps long messages, and gives the transport.
fn converse(rank: &Rank, peer: &Endpoint) -> String {
    let send = peer.start_send(1, pattern::bytes(rank.index() as u64, LONG));
    pattern::check(rank.peer() as u64, &peer.recv_vec(1, LONG).unwrap().0);
    send.wait().unwrap();
    rank.worker().statistics().unwrap().endpoints[0].transport.clone().unwrap()
}

/// Rank 0 listens at `inside`, and rank 1 calls `outside`.
fn meet(rank: &Rank, inside: &str, outside: &str) -> Endpoint {
    let listener = (rank.index() == 0).then(|| rank.worker().listen(inside).unwrap());
    rank.barrier();
    listener.map_or_else(|| rank.worker().connect_to(outside), |it| it.accept()).unwrap()
}

fn publish(rank: &Rank) {
    network::join(rank);
    if rank.index() == 0 {
        network::add_bridge(rank, "172.17.0.2/16");
        network::publish("10.0.0.1:30443", "172.17.0.2:7000");
    } else {
        network::add_default_route();
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_port_that_is_published_under_another_address_and_number_is_enough() {
    for inside in ["0.0.0.0:7000", "172.17.0.2:7000"] {
        pair("tcp").run(|rank| {
            publish(rank);
            let peer = meet(rank, inside, "10.0.0.1:30443");
            assert_eq!(converse(rank, &peer), "tcp");
            assert!(rank.index() == 0 || peer.peer_addr() == "10.0.0.1:30443".parse().ok());
            rank.barrier();
        });
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn containers_of_one_host_get_the_best_path_that_works_through_a_published_port() {
    for (is_other_user, transport) in [(false, "shm"), (true, "tcp")] {
        let command = "unshare --net --mount --ipc";
        pair("all").within(0, command).within(1, command).run(|rank| {
            publish(rank);
            // SAFETY: it takes no pointer.
            assert!(!is_other_user || unsafe { libc::setuid(60_000 + rank.index() as u32) } == 0);
            assert_eq!(converse(rank, &meet(rank, "0.0.0.0:7000", "10.0.0.1:30443")), transport);
            rank.barrier();
        });
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_firewall_that_drops_all_else_lets_a_listeners_clients_in_and_others_learn_what_was_tried() {
    pair("tcp").set("UCX_CONNECT_TIMEOUT", "3s").run(|rank| {
        network::join(rank);
        if rank.index() == 0 {
            network::allow_only(7000);
        }
        let other = rank.context().worker().unwrap();
        let address = rank.addresses(&other).swap_remove(0);
        converse(rank, &meet(rank, "0.0.0.0:7000", "10.0.0.1:7000"));
        if rank.index() == 1 {
            let text = other.connect(&address).unwrap().flush().unwrap_err().to_string();
            assert!(text.contains("(10.0.0.1:") && text.contains("firewall"), "{text}");
            let options = ConnectOptions::default().timeout(Duration::from_secs(1));
            let error = other.connect_to_with("10.0.0.1:7001", options).unwrap_err();
            assert!(
                error.kind() == ErrorKind::TimedOut && error.to_string().contains(":7001"),
                "{error}"
            );
        }
        rank.barrier();
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_client_whose_socket_a_crowd_has_displaced_calls_the_published_port_again() {
    pair("tcp").run(|rank| {
        publish(rank);
        let listener =
            (rank.index() == 0).then(|| rank.worker().listen("172.17.0.2:7000").unwrap());
        rank.barrier();
        // The listener stays open, since the client may be accepted before the whole crowd has called.
        let peer = listener.as_ref().map(|it| it.accept().unwrap()).unwrap_or_else(|| {
            let connecting =
                rank.worker().start_connect_to("10.0.0.1:30443", ConnectOptions::default());
            // Its socket waits while the private address is tried.
            let _crowd: Vec<_> =
                (0..400).map(|_| TcpStream::connect("10.0.0.1:30443").unwrap()).collect();
            tokio::runtime::Builder::new_current_thread()
                .build()
                .unwrap()
                .block_on(connecting)
                .unwrap()
        });
        converse(rank, &peer);
        rank.barrier();
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_fortieth_address_leads_to_a_worker_even_if_both_hosts_got_it_late() {
    pair("tcp").run(|rank| {
        network::join(rank);
        rank.worker();
        if rank.index() == 0 {
            (1..=40).for_each(|subnet| network::add_address(&format!("10.{subnet}.0.1/24")));
            network::cut();
            network::allow_address("10.40.0.1");
        } else {
            network::add_address("10.40.0.2/24");
        }
        let address: Address = rank.addresses(rank.worker()).swap_remove(0);
        if rank.index() == 1 {
            let peer = rank.worker().connect(&address).unwrap();
            peer.flush().unwrap();
            assert_eq!(peer.peer_addr().unwrap().ip().to_string(), "10.40.0.1");
        }
        rank.barrier();
    });
}
