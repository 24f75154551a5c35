//! Allocating, detecting, registering and mapping.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Arc;

use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};

use crate::conformance::bytes::{Scattered, compare, pattern};
use crate::conformance::workbench::Workbench;
use crate::conformance::{Checked, Subject};
use crate::{Allocation, Attributes, Capabilities, Domain, RegisterRequest};

const LENGTH: usize = 100_003;

pub fn allocations(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::ALLOCATE)?;
    let bench = Workbench::new(subject)?;
    let mut ids = HashSet::new();
    // Each length comes twice, so that memory that was used and freed is handed out again.
    for length in [1, 1, 4096, 4096, LENGTH, LENGTH, (3 << 20) + 1, (3 << 20) + 1] {
        let mut allocations = bench.allocate_each(length)?;
        allocations.extend(bench.allocate_each(length)?);
        for (seed, memory) in allocations.iter().map(Allocation::info).enumerate() {
            let (kind, memory_type) = (memory.kind, memory.memory_type);
            ensure!(
                memory_type == subject.attributes.memory_type,
                "it allocated {memory_type} memory"
            );
            ensure!(ids.insert(memory.id), "allocation id {} was used twice", memory.id);
            compare(&format!("new {kind} memory"), &bench.read(memory, length)?, &vec![0; length])?;
            bench.write(memory, &pattern(seed, length))?;
        }
        for (seed, memory) in allocations.iter().map(Allocation::info).enumerate() {
            let what = format!("{} memory", memory.kind);
            compare(&what, &bench.read(memory, length)?, &pattern(seed, length))?;
        }
    }
    for &(kind, _) in MemoryKind::NAMED {
        if let Ok(allocation) = bench.allocator.allocate(kind, None, 1) {
            ensure!(subject.attributes.kinds & kind.bit() != 0, "{kind} is not among its kinds");
            ensure!(allocation.info().kind == kind, "{kind} memory came as another kind");
        }
        let absurd = bench.allocator.allocate(kind, None, usize::MAX - 1);
        ensure!(absurd.is_err(), "it claimed to allocate a whole address space of {kind} memory");
    }
    Ok(())
}

pub fn detection(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::DETECT)?;
    let (bench, detector) = (Workbench::new(subject)?, subject.open()?);
    for allocation in bench.allocate_each(LENGTH)? {
        let made = *allocation.info();
        let kind = made.kind;
        for address in [made.base, made.base + 777, made.base + LENGTH - 1] {
            let id = detector.allocation_id(address);
            ensure!(
                id == Some(made.id),
                "{kind} memory with id {} was detected as {id:?}",
                made.id
            );
            let found = detector.describe(address)?;
            let identity = |memory: MemoryInfo| {
                (memory.memory_type, memory.kind, memory.id, memory.device, memory.base)
            };
            ensure!(
                identity(found) == identity(made) && found.range().contains(&address),
                "{made:?} was described as {found:?}"
            );
        }
    }
    if subject.attributes.memory_type != MemoryType::HOST {
        let heap = Scattered::blank(&[LENGTH]);
        for address in [0, heap.whole.address] {
            ensure!(detector.allocation_id(address).is_none(), "it claimed a host address");
            ensure!(detector.describe(address).is_err(), "it described a host address");
        }
    }
    Ok(())
}

pub fn registration(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::REGISTER)?;
    let (heap, domain) = (Scattered::blank(&[LENGTH]), subject.open()?);
    let mut memory = MemoryInfo::new(MemoryType::HOST, heap.whole.address, heap.whole.length, 0);
    memory.flags = MemoryFlags::CPU;
    // The second round shows that the first registration was released.
    for _ in 0..2 {
        // SAFETY: the memory is as described, and outlives the registration.
        let registration =
            unsafe { domain.register(&RegisterRequest::new(&memory, heap.spans[0])) }?;
        let (covered, wanted) = (registration.span().range(), heap.spans[0].range());
        ensure!(
            covered.start <= wanted.start && wanted.end <= covered.end,
            "{wanted:x?} was registered as {covered:x?}"
        );
        ensure!(
            registration.key().len() <= subject.attributes.max_key,
            "a key is longer than max_key"
        );
    }
    Ok(())
}

/// The domain that exports the bench's allocations: the one that made them, if it is the subject's.
fn exporter(subject: &Subject<'_>, bench: &Workbench) -> Checked<Arc<Domain>> {
    let allocates = subject.attributes.can(Capabilities::ALLOCATE);
    if allocates { Ok(Arc::clone(&bench.allocator)) } else { subject.open() }
}

fn exportable(bench: &Workbench) -> Checked<Vec<Allocation>> {
    let mut allocations = bench.allocate_each(LENGTH)?;
    allocations.retain(|allocation| allocation.info().flags.contains(MemoryFlags::EXPORTABLE));
    ensure!(!allocations.is_empty(), "no kind of allocation is EXPORTABLE");
    Ok(allocations)
}

pub fn mapping(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::MAP)?;
    let (bench, importer) = (Workbench::new(subject)?, subject.open()?);
    let exporter = exporter(subject, &bench)?;
    // Two of each kind, since one of them may lie inside a pool.
    for allocation in exportable(&bench)?.iter().chain(&exportable(&bench)?) {
        let memory = allocation.info();
        let kind = memory.kind;
        // SAFETY: the allocation is live, and is not borrowed.
        let export = unsafe { exporter.export(memory) }?;
        ensure!(export.key.len() <= subject.attributes.max_key, "a key is longer than max_key");
        ensure!(
            export.descriptor.is_some() == memory.flags.contains(MemoryFlags::EXPORTS_DESCRIPTOR),
            "the export of {kind} memory disagrees with EXPORTS_DESCRIPTOR"
        );
        // The second round shows that a key outlives its first mapping.
        for seed in [0, 2] {
            let mapping =
                importer.import(&export.key, export.descriptor.as_ref().map(AsFd::as_fd), None)?;
            let mut mapped = *memory;
            (mapped.base, mapped.length) = (mapping.span().address, mapping.span().length);
            for (seed, written, read) in [(seed, memory, &mapped), (seed + 1, &mapped, memory)] {
                let content = pattern(seed, LENGTH);
                bench.write(written, &content)?;
                compare(&format!("shared {kind} memory"), &bench.read(read, LENGTH)?, &content)?;
            }
        }
    }
    Ok(())
}

pub fn bad_keys(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::MAP)?;
    let (bench, importer) = (Workbench::new(subject)?, subject.open()?);
    let exporter = exporter(subject, &bench)?;
    for allocation in exportable(&bench)? {
        // SAFETY: the allocation is live, and is not borrowed.
        let export = unsafe { exporter.export(allocation.info()) }?;
        let length = export.key.len();
        let truncated = export.key[..length.saturating_sub(1)].to_vec();
        let overlong = pattern(0, Attributes::MOST_KEY + 1);
        for key in [Vec::new(), truncated, vec![0xff; length], overlong] {
            let descriptor = export.descriptor.as_ref().map(AsFd::as_fd);
            match importer.import(&key, descriptor, None) {
                Ok(_) => ensure!(key == export.key, "a bad key of {} bytes was mapped", key.len()),
                Err(error) => ensure!(!error.to_string().contains("panicked"), "{error}"),
            }
        }
    }
    Ok(())
}
