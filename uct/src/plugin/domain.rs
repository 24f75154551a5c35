//! The traits of a memory domain.

use std::os::fd::BorrowedFd;

use ucs::memory::{MemoryInfo, MemoryKind};
use ucs::settings::Declaration;

use super::{Interface, Registered, Services};
use crate::{Attributes, Device, Dmabuf, Error, Export, RegisterRequest, Result, Span};

/// A component, opened once for each context and called from any thread.
///
/// It outlives its interfaces and all that it allocated, registered or mapped. A forked child
/// neither calls nor drops what it inherited.
pub trait Domain: Send + Sync + Sized + 'static {
    /// Its name in `UCX_TLS`.
    const NAME: &str;
    /// The settings that it reads, beyond the general ones.
    const SETTINGS: &[Declaration] = &[];
    /// What it opens for each worker, or [`super::NoInterface`].
    type Interface: Interface;

    /// Reads the settings. Every context opens every component, even those that `UCX_TLS` leaves
    /// out, so this is quick and starts no driver. An error leaves the component out, and is shown
    /// as the reason.
    fn open(services: &Services<'_>) -> Result<Self>;

    /// What it can do. This starts no driver either.
    fn attributes(&self) -> Attributes;

    /// Its devices, or why there are none. This may start the driver.
    fn devices(&self) -> Result<Vec<Device>>;

    /// Opens the state of one worker.
    fn interface(&self) -> Result<Self::Interface> {
        Err(Error::unsupported())
    }

    /// Its [`Detector`] role.
    fn detector(&self) -> Option<&dyn Detector> {
        None
    }

    /// Its [`Allocator`] role.
    fn allocator(&self) -> Option<&dyn Allocator> {
        None
    }

    /// Its [`Registrar`] role.
    fn registrar(&self) -> Option<&dyn Registrar> {
        None
    }

    /// Its [`Mapper`] role.
    fn mapper(&self) -> Option<&dyn Mapper> {
        None
    }
}

/// Recognises pointers. It asks only a driver that the process has loaded and started already, and
/// never remembers that there was none.
///
/// # Safety
/// What it reports is true: callers touch memory with the CPU because of `MemoryFlags::CPU`.
pub unsafe trait Detector {
    /// The id of the allocation that holds `address` now, if that is this domain's memory. Every
    /// transfer of foreign memory asks, so this is one cheap query.
    fn allocation_id(&self, address: usize) -> Option<u64>;

    /// Whether it will find nothing until the process loads another shared library, such as its driver.
    /// A caller then need not ask about each address.
    fn is_dormant(&self) -> bool {
        false
    }

    /// Describes the allocation that holds `address`. The caller keeps the answer under its id.
    fn describe(&self, address: usize) -> Result<MemoryInfo>;

    /// Makes a dma-buf that covers `span`, for another domain to register.
    fn export_dmabuf(&self, _span: Span) -> Result<Dmabuf> {
        Err(Error::unsupported())
    }
}

/// Allocates memory.
///
/// # Safety
/// An allocation is as described, is zeroed, and is the caller's alone until it is freed.
pub unsafe trait Allocator {
    /// Allocates at least `length` bytes, which is not 0, on `device` or else the default one.
    fn allocate(&self, kind: MemoryKind, device: Option<u32>, length: usize) -> Result<MemoryInfo>;

    /// Frees an allocation.
    ///
    /// # Safety
    /// `memory` came from `allocate`, is freed once, and is no longer used or registered.
    unsafe fn free(&self, memory: &MemoryInfo);
}

/// Prepares memory for a device: a NIC's remote access, or a GPU's copies.
///
/// # Safety
/// Once `deregister` returns, neither a device nor a peer reaches the memory through it.
pub unsafe trait Registrar {
    /// Registers memory, and appends to `key` what a peer needs to reach it. The result may cover
    /// more than was asked for, up to [`MemoryInfo::registration_range`].
    ///
    /// # Safety
    /// The memory stays allocated until it is deregistered.
    unsafe fn register(
        &self,
        request: &RegisterRequest<'_>,
        key: &mut Vec<u8>,
    ) -> Result<Registered>;

    /// Releases a registration.
    ///
    /// # Safety
    /// `handle` came from `register`, is released once, and has no operation pending.
    unsafe fn deregister(&self, handle: u64);
}

/// Maps one process's allocations into another on the same host, or into the same one.
///
/// # Safety
/// A mapping's span stays valid until it is unmapped, whatever the key said and whatever another
/// exporting process does later. A key opens only an allocation that was exported, however a peer
/// has altered it. A mapping of this process's own memory may be a [`Registered::is_alias`].
pub unsafe trait Mapper {
    /// Exports a whole allocation that has `MemoryFlags::EXPORTABLE`. This makes nothing that must
    /// be released, and the key dies with the allocation.
    fn export(&self, memory: &MemoryInfo) -> Result<Export>;

    /// Maps the whole allocation behind a peer's key, for copies made by local `device`, or else
    /// by the device that holds it. The span starts at the allocation's base. While a mapping of
    /// device memory exists, the same key needs no descriptor to be imported for another device.
    fn import(
        &self,
        key: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
        device: Option<u32>,
    ) -> Result<Registered>;

    /// Releases a mapping.
    ///
    /// # Safety
    /// `handle` came from `import`, is released once, and is no longer used.
    unsafe fn unmap(&self, handle: u64);
}
