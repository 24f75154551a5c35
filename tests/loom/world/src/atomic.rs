//! Atomics with the layout of the real ones. Each keeps the value that it was prepared with, and
//! loom's object holds the bits that differ from that.

use std::marker::PhantomData;
use std::sync::atomic as real;
pub use std::sync::atomic::Ordering;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::{atomic_at, granted, run};

/// An atomic `T`, of any type that fits a word.
#[repr(transparent)]
pub struct Atomic<T>(real::AtomicU64, PhantomData<fn() -> T>);

pub type AtomicBool = Atomic<bool>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicU64 = Atomic<u64>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

pub trait Word: Copy {
    fn bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! words {
    ($($type:ty: $from_bits:expr),*) => {$(
        impl Word for $type {
            fn bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                $from_bits(bits)
            }
        }

        impl Atomic<$type> {
            pub const fn new(value: $type) -> Self {
                Self(real::AtomicU64::new(value as u64), PhantomData)
            }
        }
    )*};
}

words!(bool: |bits| bits != 0, u32: |bits| bits as u32, u64: |bits| bits, usize: |bits| bits as usize);

impl<T> Word for *mut T {
    fn bits(self) -> u64 {
        self as u64
    }

    fn from_bits(bits: u64) -> Self {
        bits as Self
    }
}

impl<T> Default for Atomic<T> {
    fn default() -> Self {
        Self(real::AtomicU64::new(0), PhantomData)
    }
}

impl<T: Word> Atomic<T> {
    #[track_caller]
    pub fn load(&self, ordering: Ordering) -> T {
        let ordering = granted("load", ordering);
        T::from_bits(self.0.load(Relaxed) ^ atomic_at(self).map_or(0, |it| it.load(ordering)))
    }

    /// Loom lets a swap read one store and yet come after a later one, which no processor does.
    /// Making every store a swap puts them all in one order.
    #[track_caller]
    pub fn store(&self, value: T, ordering: Ordering) {
        self.exchange(value, granted("store", ordering));
    }

    #[track_caller]
    pub fn swap(&self, value: T, ordering: Ordering) -> T {
        self.exchange(value, granted("swap", ordering))
    }

    fn exchange(&self, value: T, ordering: Ordering) -> T {
        let prepared = self.0.load(Relaxed);
        T::from_bits(match atomic_at(self) {
            Some(it) => prepared ^ it.swap(value.bits() ^ prepared, ordering),
            None => self.0.swap(value.bits(), Relaxed),
        })
    }

    #[track_caller]
    pub fn compare_exchange(
        &self,
        old: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let (prepared, success) = (self.0.load(Relaxed), granted("compare_exchange", success));
        let decode = |bits: u64| T::from_bits(bits ^ prepared);
        let Some(it) = atomic_at(self) else {
            let exchanged = self.0.compare_exchange(old.bits(), new.bits(), Relaxed, Relaxed);
            return exchanged.map(T::from_bits).map_err(T::from_bits);
        };
        let (old, new) = (old.bits() ^ prepared, new.bits() ^ prepared);
        it.compare_exchange(old, new, success, failure).map(decode).map_err(decode)
    }

    #[track_caller]
    pub fn fetch_or(&self, value: T, ordering: Ordering) -> T {
        assert_eq!(self.0.load(Relaxed), 0, "this needs a word that starts as 0");
        let ordering = granted("fetch_or", ordering);
        T::from_bits(atomic_at(self).map_or(0, |it| it.fetch_or(value.bits(), ordering)))
    }
}

#[track_caller]
pub(crate) fn named_fence(name: &str, ordering: Ordering) {
    if run().is_some() && granted(name, ordering) != Relaxed {
        loom::sync::atomic::fence(ordering);
    }
}

#[track_caller]
pub fn fence(ordering: Ordering) {
    named_fence("fence", ordering);
}

/// The fence that `membarrier` has this thread's processor run.
#[track_caller]
pub fn compiler_fence(ordering: Ordering) {
    named_fence("compiler_fence", ordering);
}
