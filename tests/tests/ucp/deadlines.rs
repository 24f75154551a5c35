//! Time-outs that hold beside a frozen peer, and drops that do not wait for one.

use std::net::TcpListener;
use std::time::Duration;

use ucxide::{Access, ConnectOptions, ErrorKind, Memory, RemoteKey};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;
use crate::listening::{hear_port, publish};

/// A pair in which only the limit under test can end a wait for a frozen peer.
fn pair() -> Job {
    let job = Job::pair().set("UCX_KEEPALIVE_TIMEOUT", "inf").set("UCX_CLOSE_TIMEOUT", "inf");
    job.set("UCX_CONNECT_TIMEOUT", "inf").set("UCX_CANCEL_TIMEOUT", "auto")
}

/// The same, where no byte moves without the peer's help.
fn over_tcp() -> Job {
    pair().over("tcp").set("UCX_NET_DEVICES", "lo")
}

#[test]
fn a_cancelled_send_to_a_frozen_peer_ends_and_says_that_it_may_still_arrive() {
    pair().sides(
        |rank| {
            let endpoint = rank.endpoint();
            endpoint.flush().unwrap();
            rank.freeze(1);
            let mut tagged = endpoint.start_send(1, pattern::bytes(1, LONG));
            let mut active = endpoint.start_send_active(2, &[], pattern::bytes(2, LONG));
            let mut flush = endpoint.start_flush();
            tagged.cancel();
            active.cancel();
            flush.cancel();
            for send in [tagged, active] {
                let failure = send.wait().unwrap_err();
                assert_eq!(failure.error().kind(), ErrorKind::TimedOut);
                assert_mentions(
                    &failure.to_string(),
                    &["may still get it", &endpoint.peer().to_string()],
                );
                assert!(failure.into_buffer().is_none());
            }
            fails(flush.wait(), ErrorKind::TimedOut);
            rank.thaw(1);
            rank.barrier();
            endpoint.flush().unwrap();
            rank.until(|| rank.worker().statistics().unwrap().requests == 0);
        },
        |rank| {
            rank.barrier();
            pattern::check(2, &rank.worker().recv_active(2).unwrap().recv_vec(LONG).unwrap().0);
            assert!(rank.worker().probe(1).unwrap().is_none());
        },
    );
}

#[test]
fn an_overdue_write_and_put_go_on_whole_even_if_they_end_before_their_caller_looks() {
    over_tcp().sides(
        |rank| {
            let (endpoint, key) = (rank.endpoint(), RemoteKey::from_bytes(&rank.hear(1)).unwrap());
            endpoint.flush().unwrap();
            rank.freeze(1);
            let mut write = endpoint.start_write(pattern::bytes(1, LONG));
            let mut put = endpoint.start_put(vec![7; 8], key.at(0).notify(1, &[]));
            write.cancel();
            put.cancel();
            assert!(write.wait_for(patience()) && put.wait_for(patience()));
            rank.thaw(1);
            rank.barrier();
            endpoint.flush().unwrap();
            drop(write);
            fails(put.wait(), ErrorKind::TimedOut);
            endpoint.write(b"!").unwrap();
            endpoint.flush().unwrap();
        },
        |rank| {
            let region = expose(rank, zeros(rank, Memory::HOST, 8), Access::Write);
            rank.barrier();
            let mut bytes = vec![0; LONG + 1];
            rank.endpoint().read_exact(&mut bytes).unwrap();
            pattern::check(1, &bytes[..LONG]);
            rank.endpoint().recv_active(1).unwrap();
            assert_all(&contents(&region), 7);
        },
    );
}

#[test]
fn a_cancelled_receive_whose_sender_froze_in_mid_message_ends_the_endpoint_for_both() {
    over_tcp().sides(
        |rank| {
            let endpoint = rank.endpoint();
            rank.until(|| endpoint.probe(1).unwrap().is_some());
            rank.freeze(1);
            let mut receive = endpoint.start_recv(1, vec![0; LONG]);
            receive.cancel();
            assert_mentions(&fails(receive.wait(), ErrorKind::PeerLost), &["UCX_CANCEL_TIMEOUT"]);
            rank.thaw(1);
        },
        |rank| assert!(rank.endpoint().send(1, &pattern::bytes(1, LONG)).is_err()),
    );
}

#[test]
fn dropping_an_endpoint_does_not_wait_for_a_frozen_peer_and_loses_nothing() {
    pair().unconnected().sides(
        |rank| {
            let client =
                publish(rank, rank.worker().listen("127.0.0.1:0").unwrap()).accept().unwrap();
            rank.barrier();
            rank.freeze(1);
            LENGTHS
                .into_iter()
                .for_each(|length| drop(client.start_send(1, pattern::bytes(1, length))));
            drop(client);
            rank.thaw(1);
            rank.passive_barrier();
        },
        |rank| {
            let server = rank.worker().connect_to(hear_port(rank)).unwrap();
            rank.barrier();
            for length in LENGTHS {
                assert!(server.recv_vec(1, LONG).unwrap().0 == pattern::bytes(1, length));
            }
            rank.barrier();
        },
    );
}

#[test]
fn connecting_ends_at_its_time_limit_and_names_what_it_tried() {
    pair().once().unconnected().run(|rank| {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = silent.local_addr().unwrap();
        let options = ConnectOptions::default().timeout(Duration::from_secs(1));
        let text = fails(rank.worker().connect_to_with(port, options), ErrorKind::TimedOut);
        assert_mentions(&text, &["within 1s", &port.to_string()]);
    });
}

#[test]
fn the_end_of_an_endpoint_can_be_waited_for_and_its_error_names_the_host() {
    Job::new(3).sides(
        |rank| {
            let [closing, dying] = [1, 2].map(|other| rank.endpoint_to(other));
            let [mut closed, died, mut cancelled] =
                [closing, dying, dying].map(|it| it.start_wait_closed());
            cancelled.cancel();
            fails(cancelled.wait(), ErrorKind::Cancelled);
            dying.flush().unwrap();
            assert!(!closed.wait_for(GLANCE));
            rank.barrier();
            closed.wait().unwrap();
            closing.wait_closed().unwrap();
            rank.kill(2);
            let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
            assert_mentions(&fails(died.wait(), ErrorKind::PeerLost), &[&format!("on {host}")]);
            assert_eq!(dying.peer_host(), Some(&*host));
            fails(dying.wait_closed(), ErrorKind::PeerLost);
        },
        |rank| {
            rank.barrier();
            if rank.index() == 1 {
                rank.endpoint_to(0).close().unwrap();
            }
        },
    );
}
