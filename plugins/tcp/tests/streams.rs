//! The bytes on an open connection.

mod worker;

use std::io::{Read, Write};
use std::net::TcpStream;

use proptest::collection::vec;
use proptest::prelude::*;
use uct::{ErrorKind, Posted, Span, Token};
use worker::{LANDED, Worker, until};

fn span(bytes: &mut [u8]) -> Span {
    Span { address: bytes.as_mut_ptr().expose_provenance(), length: bytes.len() }
}

/// Connects a plain socket by speaking version 1 of the greeting.
fn plain_peer(server: &mut Worker) -> TcpStream {
    let mut stream = TcpStream::connect(server.socket_address()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.write_all(&[b"UX?\x01", &server.interface.address()[1..9], b"!"].concat()).unwrap();
    until(|| !server.step().connected.is_empty());
    stream.read_exact(&mut [0; 12]).unwrap();
    stream
}

fn message_frame(message: &[u8]) -> Vec<u8> {
    [&(1 << 24 | message.len() as u32).to_le_bytes(), message].concat()
}

fn bulk_frame(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let word = (2 << 24 | header.len() as u32).to_le_bytes();
    [&word[..], &(payload.len() as u64).to_le_bytes(), header, payload].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_are_read_alike_however_the_stream_is_cut(
        messages in vec(vec(any::<u8>(), 1..64), 4),
        length in prop_oneof![0..100_usize, 30_000..200_000_usize],
        cuts in vec(prop_oneof![1..20_usize, 1..30_000_usize], 20),
    ) {
        let payload: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        let long = [&payload[..length.min(131_000)], &[1]].concat();
        let stream = [
            message_frame(&messages[0]),
            bulk_frame(&messages[1], &payload),
            message_frame(&long),
            bulk_frame(&messages[2], &vec![0xff; length + 1]),
            message_frame(&messages[3]),
        ];
        let mut landing = vec![0; length];
        let mut server = Worker::on_loopback();
        server.seen.landing = vec![span(&mut landing)];
        let mut peer = plain_peer(&mut server);
        let stream = stream.concat();
        let mut rest = &stream[..];
        for cut in cuts.into_iter().chain(std::iter::repeat(20_000)) {
            let Some(part) = rest.split_off(..cut.min(rest.len())).filter(|part| !part.is_empty()) else {
                break;
            };
            peer.write_all(part).unwrap();
            server.step();
        }
        until(|| server.step().messages.len() == 5);
        let mut expected = messages;
        expected.insert(2, long);
        prop_assert!(server.seen.messages == expected && landing == payload);
        prop_assert_eq!(server.seen.completed, [LANDED]);
    }
}

#[test]
fn a_malformed_frame_ends_the_connection_after_what_came_before() {
    let endless_bulk = [&[0, 0, 0, 2][..], &[0xff; 8]].concat();
    for bad in
        [&[0, 0, 0, 1][..], &[0xff, 0xff, 0xff, 1], &[65, 0, 0, 2], &[1, 0, 0, 9], &endless_bulk]
    {
        let mut server = Worker::on_loopback();
        let mut peer = plain_peer(&mut server);
        peer.write_all(&[&message_frame(b"good")[..], bad].concat()).unwrap();
        until(|| !server.step().closed.is_empty());
        assert_eq!(server.seen.closed[0].kind(), ErrorKind::Invalid);
        assert_eq!(server.seen.messages, [b"good"]);
    }
}

#[test]
fn a_few_sends_of_a_caller_that_computes_need_no_further_call() {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    let (connection, _) = client.connect(&mut server);
    for round in 1..=3 {
        for _ in 0..8 {
            let posted = client.interface.send(connection, b"8 bytes.", &[], Token::NONE);
            assert_eq!(posted, Ok(Posted::Done));
        }
        until(|| server.step().messages.len() == round * 8);
        std::thread::sleep(std::time::Duration::from_millis(1));
        client.step();
    }
}

#[test]
fn sends_that_are_held_back_are_pending_and_leave_with_one_progress_flush_or_arm() {
    let releases: [fn(&mut Worker); 3] = [
        |client| _ = client.step(),
        |client| assert!(client.interface.flush()),
        |client| assert!(!client.interface.arm(), "completions are waiting"),
    ];
    for release in releases {
        let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
        let (connection, _) = client.connect(&mut server);
        let posted = [Token::NONE; 9].into_iter().chain([Token(1)]);
        let posted: Vec<_> = posted
            .map(|token| client.interface.send(connection, b"8 bytes.", &[], token).unwrap())
            .collect();
        assert_eq!(posted, [&[Posted::Done; 8][..], &[Posted::Pending; 2]].concat());
        until(|| server.step().messages.len() == 8);
        release(&mut client);
        until(|| server.step().messages.len() == 10);
        assert_eq!(client.step().completed, [Token(1)]);
    }
}

#[test]
fn a_caller_that_polled_for_long_is_still_woken() {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    let (connection, _) = client.connect(&mut server);
    (0..5000).for_each(|_| assert!(server.step().messages.is_empty()));
    assert!(server.interface.arm());
    assert_eq!(client.interface.send(connection, b"wake", &[], Token::NONE), Ok(Posted::Done));
    until(|| server.signalled());
    assert_eq!(server.step().messages, [b"wake"]);
}

#[test]
fn a_failed_send_does_not_lose_what_has_arrived() {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    let (near, far) = client.connect(&mut server);
    assert_eq!(client.interface.send(near, b"last words", &[], Token::NONE), Ok(Posted::Done));
    drop(client);
    until(|| {
        let sent = server.interface.send(far, &[0; 60_000], &[], Token::NONE);
        sent.is_err_and(|error| error.kind() == ErrorKind::Closed)
    });
    until(|| !server.step().closed.is_empty());
    assert_eq!(server.seen.messages, [b"last words"]);
}

#[test]
fn complete_messages_arrive_although_the_sender_left_input_unread() {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    let (near, far) = client.connect(&mut server);
    assert!(client.interface.arm());
    assert_eq!(server.interface.send(far, b"unread", &[], Token::NONE), Ok(Posted::Done));
    until(|| client.signalled());
    let mut complete = 0;
    while client.interface.send(near, &[7; 100_000], &[], Token::NONE) == Ok(Posted::Done) {
        complete += 1;
    }
    client.interface.disconnect(near);
    until(|| !server.step().closed.is_empty());
    assert!(server.seen.messages.len() >= complete);
}

#[test]
fn part_of_a_message_is_a_sign_of_life() {
    let mut server = Worker::on_loopback();
    let mut peer = plain_peer(&mut server);
    let connection = server.seen.connected[0];
    for part in message_frame(&[7; 1000]).chunks(100).take(5) {
        let before = server.interface.bytes_moved(connection);
        peer.write_all(part).unwrap();
        until(|| server.interface.bytes_moved(connection) != before);
        assert!(server.step().messages.is_empty());
    }
}

#[test]
fn a_peer_shows_life_while_it_reads_a_long_payload_and_not_once_it_stops() {
    let (mut source, mut sink) = (vec![0; 1 << 20], vec![0; 8 << 20]);
    let mut server = Worker::on_loopback();
    let mut peer = plain_peer(&mut server);
    let (connection, payload) = (server.seen.connected[0], [span(&mut source); 1000]);
    // SAFETY: the source outlives the worker.
    let posted = unsafe { server.interface.send_bulk(connection, b"header", &payload, Token(1)) };
    assert_eq!(posted, Ok(Posted::Pending));
    let mut count = 0;
    let mut shows_life = |server: &mut Worker| {
        for _ in 0..100 {
            server.step();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        std::mem::replace(&mut count, server.interface.bytes_moved(connection)) != count
    };
    for _ in 0..2 {
        until(|| !shows_life(&mut server));
        let _ = peer.read(&mut sink).unwrap();
        until(|| shows_life(&mut server));
    }
}

/// Sends one payload, whose memory on both sides outlives the call.
fn transfer(source: &[Span], landing: Vec<Span>) {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    let (connection, _) = client.connect(&mut server);
    server.seen.landing = landing;
    // SAFETY: the memory outlives both workers.
    let posted = unsafe { client.interface.send_bulk(connection, b"header", source, Token(1)) };
    assert_eq!(posted, Ok(Posted::Pending));
    until(|| client.step().completed.len() + server.step().completed.len() == 2);
}

#[test]
fn a_hundred_thousand_blocks_travel_as_one_payload() {
    let mut source: Vec<u8> = (0..100_000 * 101).map(|index| (index % 251) as u8).collect();
    let mut landing = vec![0; 100_000 * 103];
    let blocks = |bytes: &mut [u8], stride| -> Vec<Span> {
        bytes.chunks_mut(stride).map(|chunk| span(&mut chunk[..100])).collect()
    };
    transfer(&blocks(&mut source, 101), blocks(&mut landing, 103));
    let mut pairs = source.chunks(101).zip(landing.chunks(103));
    assert!(pairs.all(|(sent, got)| sent[..100] == got[..100] && got[100..] == [0; 3]));
}

#[test]
fn a_payload_may_be_longer_than_four_gibibytes() {
    // Both sides name one mebibyte again and again, and then a tail.
    let mut source: Vec<u8> = (0..(1 << 20) + 9).map(|index| (index % 251) as u8).collect();
    let mut landing = vec![0; source.len()];
    let repeated = |bytes: &mut [u8]| {
        let (body, tail) = bytes.split_at_mut(1 << 20);
        [vec![span(body); 4096], vec![span(tail)]].concat()
    };
    transfer(&repeated(&mut source), repeated(&mut landing));
    assert!(source == landing);
}
