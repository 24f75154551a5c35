//! The pages behind a memory region: host memory, peer memory or a dma-buf.

use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::ptr;

use libc::{EBADF, EFAULT, EINVAL, ENOMEM, EOPNOTSUPP, MAP_FAILED};

use super::attachment::errno;
use crate::{Result, require};

/// Where the simulated CUDA driver puts its allocations.
const CUDA_ARENA: Range<usize> = 0x2000_0000_0000..0x4000_0000_0000;

pub(crate) fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(crate) struct Pages {
    /// Where this process sees the region's first byte.
    pub address: usize,
    pub gpu: bool,
    /// GPU memory is mapped once more, so that it outlives its allocation as pinned pages do.
    _view: Option<View>,
}

impl Pages {
    /// Checks and faults in a range of this process, as pinning it would.
    pub fn pin(address: usize, length: usize, writable: bool) -> Result<Self> {
        let end =
            address.checked_add(length).and_then(|end| end.checked_next_multiple_of(page_size()));
        let pages = address - address % page_size()..end.ok_or(EINVAL)?;
        let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
        // SAFETY: the advice changes no contents.
        require(unsafe { libc::madvise(pages.start as _, pages.len(), advice) } == 0, EFAULT)?;
        if !is_peer_memory(address) {
            return Ok(Self { address, gpu: false, _view: None });
        }
        let view = View::reserve(pages.len())?;
        view.alias(0, pages.clone())?;
        Ok(Self { address: view.0.start + address - pages.start, gpu: true, _view: Some(view) })
    }

    pub fn import(dmabuf: RawFd, offset: usize, length: usize) -> Result<Self> {
        let name = fs::read_link(format!("/proc/self/fd/{dmabuf}")).map_err(|_| EBADF)?;
        let name = name.to_string_lossy();
        require(name.starts_with("/memfd:"), EINVAL)?;
        // SAFETY: the descriptor is open, and is not closed here.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(dmabuf) });
        let size = file.metadata().map_err(errno)?.len() as usize;
        require(offset.checked_add(length).is_some_and(|end| end <= size), EINVAL)?;
        let view = View::reserve(size)?;
        if name.starts_with("/memfd:sim-cuda-dmabuf") {
            view.alias_listed(&file)?;
        } else {
            view.map(dmabuf)?;
        }
        Ok(Self { address: view.0.start + offset, gpu: true, _view: Some(view) })
    }
}

fn is_peer_memory(address: usize) -> bool {
    let holds = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(range.contains(&address))
    };
    CUDA_ARENA.contains(&address)
        && fs::read_to_string("/proc/self/maps").is_ok_and(|maps| {
            maps.lines().any(|line| line.contains("sim-cuda-device") && holds(line) == Some(true))
        })
}

/// Addresses of our own, unmapped on drop.
struct View(Range<usize>);

impl View {
    fn reserve(length: usize) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks free addresses.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) };
        require(start != MAP_FAILED, ENOMEM)?;
        Ok(Self(start as usize..start as usize + length))
    }

    fn map(&self, file: RawFd) -> Result {
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: this replaces only the view's own pages.
        let start = unsafe { libc::mmap(self.0.start as _, self.0.len(), rights, flags, file, 0) };
        require(start != MAP_FAILED, EINVAL)
    }

    /// Shows the pages of a shared mapping at `offset` too.
    fn alias(&self, offset: usize, pages: Range<usize>) -> Result {
        require(pages.len() <= self.0.len() - offset, EINVAL)?;
        let (flags, target) = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, self.0.start + offset);
        // SAFETY: with an old length of zero the source stays, and only the view's pages change.
        let start = unsafe { libc::mremap(pages.start as _, 0, pages.len(), flags, target) };
        require(start != MAP_FAILED, EFAULT)
    }

    /// Fills the view from the addresses and lengths that a file lists.
    fn alias_listed(&self, list: &File) -> Result {
        let word = |index: u64| {
            let mut bytes = [0; 8];
            list.read_exact_at(&mut bytes, index * 8)
                .map(|()| usize::from_ne_bytes(bytes))
                .map_err(errno)
        };
        let (mut filled, mut index) = (0, 0);
        while filled < self.0.len() {
            let (address, length) = (word(index)?, word(index + 1)?);
            require(length > 0, EOPNOTSUPP)?;
            self.alias(filled, address..address.checked_add(length).ok_or(EINVAL)?)?;
            (filled, index) = (filled + length, index + 2);
        }
        Ok(())
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.0.start as _, self.0.len()) };
    }
}
