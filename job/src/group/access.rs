//! Puts, gets and atomics, by symmetric address and rank.

use ucp::{Atomic, Error, ErrorKind, Result, Word};

use super::Group;
use crate::heap::{Local, Own, Place};
use crate::{Element, Sink, Slice, Source, invalid};

/// A put of up to this many bytes is copied if that spares the caller a round trip.
const LONGEST_COPIED: usize = 8 << 10;

/// One-sided access. A target is a whole array (`&array`), or [`array.at(index)`](crate::Symmetric::at)
/// or a [slice](crate::Symmetric::slice) of one, and the access starts at its first element. The rank
/// may be this one.
///
/// Accesses are not ordered unless a [`Group::fence`] stands between them. One that leaves its
/// target fails, and writes nothing. So does one whose two sides overlap in this rank's array, unless
/// they are the same elements.
impl Group {
    /// Writes `data` to `target` on `rank`. On return `data` can be reused; [`Group::quiet`] waits
    /// until it has arrived.
    #[inline]
    pub fn put<'a, T: Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        target: impl Into<Slice<'a, T>>,
        rank: usize,
    ) -> Result<()> {
        let (data, endpoint) = (data.readable()?, self.endpoint(rank)?);
        let Place { heap, offset } = self.place(target.into(), data.len())?;
        let target = heap.key(rank).at(offset);
        match data {
            Local::Bytes(bytes)
                if bytes.len() <= LONGEST_COPIED
                    && heap.is_host()
                    && heap.base(rank)?.is_none() =>
            {
                self.detach(endpoint.start_put(bytes.to_vec(), target), rank)
            }
            Local::Bytes(bytes) => endpoint.put(bytes, target),
            Local::Buffer(buffer) => endpoint.put(buffer, target),
            Local::Own(own) if self.is_in_place(&own, Place { heap, offset }, rank)? => Ok(()),
            Local::Own(own) => endpoint.put(&own.blocks, target),
        }
        .map_err(|error| self.0.tree.blame(rank, error))
    }

    /// Fills `data` from `source` on `rank`.
    #[inline]
    pub fn get<'a, T: Element>(
        &self,
        data: &mut (impl Sink<T> + ?Sized),
        source: impl Into<Slice<'a, T>>,
        rank: usize,
    ) -> Result<()> {
        let (data, endpoint) = (data.writable()?, self.endpoint(rank)?);
        let Place { heap, offset } = self.place(source.into(), data.len())?;
        let source = heap.key(rank).at(offset);
        match data {
            Local::Bytes(bytes) => endpoint.get(bytes, source),
            Local::Buffer(buffer) => endpoint.get(buffer, source),
            Local::Own(own) if self.is_in_place(&own, Place { heap, offset }, rank)? => Ok(()),
            Local::Own(mut own) => endpoint.get(&mut own.blocks, source),
        }
        .map_err(|error| self.0.tree.blame(rank, error))
    }

    /// A [`Group::put`], and then `update` of `signal` on the same rank. Whoever sees the update
    /// with [`Group::wait_until`] sees the data.
    ///
    /// The two may lie in different heaps. A signal in GPU memory takes only [`Atomic::Swap`], and
    /// one in host memory is much cheaper to wait for.
    pub fn put_signal<'a, T: Element, W: Word + Element>(
        &self,
        data: &(impl Source<T> + ?Sized),
        target: impl Into<Slice<'a, T>>,
        update: Atomic<W>,
        signal: impl Into<Slice<'a, W>>,
        rank: usize,
    ) -> Result<()> {
        let signal = signal.into();
        let store = match update {
            _ if self.place(signal, size_of::<W>())?.heap.is_host() => None,
            Atomic::Swap(value) => Some([value]),
            _ => {
                let message = "a signal in GPU memory takes only Atomic::Swap";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        self.put(data, target, rank)?;
        self.endpoint(rank)?.fence().map_err(|error| self.0.tree.blame(rank, error))?;
        match store {
            Some(value) => self.put(&value, signal, rank),
            None => self.atomic(update, signal, rank),
        }
    }

    /// Carries out `atomic` on `target` in a host heap, without waiting for it.
    #[inline]
    pub fn atomic<'a, T: Word + Element>(
        &self,
        atomic: Atomic<T>,
        target: impl Into<Slice<'a, T>>,
        rank: usize,
    ) -> Result<()> {
        let Place { heap, offset } = self.place(target.into(), size_of::<T>())?;
        let request = self.endpoint(rank)?.start_fetch_atomic(atomic, heap.key(rank).at(offset));
        self.detach(request, rank).map_err(|error| self.0.tree.blame(rank, error))
    }

    /// Carries out `atomic` on `target` in a host heap, and gives what it held before.
    #[inline]
    pub fn fetch_atomic<'a, T: Word + Element>(
        &self,
        atomic: Atomic<T>,
        target: impl Into<Slice<'a, T>>,
        rank: usize,
    ) -> Result<T> {
        let Place { heap, offset } = self.place(target.into(), size_of::<T>())?;
        let fetched = self.endpoint(rank)?.fetch_atomic(atomic, heap.key(rank).at(offset));
        fetched.map_err(|error| self.0.tree.blame(rank, error))
    }

    /// Whether the two sides of an access are the same bytes. It fails if they only share some,
    /// since transports and GPUs copy in pieces and would read what they have already written.
    fn is_in_place(&self, own: &Own, remote: Place<'_>, rank: usize) -> Result<bool> {
        if rank != self.rank() {
            return Ok(false);
        }
        match own.address.abs_diff(remote.heap.region().as_ptr().addr() + remote.offset) {
            0 => Ok(true),
            apart if apart >= own.blocks.len() => Ok(false),
            _ => Err(invalid("the two sides of the access overlap in this rank's array")),
        }
    }

    /// Where the first `bytes` bytes of `slice` lie.
    #[inline]
    pub(super) fn place<'a, T: Element>(
        &self,
        slice: Slice<'a, T>,
        bytes: usize,
    ) -> Result<Place<'a>> {
        let place = slice.place(bytes)?;
        if !place.heap.belongs_to(self) {
            return Err(invalid("the array lies in a heap of another group"));
        }
        Ok(place)
    }
}
