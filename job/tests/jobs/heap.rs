//! Groups and heaps, over any transport and under any launcher.

use std::env;

use ucxide::job::{Group, Heap};
use ucxide::{Atomic, Context, ErrorKind, Memory};
use ucxide_tests::pattern;

use crate::fixture::{fails, in_group};

fn memory() -> Memory {
    env::var("UCXIDE_TEST_HEAP").map_or(Memory::HOST, |name| name.parse().unwrap())
}

fn heap(group: &Group, length: usize) -> Heap {
    Heap::new(group, memory(), length).unwrap()
}

/// This rank, the one before it and the one after it.
fn ring(group: &Group) -> (usize, usize, usize) {
    let (rank, size) = (group.rank(), group.size());
    (rank, (rank + size - 1) % size, (rank + 1) % size)
}

#[test]
fn allgather_gives_every_ranks_bytes_whatever_their_lengths() {
    in_group(|group| {
        let part = |rank: usize| pattern::bytes(rank as u64, [0, 1, 300_000, 70][rank]);
        let parts = group.allgather(&part(group.rank())).unwrap();
        assert!(parts.into_iter().eq((0..4).map(part)));
    });
}

#[test]
fn endpoints_lead_to_their_ranks() {
    in_group(|group| {
        for peer in 0..4 {
            group.endpoint(peer).unwrap().send(7, &[group.rank() as u8]).unwrap();
        }
        for peer in 0..4 {
            let mut sender = [9];
            group.endpoint(peer).unwrap().recv(7, &mut sender).unwrap();
            assert_eq!(sender, [peer as u8]);
        }
        fails(group.endpoint(4), ErrorKind::InvalidInput, "a job of 4 has no rank 4");
    });
}

#[test]
fn puts_and_gets_of_any_length_reach_every_rank() {
    in_group(|group| {
        let (heap, rank) = (heap(group, 8 << 20), group.rank());
        for count in [0, 1, 1024, 1025, 150_000] {
            let values = |from: usize, to: usize| -> Vec<f64> {
                (0..count).map(|index| (index * 16 + from * 4 + to) as f64 + 0.5).collect()
            };
            let array = heap.allocate::<f64>(4 * count).unwrap();
            for peer in 0..4 {
                group.put(&values(rank, peer), array.at(rank * count), peer).unwrap();
            }
            group.barrier().unwrap();
            assert!(
                array.to_vec().unwrap().into_iter().eq((0..4).flat_map(|from| values(from, rank)))
            );
            for peer in 0..4 {
                let mut read = vec![0.0; count];
                group.get(&mut read, array.at(3 * count), peer).unwrap();
                assert!(read == values(3, peer));
            }
            heap.free(array).unwrap();
        }
    });
}

#[test]
fn arrays_and_buffers_serve_as_the_local_side() {
    in_group(|group| {
        const LENGTH: usize = 100_000;
        let (heap, (rank, before, after)) = (heap(group, 1 << 20), ring(group));
        let [own, pushed, pulled] = [(); 3].map(|()| heap.allocate::<u8>(LENGTH).unwrap());
        own.write(0, &pattern::bytes(rank as u64, LENGTH)).unwrap();
        group.barrier().unwrap();
        group.put(&own, &pushed, after).unwrap();
        group.get(&mut pulled.slice(10..), own.at(10), after).unwrap();
        let mut buffer = Context::new().unwrap().allocate(Memory::HEAP, LENGTH).unwrap();
        group.get(&mut buffer, &own, before).unwrap();
        group.barrier().unwrap();

        pattern::check(before as u64, &pushed.to_vec().unwrap());
        pattern::check_at(after as u64, 10, &pulled.to_vec().unwrap()[10..]);
        assert_eq!(pulled.to_vec().unwrap()[..10], [0; 10]);
        group.put(&buffer, &own, rank).unwrap();
        pattern::check(before as u64, &own.to_vec().unwrap());
    });
}

#[test]
fn an_access_whose_sides_overlap_on_this_rank_writes_nothing() {
    in_group(|group| {
        let (heap, (rank, _, after)) = (heap(group, 1024), ring(group));
        let array = heap.allocate::<u32>(6).unwrap();
        array.write(0, &[1, 2, 3, 4, 5, 6]).unwrap();
        fails(group.put(&array.slice(..3), array.at(2), rank), ErrorKind::InvalidInput, "overlap");
        fails(group.get(&mut array.slice(1..4), &array, rank), ErrorKind::InvalidInput, "overlap");
        group.put(&array, &array, rank).unwrap();
        assert_eq!(array.to_vec().unwrap(), [1, 2, 3, 4, 5, 6]);
        group.put(&array.slice(..3), array.at(3), rank).unwrap();
        assert_eq!(array.to_vec().unwrap(), [1, 2, 3, 1, 2, 3]);

        // The same places on two ranks are apart.
        group.barrier().unwrap();
        if rank == 0 {
            group.put(&array.slice(..3), array.at(1), after).unwrap();
        }
        group.barrier().unwrap();
        let expected = if rank == 1 { [1, 1, 2, 3, 2, 3] } else { [1, 2, 3, 1, 2, 3] };
        assert_eq!(array.to_vec().unwrap(), expected);
    });
}

