//! Active messages.

use ucxide::{ErrorKind, Tags};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

#[test]
fn the_receiver_sees_the_header_chooses_a_buffer_and_replies() {
    let cases = || [0, 5, 8 << 10].into_iter().flat_map(|h| LENGTHS.map(|length| (h, length)));
    Job::pair().sides(
        |rank| {
            for (header, length) in cases() {
                let (header, payload) = (pattern::bytes(1, header), pattern::bytes(2, length));
                rank.endpoint().send_active(u32::MAX, &header, &payload).unwrap();
                assert_eq!(rank.endpoint().recv_active(0).unwrap().header(), b"done");
            }
        },
        |rank| {
            for (header, length) in cases() {
                let incoming = rank.worker().recv_active(u32::MAX).unwrap();
                pattern::assert_same(incoming.header(), &pattern::bytes(1, header));
                incoming.payload().into_iter().for_each(|payload| pattern::check(2, payload));
                assert!(length != SHORT || incoming.payload().is_some());
                assert!(length != LONG || incoming.payload().is_none());
                let (reply, buffer) =
                    (incoming.reply(), zeros(rank, memories()[header % 2], length));
                let (buffer, message) = incoming.start_recv(buffer).wait().unwrap();
                assert_eq!((message.tag(), message.len()), (u32::MAX.into(), length));
                pattern::check_buffer(2, &buffer);
                reply.send_active(0, b"done", &[]).unwrap();
            }
        },
    );
}

#[test]
fn ids_keep_their_own_order_apart_from_tags_and_each_other() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        for (number, length) in (0..).zip([LONG, SHORT, LONG, 0]) {
            drop(endpoint.start_send_active(1, &[number], vec![number; length]));
        }
        endpoint.send_active(2, &[9], &[]).unwrap();
        assert_eq!(endpoint.recv_active(2).unwrap().header(), [9]);
        assert!(rank.worker().probe(Tags::ANY).unwrap().is_none());
        let held = [0; 4].map(|_| rank.worker().recv_active(1).unwrap());
        for (number, incoming) in held.into_iter().enumerate().rev() {
            assert_eq!(incoming.header(), [number as u8]);
            let (bytes, message) = incoming.start_recv(vec![7; LONG]).wait().unwrap();
            assert_all(&bytes[..message.len()], number as u8);
        }
        endpoint.flush().unwrap();
    });
}

#[test]
fn a_header_or_a_payload_that_does_not_fit_is_an_error() {
    Job::pair().sides(
        |rank| {
            let header = [0; (8 << 10) + 1];
            fails(rank.endpoint().send_active(1, &header, &[]), ErrorKind::InvalidInput);
            let failure = rank.endpoint().start_send_active(1, &header, vec![3]).wait();
            assert_eq!(failure.unwrap_err().into_buffer().unwrap(), [3]);
            for length in LENGTHS {
                rank.endpoint().send_active(1, &[], &vec![1; length]).unwrap();
            }
        },
        |rank| {
            for length in LENGTHS {
                let mut bytes = vec![0; length - 1];
                fails(rank.worker().recv_active(1).unwrap().recv(&mut bytes), ErrorKind::Truncated);
                assert_all(&bytes, 0);
            }
        },
    );
}
