//! Host memory that is replaced, limited or very large.

use std::{ptr, slice};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use ucxide::{Access, Foreign, Memory};
use ucxide_tests::cuda::trial::{self, carry};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn new_pages_at_an_old_address_are_the_ones_sent_received_put_and_got() {
    Job::pair().run(|rank| {
        // Far from other mappings, so that no other thread is given the address while it is free.
        let address = ptr::without_provenance_mut(0x10_0000_0000);
        for seed in 0..4 {
            // SAFETY: the range is free or holds this test's own mapping, which nothing uses any more.
            let (pointer, mut buffer) = unsafe {
                let flags = if seed % 2 == 0 { MapFlags::FIXED_NOREPLACE } else { MapFlags::FIXED };
                if seed == 2 {
                    munmap(address, LONG).unwrap();
                }
                let protection = ProtFlags::READ | ProtFlags::WRITE;
                let pointer =
                    mmap_anonymous(address, LONG, protection, MapFlags::PRIVATE | flags).unwrap();
                (pointer.cast(), rank.context().adopt(Foreign::new(pointer.cast(), LONG)).unwrap())
            };
            carry(rank, 0, seed, &mut buffer);
            carry(rank, 1, seed + 10, &mut buffer);
            let (region, key) = trial::expose(rank, buffer);
            pattern::check(
                seed + 10,
                &rank.endpoint().start_get(vec![0; LONG], &key).wait().unwrap(),
            );
            rank.endpoint().put(&pattern::bytes(seed + 20, LONG), &key).unwrap();
            rank.barrier();
            drop(region.deregister(patience()).unwrap());
            // SAFETY: the mapping is this long, and no transfer uses it.
            pattern::check(seed + 20, unsafe { slice::from_raw_parts(pointer, LONG) });
        }
    });
}

#[test]
fn with_64_kibibytes_of_locked_memory_64_mebibytes_arrive() {
    Job::pair().unconnected().run(|rank| {
        let limit = Some(64 << 10);
        setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
        let mut held = capabilities(None).unwrap();
        held.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, held).unwrap();
        rank.connect();
        for memory in MEMORIES {
            carry(rank, 0, 1, &mut zeros(rank, memory, machine::size(64 << 20)));
        }
    });
}

#[test]
fn offsets_around_2_and_4_gibibytes_reach_their_own_bytes() {
    const OFFSETS: [usize; 3] = [(1 << 31) - 1, (1 << 32) - 1, (1 << 32) + 2 * LONG];
    let places = || (0..).zip(OFFSETS.into_iter().flat_map(|at| [(at, LONG), (at + LONG, SHORT)]));
    // A NIC has all the pages pinned, and a worker answers nobody meanwhile.
    Job::pair().set("UCX_KEEPALIVE_INTERVAL", "inf").sides(
        |rank| {
            // Otherwise pages that are never touched take no memory.
            let region =
                expose(rank, zeros(rank, Memory::HEAP, (1 << 32) + 4 * LONG), Access::ReadWrite);
            rank.barrier();
            let read = |offset, length| {
                let mut bytes = vec![0; length];
                region.read(offset, &mut bytes).map(|()| bytes).unwrap()
            };
            places()
                .for_each(|(seed, (offset, length))| pattern::check(seed, &read(offset, length)));
            assert_all(&read(0, 4 * LONG), 0);
        },
        |rank| {
            let (endpoint, key) = (rank.endpoint(), hear_key(rank));
            for (seed, (offset, length)) in places() {
                endpoint.put(&pattern::bytes(seed, length), key.at(offset)).unwrap();
                pattern::check(
                    seed,
                    &endpoint.start_get(vec![0; length], key.at(offset)).wait().unwrap(),
                );
            }
            rank.barrier();
        },
    );
}
