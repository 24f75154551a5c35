//! Long host buffers, carved from shareable arenas, so that they need few descriptors and a freed one's pages
//! serve the next.
//!
//! A new arena is as long as its first buffer, or half of what is in use if that is more. So a program with
//! few buffers wastes nothing, and one with many needs a number of arenas that grows with the logarithm.
//! Pages are never punched out of an arena, since a GPU or a NIC may have pinned them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ucs::fork::Birth;
use ucs::memory::MemoryKind;
use uct::{Domain, Span};

use super::Allocation;
use crate::Result;

/// No arena is made longer than this for the sake of later buffers.
const LONGEST_SHARED: usize = 256 << 20;
/// An empty arena is released after this long. Those before the latest go at once, past the second limit.
const KEEP_FOR: Duration = Duration::from_secs(2);
const MOST_KEPT: usize = 1 << 30;

#[derive(Debug, Default)]
pub(super) struct Arenas(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// By their first addresses.
    arenas: BTreeMap<usize, Arena>,
    /// The free ranges of all arenas, as their lengths and addresses.
    by_length: BTreeSet<(usize, usize)>,
    /// The empty arenas with the time since when, the oldest first.
    empty: Vec<(usize, Instant)>,
    in_use: usize,
}

#[derive(Debug)]
struct Arena {
    allocation: Arc<Allocation>,
    /// The lengths of its free ranges, by their addresses. No two are neighbours.
    free: BTreeMap<usize, usize>,
    /// From this address on nothing has been given out, so all is zero.
    untouched: usize,
}

/// A part of an arena, which goes back when dropped.
#[derive(Debug)]
pub(super) struct Carving {
    pub allocation: Arc<Allocation>,
    pub span: Span,
    arenas: Weak<Mutex<State>>,
    birth: Birth,
}

impl Arenas {
    /// At least `length` bytes, of which the first `length` are zero.
    pub fn take(&self, allocator: &Arc<Domain>, length: usize) -> Result<Carving> {
        let pages = length.next_multiple_of(rustix::param::page_size());
        self.release_idle();
        let found = self.0.lock().carve(pages);
        let (allocation, address, dirty) = match found {
            Some(found) => found,
            None => {
                let allocation = self.make(allocator, pages)?;
                let mut state = self.0.lock();
                let range = state.add(allocation);
                state.carve_from(range, pages)
            }
        };
        // SAFETY: the range is host memory that nobody else uses.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, dirty.min(length)) };
        let span = Span { address, length: pages };
        Ok(Carving { allocation, span, arenas: Arc::downgrade(&self.0), birth: Birth::now() })
    }

    /// A new arena for `length` bytes. Where memory or descriptors are short, it is no longer than that, and
    /// the empty ones make way.
    fn make(&self, allocator: &Arc<Domain>, length: usize) -> Result<Allocation> {
        let share = (self.0.lock().in_use / 2).min(LONGEST_SHARED);
        let allocate = |length| allocator.allocate(MemoryKind::PLAIN, None, length);
        let memory = allocate(length * (share / length).max(1)).or_else(|_| {
            let released = self.0.lock().remove_empty(|_| true);
            drop(released);
            allocate(length)
        });
        Ok(Allocation::library(memory?))
    }

    /// Releases the arenas that have been empty for a while.
    pub fn release_idle(&self) {
        // Unmapping is slow, so it waits until the lock is free.
        let _released = self.0.lock().remove_empty(|since| since.elapsed() > KEEP_FOR);
    }
}

/// A range's arena, its address, and how many of its first bytes may not be zero.
type Carved = (Arc<Allocation>, usize, usize);

impl State {
    fn arena_at(&mut self, address: usize) -> (usize, &mut Arena) {
        let found = self.arenas.range_mut(..=address).next_back();
        found.map(|(&base, arena)| (base, arena)).expect("every range lies in an arena")
    }

    /// Gives the arena's one free range.
    fn add(&mut self, allocation: Allocation) -> (usize, usize) {
        let (base, length) = (allocation.info().base, allocation.info().length);
        let arena =
            Arena { allocation: Arc::new(allocation), free: BTreeMap::new(), untouched: base };
        self.arenas.insert(base, arena);
        self.list(base, length);
        (length, base)
    }

    fn list(&mut self, address: usize, length: usize) {
        self.arena_at(address).1.free.insert(address, length);
        self.by_length.insert((length, address));
    }

    fn unlist(&mut self, address: usize, length: usize) {
        self.arena_at(address).1.free.remove(&address);
        self.by_length.remove(&(length, address));
    }

    /// Takes from the shortest range that fits, unless that would keep a far longer one from being released.
    fn carve(&mut self, length: usize) -> Option<Carved> {
        let fitting = (length, 0)..=(LONGEST_SHARED.max(2 * length), usize::MAX);
        let range = *self.by_length.range(fitting).next()?;
        Some(self.carve_from(range, length))
    }

    fn carve_from(&mut self, (room, address): (usize, usize), length: usize) -> Carved {
        self.unlist(address, room);
        if room > length {
            self.list(address + length, room - length);
        }
        self.in_use += length;
        self.empty.retain(|&(base, _)| base != address);
        let arena = self.arena_at(address).1;
        let dirty = arena.untouched.saturating_sub(address);
        arena.untouched = arena.untouched.max(address + length);
        (Arc::clone(&arena.allocation), address, dirty)
    }

    /// Takes a range back, and gives the arenas that are to be released.
    fn give_back(&mut self, Span { mut address, mut length }: Span) -> Vec<Arena> {
        self.in_use -= length;
        let (base, arena) = self.arena_at(address);
        let whole = arena.allocation.info().length;
        let before = arena.free.range(..address).next_back().map(|(&start, &room)| (start, room));
        let after = arena.free.get(&(address + length)).copied();
        if let Some(room) = after {
            self.unlist(address + length, room);
            length += room;
        }
        if let Some((start, room)) = before.filter(|&(start, room)| start + room == address) {
            self.unlist(start, room);
            (address, length) = (start, length + room);
        }
        self.list(address, length);
        if length < whole {
            return Vec::new();
        }
        let length_of = |(base, _): &(usize, _)| self.arenas[base].allocation.info().length;
        let is_too_much = self.empty.iter().map(length_of).sum::<usize>() + whole > MOST_KEPT;
        let released = self.remove_empty(|_| is_too_much);
        self.empty.push((base, Instant::now()));
        released
    }

    /// Takes out the empty arenas that are `chosen` by the time since when they are.
    fn remove_empty(&mut self, chosen: impl Fn(Instant) -> bool) -> Vec<Arena> {
        let bases = self.empty.extract_if(.., |&mut (_, since)| chosen(since));
        let arenas: Vec<Arena> = bases.filter_map(|(base, _)| self.arenas.remove(&base)).collect();
        for info in arenas.iter().map(|arena| arena.allocation.info()) {
            self.by_length.remove(&(info.length, info.base));
        }
        arenas
    }
}

impl Drop for Carving {
    fn drop(&mut self) {
        if let Some(arenas) = self.arenas.upgrade().filter(|_| !self.birth.inherited()) {
            let _released = arenas.lock().give_back(self.span);
        }
    }
}
