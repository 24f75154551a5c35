//! Every byte arrives, between every two sorts of memory.

use std::collections::BTreeSet;
use std::time::Duration;

use ucxide::{Buffer, Memory, MemoryKind, MemoryType, Message, Operation};
use ucxide_tests::{Rank, machine, pattern};

use crate::{LONG, distinct_transports, over_each, pair};

/// The size of a staging buffer, and of the shortest piece that a pipeline cuts.
const STAGING: [usize; 2] = [2 << 20, 512 << 10];
/// The seed of what a sink holds before and around its messages.
const BACKGROUND: u64 = 99;

/// The host's memories and those of the GPU under test.
pub fn memories(rank: &Rank) -> Vec<Memory> {
    let gpu = machine::gpu();
    let mut memories = rank.context().memories().unwrap();
    memories.retain(|memory| [MemoryType::HOST, gpu.memory_type()].contains(&memory.memory_type()));
    assert!(memories.contains(&gpu), "{gpu} is not among {memories:?}");
    assert!(gpu != Memory::CUDA || memories.len() == 7, "a kind is missing from {memories:?}");
    memories
}

/// 0, 1, and each length at which the path changes, with its neighbours.
fn lengths(rank: &Rank, source: Memory, sink: Memory) -> BTreeSet<usize> {
    let explanation = rank.endpoint().explain(Operation::Send, source, sink).unwrap();
    let staged = explanation.choices.iter().any(|choice| choice.protocol.ends_with("staging"));
    let edges = explanation.choices.iter().map(|choice| *choice.lengths.start());
    let edges = edges.chain(STAGING.into_iter().filter(|_| staged));
    let lengths = edges.flat_map(|edge| edge.saturating_sub(1)..=edge.saturating_add(1));
    lengths.chain([LONG]).filter(|&length| length <= machine::size(32 << 20)).collect()
}

/// A view of `length` bytes at `offset` in its buffer, and the view before it.
struct Slot {
    offset: usize,
    length: usize,
    view: Option<Buffer>,
    guard: Buffer,
}

/// Where an aligned and an unaligned view of each length go. The two ranks are out of step.
fn layout(lengths: &BTreeSet<usize>, rank: usize) -> Vec<(usize, usize)> {
    let mut end = 0_usize;
    let places =
        lengths.iter().chain([&0]).flat_map(|&length| [(length, 0), (length, 1 + 2 * rank)]);
    let place = |(length, misalignment)| {
        let offset = (end + 64).next_multiple_of(256) + misalignment;
        end = offset + length;
        (offset, length)
    };
    places.map(place).collect()
}

fn carve(rank: &Rank, memory: Memory, seed: u64, layout: &[(usize, usize)]) -> Vec<Slot> {
    let mut rest = pattern::buffer(rank.context(), memory, seed, layout.last().unwrap().0);
    let mut carved = 0;
    let slot = |&(offset, length): &(usize, usize)| {
        let mut view = rest.split_off(offset - carved).unwrap();
        let guard = std::mem::replace(&mut rest, view.split_off(length).unwrap());
        carved = offset + length;
        Slot { offset, length, view: Some(view), guard }
    };
    layout.iter().map(slot).collect()
}

fn receive(rank: &Rank, mut sink: Buffer, owned: bool) -> (Buffer, Message) {
    if owned {
        return rank.endpoint().start_recv(0, sink).wait().unwrap();
    }
    let message = rank.endpoint().recv(0, &mut sink).unwrap();
    (sink, message)
}

/// Long messages between device buffers are mapped if they may be, and staged if not.
fn check_path(rank: &Rank, ipc: bool, source: Memory, sink: Memory, message: Message) {
    let on_device = |memory: Memory| {
        memory.memory_type() != MemoryType::HOST && memory.kind() != MemoryKind::PINNED
    };
    let (protocol, transports) = (message.protocol(), rank.transports());
    if message.len() < LONG || !on_device(source) || !on_device(sink) {
        return;
    }
    let uses = |names: &[&str]| transports.split(',').any(|name| names.contains(&name));
    let shared_memory = uses(&["sm", "shm", "mm"]);
    let mappable =
        source.kind() == MemoryKind::PLAIN || source.kind() == MemoryKind::VMM && shared_memory;
    match (ipc, shared_memory, uses(&["tcp"])) {
        (true, ..) => assert!(!mappable || protocol.starts_with("mapped"), "by {protocol}"),
        (false, true, _) => assert_eq!(protocol, "shared staging"),
        (false, false, true) => assert_eq!(protocol, "wire staging"),
        (false, false, false) => assert!(!protocol.starts_with("mapped"), "by {protocol}"),
    }
}

