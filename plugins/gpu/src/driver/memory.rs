//! Memory: recognising it, allocating it and sharing it.

use std::os::fd::{BorrowedFd, OwnedFd};

use ucs::memory::{MemoryInfo, MemoryKind};
use uct::{Dmabuf, Result, Span};

use super::{ContextHandle, Process, Stream, lacks};

/// The driver's name for an allocation, which another process can open.
pub type IpcHandle = [u8; 64];

/// Recognises, allocates and pins memory.
///
/// # Safety
/// Descriptions are true, and an allocation is the caller's alone until it is freed.
pub unsafe trait Memory {
    /// The id of the allocation that holds `address`, if the driver is initialised and knows one.
    /// This needs no context.
    fn allocation_id(&self, address: usize) -> Option<u64>;

    /// Describes the allocation or mapped chunk that holds `address`, all but `pci` and
    /// `REGISTER_WHOLE`. This needs no context and makes none.
    fn describe(&self, address: usize) -> Result<MemoryInfo>;

    /// The context that an allocation belongs to, unless it is just its device's. The handle is good
    /// while the allocation lives. This needs no context.
    fn owner(&self, _memory: &MemoryInfo) -> Option<ContextHandle> {
        None
    }

    /// Makes the application's later synchronous copies and fills of this allocation finish before
    /// they return, and says whether the driver could. This needs no context.
    fn sync_memops_of(&self, _memory: &MemoryInfo) -> bool {
        false
    }

    /// Whether the application has asked the same for all that are made in the current context.
    fn context_syncs_memops(&self) -> bool {
        false
    }

    /// Allocates at least `length` bytes on the current device, which is `ordinal`. They may be
    /// used in `stream` at once, and anywhere once that has been synchronised.
    fn allocate(
        &self,
        kind: MemoryKind,
        ordinal: u32,
        length: usize,
        stream: &Stream,
    ) -> Result<Span>;

    /// Frees what [`Memory::allocate`] gave.
    ///
    /// # Safety
    /// It is freed once, and is no longer used.
    unsafe fn free(&self, kind: MemoryKind, span: Span) -> Result<()>;

    /// Pins host memory for the copies and kernels of every device.
    ///
    /// # Safety
    /// It stays mapped until it is unpinned.
    unsafe fn pin(&self, span: Span) -> Result<()>;

    /// Undoes [`Memory::pin`].
    ///
    /// # Safety
    /// No device uses the memory any more.
    unsafe fn unpin(&self, span: Span) -> Result<()>;
}

/// Shares allocations with other processes and devices.
///
/// # Safety
/// What is opened or mapped stays valid for the current device's kernels until it is released.
pub unsafe trait Sharing {
    /// Makes a dma-buf that covers whole pages of the current device, which is `ordinal`.
    fn export_dmabuf(&self, ordinal: u32, pages: Span) -> Result<Dmabuf>;

    /// The handle of the allocation that starts at `base`.
    fn export_handle(&self, base: usize) -> Result<IpcHandle>;

    /// Fails with `Unreachable` if this process is sure not to open the handles of `exporter`, of
    /// which `handle` is one. An attempt can take seconds to fail.
    fn check_exporter(&self, _exporter: &Process, _handle: &IpcHandle) -> Result<()> {
        Ok(())
    }

    /// Maps another process's allocation, and gives its base here.
    fn open_handle(&self, handle: &IpcHandle) -> Result<usize>;

    /// Undoes [`Sharing::open_handle`].
    ///
    /// # Safety
    /// The mapping is closed once, and is no longer used.
    unsafe fn close_handle(&self, base: usize) -> Result<()>;

    /// A descriptor for the chunk that is mapped at `base`. This needs no context.
    fn export_descriptor(&self, _base: usize) -> Result<OwnedFd> {
        lacks("export by descriptor")
    }

    /// Maps a chunk for device `ordinal`, and gives its base. It fails if the chunk is shorter than
    /// `length`.
    fn map_descriptor(
        &self,
        _descriptor: BorrowedFd<'_>,
        _length: usize,
        _ordinal: u32,
    ) -> Result<usize> {
        lacks("import by descriptor")
    }

    /// A fabric handle for the chunk that is mapped at `base`. This needs no context.
    fn export_fabric_handle(&self, _base: usize) -> Result<IpcHandle> {
        lacks("fabric handles")
    }

    /// As [`Sharing::map_descriptor`], for a fabric handle.
    fn map_fabric_handle(
        &self,
        _handle: &IpcHandle,
        _length: usize,
        _ordinal: u32,
    ) -> Result<usize> {
        lacks("fabric handles")
    }

    /// Lets another device use a mapped chunk too.
    fn share_chunk(&self, _span: Span, _ordinal: u32) -> Result<()> {
        lacks("import by descriptor")
    }

    /// Undoes the mapping of a chunk. This needs no context.
    ///
    /// # Safety
    /// The mapping is released once, and is no longer used.
    unsafe fn unmap(&self, _span: Span) -> Result<()> {
        lacks("import by descriptor")
    }

    /// Whether device `ordinal` can address the memory of `peer`. This needs no context.
    fn can_reach(&self, ordinal: u32, peer: u32) -> bool;

    /// Lets the current context address the plain allocations of another.
    fn enable_peer(&self, peer: &ContextHandle) -> Result<()>;
}
