//! The operating system's mappings and files that stand in for a card's memory.

use std::fs::File;
use std::ptr::null_mut;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MsyncFlags, ProtFlags};
use rustix::param::page_size;

use crate::status::*;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// A mapping, unmapped on drop.
pub(super) struct Pages {
    pub(super) address: usize,
    pub(super) length: usize,
}

impl Pages {
    /// Takes the addresses from `address` on, or gives `None` if some are in use.
    /// Unless `accessible`, the CPU faults on them.
    pub(super) fn claim(address: usize, length: usize, accessible: bool) -> Result<Option<Self>> {
        let protection = if accessible { READ_WRITE } else { ProtFlags::empty() };
        let flags = PRIVATE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: `FIXED_NOREPLACE` leaves existing mappings alone.
        match unsafe { mm::mmap_anonymous(address as _, length, protection, flags) } {
            // Valgrind takes the address as a mere hint.
            Ok(got) => Ok(Some(Self::adopt(got as usize, length)).filter(|p| p.address == address)),
            Err(Errno::EXIST) => Ok(None),
            Err(_) => Err(OUT_OF_MEMORY),
        }
    }

    fn adopt(address: usize, length: usize) -> Self {
        // SAFETY: the advice changes no contents. It only makes large transfers cheaper.
        unsafe { mm::madvise(address as _, length, Advice::LinuxHugepage) }.ok();
        Self { address, length }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { mm::munmap(self.address as _, self.length) }.ok();
    }
}

/// Where the bytes of an allocation really are.
pub(super) struct Backing {
    pub(super) pages: Pages,
    /// Present if the bytes can be given to another process.
    pub(super) file: Option<File>,
}

impl Backing {
    pub(super) fn private(length: usize) -> Result<Self> {
        // Only shared pages can be mapped again, as the importer of a dma-buf does.
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: the kernel picks free addresses.
        let address = unsafe { mm::mmap_anonymous(null_mut(), length, READ_WRITE, flags) };
        let pages = Pages::adopt(address.map_err(|_| OUT_OF_MEMORY)? as usize, length);
        Ok(Self { pages, file: None })
    }

    pub(super) fn shareable(name: &str, length: usize) -> Result<Self> {
        let file = memory_file(name, length)?;
        let pages = Self::import(&file, length)?.pages;
        Ok(Self { pages, file: Some(file) })
    }

    /// Maps another process's bytes. The mapping alone keeps them alive.
    pub(super) fn import(file: &File, length: usize) -> Result<Self> {
        // SAFETY: the kernel picks free addresses.
        let address =
            unsafe { mm::mmap(null_mut(), length, READ_WRITE, MapFlags::SHARED, file, 0) };
        let pages = Pages::adopt(address.map_err(|_| OUT_OF_MEMORY)? as usize, length);
        Ok(Self { pages, file: None })
    }
}

pub(super) fn memory_file(name: &str, length: usize) -> Result<File> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC).map_err(|_| OUT_OF_MEMORY)?);
    file.set_len(length as u64).map_err(|_| OUT_OF_MEMORY)?;
    Ok(file)
}

/// Whether every page of a host range is mapped.
pub(super) fn is_mapped(address: usize, length: usize) -> bool {
    let slack = address % page_size();
    address.checked_add(length).is_some()
        // SAFETY: an asynchronous `msync` does nothing but look for holes.
        && unsafe { mm::msync((address - slack) as _, length + slack, MsyncFlags::ASYNC) }.is_ok()
}
