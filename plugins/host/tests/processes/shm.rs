//! Messages between processes.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};
use uct::{ErrorKind, Link, Posted, Token};

use crate::node::{Node, PATIENCE};
use crate::process::{Process, pause, say};

fn message(number: usize) -> Vec<u8> {
    let length = [1, 24, 56, 57, 120, 121, 900, 32 << 10, 20_000][number % 9];
    (0..length).map(|index| (index + number) as u8).collect()
}

/// Waits up to 16 microseconds, so that sends fall on every step of the peer's way to sleep.
fn jitter(number: usize) {
    let (start, time) = (Instant::now(), Duration::from_nanos(number as u64 * 7919 % 16_000));
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

/// Runs `body` with no descriptor to spare.
fn without_descriptors<T>(body: impl FnOnce() -> T) -> T {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(1), ..limit }).unwrap();
    let result = body();
    setrlimit(Resource::Nofile, limit).unwrap();
    result
}

#[test]
fn a_killed_peer_is_reported_after_its_last_message() {
    let mut peer = Process::spawn(|| {
        let mut node = Node::new();
        say(&node.interface.address());
        let (connection, _) = node.connected();
        (0..14).for_each(|number| node.send(connection, &message(number)));
        say(&[]);
        pause();
    });
    let mut node = Node::new();
    let (connection, link) = node.connect(&peer.hear());
    assert_eq!(link.peer_pid, peer.id());
    peer.hear();
    // A socket that dies with unread packets resets its peer.
    let unread = node.interface.send_descriptor(connection, std::io::stdin().as_fd());
    assert_eq!(unread, Ok(Posted::Done));
    peer.kill();

    let (closed, cause) = node.closed();
    assert_eq!((closed, cause.kind()), (connection, ErrorKind::Closed));
    assert!(node.record.messages.drain(..).map(|(_, bytes)| bytes).eq((0..14).map(message)));
    let refusal = node.interface.send(connection, b"late", &[], Token::NONE).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Closed);
}

#[test]
fn sleepers_miss_neither_messages_nor_room() {
    const COUNT: usize = 5000;
    let mut peer = Process::spawn(|| {
        let mut node = Node::new();
        say(&node.interface.address());
        let (connection, _) = node.connected();
        for number in 0..COUNT {
            let request = node.receive();
            jitter(number);
            node.send(connection, &request);
        }
        (0..COUNT).for_each(|number| node.send(connection, &message(number)));
    });
    let mut node = Node::new();
    let (connection, _) = node.connect(&peer.hear());
    for number in 0..COUNT {
        node.send(connection, &number.to_le_bytes());
        jitter(3 * number);
        assert_eq!(node.receive(), number.to_le_bytes());
    }
    for number in 0..COUNT {
        jitter(number);
        assert!(node.receive() == message(number), "message {number} is wrong");
    }
    peer.join();
}

#[test]
fn a_long_idle_connection_is_heard_by_polling_alone() {
    let (mut hub, mut spoke) = (Node::new(), Node::new());
    // More than the doorbell has bits.
    let connections: Vec<_> = (0..70).map(|_| spoke.join(&mut hub)).collect();
    for (dialled, accepted) in connections {
        (0..5000).for_each(|_| hub.progress(false));
        spoke.send(dialled, b"hello");
        assert!(!hub.is_readable_within(Duration::ZERO), "the sender made a system call");
        hub.progress(false);
        assert_eq!(hub.record.messages.pop_front(), Some((accepted, b"hello".to_vec())));
    }
}

#[test]
fn a_connection_that_carries_short_messages_stays_small() {
    Process::spawn(|| {
        let resident = || -> usize {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
            line.trim_end_matches("kB").trim().parse().unwrap()
        };
        let (mut left, mut right, before) = (Node::new(), Node::new(), resident());
        for _ in 0..64 {
            let (dialled, accepted) = left.join(&mut right);
            for _ in 0..300 {
                left.send(dialled, b"ping");
                right.send(accepted, b"pong");
                assert_ne!(left.receive(), right.receive());
            }
        }
        let pages_for_each_end = (resident() - before) * 1024 / rustix::param::page_size() / 128;
        assert!(pages_for_each_end <= 12, "{pages_for_each_end} pages");
    })
    .join();
}

