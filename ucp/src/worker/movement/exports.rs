//! Letting a peer map this side's allocations, and mapping the peer's.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use ucp_proto::limits::MOST_EXPORTS;
use ucp_proto::wire::{Frame, Header, Kind, Reader, Remote, heads};
use ucs::error::{Error, ErrorKind, Result};
use ucs::memory::MemoryType;
use uct::{Attributes, Domain, Span};

use crate::memory::{Allocation, Class, RunList, Runs, Slot, Traits, releases};
use crate::worker::state::{Connection, Descriptor, Outgoing, Services};

const WORD: usize = size_of::<u64>();

/// The class of this side's memory, as a peer and the tables need to know it.
#[inline]
pub(crate) fn class_of(cx: &Services, class: Class, is_owned: bool) -> Class {
    let mut traits = Traits::empty();
    traits.set(Traits::LENDABLE, is_owned);
    traits.set(Traits::GPU_USER, class.is_host() && cx.resources.memory.device_in_use().is_some());
    class.with(traits)
}

/// Describes `range` of `runs` to a peer, and exports what the peer could map.
#[inline]
pub(crate) fn share(
    cx: &mut Services,
    conn: &mut Connection,
    runs: &Runs,
    range: Range<usize>,
) -> Remote {
    let mut class = class_of(cx, runs.class, false);
    if class.has(Traits::EXPORTABLE) && !export_all(cx, conn, class, &runs.allocations) {
        class = class.without(Traits::EXPORTABLE);
    }
    let list = match conn.lanes.reaches(class) {
        true => runs.list.part(range),
        false => RunList::single(0, Span { address: 0, length: range.len() }),
    };
    Remote::new(class, runs.gpu(), list)
}

/// False says that the peer could have mapped them, and cannot.
#[inline]
fn export_all(
    cx: &mut Services,
    conn: &mut Connection,
    class: Class,
    allocations: &[Arc<Allocation>],
) -> bool {
    allocations.iter().all(|allocation| {
        conn.exports.contains_key(&allocation.serial()) || {
            let Ok(mapper) = conn.lanes.mapper(class) else { return true };
            let mapper = Arc::clone(cx.resources.memory.domains.of(mapper));
            export(cx, conn, &mapper, allocation)
                .inspect_err(|error| {
                    log!(Debug, "memory cannot be exported by {}: {error}", mapper.name())
                })
                .is_ok()
        }
    })
}

#[cold]
fn export(
    cx: &mut Services,
    conn: &mut Connection,
    mapper: &Arc<Domain>,
    allocation: &Arc<Allocation>,
) -> Result<()> {
    // The new allocation may lie where an old one did, which the peer must unmap first.
    release_gone(cx, conn);
    if conn.exports.len() >= MOST_EXPORTS {
        let message = format!("{MOST_EXPORTS} allocations are exported to the peer already");
        warn_once!("{message}, which is the limit: further ones are not mapped");
        return Err(Error::new(ErrorKind::Exhausted, message));
    }
    let (export, info) = (allocation.export(mapper)?, allocation.info());
    conn.exports.insert(allocation.serial(), Arc::downgrade(allocation));
    let head = heads::Export { memory_type: info.memory_type.to_bytes(), base: info.base };
    let frame =
        Frame::new(Kind::Export, allocation.serial()).detail(export.descriptor.is_some().into());
    if let Some(descriptor) = export.descriptor {
        // A region may have more chunks than this process may have descriptors.
        let open = conn.pending.is_clear().then_some(descriptor);
        let (allocation, mapper) = (Arc::downgrade(allocation), Arc::clone(mapper));
        conn.enqueue(cx, Outgoing::descriptor(Descriptor { open, allocation, mapper }));
    }
    conn.post(cx, frame.with(&head).with(&export.key[..]));
    Ok(())
}

/// Tells a peer of the exported allocations that have gone.
pub(crate) fn release_gone(cx: &mut Services, conn: &mut Connection) {
    let released = releases().load(Acquire);
    if std::mem::replace(&mut conn.releases_seen, released) != released {
        let gone = conn.exports.extract_if(|_, allocation| allocation.strong_count() == 0);
        for serial in gone.map(|(serial, _)| serial).collect::<Vec<_>>() {
            conn.post(cx, Frame::new(Kind::Release, serial));
        }
    }
}

pub(crate) fn on_export(
    cx: &Services,
    conn: &mut Connection,
    header: &Header,
    mut body: Reader<'_>,
) -> Result<()> {
    let heads::Export { memory_type, base } = body.value()?;
    let mapper = conn.lanes.mapper_of(MemoryType::from_bytes(memory_type)).ok();
    let mapper = mapper.filter(|_| body.0.len() <= Attributes::MOST_KEY);
    let mapper = mapper.ok_or_else(|| Error::violation("an export that nothing here can map"))?;
    let mapper = cx.resources.memory.domains.of(mapper);
    let device = cx.resources.memory.device_in_use();
    conn.imports.insert(mapper, (header.word, base, body.0), header.detail == 1, device)
}

/// Maps `range` of a peer's memory, for a copy to or from memory of the local `device` or the host.
#[inline]
pub(crate) fn map(
    cx: &Services,
    conn: &mut Connection,
    remote: &Remote,
    range: Range<usize>,
    device: Option<u32>,
) -> Result<Runs> {
    let memory = &cx.resources.memory;
    let device = device.or_else(|| memory.device_in_use()).filter(|_| !remote.class.is_host());
    conn.lanes.mapper(remote.class).map_err(|reason| Error::new(ErrorKind::Unsupported, reason))?;
    conn.imports.map(&mut conn.tally, remote, range, device)
}

/// A word of memory that the peer can map, with what tells the peer of it, apart from its stamp.
pub(crate) fn new_shared_word(
    cx: &mut Services,
    conn: &mut Connection,
) -> Result<(Slot, heads::SharedWord)> {
    conn.lanes.leases().map_err(|reason| Error::new(ErrorKind::Unsupported, reason))?;
    let slot = cx.shared_words.take(&cx.resources.memory.domains, WORD)?;
    if !export_all(cx, conn, Class::LIBRARY, std::slice::from_ref(slot.allocation())) {
        return Err(Error::new(ErrorKind::Unsupported, "no word can be shared with the peer"));
    }
    let word = heads::SharedWord {
        allocation: slot.allocation().serial(),
        address: slot.span().address,
        stamp: 0,
    };
    Ok((slot, word))
}

/// Gives the aligned address of a peer's word in this process, and the mapping that it lies in.
pub(crate) fn map_shared_word(
    cx: &Services,
    conn: &mut Connection,
    word: &heads::SharedWord,
) -> Result<(usize, Runs)> {
    let misplaced = || Error::violation("a shared word is misplaced");
    word.address.checked_add(WORD).ok_or_else(misplaced)?;
    let list = RunList::single(word.allocation, Span { address: word.address, length: WORD });
    // The counters are about the memory that transfers use.
    let counts = (conn.tally.mapping_hits, conn.tally.mapping_misses);
    let mapped = map(cx, conn, &Remote::new(Class::LIBRARY, 0, list), 0..WORD, None);
    (conn.tally.mapping_hits, conn.tally.mapping_misses) = counts;
    let mapped = mapped?;
    let address = mapped.list.single_run().map(|run| run.span.address);
    Ok((address.filter(|it| it.is_multiple_of(WORD)).ok_or_else(misplaced)?, mapped))
}
