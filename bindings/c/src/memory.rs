//! `ucp_mem_h` and `ucp_rkey_h`.

use std::ffi::c_void;
use std::sync::OnceLock;

use rustix::mm::{MremapFlags, mremap_fixed, munmap};
use ucp::{Access, Buffer, ErrorKind, Foreign, Mapping, Memory, MemoryType, Region, RemoteKey};

use crate::address::{self, KEY};
use crate::context::Context;
use crate::status::{Result, Status, invalid};

/// Host allocations of this size have pages of their own, which can be mapped a second time.
const WHOLE_PAGES_FROM: usize = 1 << 20;

pub struct MemoryHandle {
    /// Where the application has the memory.
    pub address: usize,
    pub length: usize,
    /// Absent if it has no bytes.
    pub region: Option<Region>,
    /// Whether `address` is a second mapping of the region's pages.
    is_alias: bool,
}

impl MemoryHandle {
    pub const EMPTY: Self = Self { address: 0, length: 0, region: None, is_alias: false };

    /// Registers the application's memory. What is mapped read-only can then only be read.
    ///
    /// # Safety
    /// The memory stays allocated until the handle is unmapped.
    pub unsafe fn adopt(
        context: &Context,
        (address, length): (*mut u8, usize),
        is_host: bool,
        access: Access,
    ) -> Result<Self> {
        let register = |access| {
            let foreign = Foreign::new(address, length);
            let foreign = if is_host { foreign.memory_type(MemoryType::HOST) } else { foreign };
            // SAFETY: the caller vouches for the memory, and a region makes no reference to it.
            context.safe.register(unsafe { context.safe.adopt(foreign) }?, access)
        };
        let region = match register(access) {
            Err(error) if error.kind() == ErrorKind::Forbidden && access == Access::ReadWrite => {
                register(Access::Read)
            }
            registered => registered,
        };
        Ok(Self::of(region?))
    }

    pub fn allocate(
        context: &Context,
        memory: Memory,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        Ok(Self::of(context.safe.register(allocate(context, memory, length)?, access)?))
    }

    /// Allocates host memory that peers can map, and that appears at `address` in place of what was there.
    ///
    /// # Safety
    /// Nothing else uses those addresses.
    pub unsafe fn allocate_at(
        context: &Context,
        address: *mut c_void,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        if address.is_null() || !(address as usize).is_multiple_of(rustix::param::page_size()) {
            return Err(invalid("UCP_MEM_MAP_FIXED needs the address of a page"));
        }
        let mut buffer = allocate(context, Memory::HOST, length.max(WHOLE_PAGES_FROM))?;
        buffer.split_off(length)?;
        let region = context.safe.register(buffer, access)?;
        // SAFETY: with an old size of 0 this maps shared pages again, and leaves them where they were.
        unsafe { mremap_fixed(region.as_ptr().cast(), 0, length, MremapFlags::MAYMOVE, address) }
            .map_err(|cause| {
            Status::NO_MEMORY.because(format_args!("cannot map memory at {address:p}: {cause}"))
        })?;
        Ok(Self { address: address as usize, length, region: Some(region), is_alias: true })
    }

    fn of(region: Region) -> Self {
        Self {
            address: region.as_ptr() as usize,
            length: region.len(),
            region: Some(region),
            is_alias: false,
        }
    }

    /// Kills its key, and returns once no peer is reaching the memory.
    pub fn unmap(self, context: &Context) -> Result<()> {
        if self.is_alias {
            // SAFETY: the mapping is this handle's. It cannot fail for a range that was mapped.
            let _ = unsafe { munmap(self.address as *mut c_void, self.length) };
        }
        let Some(region) = self.region else { return Ok(()) };
        let serve_accesses = || {
            for worker in context.cores.lock().iter() {
                // SAFETY: no operation is started.
                if let Ok(mut core) = unsafe { worker.core() } {
                    core.release_dead_regions();
                    core.progress();
                }
            }
            std::thread::yield_now();
        };
        let unmapped = region.deregister_while(context.raw.close_timeout(), serve_accesses);
        unmapped.map(drop).map_err(|_| Status::BUSY.because("a peer is still in the middle of an access to memory that is being unmapped (UCX_CLOSE_TIMEOUT)"))
    }

    /// Its region with the offset of the `length` bytes at `address`, if they lie in it.
    #[inline]
    pub fn find(&self, address: usize, length: usize) -> Option<(&Region, usize)> {
        let offset = address.checked_sub(self.address)?;
        self.region
            .as_ref()
            .filter(|_| offset <= self.length && length <= self.length - offset)
            .zip(Some(offset))
    }

    pub fn pack(&self) -> Result<(*mut u8, usize)> {
        let key = self.region.as_ref().map(|region| region.key().to_bytes()).unwrap_or_default();
        let device = self.region.as_ref().and_then(|region| region.memory().device()).unwrap_or(0);
        address::export(
            KEY,
            &[&self.address.to_le_bytes()[..], &device.to_le_bytes(), &key].concat(),
        )
    }
}

fn allocate(context: &Context, memory: Memory, length: usize) -> Result<Buffer> {
    context.safe.allocate(memory, length).map_err(|error| match error.kind() {
        ErrorKind::Exhausted => Status::NO_MEMORY.because(error),
        _ => error.into(),
    })
}

/// A place in a peer's memory: a region, and an offset.
pub type Place = (RemoteKey, usize);

/// The type and the device of a peer's memory, unless that is the host's.
pub type RemoteMemory = Option<(MemoryType, u32)>;

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// A peer's memory. UCP names its bytes by the peer's addresses, and the core by offsets.
pub struct Key<E> {
    pub base: u64,
    /// The peer's number for its GPU.
    device: u32,
    /// Absent if the memory has no bytes.
    pub remote: Option<RemoteKey>,
    /// The endpoint that it was unpacked for.
    pub endpoint: E,
    pub mapping: OnceLock<Option<Mapping>>,
}

impl<E> Key<E> {
    /// # Safety
    /// As for [`address::import`].
    pub unsafe fn unpack(packed: *const u8, endpoint: E) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let mut bytes = unsafe { address::import(KEY, packed) }.unwrap_or_default();
        let (Some(base), Some(device), key) = (take(&mut bytes), take(&mut bytes), bytes) else {
            return Err(address::not_ours("memory key"));
        };
        let (base, device) = (u64::from_le_bytes(base), u32::from_le_bytes(device));
        let remote = (!key.is_empty()).then(|| RemoteKey::from_bytes(key)).transpose()?;
        Ok(Self { base, device, remote, endpoint, mapping: OnceLock::new() })
    }

    /// What all the blocks of one list must have in common.
    #[inline]
    pub fn memory(&self) -> RemoteMemory {
        self.remote
            .map(|key| (key.memory_type(), self.device))
            .filter(|it| it.0 != MemoryType::HOST)
    }

    /// The core's key, with the offset of the `length` bytes at the peer's `address`.
    #[inline]
    pub fn find(&self, address: u64, length: usize) -> Result<Place> {
        let offset = address.wrapping_sub(self.base) as usize;
        let holds_them = |key: &RemoteKey| offset <= key.len() && length <= key.len() - offset;
        self.remote.filter(holds_them).zip(Some(offset)).ok_or_else(|| {
            Status::INVALID_ADDR.because(format_args!(
                "the {length} bytes at {address:#x} do not lie in the key's {} bytes at {:#x}",
                self.remote.map_or(0, |key| key.len()),
                self.base
            ))
        })
    }
}