fn move_every_length(rank: &Rank, ipc: bool) {
    let memories = memories(rank);
    let pairs =
        || memories.iter().flat_map(|&sink| memories.iter().map(move |&source| (source, sink)));
    let all = pairs().flat_map(|(source, sink)| lengths(rank, source, sink)).collect();
    let (sent_from, own) = (layout(&all, 0), layout(&all, rank.index()));
    assert!(own.last().unwrap().0 < 100 << 20, "too much managed memory for tests side by side");
    let seed = |index: usize| if rank.index() == 0 { index as u64 } else { BACKGROUND };
    let mut slots: Vec<_> = memories
        .iter()
        .enumerate()
        .map(|(index, &memory)| carve(rank, memory, seed(index), &own))
        .collect();

    for (number, (source, sink)) in pairs().enumerate() {
        let (from, to) = (number % memories.len(), number / memories.len());
        for length in lengths(rank, source, sink) {
            eprintln!("{length} bytes from {source} to {sink}");
            let aligned = own.iter().position(|&(_, its_length)| its_length == length).unwrap();
            // No sink gets the same bytes twice running, so none needs clearing.
            for (out, into, owned) in [(0, 0, true), (1, 1, true), (1, 0, false), (0, 1, false)] {
                if rank.index() == 0 {
                    let view = slots[from][aligned + out].view.as_ref().unwrap();
                    rank.endpoint().send(0, view).unwrap();
                    continue;
                }
                let slot = &mut slots[to][aligned + into];
                let (view, message) = receive(rank, slot.view.take().unwrap(), owned);
                assert_eq!(message.len(), slot.length);
                pattern::check_at(from as u64, sent_from[aligned + out].0, &view.to_vec().unwrap());
                check_path(rank, ipc, source, sink, message);
                slot.view = Some(view);
            }
        }
    }
    for (index, slots) in slots.iter().enumerate() {
        eprintln!("the guards in {}", memories[index]);
        for Slot { offset, guard, .. } in slots {
            pattern::check_at(seed(index), offset - guard.len(), &guard.to_vec().unwrap());
        }
    }
    assert_eq!(rank.endpoint().counters().fallbacks, 0);
}

fn move_256_mebibytes(rank: &Rank, ipc: bool) {
    /// Each source holds the pattern from another place, so no sink needs clearing.
    const SHIFT: usize = 4099;
    let (memories, length) = (memories(rank), machine::size(256 << 20));
    let bytes = pattern::bytes(1, length + SHIFT * memories.len());
    let content = |source: usize| &bytes[source * SHIFT..][..length];

    if rank.index() == 0 {
        let fill = |(index, &memory): (usize, &Memory)| {
            let mut buffer = rank.context().allocate(memory, length).unwrap();
            buffer.write(0, content(index)).map(|()| buffer).unwrap()
        };
        let sources: Vec<_> = memories.iter().enumerate().map(fill).collect();
        for source in sources.iter().cycle().take(memories.len().pow(2)) {
            rank.endpoint().send(0, source).unwrap();
        }
        return assert_eq!(rank.endpoint().counters().fallbacks, 0);
    }
    let mut scratch = vec![0; 4 << 20];
    for (to, &sink) in memories.iter().enumerate() {
        let mut buffer = rank.context().allocate(sink, length).unwrap();
        for (from, &source) in memories.iter().enumerate() {
            eprintln!("from {source} to {sink}");
            let message;
            (buffer, message) = receive(rank, buffer, (from + to + usize::from(ipc)) % 2 == 0);
            assert_eq!(message.len(), length);
            check_path(rank, ipc, source, sink, message);
            if let Some(found) = buffer.as_slice() {
                pattern::assert_same(found, content(from));
                continue;
            }
            for (index, expected) in content(from).chunks(scratch.len()).enumerate() {
                let offset = index * scratch.len();
                buffer.read(offset, &mut scratch[..expected.len()]).unwrap();
                assert!(
                    scratch[..expected.len()] == *expected,
                    "wrong bytes after offset {offset}"
                );
            }
        }
    }
    assert_eq!(rank.endpoint().counters().fallbacks, 0);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn every_pair_moves_every_threshold_at_any_alignment_with_ipc() {
    over_each(pair(true), |rank| move_every_length(rank, true));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn every_pair_moves_every_threshold_at_any_alignment_without_ipc() {
    over_each(pair(false), |rank| move_every_length(rank, false));
}

/// One test, so that only one pair of processes holds this much managed memory at a time.
#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn every_pair_moves_256_mebibytes_with_and_without_ipc() {
    for transports in distinct_transports() {
        for ipc in [true, false] {
            let job = pair(ipc).over(&transports).limit(Duration::from_secs(600));
            job.run(|rank| move_256_mebibytes(rank, ipc));
        }
    }
}
