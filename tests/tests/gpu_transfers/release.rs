//! A peer's mapping does not keep freed memory alive.

use ucxide::Buffer;
use ucxide_tests::Rank;
use ucxide_tests::cuda::trial::{carry, expose, mappable, zeros};
use ucxide_tests::cuda::{self, Allocation, CHUNK, DriverContext, Kind, simulator};
use ucxide_tests::machine::gpu;

use crate::{LONG, over_shm};

/// Rank 0 allocates, rank 1 maps that memory, and it must return once rank 0 has dropped the buffer
/// and called `free`. Neither rank calls Ucxide meanwhile.
fn check_return<T>(
    rank: &Rank,
    by_key: bool,
    allocate: impl Fn(usize) -> (Buffer, T),
    free: impl Fn(T),
) {
    // A real device's free memory also moves with other tests, so this must dwarf them.
    let length = if simulator::is_in_use() { 2 * CHUNK } else { cuda::memory_info().1 / 4 };
    let (mut buffer, owner) = match rank.index() {
        0 => Some(allocate(length)).map(|(buffer, owner)| (buffer, Some(owner))).unwrap(),
        _ => (zeros(rank, gpu(), LONG), None),
    };
    buffer.split_off(LONG).unwrap();
    let region = if by_key {
        let (mut region, key) = expose(rank, buffer);
        if rank.index() == 1 {
            rank.endpoint().get(&mut region, &key).unwrap();
        }
        region
    } else {
        assert_eq!(carry(rank, 0, 1, &mut buffer), "mapped get");
        expose(rank, buffer).0
    };

    let free_before = cuda::memory_info().0;
    let returned = || match simulator::is_in_use() {
        true => simulator::live(c"imports") == 0,
        false => cuda::memory_info().0 > free_before + length / 2,
    };
    assert!(rank.index() == 0 || !returned(), "nothing was mapped");
    rank.barrier();
    drop(region);
    owner.into_iter().for_each(free);
    while rank.index() == 1 && !returned() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    rank.passive_barrier();
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn memory_that_a_peer_has_mapped_returns_when_it_is_freed() {
    over_shm().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        DriverContext::primary(0);
        for by_key in [false, true] {
            for memory in mappable() {
                eprintln!("{memory}, by key: {by_key}");
                check_return(rank, by_key, |length| (zeros(rank, memory, length), ()), drop);
            }
            let foreign = |length| {
                let allocation = Allocation::new(Kind::Device, length);
                // SAFETY: the buffer is dropped before the allocation, and no request keeps it.
                (unsafe { allocation.lend(rank.context()) }, allocation)
            };
            eprintln!("foreign memory, by key: {by_key}");
            check_return(rank, by_key, foreign, drop);
            eprintln!("foreign memory that is released, by key: {by_key}");
            check_return(rank, by_key, foreign, |allocation| {
                rank.context().release(allocation.pointer(), allocation.length());
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_large_allocation_is_unmapped_by_the_end_of_a_lone_send() {
    over_shm().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        DriverContext::primary(0);
        let length = if simulator::is_in_use() { 256 << 20 } else { cuda::memory_info().1 / 4 };
        let is_free_at_once = |seed| {
            let allocation = Allocation::new(Kind::Device, [length, LONG][rank.index()]);
            // SAFETY: the buffer is dropped before the allocation, and no request keeps it.
            let mut buffer = unsafe { allocation.lend(rank.context()) };
            buffer.split_off(LONG).unwrap();
            assert_eq!(carry(rank, 0, seed, &mut buffer), "mapped get");
            let is_free = if simulator::is_in_use() {
                simulator::live(c"imports") == 0
            } else {
                let free_before = cuda::memory_info().0;
                drop((buffer, allocation));
                rank.index() == 1 || cuda::memory_info().0 > free_before + length / 2
            };
            rank.gather(&[is_free.into()]).concat() == [1, 1]
        };
        // The receiver waits only briefly for the unmapping, which a loaded machine may miss.
        assert!((0..30).any(is_free_at_once));
    });
}
