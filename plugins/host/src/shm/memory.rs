//! Host buffers that peers can map.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::mm::{Advice, madvise};
use slab::Slab;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use ucs::settings::{Limit, Setting, parse};
use uct::plugin::{Allocator, Mapper, Registered};
use uct::{Error, ErrorKind, Export, Result, Span};

use super::memfd;
use crate::mapping::{HUGE_PAGE, Mapping};

/// The length of an export's key.
pub const KEY_LENGTH: usize = 16;

/// `UCX_SHM_HUGE_PAGE_LIMIT`.
pub static HUGE_PAGE_LIMIT: Setting<usize> = Setting::new(
    "UCX_SHM_HUGE_PAGE_LIMIT",
    "1G",
    |text| match parse::size(text)? {
        Limit::Value(bytes) => Ok(bytes),
        Limit::Infinite => Ok(usize::MAX),
        Limit::Auto => Ok(1 << 30),
    },
    "Shared host buffers from 2 MiB up to this size are filled with huge pages when they are \
     allocated, which makes their first use much faster. Others take memory as they are touched.",
);

/// A domain's allocations, by id, and its mappings of peers' allocations, by handle.
pub struct Memory {
    huge_page_limit: usize,
    allocations: Mutex<HashMap<u64, (OwnedFd, Mapping)>>,
    imports: Mutex<Slab<Mapping>>,
}

impl Memory {
    /// Memory with nothing allocated or mapped.
    pub fn new(huge_page_limit: usize) -> Self {
        Self { huge_page_limit, allocations: Mutex::default(), imports: Mutex::default() }
    }
}

/// The key of `file`. The descriptor alone would do, but the key catches a mix-up between two.
fn key_of(file: BorrowedFd<'_>) -> Result<Vec<u8>> {
    let status =
        rustix::fs::fstat(file).map_err(|cause| Error::system("examine shared memory", cause))?;
    Ok([status.st_ino.to_le_bytes(), status.st_size.to_le_bytes()].concat())
}

/// Maps a buffer, with huge pages if the kernel offers them for shared memory.
fn map(file: BorrowedFd<'_>) -> Result<Mapping> {
    let mapping = memfd::map(file)?;
    let length = mapping.span().length;
    if length >= HUGE_PAGE {
        // SAFETY: the advice changes no contents. A kernel that refuses it uses small pages.
        let _ = unsafe { madvise(mapping.base(), length, Advice::LinuxHugepage) };
    }
    Ok(mapping)
}

/// Backs a new buffer with huge pages, which most hosts give to shared memory only on request. That
/// spares this process and each importer a fault for every small page.
fn fill_with_huge_pages(mapping: &Mapping) {
    /// Known to Linux from 6.1.
    const MADV_COLLAPSE: libc::c_int = 25;

    for index in 0..mapping.span().length / HUGE_PAGE {
        // SAFETY: the page lies in the buffer, which nobody uses yet, and its bytes stay zero.
        let status = unsafe {
            let page = mapping.base().byte_add(index * HUGE_PAGE);
            // The kernel passes over a range that is wholly empty.
            page.cast::<u8>().write_volatile(0);
            libc::madvise(page, HUGE_PAGE, MADV_COLLAPSE)
        };
        if status != 0 {
            let cause = std::io::Error::last_os_error();
            return log::debug!("a shared buffer has small pages after {index} huge ones: {cause}");
        }
    }
}

// SAFETY: each allocation is a new memfd, which is zeroed and stays mapped until it is freed.
unsafe impl Allocator for Memory {
    fn allocate(&self, kind: MemoryKind, _: Option<u32>, length: usize) -> Result<MemoryInfo> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);

        if kind != MemoryKind::PLAIN {
            let reason = format!("shm allocates plain host memory, not {kind} memory");
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let pages = length.checked_next_multiple_of(rustix::param::page_size());
        let file = memfd::create(c"ucxide-buffer", pages.unwrap_or(length))?;
        let mapping = map(file.as_fd())?;

        let Span { address, length } = mapping.span();
        if length <= self.huge_page_limit {
            fill_with_huge_pages(&mapping);
        }
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let mut memory = MemoryInfo::new(MemoryType::HOST, address, length, id);
        memory.flags = MemoryFlags::CPU | MemoryFlags::EXPORTABLE | MemoryFlags::EXPORTS_DESCRIPTOR;
        self.allocations.lock().insert(id, (file, mapping));
        Ok(memory)
    }

    unsafe fn free(&self, memory: &MemoryInfo) {
        // Unmapping is slow, so it waits until the lock is released.
        let _allocation = self.allocations.lock().remove(&memory.id);
    }
}

// SAFETY: `memfd::map` accepts only memory that cannot shrink, and takes the length from it.
unsafe impl Mapper for Memory {
    fn export(&self, memory: &MemoryInfo) -> Result<Export> {
        let allocations = self.allocations.lock();
        let (file, _) = (allocations.get(&memory.id))
            .filter(|(_, mapping)| mapping.span().address == memory.base)
            .ok_or_else(|| Error::new(ErrorKind::Unsupported, "shm did not allocate the memory"))?;
        let copy = file.try_clone().map_err(|cause| Error::system("copy a descriptor", cause))?;
        Ok(Export { key: key_of(file.as_fd())?, descriptor: Some(copy) })
    }

    fn import(
        &self,
        key: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
        _: Option<u32>,
    ) -> Result<Registered> {
        let file = descriptor
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "the key came without its descriptor"))?;
        if key != key_of(file)? {
            return Err(Error::new(ErrorKind::Invalid, "the key is not that of its descriptor"));
        }
        let mapping = map(file)?;
        let span = mapping.span();
        Ok(Registered::new(self.imports.lock().insert(mapping) as u64, span))
    }

    unsafe fn unmap(&self, handle: u64) {
        // Unmapping is slow, so it waits until the lock is released.
        let _mapping = self.imports.lock().try_remove(handle as usize);
    }
}
