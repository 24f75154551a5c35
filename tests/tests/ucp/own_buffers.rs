//! The user's own buffers: other owners of bytes, numbers, several parts, and new vectors.

use std::io::Write;

use bytes::{Bytes, BytesMut};
use ucxide::{ErrorKind, Memory, Parts, Plain};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

#[test]
fn bytes_and_a_read_only_mapped_file_are_sent_and_handed_back() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        for length in LENGTHS {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&pattern::bytes(2, length)).unwrap();
            // SAFETY: nothing else has the file.
            let mapped = unsafe { memmap2::Mmap::map(&file) }.unwrap();
            let shared = Bytes::from(pattern::bytes(1, length));
            let sends = (
                endpoint.start_send(1, Plain::new(shared.clone())),
                endpoint.start_send(2, Plain::new(mapped)),
            );
            for tag in [1, 2] {
                let room = BytesMut::zeroed(length);
                let address = room.as_ptr();
                let (room, _) = endpoint.start_recv(tag, Plain::new(room)).wait().unwrap();
                assert_eq!(room.as_ptr(), address);
                pattern::check(tag, &room);
            }
            assert_eq!(sends.0.wait().unwrap().into_inner().as_ptr(), shared.as_ptr());
            sends.1.wait().unwrap();
        }
    });
}

#[test]
fn numbers_travel_as_their_bytes_and_bare_literals_stay_bytes() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        let send = endpoint.start_send(1, Plain::new([1.5f64; 3000]));
        let mut floats = vec![0f64; 3001];
        assert_eq!(endpoint.recv(1, &mut Plain::new(&mut floats[1..])).unwrap().len(), 24_000);
        assert!(floats[0] == 0.0 && floats[1..] == send.wait().unwrap()[..]);

        endpoint.send(2, &Plain::new(&[u32::from_ne_bytes(*b"abcd")])).unwrap();
        endpoint.send(3, &[0; 8]).unwrap();
        assert_eq!(endpoint.recv_vec(2, 4).unwrap().0, b"abcd");
        let (room, message) = endpoint.start_recv(3, vec![0; 64]).wait().unwrap();
        assert_eq!((size_of_val(&room[..]), message.len()), (64, 8));
    });
}

#[test]
fn parts_move_as_one_message_however_each_side_cuts_it() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        for length in LENGTHS {
            let bytes = pattern::bytes(1, length);
            let mut tail = zeros(rank, Memory::HOST, length - 9);
            tail.write(0, &bytes[9..]).unwrap();
            let head: [u8; 9] = bytes[..9].try_into().unwrap();
            let send = endpoint.start_send(1, Parts::new((head, Vec::new(), tail)));
            let room = Parts::new(
                bytes.chunks(length / 3).map(|it| vec![0; it.len()]).collect::<Vec<_>>(),
            );
            let (mut room, message) = endpoint.start_recv(1, room).wait().unwrap();
            assert!(message.len() == length && room.concat() == bytes);
            send.wait().unwrap();

            let (first, _) =
                endpoint.start_send(2, room).wait_beside(|| endpoint.recv_vec(2, length));
            room = first;
            room.push(vec![7]);
            let (_, got) =
                endpoint.start_send(3, room).wait_beside(|| endpoint.recv_vec(3, length + 1));
            assert!(got.unwrap().0 == [&bytes[..], &[7]].concat());
        }
    });
}

trait Beside<B> {
    fn wait_beside<T>(self, receive: impl FnOnce() -> T) -> (B, T);
}

impl<B: ucxide::Owned> Beside<B> for ucxide::Request<B> {
    fn wait_beside<T>(self, receive: impl FnOnce() -> T) -> (B, T) {
        let received = receive();
        (self.wait().unwrap(), received)
    }
}

#[test]
fn a_message_over_the_limit_of_a_new_vector_is_refused_and_the_next_arrives() {
    Job::pair().sides(
        |rank| {
            for length in LENGTHS.into_iter().flat_map(|length| [length; 2]) {
                rank.endpoint().send(1, &pattern::bytes(1, length)).unwrap();
            }
        },
        |rank| {
            for length in LENGTHS {
                let text = fails(rank.worker().recv_vec(1, length - 1), ErrorKind::Truncated);
                assert_mentions(
                    &text,
                    &[&format!("{length} bytes"), &format!("limit is {}", length - 1)],
                );
                assert!(rank.worker().recv_vec(1, length).unwrap().0 == pattern::bytes(1, length));
            }
        },
    );
}

/// Lends all its room for writing, and only its first byte for reading.
struct Framed(Vec<u8>);

impl AsRef<[u8]> for Framed {
    fn as_ref(&self) -> &[u8] {
        &self.0[..1]
    }
}

impl AsMut<[u8]> for Framed {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn parts_that_were_received_into_send_what_their_owners_lend_for_reading() {
    Job::pair().run(|rank| {
        let (endpoint, mut parts) =
            (rank.endpoint(), Parts::new([(); 2].map(|()| Plain::new(Framed(vec![0; 2])))));
        endpoint.send(1, b"abcd").unwrap();
        endpoint.recv(1, &mut parts).unwrap();
        endpoint.send(2, &parts).unwrap();
        assert_eq!(endpoint.recv_vec(2, 4).unwrap().0, b"ac");
    });
}
