//! Event descriptors, as `rustix` offers them. No wait times out, so a lost wake-up is a deadlock.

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

pub mod io {
    pub use std::io::*;

    pub fn write(descriptor: impl super::fd::AsFd, bytes: &[u8]) -> Result<usize> {
        super::set_readable(descriptor, true);
        Ok(bytes.len())
    }

    pub fn read(descriptor: impl super::fd::AsFd, bytes: &mut [u8]) -> Result<usize> {
        super::set_readable(descriptor, false);
        Ok(bytes.len())
    }
}

pub mod event {
    use std::io::Result;
    use std::time::Duration;

    use super::fd::{AsFd, OwnedFd};

    pub enum EventfdFlags {}

    impl EventfdFlags {
        pub const CLOEXEC: u8 = 1;
        pub const NONBLOCK: u8 = 2;
    }

    pub fn eventfd(_: u32, _: u8) -> Result<OwnedFd> {
        Ok(OwnedFd(crate::model::new_descriptor()))
    }

    pub enum PollFlags {
        IN,
    }

    pub struct PollFd(u32);

    impl PollFd {
        pub fn new(descriptor: &impl AsFd, _: PollFlags) -> Self {
            Self(descriptor.as_fd().0)
        }
    }

    pub struct Timespec;

    impl TryFrom<Duration> for Timespec {
        type Error = ();

        fn try_from(_: Duration) -> std::result::Result<Self, ()> {
            Ok(Self)
        }
    }

    pub fn poll(descriptors: &mut [PollFd], _: Option<&Timespec>) -> Result<()> {
        let run = super::run().unwrap();
        let watched = descriptors.iter().map(|descriptor| 1 << descriptor.0).sum();
        // Unlike a load, this sees the latest value, as the kernel does.
        while run.readable.fetch_or(0, super::AcqRel) & watched == 0 {
            run.sleepers.borrow_mut().push((watched, loom::thread::current()));
            loom::thread::park();
        }
        Ok(())
    }
}
