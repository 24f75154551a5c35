//! Pages mapped into this process.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};
use uct::{Error, ErrorKind, Result, Span};

/// The size of a transparent huge page, where base pages are 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Readable and writable pages, unmapped on drop.
#[derive(Debug)]
pub struct Mapping(Span);

impl Mapping {
    /// Zeroed pages of this process alone, at `hint` if that address is free.
    pub fn private(hint: usize, length: usize) -> Result<Self> {
        let hint = ptr::without_provenance_mut(hint);
        // SAFETY: without `MAP_FIXED` nothing is replaced.
        let base = unsafe { mm::mmap_anonymous(hint, length, READ_WRITE, MapFlags::PRIVATE) };
        Self::adopt(base, length)
    }

    /// The first `length` bytes of `file`, aligned for huge pages if one fits.
    pub fn shared(file: BorrowedFd<'_>, length: usize) -> Result<Self> {
        let (at, flags, reserved) = if length < HUGE_PAGE {
            (ptr::null_mut(), MapFlags::SHARED, None)
        } else {
            let reserved = Self::aligned(length)?;
            (reserved.base(), MapFlags::SHARED | MapFlags::FIXED, Some(reserved))
        };
        // SAFETY: `MAP_FIXED` replaces only the reservation, which nothing uses.
        let base = unsafe { mm::mmap(at, length, READ_WRITE, flags, file, 0) };
        let mapping = Self::adopt(base, length)?;
        std::mem::forget(reserved);
        Ok(mapping)
    }

    /// Private pages on a huge page's boundary. The kernel judges them as it does `malloc`, so a
    /// length that the host cannot back fails here. Nothing would refuse a memfd of that length.
    fn aligned(length: usize) -> Result<Self> {
        let padded = length.checked_add(2 * HUGE_PAGE).ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, format!("{length} bytes exceed the address space"))
        })?;
        let whole = std::mem::ManuallyDrop::new(Self::private(0, padded)?).0.range();
        let start = whole.start.next_multiple_of(HUGE_PAGE);
        let end = (start + length).next_multiple_of(rustix::param::page_size());
        for margin in [whole.start..start, end..whole.end] {
            if !margin.is_empty() {
                drop(Self(margin.into()));
            }
        }
        Ok(Self(Span { address: start, length }))
    }

    fn adopt(base: rustix::io::Result<*mut c_void>, length: usize) -> Result<Self> {
        let base = base.map_err(|cause| Error::system(&format!("map {length} bytes"), cause))?;
        Ok(Self(Span { address: base.expose_provenance(), length }))
    }

    /// Where the pages are.
    pub fn span(&self) -> Span {
        self.0
    }

    /// The first byte.
    #[inline]
    pub fn base(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0.address)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's own, and all that borrows them borrows it.
        if let Err(cause) = unsafe { mm::munmap(self.base(), self.0.length) } {
            log::warn!("cannot unmap {} bytes: {cause}", self.0.length);
        }
    }
}

/// A type that can lie in memory which another process writes.
///
/// # Safety
/// Any bytes are a valid value, all of them are inside cells, and a page is aligned enough.
pub unsafe trait Shareable: Sync {}

// SAFETY: an array adds no bytes to those of its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// A value in pages of its own, which take memory only once they are touched.
#[derive(Debug)]
pub struct Mapped<T>(Mapping, PhantomData<T>);

impl<T: Shareable> Mapped<T> {
    /// A value of all zeros.
    pub fn zeroed() -> Result<Self> {
        Ok(Self(Mapping::private(0, size_of::<T>())?, PhantomData))
    }

    /// The value at the start of `mapping`.
    pub fn new(mapping: Mapping) -> Result<Self> {
        if mapping.span().length < size_of::<T>() {
            return Err(Error::new(ErrorKind::Invalid, "the peer's shared memory is too short"));
        }
        Ok(Self(mapping, PhantomData))
    }
}

impl<T: Shareable> Deref for Mapped<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is long enough, and `Shareable` promises the rest.
        unsafe { &*self.0.base().cast() }
    }
}

/// Two values in one mapping, as one of the two processes that share it sees them.
#[derive(Debug)]
pub struct Duplex<T> {
    /// The addresses of the two.
    outgoing: usize,
    incoming: usize,
    _both: Mapped<[T; 2]>,
}

impl<T: Shareable> Duplex<T> {
    /// The view of the process for which the first of `both` is the outgoing one, or else the second.
    pub fn new(both: Mapped<[T; 2]>, first_is_outgoing: bool) -> Self {
        let [first, second] = both.each_ref().map(|it| ptr::from_ref(it).expose_provenance());
        let (outgoing, incoming) =
            if first_is_outgoing { (first, second) } else { (second, first) };
        Self { outgoing, incoming, _both: both }
    }

    /// The one that this process writes.
    #[inline(always)]
    pub fn outgoing(&self) -> &T {
        // SAFETY: the address lies in the mapping, which lives as long as `self` and does not move.
        unsafe { &*ptr::with_exposed_provenance(self.outgoing) }
    }

    /// The one that it reads.
    #[inline(always)]
    pub fn incoming(&self) -> &T {
        // SAFETY: as for `outgoing`.
        unsafe { &*ptr::with_exposed_provenance(self.incoming) }
    }
}
