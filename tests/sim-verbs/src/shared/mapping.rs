//! Shared mappings of files, and the words that they consist of.

use std::fs::File;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, ptr};

/// A number that any process may read or change.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Word(AtomicU64);

impl Word {
    pub const fn zero() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn is_set(&self) -> bool {
        self.get() != 0
    }

    pub fn set(&self, value: impl Into<u64>) {
        self.0.store(value.into(), SeqCst);
    }

    pub fn clear(&self) {
        self.set(false);
    }

    /// Returns the value from before.
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, SeqCst)
    }

    pub fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, SeqCst);
    }

    /// Stores `new` if the word holds `old`, and says whether it did.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }
}

/// # Safety
/// The type is valid when all zeros, and holds only atomics and cells.
pub(crate) unsafe trait Shareable {}

/// A sparse file that holds one `T`.
pub(crate) struct Mapping<T> {
    address: usize,
    contents: PhantomData<fn() -> T>,
}

impl<T: Shareable> Mapping<T> {
    pub fn open(path: &Path, create: bool) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(create).open(path)?;
        let length = size_of::<T>();
        if file.metadata()?.len() < length as u64 {
            file.set_len(length as u64)?;
        }
        let (rights, file) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the kernel picks free addresses.
        let address =
            unsafe { libc::mmap(ptr::null_mut(), length, rights, libc::MAP_SHARED, file, 0) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the advice changes no contents. It keeps read-ahead from filling the holes.
        unsafe { libc::madvise(address, length, libc::MADV_RANDOM) };
        Ok(Self { address: address as usize, contents: PhantomData })
    }
}

impl<T: Shareable> Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is as long as a `T`, which others may change as it is `Shareable`.
        unsafe { &*(self.address as *const T) }
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.address as _, size_of::<T>()) };
    }
}

/// Entries that are handed out in rotation, so that a stale number seldom names a live one.
#[repr(C)]
pub(crate) struct Table<T, const N: usize> {
    tickets: Word,
    taken: [Word; N],
    entries: [T; N],
}

impl<T, const N: usize> Table<T, N> {
    /// Takes an entry, and returns a number for it that was not given before.
    pub fn claim(&self) -> crate::Result<u64> {
        let mut tickets = (0..N).map(|_| self.tickets.add(1));
        tickets.find(|&ticket| self.taken[ticket as usize % N].replace(0, 1)).ok_or(libc::ENOMEM)
    }

    pub fn release(&self, ticket: u64) {
        self.taken[ticket as usize % N].clear();
    }

    pub fn at(&self, ticket: u64) -> &T {
        &self.entries[ticket as usize % N]
    }

    pub fn in_use(&self) -> impl Iterator<Item = &T> {
        let entries = self.taken.iter().zip(&self.entries).take(self.tickets.get() as usize);
        entries.filter(|(taken, _)| taken.is_set()).map(|(_, entry)| entry)
    }
}
