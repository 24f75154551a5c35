//! Running out of descriptors or memory is an error, after which the worker still works.

use std::fs::File;

use rustix::process::Resource;
use ucxide::{Access, Buffer, ErrorKind, Memory, RemoteKey};
use ucxide_tests::usage::limit;
use ucxide_tests::{Job, Rank, pattern};

use crate::fixture::*;
use crate::memory_use;

/// Each rank sends `own`, which holds the pattern of its index, and gets the other's in `room`.
fn swap(rank: &Rank, own: Buffer, room: Buffer) -> (Buffer, Buffer) {
    let send = rank.endpoint().start_send(1, own);
    let (room, _) = rank.endpoint().start_recv(1, room).wait().unwrap();
    pattern::check(rank.peer() as u64, room.as_slice().unwrap());
    (send.wait().unwrap(), room)
}

fn buffers(rank: &Rank, length: usize) -> (Buffer, Buffer) {
    (filled(rank, Memory::HOST, rank.index() as u64, length), zeros(rank, Memory::HOST, length))
}

#[test]
fn with_no_descriptor_left_transfers_go_on_and_what_needs_one_fails() {
    Job::pair().run(|rank| {
        let (own, room) = buffers(rank, LONG);
        let region = rank.context().register(buffers(rank, LONG).0, Access::Read).unwrap();
        let key = RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap();
        let newcomer = rank.context().worker().unwrap();
        let address = rank.addresses(&newcomer).swap_remove(rank.peer());
        let mut hoard = Vec::new();
        if rank.index() == 0 {
            limit(Resource::Nofile, Some(128));
            hoard.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
            // The first may have the pages or the descriptor of a buffer that was freed.
            let [_kept, refused] = [(); 2].map(|()| rank.context().allocate(Memory::HOST, LONG));
            fails(refused, ErrorKind::Exhausted);
            fails(rank.context().worker(), ErrorKind::Exhausted);
            fails(rank.worker().listen("127.0.0.1:0"), ErrorKind::Exhausted);
            let connected = rank.worker().connect(&address).and_then(|peer| peer.flush());
            assert_mentions(&connected.unwrap_err().to_string(), &["open files"]);
        }
        rank.barrier();
        swap(rank, own, room);
        let got = rank.endpoint().start_get(vec![0; LONG], &key).wait().unwrap();
        pattern::check(rank.peer() as u64, &got);

        rank.barrier();
        drop(hoard);
        rank.barrier();
        let (own, room) = buffers(rank, LONG);
        swap(rank, own, room);
        rank.worker().connect(&address).unwrap().flush().unwrap();
        rank.barrier();
    });
}

#[test]
fn with_no_address_space_left_transfers_go_on_and_what_needs_more_fails() {
    const LENGTH: usize = 24 << 20;
    Job::pair().run(|rank| {
        let ((own, room), mut receives) = (buffers(rank, LENGTH), Vec::with_capacity(4 << 20));
        // The peer's buffer can no longer be mapped.
        limit(Resource::As, Some((memory_use().0 + LENGTH / 2) as u64));
        for memory in MEMORIES {
            fails(rank.context().allocate(memory, 256 << 20), ErrorKind::Exhausted);
        }
        rank.barrier();
        let (own, room) = swap(rank, own, room);

        let refused = loop {
            let mut receive = rank.worker().start_recv(2, Vec::new());
            if receive.test() {
                break receive.wait();
            }
            receives.push(receive);
        };
        assert_mentions(&fails(refused, ErrorKind::Exhausted), &["no memory"]);
        receives.clear();
        swap(rank, own, room);
        limit(Resource::As, None);
    });
}
