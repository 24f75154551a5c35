//! Memory behind a descriptor, whose length nobody can change.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use uct::{Error, ErrorKind, Result};

use crate::mapping::Mapping;

/// Makes `length` zeroed bytes. `name` shows in `/proc/PID/maps`.
pub fn create(name: &CStr, length: usize) -> Result<OwnedFd> {
    // Past this limit the kernel sends SIGXFSZ, which ends the process.
    let limit = getrlimit(Resource::Fsize).current.unwrap_or(i64::MAX as u64);
    if length as u64 > limit {
        let reason = format!(
            "{length} bytes of shared memory exceed the file size limit of {limit} (ulimit -f)"
        );
        return Err(Error::new(ErrorKind::Exhausted, reason));
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let make = || -> rustix::io::Result<OwnedFd> {
        // Some hosts insist on this flag, and kernels before 6.3 do not know it.
        let file = match fs::memfd_create(name, flags | MemfdFlags::NOEXEC_SEAL) {
            Err(Errno::INVAL) => fs::memfd_create(name, flags),
            result => result,
        }?;
        fs::ftruncate(&file, length as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    };
    make().map_err(|cause| Error::system("create shared memory", cause))
}

/// Maps the whole of `file`, if nothing that its other holders do can make an access fault.
pub fn map(file: BorrowedFd<'_>) -> Result<Mapping> {
    let sealed = fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    // In hugetlbfs, touching a hole raises SIGBUS when the pool of pages is empty.
    let ordinary = fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC);
    // The length is read after the seals, so it holds for good.
    let length = fs::fstat(file).ok().and_then(|status| usize::try_from(status.st_size).ok());
    match length {
        Some(length @ 1..) if sealed && ordinary => Mapping::shared(file, length),
        _ => Err(Error::new(ErrorKind::Invalid, "the descriptor is not sealed shared memory")),
    }
}