#[test]
fn offsets_agree_and_freed_room_comes_back_zeroed() {
    in_group(|group| {
        let heap = heap(group, 4096);
        let [first, second, third] =
            [100, 200, 100].map(|count| heap.allocate::<u64>(count).unwrap());
        let offsets = [&first, &second, &third].map(|array| (array.offset() / 128) as u8);
        assert_eq!(group.allgather(&offsets).unwrap(), [[0, 7, 20]; 4]);
        group.put(&[u64::MAX; 200], &second, ring(group).2).unwrap();
        third.write(0, &[3; 100]).unwrap();
        heap.free(second).unwrap();
        heap.free(first).unwrap();

        let again = heap.allocate::<u32>(640).unwrap();
        assert_eq!((again.offset(), again.to_vec().unwrap()), (0, vec![0; 640]));
        assert_eq!(third.to_vec().unwrap(), [3; 100]);
    });
}

#[test]
fn atomics_from_all_ranks_lose_no_update() {
    in_group(|group| {
        let heap = Heap::new(group, Memory::HOST, 1024).unwrap();
        let (sums, tickets) = (heap.allocate::<u64>(1).unwrap(), heap.allocate::<u32>(2).unwrap());
        let mut drawn = Vec::new();
        for round in 0..600 {
            group.atomic(Atomic::Add(3), &sums, 1).unwrap();
            if round < 50 {
                drawn.push(group.fetch_atomic(Atomic::Add(1), tickets.at(1), 2).unwrap() as u8);
            }
        }
        group.barrier().unwrap();
        assert_eq!(sums.to_vec().unwrap(), [if group.rank() == 1 { 4 * 600 * 3 } else { 0 }]);
        let mut drawn = group.allgather(&drawn).unwrap().concat();
        drawn.sort_unstable();
        assert!(drawn.into_iter().eq(0..200));
    });
}

#[test]
fn a_signal_is_seen_only_after_its_data() {
    in_group(|group| {
        let (heap, (_, before, after)) = (heap(group, 1 << 20), ring(group));
        let host = Heap::new(group, Memory::HOST, 128).unwrap();
        let data = heap.allocate::<u8>(300_000).unwrap();
        let signals = [&heap, &host].map(|heap| heap.allocate::<u64>(2).unwrap());
        for round in 1..=24_u64 {
            let (length, signal) =
                ([8, 8000, 300_000][round as usize % 3], &signals[round as usize % 2]);
            let bytes = pattern::bytes(round, length);
            group.put_signal(&bytes, &data, Atomic::Swap(round), signal, after).unwrap();
            assert_eq!(group.wait_until(signal, |seen| seen >= round).unwrap(), round);
            pattern::check(round, &data.to_vec().unwrap()[..length]);
            group.put(&[round], signal.at(1), before).unwrap();
            group.wait_until(signal.at(1), |seen| seen == round).unwrap();
        }
        if memory() != Memory::HOST {
            let added = group.put_signal(&[1], &data, Atomic::Add(1), &signals[0], after);
            fails(added, ErrorKind::Unsupported, "only Atomic::Swap");
            fails(
                group.atomic(Atomic::Add(1), &signals[0], after),
                ErrorKind::Unsupported,
                "host memory",
            );
        }
    });
}

#[test]
fn a_fence_orders_puts_and_quiet_completes_them() {
    in_group(|group| {
        let (heap, (rank, before, after)) = (heap(group, 1 << 20), ring(group));
        let (data, flag) = (heap.allocate::<u32>(600).unwrap(), heap.allocate::<u32>(1).unwrap());
        let put_all = |base: u32| {
            (0..300).for_each(|index| {
                group
                    .put(&[base + index], data.at((base / 1000 * 300 + index) as usize), after)
                    .unwrap()
            });
        };
        put_all(0);
        group.fence().unwrap();
        group.put(&[1], &flag, after).unwrap();
        group.wait_until(&flag, |raised| raised == 1).unwrap();
        assert!(data.to_vec().unwrap().into_iter().take(300).eq(0..300));

        // The news goes round the ring the other way, so only `quiet` can put it after the data.
        put_all(1000);
        group.quiet().unwrap();
        group.endpoint(before).unwrap().send(1, b"").unwrap();
        group.endpoint(after).unwrap().recv(1, &mut []).unwrap();
        let mut read = [0; 300];
        group.get(&mut read, data.at(300), (rank + 2) % 4).unwrap();
        assert!(read.into_iter().eq(1000..1300));
        group.barrier().unwrap();
    });
}

