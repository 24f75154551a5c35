//! What a driver's IPC may depend on in the two processes.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A process as it sees itself, which in a container is not how others see it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub struct Process {
    /// Its number in its own pid namespace.
    pub pid: u64,
    /// The inode of its network namespace, or 0 if that is unknown.
    pub network: u64,
}

impl Process {
    /// The caller's.
    pub fn current() -> Self {
        let network = rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |stat| stat.st_ino);
        Self { pid: std::process::id().into(), network }
    }
}
