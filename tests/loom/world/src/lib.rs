//! Stands in for `std`, and for the few items of other crates that the modelled files use, so that
//! those files compile unchanged and run under loom.

#![expect(missing_docs, reason = "each item mirrors the one whose name it has")]
#![expect(clippy::missing_safety_doc, reason = "likewise")]

mod atomic;
mod kernel;
mod local;
pub mod model;

pub use std::*;

pub use kernel::event;
pub use local::Local;
pub use loom;

pub mod sync {
    pub use std::sync::*;

    pub mod atomic {
        pub use crate::atomic::*;
    }
}

pub mod os {
    pub use crate::kernel::fd;
}

pub mod time {
    pub use std::time::Duration;

    #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
    pub struct Instant(Duration);

    impl Instant {
        pub fn now() -> Self {
            Self(crate::model::read_clock())
        }

        pub fn elapsed(self) -> Duration {
            Self::now() - self
        }
    }

    impl std::ops::Sub for Instant {
        type Output = Duration;

        fn sub(self, earlier: Self) -> Duration {
            self.0.saturating_sub(earlier.0)
        }
    }

    impl std::ops::Add<Duration> for Instant {
        type Output = Self;

        fn add(self, time: Duration) -> Self {
            Self(self.0 + time)
        }
    }
}

pub mod hint {
    pub use std::hint::*;

    pub use loom::hint::spin_loop;
}

pub mod thread {
    pub use std::thread::panicking;

    pub use loom::thread::{spawn, yield_now};

    pub use crate::kernel::futex;

    pub fn sleep(_: std::time::Duration) {
        yield_now();
    }

    pub enum MembarrierCommand {
        RegisterPrivateExpedited,
        PrivateExpedited,
    }

    /// A fence here, which pairs with the one that `compiler_fence` is taken for.
    #[track_caller]
    pub fn membarrier(_: MembarrierCommand) -> std::io::Result<()> {
        crate::atomic::named_fence("membarrier", crate::atomic::Ordering::SeqCst);
        Ok(())
    }
}

pub mod ptr {
    pub use std::ptr::*;

    pub unsafe fn copy_nonoverlapping(from: *const u8, to: *mut u8, length: usize) {
        crate::model::writes(to);
        // SAFETY: the caller keeps the same contract.
        unsafe { std::ptr::copy_nonoverlapping(from, to, length) }
    }
}

/// Of `ucs`.
pub mod bytes {
    pub use self::copy_short as copy;

    pub(crate) use self::copy_past_caches as copy_raw;

    pub unsafe fn copy_past_caches(from: *const u8, to: *mut u8, length: usize) {
        // SAFETY: the caller keeps the same contract.
        unsafe { crate::ptr::copy_nonoverlapping(from, to, length) }
    }

    pub unsafe fn copy_short(from: &[u8], to: *mut u8) {
        // SAFETY: the caller keeps the same contract.
        unsafe { crate::ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) }
    }
}

#[path = "../../../../ucs/src/volatile.rs"]
pub mod volatile;

/// Of `ucs`.
pub mod fork {
    use crate::atomic::AtomicUsize;

    pub fn word_wiped_on_fork() -> Option<&'static AtomicUsize> {
        Some(Box::leak(Box::default()))
    }

    #[derive(Clone, Copy)]
    pub struct Birth;

    impl Birth {
        pub fn now() -> Self {
            Self
        }

        pub fn inherited(self) -> bool {
            false
        }
    }
}

/// Of `parking_lot`. A model has one that is locked, which guards no data.
pub struct Mutex<T>(T);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    pub fn lock(&self) -> impl Sized + use<T> {
        model::hold_the_mutex()
    }

    /// This may always fail, and so no run leaves anything in a static for the next.
    pub fn try_lock(&self) -> Option<std::boxed::Box<T>> {
        None
    }
}

/// Of `uct` and `ucp`.
#[derive(Debug)]
pub struct Error;

pub type Result<T> = std::result::Result<T, Error>;

pub enum ErrorKind {
    Invalid,
}

impl Error {
    pub fn new(_: ErrorKind, _: impl Into<String>) -> Self {
        Self
    }

    pub fn system(_: &str, _: std::io::Error) -> Self {
        Self
    }
}