#[test]
fn an_access_that_leaves_its_array_writes_nothing() {
    in_group(|group| {
        let (heap, after) = (heap(group, 1024), ring(group).2);
        let array = heap.allocate::<u32>(8).unwrap();
        for target in
            [array.at(7), array.at(9), array.at(usize::MAX), array.slice(2..3), array.slice(..=8)]
        {
            fails(group.put(&[1, 2], target, after), ErrorKind::OutOfBounds, "of an array of 8");
            fails(
                group.get(&mut [1, 2], target, after),
                ErrorKind::OutOfBounds,
                "of an array of 8",
            );
        }
        let signalled = group.put_signal(&[1], &array, Atomic::Swap(1), array.at(8), after);
        fails(signalled, ErrorKind::OutOfBounds, "8..8");
        fails(array.write(8, &[1]), ErrorKind::OutOfBounds, "8..8");
        fails(group.wait_until(array.at(8), |_| true), ErrorKind::OutOfBounds, "8..8");
        fails(group.put(&[1], &array, 4), ErrorKind::InvalidInput, "no rank 4");
        fails(heap.base(4), ErrorKind::InvalidInput, "no rank 4");
        group.barrier().unwrap();
        assert_eq!(array.to_vec().unwrap(), [0; 8]);
    });
}

#[test]
fn ranks_that_differ_all_get_an_error_and_the_job_goes_on() {
    in_group(|group| {
        let odd = usize::from(group.rank() == 2);
        fails(
            Heap::new(group, memory(), 4096 << odd),
            ErrorKind::InvalidInput,
            "rank 2 to make a heap of 8192",
        );
        let heap = heap(group, 4096);
        fails(
            heap.allocate::<u64>(10 + odd),
            ErrorKind::InvalidInput,
            "rank 2 to allocate 11 elements",
        );
        let mut arrays = Vec::from([(); 2].map(|()| heap.allocate::<u64>(10).unwrap()));
        assert_eq!(arrays[0].offset(), 0);
        fails(
            heap.free(arrays.remove(odd)),
            ErrorKind::InvalidInput,
            "rank 2 to free the array at offset 128",
        );
        let call = if odd == 1 { group.allgather(b"").map(drop) } else { group.barrier() };
        fails(call, ErrorKind::InvalidInput, "asks to pass a barrier, and rank 2 to gather");

        let absent = if odd == 1 { memory().on_device(99) } else { memory() };
        let error = Heap::new(group, absent, 4096).unwrap_err();
        assert!(error.to_string().starts_with("rank 2: "), "{error}");
    });
}

#[test]
fn a_full_heap_gives_every_rank_an_error() {
    in_group(|group| {
        let heap = heap(group, 4096);
        let most = heap.allocate::<u8>(3000).unwrap();
        fails(heap.allocate::<u8>(1025), ErrorKind::Exhausted, "largest free part has 1024 bytes");
        fails(heap.allocate::<u64>(usize::MAX), ErrorKind::Exhausted, "no room");
        heap.free(most).unwrap();
        assert_eq!(heap.allocate::<u8>(4096).unwrap().len(), 4096);
        fails(Heap::new(group, memory(), usize::MAX), ErrorKind::Exhausted, "");
    });
}

#[test]
fn stores_through_the_table_reach_the_ranks_that_can_be_mapped() {
    in_group(|group| {
        let (heap, rank) = (Heap::new(group, Memory::HOST, 4096).unwrap(), group.rank());
        let [_, array] = [(); 2].map(|()| heap.allocate::<u64>(4).unwrap());
        let shares = !env::var("UCX_TLS").unwrap_or_default().contains("tcp");
        // SAFETY: the table has an entry for each rank, and nothing writes it.
        let bases = unsafe { std::slice::from_raw_parts(heap.bases().unwrap(), 4) };
        for (peer, &base) in bases.iter().enumerate() {
            assert_eq!(!base.is_null(), shares || peer == rank);
            assert_eq!(heap.base(peer).unwrap(), std::ptr::NonNull::new(base));
            if !base.is_null() {
                // SAFETY: the element lies in the array, and its rank keeps that until the barrier.
                unsafe {
                    base.add(array.offset())
                        .cast::<u64>()
                        .add(rank)
                        .write((10 * rank + peer + 1) as u64)
                };
            }
        }
        assert_eq!(bases[rank].wrapping_add(array.offset()), array.as_ptr().cast());
        group.barrier().unwrap();
        let stored = |from| if shares || from == rank { (10 * from + rank + 1) as u64 } else { 0 };
        assert_eq!(array.to_vec().unwrap(), [0, 1, 2, 3].map(stored));
    });
}
