//! Event descriptors and futexes, as `rustix` offers them. A wait with a time-out ends at once, and
//! one without is a deadlock if its wake-up is lost.

use std::sync::atomic::Ordering::AcqRel;

use crate::model::run;

fn set_readable(descriptor: impl fd::AsFd, readable: bool) {
    let Some(run) = run() else { return };
    let bit = 1 << descriptor.as_fd().0;
    if readable {
        run.readable.fetch_or(bit, AcqRel);
        let mut sleepers = run.sleepers.borrow_mut();
        sleepers.extract_if(.., |(watched, _)| *watched & bit != 0).for_each(|(_, it)| it.unpark());
    } else {
        run.readable.fetch_and(!bit, AcqRel);
    }
}

pub mod fd {
    #[derive(Debug)]
    pub struct OwnedFd(pub(super) u32);

    pub type BorrowedFd<'a> = &'a OwnedFd;

    pub trait AsFd {
        fn as_fd(&self) -> BorrowedFd<'_>;
    }

    impl AsFd for OwnedFd {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self
        }
    }

    impl<T: AsFd> AsFd for &T {
        fn as_fd(&self) -> BorrowedFd<'_> {
            T::as_fd(self)
        }
    }
}

pub mod event {
    use std::io::Result;
    use std::time::Duration;

    use super::fd::{AsFd, OwnedFd};

    /// Of `ucs`.
    #[derive(Debug)]
    pub struct Doorbell(OwnedFd);

    impl Doorbell {
        pub fn new() -> Result<Self> {
            Ok(Self(OwnedFd(crate::model::new_descriptor())))
        }

        pub fn ring(&self) {
            super::set_readable(self, true);
        }

        pub fn clear(&self) {
            super::set_readable(self, false);
        }
    }

    impl AsFd for Doorbell {
        fn as_fd(&self) -> &OwnedFd {
            &self.0
        }
    }

    #[derive(Clone, Copy, PartialEq)]
    pub enum PollFlags {
        IN,
        Empty,
    }

    impl PollFlags {
        pub fn is_empty(self) -> bool {
            self == Self::Empty
        }
    }

    pub struct PollFd {
        bit: u64,
        is_readable: bool,
    }

    impl PollFd {
        pub fn new(descriptor: &impl AsFd, _: PollFlags) -> Self {
            Self { bit: 1 << descriptor.as_fd().0, is_readable: false }
        }

        pub fn revents(&self) -> PollFlags {
            if self.is_readable { PollFlags::IN } else { PollFlags::Empty }
        }
    }

    pub struct Timespec;

    impl TryFrom<Duration> for Timespec {
        type Error = ();

        fn try_from(time: Duration) -> std::result::Result<Self, ()> {
            i64::try_from(time.as_secs()).map(|_| Self).map_err(drop)
        }
    }

    pub fn poll(descriptors: &mut [PollFd], timeout: Option<&Timespec>) -> Result<()> {
        let run = super::run().unwrap();
        let watched = descriptors.iter().map(|descriptor| descriptor.bit).sum();
        if timeout.is_some() {
            loom::thread::yield_now();
        }
        loop {
            // Unlike a load, this sees the latest value, as the kernel does.
            let readable = run.readable.fetch_or(0, super::AcqRel);
            if readable & watched != 0 || timeout.is_some() {
                descriptors.iter_mut().for_each(|it| it.is_readable = readable & it.bit != 0);
                return Ok(());
            }
            run.sleepers.borrow_mut().push((watched, loom::thread::current()));
            loom::thread::park();
        }
    }
}

pub mod futex {
    use std::io::Result;
    use std::ptr;

    use super::event::Timespec;
    use crate::atomic::AtomicU32;
    use crate::atomic::Ordering::Relaxed;

    pub enum Flags {
        PRIVATE,
    }

    pub fn wait(
        word: &AtomicU32,
        _: Flags,
        expected: u32,
        timeout: Option<&Timespec>,
    ) -> Result<()> {
        if timeout.is_some() {
            loom::thread::yield_now();
        } else if word.fetch_or(0, Relaxed) == expected {
            let sleeper = (ptr::from_ref(word).addr(), loom::thread::current());
            super::run().unwrap().futexes.borrow_mut().push(sleeper);
            loom::thread::park();
        }
        Ok(())
    }

    pub fn wake(word: &AtomicU32, _: Flags, _: u32) -> Result<()> {
        let Some(run) = super::run() else { return Ok(()) };
        let is_its = |(address, _): &mut (usize, _)| *address == ptr::from_ref(word).addr();
        run.futexes.borrow_mut().extract_if(.., is_its).for_each(|(_, it)| it.unpark());
        Ok(())
    }
}
