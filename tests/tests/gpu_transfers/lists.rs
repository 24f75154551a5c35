//! Scattered GPU blocks.

use std::ops::Range;

use ucxide::{Axis, Blocks, ErrorKind, Memory, Parts, Region, RemoteKey, Strided};
use ucxide_tests::cuda::trial::{contents, expose};
use ucxide_tests::cuda::{Allocation, DriverContext, Kind};
use ucxide_tests::{Rank, machine, pattern};

use crate::{matrix, over_each, pair};

/// Each block with the index of its region.
type Layout = Vec<(usize, Range<usize>)>;

/// Regions on both ranks, and what each rank's should hold.
struct Cache<'a> {
    rank: &'a Rank,
    regions: Vec<Region>,
    keys: Vec<RemoteKey>,
    expected: [Vec<Vec<u8>>; 2],
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Put,
    Get,
    Send,
    BlockingReceive,
}

macro_rules! list {
    ($regions:expr, $layout:expr) => {{
        let mut list = Blocks::new();
        for (region, block) in $layout {
            list.push(&$regions[*region], block.start, block.len()).unwrap();
        }
        list
    }};
}

impl<'a> Cache<'a> {
    fn new(rank: &'a Rank, memories: [Memory; 2], layers: usize, size: usize) -> Self {
        let seed = |side: usize, layer: usize| (2 * layer + side) as u64;
        let own = |layer| {
            pattern::buffer(rank.context(), memories[rank.index()], seed(rank.index(), layer), size)
        };
        let (regions, keys) = (0..layers).map(|layer| expose(rank, own(layer))).unzip();
        let expected = [0, 1]
            .map(|side| (0..layers).map(|layer| pattern::bytes(seed(side, layer), size)).collect());
        Self { rank, regions, keys, expected }
    }

    /// Moves rank 0's `from` to rank 1's `to` in one transfer, and checks every byte of every region.
    fn transfer(&mut self, way: Way, from: &Layout, to: &Layout) {
        let (endpoint, side) = (self.rank.endpoint(), self.rank.index());
        let operations = || -> u64 {
            let counters = endpoint.counters().protocols;
            let long = counters.iter().filter(|used| used.protocol != "eager");
            long.map(|used| used.sent.operations + used.received.operations).sum()
        };
        let (mut local, before) = (list!(self.regions, [from, to][side]), operations());
        self.rank.barrier();
        match (way, side) {
            (Way::Put, 0) => endpoint.put(&local, &list!(self.keys, to)).unwrap(),
            (Way::Get, 1) => endpoint.get(&mut local, &list!(self.keys, from)).unwrap(),
            (Way::Put | Way::Get, _) => {}
            (_, 0) => endpoint.send(0, &local).unwrap(),
            (Way::Send, _) => drop(endpoint.start_recv(0, local).wait().unwrap()),
            (Way::BlockingReceive, _) => drop(endpoint.recv(0, &mut local).unwrap()),
        }
        // These follow all that belongs to the transfer, so both sides have counted it.
        endpoint.send(1, &[]).unwrap();
        endpoint.recv(1, &mut []).unwrap();
        let counted = self.rank.gather(&(operations() - before).to_be_bytes());
        assert_eq!(counted.iter().max().unwrap()[..], 1_u64.to_be_bytes());

        let [sources, sinks] = &mut self.expected;
        let blocks: Vec<&[u8]> =
            from.iter().map(|(region, block)| &sources[*region][block.clone()]).collect();
        let mut bytes = &blocks.concat()[..];
        for (region, block) in to {
            sinks[*region][block.clone()].copy_from_slice(bytes.split_off(..block.len()).unwrap());
        }
        for (region, expected) in self.regions.iter().zip(&self.expected[side]) {
            pattern::assert_same(&contents(region), expected);
        }
        assert_eq!(endpoint.counters().fallbacks, 0);
    }
}