#[test]
fn accepting_waits_quietly_while_descriptors_are_short() {
    Process::spawn(|| {
        let (mut dialler, mut acceptor) = (Node::new(), Node::new());
        dialler.interface.connect(&acceptor.interface.address(), &Link::default()).unwrap();
        let start = Instant::now();
        without_descriptors(|| {
            for _ in 0..10 {
                assert!(acceptor.is_readable_within(PATIENCE));
                acceptor.progress(true);
            }
        });
        assert!(start.elapsed() >= Duration::from_millis(20), "the listener spins");
        assert!(acceptor.record.connected.is_empty());
        acceptor.connected();
        let (dialled, _) = dialler.connected();
        dialler.send(dialled, b"at last");
        assert_eq!(acceptor.receive(), b"at last");
    })
    .join();
}

#[test]
fn a_descriptor_that_cannot_be_taken_is_left_out() {
    Process::spawn(|| {
        let (mut left, mut right) = (Node::new(), Node::new());
        let (connection, _) = left.join(&mut right);
        for taken in [0, 1] {
            let posted = left.interface.send_descriptor(connection, std::io::stdin().as_fd());
            assert_eq!(posted, Ok(Posted::Done));
            left.send(connection, b"after it");
            let message =
                if taken == 0 { without_descriptors(|| right.receive()) } else { right.receive() };
            assert_eq!((&message[..], right.record.descriptors.len()), (&b"after it"[..], taken));
        }
    })
    .join();
}

#[test]
fn connecting_waits_while_too_many_descriptors_are_in_flight() {
    Process::spawn(|| {
        // The limit does not bind root.
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(Uid::from_raw(12345)).unwrap();
        }
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(100), ..limit }).unwrap();
        let (mut left, mut right, input) = (Node::new(), Node::new(), std::io::stdin());
        let (dialled, accepted) = left.join(&mut right);
        while left.interface.send_descriptor(dialled, input.as_fd()).unwrap() == Posted::Done {}

        left.interface.connect(&right.interface.address(), &Link::default()).unwrap();
        right.interface.disconnect(accepted);
        let start = Instant::now();
        while left.record.connected.is_empty() {
            assert!(start.elapsed() < PATIENCE, "the handshake was not tried again");
            left.progress(true);
            right.progress(true);
            std::thread::yield_now();
        }
    })
    .join();
}

#[test]
fn a_reader_that_sleeps_straight_after_polling_misses_no_message() {
    const ROUNDS: usize = 300;
    const RUN: usize = 100;
    let mut peer = Process::spawn(|| {
        let mut node = Node::new();
        say(&node.interface.address());
        let (connection, _) = node.connected();
        for round in 0..ROUNDS {
            (0..RUN).for_each(|_| node.send(connection, b"polled"));
            jitter(round);
            node.send(connection, b"awaited");
            node.receive();
        }
    });
    let mut node = Node::new();
    let (connection, _) = node.connect(&peer.hear());
    for _ in 0..ROUNDS {
        let start = Instant::now();
        while node.record.messages.len() < RUN {
            assert!(start.elapsed() < PATIENCE, "the run never came");
            node.progress(false);
            std::thread::yield_now();
        }
        node.record.messages.drain(..RUN);
        assert_eq!(node.receive(), b"awaited");
        node.send(connection, b"next");
    }
    peer.join();
}

#[test]
fn a_reader_that_stops_polling_is_woken_at_most_once_for_nothing() {
    let (mut reader, mut writer) = (Node::new(), Node::new());
    let (connection, _) = writer.join(&mut reader);
    for _ in 0..100 {
        writer.send(connection, b"polled");
        reader.progress(false);
    }
    assert!(reader.interface.arm());
    // A thread that was held up within `arm` has had its second look already.
    if reader.is_readable_within(Duration::from_millis(100)) {
        reader.progress(true);
    }
    assert!(reader.interface.arm() && !reader.is_readable_within(Duration::from_millis(20)));
    writer.send(connection, b"awaited");
    assert!(reader.is_readable_within(PATIENCE));
}

#[test]
fn short_sends_are_refused_only_for_lack_of_room() {
    let (mut reader, mut writer) = (Node::new(), Node::new());
    let (connection, _) = writer.join(&mut reader);
    for length in [0, 8, 104, 105, 1000] {
        let payload = vec![7; length];
        let mut send = || writer.interface.send_short(connection, [1, 2], payload[..].into());
        let taken = std::iter::repeat_with(&mut send).take_while(|&taken| taken).count();
        assert!(taken >= 64, "only {taken} of {length} bytes were taken");
        (0..taken).for_each(|_| assert_eq!(reader.receive()[16..], payload));
    }
}
