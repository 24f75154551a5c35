//! Host buffers that peers can map.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustix::mm::{Advice, madvise};
use slab::Slab;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use uct::plugin::{Allocator, Mapper, Registered};
use uct::{Error, ErrorKind, Export, Result, Span};

use super::memfd;
use crate::mapping::{HUGE_PAGE, Mapping};

/// The length of an export's key.
pub const KEY_LENGTH: usize = 16;

/// A domain's allocations, by id, and its mappings of peers' allocations, by handle.
#[derive(Default)]
pub struct Memory {
    allocations: Mutex<HashMap<u64, (OwnedFd, Mapping)>>,
    imports: Mutex<Slab<Mapping>>,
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
