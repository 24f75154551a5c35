//! Lists of scattered blocks.

use ucxide::{Access, Atomic, Blocks, ErrorKind, Memory, Region, Target};
use ucxide_tests::{Job, Rank, machine, pattern};

use crate::fixture::*;

const PAGE: usize = 4096;
const PAGES: usize = 256;

/// Half of the pages, in a scrambled order with no neighbours.
fn pages() -> impl Iterator<Item = usize> {
    (0..PAGES / 2).map(|index| index * 74 % PAGES)
}

fn local(rank: &Rank, memory: Memory, seed: u64, length: usize) -> Region {
    rank.context().register(filled(rank, memory, seed, length), Access::Local).unwrap()
}

/// Writes `bytes` over `blocks` of `length` bytes in `model`.
fn scatter(model: &mut [u8], offsets: impl Iterator<Item = usize>, length: usize, bytes: &[u8]) {
    for (offset, block) in offsets.zip(bytes.chunks(length)) {
        model[offset..][..length].copy_from_slice(block);
    }
}

/// What the tests send: 512 blocks of 1 KiB, at every 1,031 bytes of the pattern of `seed`.
fn strided(seed: u64) -> Vec<u8> {
    let whole = pattern::bytes(seed, 3 + 512 * 1031);
    whole[3..].chunks(1031).flat_map(|block| &block[..1024]).copied().collect()
}

fn assert_pages_hold(region: &Region, background: u64, bytes: &[u8]) {
    let mut model = pattern::bytes(background, PAGES * PAGE);
    scatter(&mut model, pages().map(|page| page * PAGE), PAGE, bytes);
    pattern::assert_same(&contents(region), &model);
}

#[test]
fn a_prepared_strided_list_is_put_to_pages_again_and_again_and_read_back() {
    let cases = || memories().into_iter().flat_map(|here| memories().map(|there| (here, there)));
    Job::pair().sides(
        |rank| {
            for (_, memory) in cases() {
                let region = expose(rank, filled(rank, memory, 9, PAGES * PAGE), Access::ReadWrite);
                for seed in [1, 2] {
                    let notification = rank.worker().recv_active(4).unwrap();
                    assert_pages_hold(&region, 9, &strided(seed));
                    assert_eq!(notification.start_recv(vec![0]).wait().unwrap().0, [seed as u8]);
                    rank.barrier();
                }
                rank.barrier();
            }
        },
        |rank| {
            for (memory, _) in cases() {
                let (source, key) = (local(rank, memory, 0, PAGES * PAGE), hear_key(rank));
                let (mut here, mut there) = (Blocks::new(), Blocks::new());
                here.push_strided(&source, 3, 1024, 1031, 512).unwrap();
                there.push_pages(&key, PAGE, pages()).unwrap();
                for seed in [1, 2] {
                    source.write(0, &pattern::bytes(seed, source.len())).unwrap();
                    let payload = [seed as u8];
                    let target = Target::from(&there).notify(4, &payload);
                    here = rank.endpoint().start_put(here, target).wait().unwrap();
                    rank.barrier();
                }
                source.write(0, &pattern::bytes(3, source.len())).unwrap();
                rank.endpoint().get(&mut here, &there).unwrap();
                let mut model = pattern::bytes(3, source.len());
                scatter(&mut model, (3..).step_by(1031), 1024, &strided(2));
                pattern::assert_same(&contents(&source), &model);
                rank.barrier();
            }
        },
    );
}

#[test]
fn lists_are_sent_and_received_under_every_scheme() {
    let schemes = ["auto", "get_zcopy", "put_zcopy", "split", "am"];
    let jobs = schemes.map(|scheme| Job::pair().set("UCX_RNDV_SCHEME", scheme));
    for job in jobs.into_iter().chain([Job::pair().set("UCX_RNDV_THRESH", "inf")]) {
        job.run(|rank| {
            for (from, to) in
                memories().into_iter().flat_map(|from| memories().map(|to| (from, to)))
            {
                let size = PAGES * PAGE;
                let (source, sink) = (local(rank, from, 1, size), local(rank, to, 9, size));
                let (mut outgoing, mut incoming) = (Blocks::new(), Blocks::new());
                outgoing.push_strided(&source, 3, 1024, 1031, 512).unwrap();
                // The sink is longer than the message, so its last block stays as it was.
                incoming.push_pages(&sink, PAGE, pages().chain([1])).unwrap();
                let receive = rank.endpoint().start_recv(1, incoming);
                rank.endpoint().send(1, &outgoing).unwrap();
                assert_eq!(receive.wait().unwrap().1.len(), outgoing.len());
                assert_pages_hold(&sink, 9, &strided(1));
            }
        });
    }
}

