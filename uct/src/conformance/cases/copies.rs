//! Device copies.

use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind};

use crate::conformance::bytes::{GUARD, Layout, Scattered, compare, pattern, shapes};
use crate::conformance::side::{Pace, Side};
use crate::conformance::workbench::Workbench;
use crate::conformance::{Checked, Subject};
use crate::{Allocation, Capabilities, CopyFlags, Piece, Posted};

/// Room for the longest shape with its guard bytes.
const ROOM: usize = 10 << 20;

pub fn exact(subject: &Subject<'_>, pace: Pace) -> Checked {
    subject.needs(Capabilities::COPY)?;
    let bench = Workbench::new(subject)?;
    let (sources, destinations) = (bench.allocate_each(ROOM)?, bench.allocate_each(ROOM)?);
    let mut side = Side::open(&subject.open()?, pace)?;
    let on_host = |memory: &MemoryInfo| memory.flags.contains(MemoryFlags::CPU);
    let addressable = |memory: &MemoryInfo| {
        memory.kind == MemoryKind::PINNED || memory.flags.contains(MemoryFlags::KERNEL)
    };
    for source in sources.iter().map(Allocation::info) {
        for destination in destinations.iter().map(Allocation::info) {
            // Every kind is copied to and from plain device memory.
            if source.kind != MemoryKind::PLAIN && destination.kind != MemoryKind::PLAIN {
                continue;
            }
            let mut flags = CopyFlags::empty();
            flags.set(CopyFlags::FROM_HOST, on_host(source));
            flags.set(CopyFlags::TO_HOST, on_host(destination));
            let copy = Transfer { subject, bench: &bench, source, destination };
            for lengths in shapes() {
                copy.check(&mut side, &lengths, flags)?;
                if addressable(source) && addressable(destination) {
                    copy.check(&mut side, &lengths, flags | CopyFlags::KERNEL)?;
                }
            }
        }
    }
    subject.wait("wake-ups to stop", || side.progress().map(|()| side.rests()))
}

/// Copies between two allocations, which outlive the side that makes them.
struct Transfer<'a> {
    subject: &'a Subject<'a>,
    bench: &'a Workbench,
    source: &'a MemoryInfo,
    destination: &'a MemoryInfo,
}

impl Transfer<'_> {
    fn check(&self, side: &mut Side, lengths: &[usize], flags: CopyFlags) -> Checked {
        let Self { subject, bench, source, destination } = *self;
        let content = pattern(flags.bits() as usize, lengths.iter().sum());
        let (from, to) = (Layout::new(lengths, 3), Layout::new(lengths, 5));
        bench.write(source, &from.image(&content))?;
        bench.write(destination, &vec![GUARD; to.extent])?;
        let pieces = from.runs.iter().zip(&to.runs).map(|(&(from, length), &(to, _))| Piece {
            destination: (destination.base + to) as u64,
            source: (source.base + from) as u64,
            length: length as u64,
        });
        let device = if flags.contains(CopyFlags::FROM_HOST) { destination } else { source }.device;
        // A list is posted in up to three parts, which are then pending together.
        for part in pieces.collect::<Vec<_>>().chunks(lengths.len().div_ceil(3)) {
            // SAFETY: the pieces lie within the allocations, which outlive the side.
            let posted = side.post(None, |interface, token| unsafe {
                interface.copy(device, part, flags, token)
            })?;
            ensure!(posted != Posted::Busy, "a copy was Busy");
        }
        subject
            .wait("copies to complete", || side.step().map(|()| side.journal.pending.is_empty()))?;
        let what =
            format!("a copy from {} to {} memory with {flags:?}", source.kind, destination.kind);
        compare(&what, &bench.read(destination, to.extent)?, &to.image(&content))
    }
}

pub fn waiting(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::COPY)?;
    let allocation = Workbench::new(subject)?.allocator.allocate(MemoryKind::PLAIN, None, ROOM)?;
    let memory = allocation.info();
    for lengths in shapes() {
        let content = pattern(0, lengths.iter().sum());
        let (source, destination) =
            (Scattered::holding(&lengths, &content), Scattered::blank(&lengths));
        let mut side = Side::open(&subject.open()?, Pace::Polling)?;
        let on_device = Layout::new(&lengths, 1);
        for (host, flags) in [(&source, CopyFlags::FROM_HOST), (&destination, CopyFlags::TO_HOST)] {
            let pieces = host.spans.iter().zip(&on_device.runs).map(|(span, &(offset, length))| {
                let (host, device) = (span.address as u64, (memory.base + offset) as u64);
                let (destination, source) =
                    if flags == CopyFlags::TO_HOST { (host, device) } else { (device, host) };
                Piece { destination, source, length: length as u64 }
            });
            let pieces: Vec<Piece> = pieces.collect();
            // SAFETY: the pieces lie within memory that outlives the side.
            let posted = side.post(None, |interface, token| unsafe {
                interface.copy(memory.device, &pieces, flags | CopyFlags::WAIT, token)
            })?;
            ensure!(posted == Posted::Done, "a copy with WAIT was {posted:?}");
        }
        destination.check("what came back from the device", &content)?;
        side.progress()?;
    }
    Ok(())
}
