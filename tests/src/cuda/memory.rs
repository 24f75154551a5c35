//! Memory that the application allocates.

use ucxide::{Buffer, Context, Foreign, MemoryKind};

use super::{DriverContext, call, copy, either, get, synchronize};

/// The size of a VMM chunk.
pub const CHUNK: usize = 2 << 20;

/// A way to allocate. Chunks need CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `cuMemAlloc`.
    Device,
    /// `cuMemAllocHost`.
    Pinned,
    /// `cuMemAllocManaged`.
    Managed,
    /// `cuMemAllocAsync`.
    Pool,
    /// Chunks of device 0 that can be exported as file descriptors.
    Vmm,
    /// Chunks of device 0 that cannot be exported.
    PrivateVmm,
    /// Chunks of device 0 that can be exported as fabric handles only. Few machines allow that.
    FabricVmm,
}

impl Kind {
    /// Every way that any machine has.
    pub const ALL: [Self; 6] =
        [Self::Device, Self::Pinned, Self::Managed, Self::Pool, Self::Vmm, Self::PrivateVmm];

    /// What Ucxide should find it to be.
    pub fn detected(self) -> MemoryKind {
        match self {
            Self::Device => MemoryKind::PLAIN,
            Self::Pinned => MemoryKind::PINNED,
            Self::Managed => MemoryKind::MANAGED,
            Self::Pool => MemoryKind::POOL,
            Self::Vmm | Self::PrivateVmm | Self::FabricVmm => MemoryKind::VMM,
        }
    }
}

/// Memory from the driver, which dropping frees.
#[derive(Debug)]
pub struct Allocation {
    context: DriverContext,
    kind: Kind,
    address: usize,
    length: usize,
}

impl Allocation {
    /// Allocates in this thread's context.
    pub fn new(kind: Kind, length: usize) -> Self {
        let context = DriverContext::current().expect("the thread has a context");
        let address = match kind {
            Kind::Device => get(either("cuMemAlloc_v2", "hipMalloc"), &[length]),
            Kind::Pinned => get(either("cuMemAllocHost_v2", "hipHostMalloc"), &[length]),
            Kind::Managed => get(either("cuMemAllocManaged", "hipMallocManaged"), &[length, 1]),
            Kind::Pool => {
                let address = get(either("cuMemAllocAsync", "hipMallocAsync"), &[length, 0]);
                synchronize(0);
                address
            }
            Kind::Vmm | Kind::PrivateVmm | Kind::FabricVmm => {
                get("cuMemAddressReserve", &[length.next_multiple_of(CHUNK), 0, 0, 0])
            }
        };
        let allocation = Self { context, kind, address, length };
        allocation.chunks().for_each(|chunk| allocation.map(chunk));
        allocation
    }

    /// Allocates a copy of `bytes`.
    pub fn holding(kind: Kind, bytes: &[u8]) -> Self {
        let allocation = Self::new(kind, bytes.len());
        allocation.write(0, bytes);
        allocation
    }

    fn chunks(&self) -> impl Iterator<Item = usize> {
        let chunked = matches!(self.kind, Kind::Vmm | Kind::PrivateVmm | Kind::FabricVmm);
        (self.address..self.address + if chunked { self.length } else { 0 }).step_by(CHUNK)
    }

    fn map(&self, address: usize) {
        let handle_types = match self.kind {
            Kind::Vmm => 1,
            Kind::FabricVmm => 8,
            _ => 0,
        };
        // `CUmemAllocationProp` and `CUmemAccessDesc`.
        let properties = [1_u32, handle_types, 1, 0, 0, 0, 0, 0];
        let access = [1_u32, 0, 3];
        let handle = get("cuMemCreate", &[CHUNK, properties.as_ptr() as usize, 0]);
        call("cuMemMap", &[address, CHUNK, 0, handle, 0]);
        call("cuMemRelease", &[handle]);
        call("cuMemSetAccess", &[address, CHUNK, access.as_ptr() as usize, 1]);
    }

    /// Puts new memory in the place of a VMM chunk.
    pub fn replace_chunk(&self, index: usize) {
        let address = self.chunks().nth(index).expect("there is such a chunk");
        self.context.run(|| {
            call("cuMemUnmap", &[address, CHUNK]);
            self.map(address);
        });
    }

    /// Its first address.
    pub fn pointer(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// Its length in bytes.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Copies `bytes` to `offset`, and waits until they are there.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.length);
        self.copy(self.address + offset, bytes.as_ptr() as usize, bytes.len());
    }

    /// All its bytes.
    pub fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.copy(bytes.as_mut_ptr() as usize, self.address, self.length);
        bytes
    }

    fn copy(&self, destination: usize, source: usize, length: usize) {
        self.context.run(|| {
            copy(destination, source, length, 0);
            synchronize(0);
        });
    }

    /// All of it, as Ucxide takes it.
    pub fn foreign(&self) -> Foreign {
        Foreign::new(self.pointer(), self.length)
    }

    /// Adopts all of it.
    ///
    /// # Safety
    /// The allocation outlives the buffer and whatever takes that over.
    pub unsafe fn lend(&self, context: &Context) -> Buffer {
        // SAFETY: the caller vouches for the lifetime.
        unsafe { context.adopt(self.foreign()) }.unwrap()
    }

    /// Adopts all of it, to be freed with the buffer.
    pub fn adopt(self, context: &Context) -> Buffer {
        let foreign = self.foreign();
        // SAFETY: the buffer owns the memory.
        unsafe { context.adopt(foreign.owner(self)) }.unwrap()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.run(|| match self.kind {
            Kind::Device | Kind::Managed | Kind::Pool => {
                call(either("cuMemFree_v2", "hipFree"), &[self.address])
            }
            Kind::Pinned => call(either("cuMemFreeHost", "hipHostFree"), &[self.address]),
            Kind::Vmm | Kind::PrivateVmm | Kind::FabricVmm => {
                self.chunks().for_each(|chunk| call("cuMemUnmap", &[chunk, CHUNK]));
                call("cuMemAddressFree", &[self.address, self.length.next_multiple_of(CHUNK)]);
            }
        });
    }
}
