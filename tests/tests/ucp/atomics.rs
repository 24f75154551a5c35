//! Remote atomics.

use std::sync::atomic::{AtomicU64, Ordering};

use ucxide::{Access, Atomic, Endpoint, RemoteKey, Word};
use ucxide_tests::{Job, Rank, machine};

use crate::fixture::*;

/// Runs each operation on the word at offset 8, with and without fetching.
fn every_operation<T: Word + std::fmt::Debug>(
    endpoint: &Endpoint,
    key: &RemoteKey,
    narrow: fn(u64) -> T,
) {
    let swap = |expected, new| Atomic::CompareSwap { expected: narrow(expected), new: narrow(new) };
    let (start, bits) = (0xf0f0_0000_ffff_fff0, 0x3c3c_3c3c_3c3c_3c3c);
    let steps = [
        (Atomic::Add(narrow(0x21)), start + 0x21),
        (Atomic::Add(narrow(u64::MAX)), start - 1),
        (Atomic::And(narrow(bits)), start & bits),
        (Atomic::Or(narrow(bits)), start | bits),
        (Atomic::Xor(narrow(bits)), start ^ bits),
        (Atomic::Swap(narrow(bits)), bits),
        (swap(start, bits), bits),
        (swap(start + 1, bits), start),
    ];
    for ((atomic, expected), fetch) in steps.into_iter().flat_map(|s| [(s, true), (s, false)]) {
        let mut bytes = [0xaa; 24];
        let word = 8..8 + size_of::<T>();
        bytes[word.clone()].copy_from_slice(&start.to_le_bytes()[..word.len()]);
        endpoint.put(&bytes, key).unwrap();
        if fetch {
            let held: u64 = endpoint.fetch_atomic(atomic, key.at(8)).unwrap().into();
            assert_eq!(held, narrow(start).into(), "{atomic:?}");
        } else {
            endpoint.atomic(atomic, key.at(8)).unwrap();
            endpoint.flush().unwrap();
        }
        bytes[word.clone()].copy_from_slice(&u64::to_le_bytes(expected)[..word.len()]);
        assert_eq!(endpoint.start_get(vec![0; 24], key).wait().unwrap(), bytes, "{atomic:?}");
    }
}

#[test]
fn every_operation_works_at_both_widths_and_spares_its_neighbours() {
    Job::pair().sides(
        |rank| {
            let _regions = MEMORIES.map(|m| expose(rank, zeros(rank, m, 24), Access::ReadWrite));
            rank.barrier();
        },
        |rank| {
            for key in MEMORIES.map(|_| hear_key(rank)) {
                every_operation(rank.endpoint(), &key, |value| value);
                every_operation(rank.endpoint(), &key, |value| value as u32);
            }
            rank.barrier();
        },
    );
}

/// All other ranks and rank 0's own CPU add to one word, and no two may fetch the same value.
pub fn contend(rank: &Rank) {
    let count = machine::count(1000);
    let (region, key) = match rank.index() {
        0 => {
            let region = expose(rank, zeros(rank, ucxide::Memory::HOST, 16), Access::ReadWrite);
            (Some(region.clone()), region.key())
        }
        _ => (None, hear_key(rank)),
    };
    let endpoint = region.is_none().then(|| {
        let endpoint = rank.worker().connect(&ucxide::Address::from_bytes(&rank.hear(0)).unwrap());
        endpoint.inspect(|endpoint| endpoint.flush().unwrap()).unwrap()
    });
    if region.is_some() {
        (1..rank.count()).for_each(|other| rank.tell(other, &rank.worker().address().to_bytes()));
    }
    rank.barrier();

    let add = |round: usize| {
        rank.worker().progress();
        // Those that need no answer would otherwise be done before the rest had begun.
        if round.is_multiple_of(16) {
            std::thread::yield_now();
        }
        let Some(endpoint) = &endpoint else {
            // SAFETY: the region is aligned and alive, and only atomics touch the word.
            let word = unsafe { AtomicU64::from_ptr(region.as_ref().unwrap().as_ptr().cast()) };
            return word.fetch_add(1, Ordering::SeqCst);
        };
        endpoint.atomic(Atomic::Add(1u32), key.at(8)).unwrap();
        endpoint.fetch_atomic(Atomic::Add(1u64), &key).unwrap()
    };
    let tickets: Vec<u8> = (0..count).map(add).flat_map(u64::to_le_bytes).collect();
    endpoint.iter().for_each(|endpoint| endpoint.flush().unwrap());

    let all = rank.gather(&tickets).concat();
    let mut all: Vec<u64> = all.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..(count * rank.count()) as u64));
    if let Some(region) = region {
        assert_eq!(contents(&region)[8..], ((count * (rank.count() - 1)) as u64).to_le_bytes());
    }
}

#[test]
fn additions_are_atomic_among_peers_and_the_owner() {
    Job::new(3).unconnected().run(contend);
}
