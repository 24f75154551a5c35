//! Symmetric heaps.

mod bases;
mod data;
mod space;
mod symmetric;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use ucp::{Access, Error, ErrorKind, Memory, MemoryType, Region, RemoteKey, Result};

use self::bases::Bases;
pub use self::data::{Element, Sink, Source};
pub(crate) use self::data::{Local, Own};
use self::space::{ALIGNMENT, Space};
pub(crate) use self::symmetric::Place;
pub use self::symmetric::{Slice, Symmetric};
use crate::{Group, invalid};

/// Memory of the same length on every rank of a group, which all of them can reach.
///
/// Clones share it. A rank's part goes with the last of its clones and arrays, and accesses to it
/// then fail, so let a [barrier](Group::barrier) come first.
#[derive(Clone)]
pub struct Heap(Arc<Shared>);

struct Shared {
    /// Counts the group's heaps, so that ranks can tell when they mean different ones.
    number: u64,
    keys: Vec<RemoteKey>,
    bases: Bases,
    region: Region,
    is_host: bool,
    space: Mutex<Space>,
    group: Group,
}

impl Heap {
    /// Allocates `length` bytes of `memory` on every rank, and swaps their keys. Each rank may name
    /// a GPU of its own. Collective.
    ///
    /// # Errors
    /// If one rank cannot allocate, all get its error. [`Memory::HEAP`] is
    /// [`InvalidInput`](ErrorKind::InvalidInput).
    pub fn new(group: &Group, memory: Memory, length: usize) -> Result<Self> {
        let sort = Memory::new(memory.memory_type()).with_kind(memory.kind());
        let region = register(group, memory, length);
        let key = region.as_ref().map(|region| region.key().to_bytes());
        let keys = group.0.tree.gather(
            &format!("make a heap of {length} bytes of {sort} memory"),
            key.as_deref().map_err(|&error| error.clone()),
        )?;
        let region = region?;
        Ok(Self(Arc::new(Shared {
            number: group.0.heaps_made.fetch_add(1, Relaxed),
            keys: keys.iter().map(|key| RemoteKey::from_bytes(key)).collect::<Result<_>>()?,
            bases: Bases::new(group.size()),
            is_host: memory.memory_type() == MemoryType::HOST,
            space: Mutex::new(Space::new(region.len())),
            region,
            group: group.clone(),
        })))
    }

    /// Allocates an array of `count` zeroed elements on every rank. It takes a multiple of 128
    /// bytes. On return, every rank's can be accessed. Collective.
    ///
    /// # Errors
    /// [`Exhausted`](ErrorKind::Exhausted), if the heap has no room. A `T` that is aligned to more than
    /// 128 bytes does not compile.
    pub fn allocate<T: Element>(&self, count: usize) -> Result<Symmetric<T>> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let (tree, size, number) = (&self.0.group.0.tree, size_of::<T>(), self.0.number);
        tree.check_process()?;
        let mut space = self.0.space.lock();
        let range = count.checked_mul(size).and_then(|length| space.find(length));
        let zeroed = range.as_ref().map_or(Ok(()), |range| self.zero(space.used_part(range)));
        tree.agree(&format!("allocate {count} elements of {size} bytes in heap {number}"), zeroed)?;
        let range = range.ok_or_else(|| {
            let (length, largest) = (self.0.region.len(), space.largest());
            let message = format!(
                "a heap of {length} bytes has no room for {count} elements of {size} bytes: its \
                 largest free part has {largest} bytes"
            );
            Error::new(ErrorKind::Exhausted, message)
        })?;
        space.take(&range);
        Ok(Symmetric::new(self.clone(), range, count))
    }

    /// Frees an array, once all ranks' accesses have arrived. One that is only dropped, or that
    /// fails to be freed, keeps its room for as long as the heap lives. Collective.
    pub fn free<T: Element>(&self, array: Symmetric<T>) -> Result<()> {
        let (Shared { group, number, space, .. }, (heap, range)) = (&*self.0, array.into_parts());
        group.0.tree.check_process()?;
        let mut space = space.lock();
        let readiness = match Arc::ptr_eq(&self.0, &heap.0) {
            true => group.quiet(),
            false => Err(invalid("the array lies in another heap")),
        };
        let call = format!("free the array at offset {} of heap {number}", range.start);
        group.0.tree.agree(&call, readiness).map(|()| space.give_back(range))
    }

    /// The memory that this rank's part lies in.
    pub fn memory(&self) -> Memory {
        self.0.region.memory()
    }

    fn zero(&self, range: Range<usize>) -> Result<()> {
        const PIECE: usize = 4 << 20;
        let zeros = vec![0; range.len().min(PIECE)];
        let write =
            |start: usize| self.0.region.write(start, &zeros[..PIECE.min(range.end - start)]);
        range.clone().step_by(PIECE).try_for_each(write)
    }

    #[inline]
    pub(crate) fn region(&self) -> &Region {
        &self.0.region
    }

    /// The key of a rank that exists.
    #[inline]
    pub(crate) fn key(&self, rank: usize) -> &RemoteKey {
        &self.0.keys[rank]
    }

    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        self.0.is_host
    }

    #[inline]
    pub(crate) fn belongs_to(&self, group: &Group) -> bool {
        Arc::ptr_eq(&self.0.group.0, &group.0)
    }
}

fn register(group: &Group, memory: Memory, length: usize) -> Result<Region> {
    if memory == Memory::HEAP {
        return Err(invalid("a symmetric heap in host memory is of Memory::HOST"));
    }
    let length = length.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
    let buffer = group.0.context.allocate(memory, length)?;
    if !buffer.as_ptr().addr().is_multiple_of(ALIGNMENT) {
        let message = format!("{memory} memory is not aligned to {ALIGNMENT} bytes");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    group.0.context.register(buffer, Access::ReadWrite)
}

impl fmt::Debug for Heap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Heap({} bytes of {})", self.0.region.len(), self.memory())
    }
}
