//! Connecting by host and port.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use ucxide::{ErrorKind, Listener};
use ucxide_tests::{Job, Rank, pattern, usage};

use crate::fixture::*;

pub fn publish(rank: &Rank, listener: Listener) -> Listener {
    for other in 1..rank.count() {
        rank.tell(other, listener.local_addr().to_string().as_bytes());
    }
    listener
}

pub fn hear_port(rank: &Rank) -> String {
    String::from_utf8(rank.hear(0)).unwrap()
}

fn serves_clients_at(host: &str) {
    Job::new(3).unconnected().sides(
        |rank| {
            let listener = publish(rank, rank.worker().listen(host).unwrap());
            let clients = [0; 2].map(|_| listener.accept().unwrap());
            drop(listener);
            for client in clients {
                let (bytes, _) = client.start_recv(1, vec![0; LONG]).wait().unwrap();
                client.send(2, &bytes).unwrap();
            }
        },
        |rank| {
            let server = rank.worker().connect_to(hear_port(rank)).unwrap();
            let seed = rank.index() as u64;
            server.send(1, &pattern::bytes(seed, LONG)).unwrap();
            pattern::check(seed, &server.start_recv(2, vec![0; LONG]).wait().unwrap().0);
        },
    );
}

#[test]
fn a_listener_serves_clients_over_ipv4() {
    serves_clients_at("127.0.0.1:0");
}

#[test]
fn a_listener_serves_clients_over_ipv6_or_says_that_the_machine_has_none() {
    if TcpListener::bind("[::1]:0").is_ok() {
        return serves_clients_at("[::1]:0");
    }
    Job::new(1).once().run(|rank| {
        assert_mentions(&rank.worker().listen("[::1]:0").unwrap_err().to_string(), &["[::1]"]);
    });
}

#[test]
fn a_worker_that_only_dials_listens_nowhere_and_one_on_loopback_only_there() {
    Job::pair().unconnected().sides(
        |rank| {
            let listener = publish(rank, rank.worker().listen("127.0.0.1:0").unwrap());
            listener.accept().unwrap().recv(1, &mut [0]).unwrap();
            let sockets = usage::listening_sockets();
            assert!(sockets.iter().all(|socket| socket.ip().is_loopback()), "{sockets:?}");
        },
        |rank| {
            rank.worker().connect_to(hear_port(rank)).unwrap().send(1, b"x").unwrap();
            assert_eq!(usage::listening_sockets(), []);
        },
    );
}

#[test]
fn only_a_client_with_the_secret_is_accepted() {
    Job::pair().unconnected().sides(
        |rank| {
            let listener = rank.worker().listen_with_secret("127.0.0.1:0", b"sesame").unwrap();
            let listener = publish(rank, listener);
            let mut accept = listener.start_accept();
            rank.barrier();
            assert!(!accept.test());
            rank.barrier();
            accept.wait().unwrap().send(1, &[5]).unwrap();
        },
        |rank| {
            let (worker, port) = (rank.worker(), hear_port(rank));
            fails(worker.connect_to(&port), ErrorKind::Forbidden);
            fails(worker.connect_to_with_secret(&port, b"barley"), ErrorKind::Forbidden);
            TcpStream::connect(&port).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            rank.barrier();
            rank.barrier();
            let server = worker.connect_to_with_secret(&port, b"sesame").unwrap();
            assert_eq!(server.start_recv(1, vec![0]).wait().unwrap().0, [5]);
        },
    );
}

#[test]
fn ports_that_are_taken_silent_or_misspelt_give_errors() {
    Job::new(1).once().set("UCX_CONNECT_TIMEOUT", "100ms").run(|rank| {
        let (worker, silent) = (rank.worker(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = silent.local_addr().unwrap();
        assert_mentions(&worker.listen(port).unwrap_err().to_string(), &[&port.to_string()]);
        let text = fails(worker.connect_to(port), ErrorKind::Unreachable);
        assert_mentions(&text, &["UCX_CONNECT_TIMEOUT"]);
        assert_mentions(&fails(worker.connect_to("127.0.0.1"), ErrorKind::InvalidInput), &["port"]);
    });
}

#[test]
fn an_accept_ends_when_it_is_cancelled_or_its_listener_is_dropped() {
    Job::new(1).once().run(|rank| {
        let listener = rank.worker().listen("127.0.0.1:0").unwrap();
        let (mut cancelled, orphaned) = (listener.start_accept(), listener.start_accept());
        cancelled.cancel();
        fails(cancelled.wait(), ErrorKind::Cancelled);
        drop(listener);
        fails(orphaned.wait(), ErrorKind::Closed);
    });
}
