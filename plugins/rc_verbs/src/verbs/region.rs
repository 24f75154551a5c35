//! Registered memory.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fs, io};

use ibverbs_sys::{ibv_access_flags as Flags, ibv_mr, ibv_sge};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use uct::{Dmabuf, Error, ErrorKind, Result, Span};

use super::{Adapter, made};

/// The bytes that this process may lock, if there is a limit. Containers often have a low one, and the
/// capability that lifts it. That counts only in the first user namespace, which maps every user.
pub fn memory_lock_limit() -> Option<u64> {
    let is_exempt = || {
        capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK))
            && fs::read_to_string("/proc/self/uid_map")
                .is_ok_and(|map| map.contains(&u32::MAX.to_string()))
    };
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt())
}

/// The error of an `action` that locks memory.
pub fn pinning_failure(action: &str, cause: io::Error) -> Error {
    match (Errno::from_io_error(&cause), memory_lock_limit()) {
        // The kernel says EPERM when the limit is 0.
        (Some(Errno::NOMEM), Some(limit)) | (Some(Errno::PERM), Some(limit @ 0)) => {
            let reason = format!(
                "cannot {action}: {cause}; RLIMIT_MEMLOCK allows {} KiB of locked memory: raise \
                 it with `ulimit -l`",
                limit >> 10
            );
            Error::new(ErrorKind::Exhausted, reason)
        }
        _ => Error::system(action, cause),
    }
}

/// A memory region of one device. Peers and work requests name its first byte by its *iova*.
pub struct Region {
    adapter: Arc<Adapter>,
    raw: NonNull<ibv_mr>,
    pub local_key: u32,
    pub remote_key: u32,
}

// SAFETY: libibverbs is thread-safe, and a region belongs to no thread.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Registers host memory, or device memory through the kernel's peer-memory client. `iova`
    /// has the offset of `span` in its page, and is its address unless the library can choose one.
    ///
    /// # Safety
    /// The device may use `span` as `flags` says until the region is dropped.
    pub unsafe fn pin(
        adapter: &Arc<Adapter>,
        span: Span,
        iova: u64,
        flags: Flags,
    ) -> io::Result<Self> {
        let (api, protection) = (&adapter.api, adapter.protection);
        let address = ptr::with_exposed_provenance_mut(span.address);
        let strict = flags.0 & !Flags::IBV_ACCESS_RELAXED_ORDERING.0;
        // SAFETY: by this function's contract.
        Self::adopt(adapter, unsafe {
            match api.ibv_reg_mr_iova2 {
                // Only this form drops an optional flag that the kernel does not know.
                Some(register) if strict != flags.0 || iova != span.address as u64 => {
                    register(protection, address, span.length, iova, flags.0)
                }
                _ => (api.ibv_reg_mr)(protection, address, span.length, strict as i32),
            }
        })
    }

    /// Registers `span`, which `dmabuf` holds.
    ///
    /// # Safety
    /// As for [`Region::pin`].
    pub unsafe fn import(
        adapter: &Arc<Adapter>,
        span: Span,
        iova: u64,
        dmabuf: &Dmabuf<BorrowedFd<'_>>,
        flags: Flags,
    ) -> io::Result<Self> {
        let register = adapter.api.ibv_reg_dmabuf_mr.ok_or(io::ErrorKind::Unsupported)?;
        let descriptor = dmabuf.descriptor.as_raw_fd();
        // SAFETY: by this function's contract. The kernel takes its own hold of the dma-buf.
        Self::adopt(adapter, unsafe {
            register(
                adapter.protection,
                dmabuf.offset,
                span.length,
                iova,
                descriptor,
                flags.0 as i32,
            )
        })
    }

    fn adopt(adapter: &Arc<Adapter>, raw: *mut ibv_mr) -> io::Result<Self> {
        let raw = made(raw)?;
        // SAFETY: the region was just made.
        let ibv_mr { lkey, rkey, .. } = unsafe { raw.read() };
        Ok(Self { adapter: Arc::clone(adapter), raw, local_key: lkey, remote_key: rkey })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is released once. That fails only for a region with memory windows.
        unsafe { (self.adapter.api.ibv_dereg_mr)(self.raw.as_ptr()) };
    }
}

struct Pages(Span);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is a whole mapping, which nothing uses any more.
        let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.0.address), self.0.length) };
    }
}

/// Registered pages of the transport's own.
pub struct Pinned {
    // Declared first, so that the device loses the pages before the process does.
    region: Region,
    pages: Pages,
}

impl Pinned {
    pub fn new(adapter: &Arc<Adapter>, length: usize, flags: Flags) -> Result<Self> {
        let failure = |cause| adapter.failure("register buffers", cause);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, and outlives the region.
        unsafe {
            let start = mmap_anonymous(ptr::null_mut(), length, protection, MapFlags::PRIVATE)
                .map_err(|cause| Error::system("allocate buffers", cause))?;
            let pages = Pages(Span { address: start.expose_provenance(), length });
            // An old kernel would otherwise leave the device with a forked child's copy.
            madvise(start, length, Advice::LinuxDontFork).map_err(|cause| failure(cause.into()))?;
            let flags = flags | Flags::IBV_ACCESS_LOCAL_WRITE;
            let region = Region::pin(adapter, pages.0, pages.0.address as u64, flags);
            Ok(Self { region: region.map_err(failure)?, pages })
        }
    }

    pub fn remote_key(&self) -> u32 {
        self.region.remote_key
    }

    #[inline]
    pub fn pointer(&self, offset: usize) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.pages.0.address + offset)
    }

    /// Names some of the bytes to the device.
    #[inline]
    pub fn entry(&self, offset: usize, length: usize) -> ibv_sge {
        let addr = (self.pages.0.address + offset) as u64;
        ibv_sge { addr, length: length as u32, lkey: self.region.local_key }
    }
}