#[test]
fn one_list_spans_several_regions_and_of_heap_and_library_memory() {
    // The blocks of one list lie on one device.
    let memories = if is_host(usual()) { MEMORIES } else { [usual(); 2] };
    const LAYERS: usize = 6;
    for length in [5, 30_000] {
        Job::pair().sides(
            |rank| {
                let layers: Vec<_> = (0..LAYERS)
                    .map(|layer| zeros(rank, memories[layer % 2], 4 * length))
                    .map(|buffer| expose(rank, buffer, Access::ReadWrite))
                    .collect();
                rank.barrier();
                for (layer, region) in layers.iter().enumerate() {
                    let (mut model, seed) = (vec![0; 4 * length], layer as u64);
                    let bytes = pattern::bytes(seed, 2 * length);
                    scatter(&mut model, [3 * length, length].into_iter(), length, &bytes);
                    pattern::assert_same(&contents(region), &model);
                }
            },
            |rank| {
                let (mut here, mut there, mut all) = (Blocks::new(), Blocks::new(), Vec::new());
                for layer in 0..LAYERS {
                    let region = local(rank, memories[layer / 3], layer as u64, 2 * length);
                    here.push(&region, 0, 2 * length).unwrap();
                    there.push_pages(&hear_key(rank), length, [3, 1]).unwrap();
                    all.extend(contents(&region));
                }
                rank.endpoint().put(&here, &there).unwrap();
                let got = rank.endpoint().start_get(vec![0; there.len()], &there).wait().unwrap();
                pattern::assert_same(&got, &all);
                rank.barrier();
            },
        );
    }
}

#[test]
fn a_hundred_thousand_small_blocks_are_one_operation() {
    let count = machine::size(1_600_000) / 16;
    Job::pair().sides(
        |rank| {
            for memory in memories() {
                let region = expose(rank, zeros(rank, memory, count * 24), Access::ReadWrite);
                rank.barrier();
                let mut model = vec![0; count * 24];
                scatter(&mut model, (0..).step_by(24), 16, &pattern::bytes(1, count * 16));
                pattern::assert_same(&contents(&region), &model);
            }
        },
        |rank| {
            for (done, memory) in (1..).zip(memories()) {
                let (source, key) = (local(rank, memory, 1, count * 16), hear_key(rank));
                let (mut here, mut there) = (Blocks::new(), Blocks::new());
                here.push_pages(&source, 16, 0..count).unwrap();
                there.push_strided(&key, 0, 16, 24, count).unwrap();
                assert_eq!((here.count(), there.count()), (1, count));
                rank.endpoint().put(&here, &there).unwrap();
                let counters = rank.endpoint().counters().protocols;
                assert_eq!(counters.iter().map(|used| used.sent.operations).sum::<u64>(), done);
                let got = rank.endpoint().start_get(vec![0; count * 16], &there).wait().unwrap();
                pattern::check(1, &got);
                rank.barrier();
            }
        },
    );
}

#[test]
fn gets_and_atomics_notify_too_and_a_payload_may_be_long() {
    Job::pair().sides(
        |rank| {
            let region = expose(rank, filled(rank, Memory::HOST, 1, LONG), Access::ReadWrite);
            let notification = rank.worker().recv_active(1).unwrap();
            region.write(0, &vec![0; LONG]).unwrap();
            pattern::check(2, &notification.start_recv(vec![0; LONG]).wait().unwrap().0);
            rank.worker().recv_active(2).unwrap();
            assert_eq!(contents(&region)[..4], 5u32.to_le_bytes());
        },
        |rank| {
            let (key, mut bytes) = (hear_key(rank), vec![0; LONG]);
            let payload = pattern::bytes(2, LONG);
            rank.endpoint().get(&mut bytes, key.at(0).notify(1, &payload)).unwrap();
            pattern::check(1, &bytes);
            let target = key.at(0).notify(2, &[]);
            assert_eq!(rank.endpoint().fetch_atomic(Atomic::Add(5u32), target).unwrap(), 0);
        },
    );
}

#[test]
fn a_block_that_does_not_fit_leaves_its_list_as_it_was() {
    Job::new(1).once().run(|rank| {
        let (region, mut blocks) = (local(rank, usual(), 1, 100), Blocks::new());
        blocks.push(&region, 0, 10).unwrap();
        let clone = blocks.clone();
        fails(blocks.push(&region, 91, 10), ErrorKind::OutOfBounds);
        fails(blocks.push_pages(&region, 10, [1, 5, 10]), ErrorKind::OutOfBounds);
        fails(blocks.push_pages(&region, 10, [usize::MAX]), ErrorKind::OutOfBounds);
        fails(blocks.push_strided(&region, 10, 1, usize::MAX, 3), ErrorKind::OutOfBounds);
        fails(blocks.push_strided(&region, 10, 1, 0, usize::MAX), ErrorKind::Exhausted);
        assert_eq!((blocks.len(), blocks.count()), (10, 1));
        blocks.push(&region, 10, 5).unwrap();
        assert_eq!((blocks.len(), blocks.count(), clone.len()), (15, 1, 10));
    });
}
