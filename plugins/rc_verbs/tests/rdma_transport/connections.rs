//! Wire-up, flow control and what messages cost.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use uct::{ErrorKind, Link, Posted, Token};

use crate::worker::{Worker, open, until};

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn the_routable_gid_is_chosen_and_a_bad_index_lists_the_table() {
    let devices = open(&[("NET_DEVICES", "rxe1")]).unwrap().devices().unwrap();
    assert!(devices[0].details.contains("RoCE v2 192.0.2.2\nGID index: 1"), "{devices:?}");
    let error = open(&[("IB_GID_INDEX", "9")]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setting);
    for words in ["UCX_IB_GID_INDEX", "0 = RoCE v2 fe80:", "1 = RoCE v2 192.0.2.1"] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_peer_with_another_kind_of_gid_is_unreachable_and_both_are_named() {
    let (mut ipv4, link_local) = (Worker::open(&[]), Worker::open(&[("IB_GID_INDEX", "0")]));
    let error =
        ipv4.interface.connect(&link_local.interface.address(), &Link::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    for words in ["192.0.2.1", "fe80:", "UCX_IB_GID_INDEX"] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn garbage_and_a_call_for_another_worker_are_turned_away() {
    // Nothing else listens in the guest.
    let door = [("RC_VERBS_WIREUP_DEVICES", "lo"), ("RC_VERBS_WIREUP_PORT_RANGE", "7100")];
    let (mut caller, mut called) = (Worker::open(&[]), Worker::open(&door));
    let mut address = called.interface.address();
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[3, 0, 1, 1, 1], &[0, 0]] {
        let mut stranger = TcpStream::connect("127.0.0.1:7100").unwrap();
        stranger.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stranger.write_all(garbage).unwrap();
        stranger.read_to_end(&mut Vec::new()).unwrap();
    }
    // The interface's secret follows the version.
    address[1] ^= 1;
    caller.interface.connect(&address, &Link::default()).unwrap();
    until(|| called.step().connected.is_empty() && !caller.step().closed.is_empty());
    let cause = caller.seen.closed.remove(0);
    assert_eq!(cause.kind(), ErrorKind::Unreachable);
    assert!(cause.to_string().contains("another worker"), "{cause}");

    caller.connect(&mut called);
    assert_eq!(called.seen.connected.len(), 1);
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn the_side_channel_listens_only_as_widely_as_its_address_was_given_out() {
    let on = |port| Worker::open(&[("RC_VERBS_WIREUP_PORT_RANGE", port)]);
    let listens =
        |port| ["127.0.0.1", "192.0.2.1"].map(|ip| TcpStream::connect((ip, port)).is_ok());
    let (mut caller, mut called) = (on("7101"), on("7102"));
    assert_eq!(listens(7102), [false, false]);

    let address = called.interface.address_at([127, 0, 0, 1].into());
    caller.interface.connect(&address, &Link::default()).unwrap();
    until(|| caller.step().connected.len() + called.step().connected.len() == 2);
    assert_eq!([listens(7101), listens(7102)], [[false, false], [true, false]]);

    called.interface.address();
    assert_eq!(listens(7102), [true, true]);
    let full = open(&[("RC_VERBS_WIREUP_PORT_RANGE", "7102")]).unwrap().interface();
    let error = full.err().unwrap().to_string();
    assert!(error.contains("UCX_RC_VERBS_WIREUP_PORT_RANGE"), "{error}");
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn more_callers_than_the_pool_holds_are_served_and_a_shutdown_fails_those_that_wait() {
    let [mut caller, mut called] = [(); 2].map(|()| Worker::open(&[("RC_VERBS_POOL_SIZE", "1")]));
    (0..10).for_each(|_| _ = caller.dial(&called));
    until(|| caller.step().connected.len() + called.step().connected.len() == 20);
    (0..20).for_each(|_| _ = caller.dial(&called));
    drop(called);
    until(|| caller.step().closed.len() == 30);
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn senders_that_together_overrun_an_absent_receiver_lose_nothing() {
    // Were a receiver without buffers counted as silent, these settings would give up at once.
    let settings = [("RC_RX_QUEUE_LEN", "8"), ("RC_RETRY_COUNT", "2")];
    let [mut sender, mut receiver] = [(); 2].map(|()| Worker::open(&settings));
    let connections: Vec<_> = (0..4).map(|_| sender.connect(&mut receiver)).collect();
    let mut sent = [0u8; 4];
    let mut fill = |sender: &mut Worker| {
        for (&connection, sent) in connections.iter().zip(&mut sent) {
            let mut send =
                |number| sender.interface.send(connection, &[number], &[], Token::NONE).unwrap();
            while *sent < 50 && send(*sent) == Posted::Done {
                *sent += 1;
            }
        }
        assert_eq!(sender.step().closed, []);
        sent
    };
    assert_eq!(fill(&mut sender), [4; 4]);
    thread::sleep(Duration::from_millis(300));
    until(|| {
        fill(&mut sender) == [50; 4] && receiver.seen.messages.len() == 200 || {
            receiver.step();
            false
        }
    });
    for connection in &receiver.seen.connected {
        let own = receiver.seen.messages.iter().filter(|(from, _)| from == connection);
        assert!(own.map(|(_, message)| message[0]).eq(0..50));
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_message_takes_one_post_and_few_are_signalled() {
    for (length, copied) in [(8, 0), (4096, 1024)] {
        let [mut sender, mut receiver] =
            [(); 2].map(|()| Worker::open(&[("RC_RX_QUEUE_LEN", "512")]));
        let connection = sender.connect(&mut receiver);
        for count in 1..=1024 {
            let sent = sender.interface.send(connection, &[], &vec![7; length], Token::NONE);
            assert_eq!(sent, Ok(Posted::Done));
            until(|| sender.step().closed.is_empty() && receiver.step().messages.len() == count);
        }
        let (sent, received) = (sender.counts(), receiver.counts());
        assert_eq!((sent("posts") - sent("credits"), sent("copied")), (1024, copied));
        assert!(sent("signalled") <= 1024 / 8 && received("posts") <= 9);
    }
}
