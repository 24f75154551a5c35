//! Writes that a NIC has acknowledged, and that are still on their way to memory.

use std::cell::UnsafeCell;

use super::lock::{Interrupted, Locked};
use super::mapping::Word;
use super::span::{Span, Spans};

/// How much of the end of a write is held back.
pub(crate) const HELD_BYTES: u64 = 256 << 10;
const BUFFER_BYTES: usize = 1 << 20;
const LONGEST_WAIT_NS: u64 = 40_000_000;

/// The way from one NIC to one kind of memory, as a bit. Writes on it keep their order.
pub(crate) fn lane(device: usize, gpu: bool) -> u64 {
    1 << (device * 2 + usize::from(gpu))
}

/// A write, and what it came through.
#[derive(Clone, Copy)]
pub(crate) struct Write {
    pub target: Span,
    pub lane: u64,
    pub queue_pair: u64,
    pub key: u64,
}

#[repr(C)]
pub(crate) struct Entry {
    address: Word,
    length: Word,
    offset: Word,
    due: Word,
    pub queue_pair: Word,
    pub key: Word,
    /// Zero once it has landed.
    pub lane: Word,
}

impl Entry {
    fn target(&self) -> Span {
        Span { address: self.address.get(), length: self.length.get() }
    }
}

/// The writes to one process, oldest first. The list starts anew when all have landed.
#[repr(C)]
pub(crate) struct PostedWrites {
    /// Whether time alone lands nothing.
    pub frozen: Word,
    count: Word,
    entries: [Entry; 128],
    buffer: UnsafeCell<[u8; BUFFER_BYTES]>,
}

impl PostedWrites {
    fn listed(&self) -> &[Entry] {
        &self.entries[..self.entries.len().min(self.count.get() as usize)]
    }

    fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.listed().iter().filter(|entry| entry.lane.is_set())
    }

    pub fn any(&self) -> bool {
        self.waiting().next().is_some()
    }

    pub fn any_overdue(&self) -> bool {
        !self.frozen.is_set() && self.waiting().next().is_some_and(|entry| entry.due.get() <= now())
    }

    /// The lanes on which such a write waits.
    pub fn lanes(&self, wanted: impl Fn(&Entry) -> bool) -> u64 {
        self.waiting().filter(|entry| wanted(entry)).fold(0, |all, entry| all | entry.lane.get())
    }

    /// Lands the writes on `lanes`, and those that have waited long enough.
    pub fn land(&self, locked: &Locked, lanes: u64) -> Result<(), Interrupted> {
        let now = if self.frozen.is_set() { 0 } else { now() };
        for entry in
            self.waiting().filter(|entry| entry.lane.get() & lanes != 0 || entry.due.get() <= now)
        {
            let target = entry.target();
            let bytes = Span { address: self.buffer.get() as u64 + entry.offset.get(), ..target };
            match locked.write(&[bytes, Span::of(&0u64)], &[target, locked.field(&entry.lane)]) {
                // A card would write to the pinned pages, which nobody sees any more.
                Err(Interrupted::Fault) => locked.store(&entry.lane, 0)?,
                other => other?,
            }
        }
        if self.count.is_set() && !self.any() {
            locked.store(&self.count, 0)?;
        }
        Ok(())
    }

    /// Takes in a write of `source`, and in the same step stores a value in a word.
    pub fn post(
        &self,
        locked: &Locked,
        write: Write,
        source: &Spans,
        then: Option<(&Word, u64)>,
    ) -> Result<(), Interrupted> {
        let (direct, held) = write.target.split_at(write.target.length.saturating_sub(HELD_BYTES));
        let end = || self.listed().last().map_or(0, |last| last.offset.get() + last.length.get());
        let full =
            self.listed().len() == self.entries.len() || end() + held.length > BUFFER_BYTES as u64;
        let overtaken = self.lanes(|entry| match entry.lane.get() == write.lane {
            true => direct.length > 0,
            false => entry.target().overlaps(write.target),
        });
        self.land(locked, if full { u64::MAX } else { overtaken })?;

        let (index, offset) = (self.listed().len(), end());
        let slot = self.entries.get(index).ok_or(Interrupted::Revoked)?;
        let due = now() + LONGEST_WAIT_NS;
        let entry =
            [held.address, held.length, offset, due, write.queue_pair, write.key, write.lane];
        let count = index as u64 + 1;
        let bytes = Span { address: locked.field(&self.buffer).address + offset, ..held };
        let mut local = source.clone().and(&[Span::of(&entry), Span::of(&count)]);
        let mut remote =
            Spans::new().and(&[direct, bytes, locked.field(slot), locked.field(&self.count)]);
        if let Some((word, value)) = &then {
            local.push(Span::of(value));
            remote.push(locked.field(*word));
        }
        locked.write(&local, &remote)
    }
}

/// Nanoseconds on a clock that all processes share.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the argument outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
