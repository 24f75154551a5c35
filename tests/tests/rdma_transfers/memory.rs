//! Registrations never go stale, and live within the limit on locked memory.

use std::{ptr, slice};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use ucxide::{Blocks, Context, Memory};
use ucxide_tests::cuda::trial::{contents, expose};
use ucxide_tests::pattern;

use crate::{MIB, is_zero_copy, pair, transfer};

pub fn set_lock_limit(bytes: usize) {
    let bytes = Some(bytes as u64);
    setrlimit(Resource::Memlock, Rlimit { current: bytes, maximum: bytes }).unwrap();
}

/// Binds this thread, and those that it starts, to the limit as an ordinary user is. The kernel
/// refuses posts to a device that the thread opened before.
pub fn limit_locked_memory(bytes: usize) {
    set_lock_limit(bytes);
    let mut held = capabilities(None).unwrap();
    held.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, held).unwrap();
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn new_pages_at_an_old_address_are_the_ones_sent_and_received() {
    pair().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        let (mut address, mut flags) = (ptr::null_mut(), MapFlags::PRIVATE);
        for seed in 1..4 {
            // SAFETY: the mapping is new, or replaces this test's own, which nothing uses any more.
            let bytes = unsafe {
                let protection = ProtFlags::READ | ProtFlags::WRITE;
                address = mmap_anonymous(address, MIB, protection, flags).unwrap();
                slice::from_raw_parts_mut(address.cast::<u8>(), MIB)
            };
            flags |= MapFlags::FIXED;
            if rank.index() == 0 {
                pattern::fill_at(seed, 0, bytes);
                rank.endpoint().send(0, bytes).unwrap();
            } else {
                assert!(is_zero_copy(Some(rank.endpoint().recv(0, bytes).unwrap().protocol())));
                pattern::check(seed, bytes);
            }
        }
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_list_over_two_regions_of_one_allocation_uses_the_key_of_each() {
    const HALF: usize = MIB / 4;
    pair().run(|rank| {
        let mut lower = rank.context().allocate(Memory::HOST, 2 * HALF).unwrap();
        let upper = lower.split_off(HALF).unwrap();
        let halves = [lower, upper].map(|half| expose(rank, half));
        if rank.index() == 0 {
            let (endpoint, mut list) = (rank.endpoint(), Blocks::new());
            for (_, key) in &halves {
                list.push(key, 0, HALF).unwrap();
            }
            let mut bytes = pattern::bytes(1, 2 * HALF);
            endpoint.put(&bytes, &list).unwrap();
            bytes.fill(0);
            endpoint.get(&mut bytes, &list).unwrap();
            pattern::check(1, &bytes);
            assert_eq!(endpoint.counters().fallbacks, 0);
        }
        rank.barrier();
        if rank.index() == 1 {
            pattern::check(1, &halves.map(|(region, _)| contents(&region)).concat());
        }
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn with_8_mebibytes_of_locked_memory_64_mebibytes_still_arrive() {
    pair().set("UCX_RC_RX_QUEUE_LEN", 512).unconnected().run(|rank| {
        limit_locked_memory(8 * MIB);
        rank.connect();
        transfer(rank, Memory::HOST, 64 * MIB).unwrap();
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn with_64_kibibytes_of_locked_memory_the_error_names_the_limit() {
    pair().unconnected().run(|_| {
        limit_locked_memory(64 << 10);
        let error = Context::new().and_then(|context| context.worker()).unwrap_err().to_string();
        assert!(error.contains("RLIMIT_MEMLOCK allows 64 KiB"), "{error}");
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn with_64_kibibytes_of_locked_memory_another_transport_takes_over() {
    pair().also("tcp").set("UCX_NET_DEVICES", "rxe0,lo").unconnected().run(|rank| {
        limit_locked_memory(64 << 10);
        rank.connect();
        transfer(rank, Memory::HOST, MIB).unwrap();
    });
}