/// Moves blocks of odd lengths, at every alignment, between caches of three layers.
pub fn hand_over_a_cache(rank: &Rank, memories: [Memory; 2]) {
    const LAYERS: usize = 3;
    const PAGES: usize = 23;
    const PAGE: usize = 80_000;
    const LENGTHS: [usize; 8] = [1, 15, 16, 4095, 4096, 33_333, 65_537, 79_001];
    // Each step is coprime to the number of pages, so no page is visited twice.
    let layout = |step: usize, lengths: &mut dyn Iterator<Item = &usize>| -> Layout {
        let block = |(index, &length): (usize, &usize)| {
            let page = index * step % (LAYERS * PAGES);
            let start = page / LAYERS * PAGE + index * step % 19;
            (page % LAYERS, start..start + length)
        };
        lengths.enumerate().map(block).collect()
    };
    let lengths = LENGTHS.repeat(8);
    let mut cache = Cache::new(rank, memories, LAYERS, PAGES * PAGE);
    for (way, step) in [(Way::Put, 2), (Way::Get, 5), (Way::Send, 7), (Way::BlockingReceive, 11)] {
        eprintln!("{way:?} from {} to {}", memories[0], memories[1]);
        // The two sides are cut differently.
        cache.transfer(
            way,
            &layout(13, &mut lengths.iter()),
            &layout(step, &mut lengths.iter().rev()),
        );
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_cache_of_several_regions_moves_in_every_way_with_its_gaps_untouched() {
    for ipc in [true, false] {
        over_each(pair(ipc), |rank| {
            for memory in matrix::memories(rank) {
                hand_over_a_cache(rank, [machine::gpu(), memory]);
                hand_over_a_cache(rank, [memory, machine::gpu()]);
            }
        });
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_hundred_thousand_small_blocks_are_one_transfer() {
    const BLOCK: usize = 48;
    let count = machine::count(100_000);
    over_each(pair(true), |rank| {
        let block = |index: usize| (0, index * BLOCK..(index + 1) * BLOCK);
        let mut cache = Cache::new(rank, [machine::gpu(); 2], 1, (2 * count + 1) * BLOCK);
        let adjacent: Layout = (0..count).map(block).collect();
        assert_eq!(list!(cache.regions, &adjacent).count(), 1);

        let apart: Layout = (0..count).rev().map(|index| block(2 * index)).collect();
        let between: Layout = (0..count).map(|index| block(2 * index + 1)).collect();
        assert_eq!(list!(cache.regions, &apart).count(), count);
        cache.transfer(Way::Put, &apart, &between);
        cache.transfer(Way::Get, &adjacent, &apart);
        cache.transfer(Way::Send, &between, &adjacent);
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn foreign_memory_is_gathered_and_scattered_with_no_region() {
    const ROWS: usize = 64;
    const ROW: usize = 8192;
    over_each(pair(true), |rank| {
        DriverContext::primary(0);
        let (endpoint, bytes) = (rank.endpoint(), pattern::bytes(1, ROWS * ROW));
        let adopt = |bytes: &[u8]| Allocation::holding(Kind::Device, bytes).adopt(rank.context());
        let parts = Parts::new(bytes.chunks(5 * ROW + 1).map(adopt).collect::<Vec<_>>());
        let rows = [Axis { count: ROWS, stride: 2 * ROW as isize }];
        let mut halves = Strided::new(adopt(&vec![0; 2 * ROWS * ROW]), ROW, ROW, &rows).unwrap();
        let send = endpoint.start_send(1, parts);
        endpoint.recv(1, &mut halves).unwrap();
        let mut parts = send.wait().unwrap();

        let mut matrix = vec![0; 2 * ROWS * ROW];
        halves.read(0, &mut matrix).unwrap();
        let expected = bytes.chunks(ROW).flat_map(|row| [&[0; ROW], row].concat());
        assert!(matrix.into_iter().eq(expected));

        parts.iter_mut().for_each(|part| part.write(0, &vec![0; part.len()]).unwrap());
        let send = endpoint.start_send(2, halves);
        endpoint.recv(2, &mut parts).unwrap();
        send.wait().unwrap();
        for (part, expected) in parts.iter().zip(bytes.chunks(5 * ROW + 1)) {
            let mut got = vec![0; part.len()];
            part.read(0, &mut got).unwrap();
            assert!(got == expected);
        }

        let mixed = Parts::new((adopt(&[1]), vec![2]));
        assert_eq!(endpoint.send(3, &mixed).unwrap_err().kind(), ErrorKind::InvalidInput);
        rank.barrier();
    });
}
