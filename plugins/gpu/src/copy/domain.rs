//! The memory domain: detection, allocation and registration.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use slab::Slab;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use ucs::settings::{Declaration, Ternary};
use uct::plugin::{Allocator, Detector, Domain, Registered, Registrar, Services};
use uct::{
    Attributes, Capabilities, Device, Dmabuf, Error, ErrorKind, Reach, RegisterRequest, Result,
    Span,
};

use super::memops::{Memops, Origin};
use super::pins::Pin;
use super::{CopyInterface, gather};
use crate::Vendor;
use crate::driver::{Driver, Properties, Relaxed};
use crate::runtime::Buffer;
use crate::vendor::LazyRuntime;

/// The handle of a registration that holds nothing.
const NOTHING_HELD: u64 = u64::MAX;

/// Recognises, allocates, pins and copies the memory of the vendor `V`.
pub struct CopyDomain<V> {
    /// By base address.
    buffers: Mutex<HashMap<usize, Buffer>>,
    pins: Mutex<Slab<Pin>>,
    /// By ordinal. Detection keeps its own, since it must work where the runtime cannot start.
    properties: Mutex<HashMap<u32, Arc<Properties>>>,
    register_whole: Ternary,
    max_register_ratio: f64,
    dmabuf: bool,
    kernel: bool,
    sync_memops: bool,
    memops: Arc<Memops>,
    runtime: Arc<LazyRuntime<V>>,
}

impl<V: Vendor> Domain for CopyDomain<V> {
    const NAME: &str = V::COPY_NAME;
    const SETTINGS: &[Declaration] = {
        let all: &[Declaration] = &const { V::SETTINGS.of_copy() };
        all.split_at(all.len() - !V::GATHERS as usize).0
    };
    type Interface = CopyInterface<V>;

    fn open(services: &Services<'_>) -> Result<Self> {
        let settings = V::SETTINGS;
        Ok(Self {
            buffers: Mutex::default(),
            pins: Mutex::default(),
            properties: Mutex::default(),
            register_whole: settings.register_whole.get(services)?,
            max_register_ratio: settings.max_register_ratio.get(services)?,
            dmabuf: settings.dmabuf.get(services)?,
            kernel: V::GATHERS && settings.kernel.get(services)?,
            sync_memops: settings.sync_memops.get(services)?,
            memops: Arc::default(),
            runtime: Arc::new(LazyRuntime::new(settings.options(services)?)),
        })
    }

    fn attributes(&self) -> Attributes {
        let mut capabilities = Capabilities::DETECT
            | Capabilities::ALLOCATE
            | Capabilities::REGISTER
            | Capabilities::KEEP_REGISTRATIONS
            | Capabilities::COPY;
        capabilities.set(Capabilities::DMABUF_EXPORT, self.dmabuf);
        let mut attributes = Attributes::new(capabilities, Reach::WORKER);
        attributes.memory_type = V::MEMORY_TYPE;
        attributes.kinds = V::KINDS.iter().fold(0, |set, kind| set | kind.bit());
        attributes.register = V::COSTS.pin;
        attributes.device_copy = V::COSTS.device_copy;
        attributes.host_copy = V::COSTS.host_copy;
        attributes.turn = V::COSTS.turn;
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        self.runtime.devices()
    }

    fn interface(&self) -> Result<Self::Interface> {
        CopyInterface::new(Arc::clone(&self.runtime), Arc::clone(&self.memops), self.kernel)
    }

    fn detector(&self) -> Option<&dyn Detector> {
        Some(self)
    }

    fn allocator(&self) -> Option<&dyn Allocator> {
        Some(self)
    }

    fn registrar(&self) -> Option<&dyn Registrar> {
        Some(self)
    }
}

impl<V: Vendor> CopyDomain<V> {
    /// Describes an allocation that is about to be used, and orders its uses after its copies.
    fn meet(&self, address: usize, origin: Origin) -> Result<MemoryInfo> {
        let (driver, mut memory) = self.inspect(address)?;
        if self.sync_memops {
            let _relaxed = Relaxed::new(driver);
            memory.flags |= self.memops.meet(driver, &self.runtime, &memory, origin);
        }
        Ok(memory)
    }

    /// Loads the gather kernel for the device of `memory` now, ahead of the transfers that need it.
    fn prepare_kernel(&self, memory: &MemoryInfo) {
        let wanted =
            memory.flags.contains(MemoryFlags::KERNEL) && memory.kind != MemoryKind::PINNED;
        // If the device cannot be used, its first transfer says so.
        if self.kernel
            && wanted
            && let Ok(device) = self.runtime.get().and_then(|it| it.device(memory.device))
        {
            gather::prepare(device);
        }
    }

    fn inspect(&self, address: usize) -> Result<(&'static dyn Driver, MemoryInfo)> {
        let driver = V::loaded().ok_or_else(|| {
            let reason = format!("{address:#x} is not {} memory", V::MEMORY_TYPE);
            Error::new(ErrorKind::Invalid, reason + ": the process has not loaded that driver")
        })?;
        let _relaxed = Relaxed::new(driver);
        let mut memory = driver.describe(address)?;
        let device = self.properties(driver, memory.device)?;
        memory.pci = device.pci;
        memory.flags.set(MemoryFlags::REGISTER_WHOLE, self.registers_whole(&memory, &device));
        if memory.kind == MemoryKind::PINNED && !device.kernels_reach_host {
            memory.flags.remove(MemoryFlags::KERNEL);
        }
        Ok((driver, memory))
    }

    fn properties(&self, driver: &dyn Driver, ordinal: u32) -> Result<Arc<Properties>> {
        let mut known = self.properties.lock();
        if let Some(properties) = known.get(&ordinal) {
            return Ok(Arc::clone(properties));
        }
        let properties = Arc::new(driver.properties(ordinal)?);
        known.insert(ordinal, Arc::clone(&properties));
        Ok(properties)
    }

    fn registers_whole(&self, memory: &MemoryInfo, device: &Properties) -> bool {
        let wanted = match self.register_whole {
            Ternary::Yes => true,
            Ternary::No => false,
            Ternary::Try => memory.length as f64 <= device.memory as f64 * self.max_register_ratio,
        };
        wanted && is_on_device(memory) && !device.small_bar
    }
}

fn is_on_device(memory: &MemoryInfo) -> bool {
    ![MemoryKind::PINNED, MemoryKind::MANAGED].contains(&memory.kind)
}

// SAFETY: the descriptions are the driver's, which promises that they are true.
unsafe impl<V: Vendor> Detector for CopyDomain<V> {
    fn allocation_id(&self, address: usize) -> Option<u64> {
        V::loaded()?.allocation_id(address)
    }

    fn is_dormant(&self) -> bool {
        V::loaded().is_none()
    }

    fn describe(&self, address: usize) -> Result<MemoryInfo> {
        self.meet(address, Origin::Application)
    }

    fn export_dmabuf(&self, span: Span) -> Result<Dmabuf> {
        let unsupported = |reason: String| Err(Error::new(ErrorKind::Unsupported, reason));
        if !self.dmabuf {
            let setting = V::SETTINGS.dmabuf.declaration().name;
            return unsupported(format!("{setting} turns dma-buf export off"));
        }
        let memory = self.inspect(span.address)?.1;
        if !is_on_device(&memory) {
            return unsupported(format!("{} memory cannot be a dma-buf", memory.kind));
        }
        check_within(&memory, span)?;
        let page = rustix::param::page_size();
        let pages = span.address / page * page..span.range().end.next_multiple_of(page);
        let offset = (span.address - pages.start) as u64;
        let context = self.runtime.get()?.device(memory.device)?.context();
        let dmabuf = context.run(|driver| driver.export_dmabuf(memory.device, pages.into()))?;
        // A descriptor that a child program inherited would keep the GPU memory allocated.
        fcntl_setfd(&dmabuf.descriptor, FdFlags::CLOEXEC)
            .map_err(|cause| Error::system("mark a descriptor close-on-exec", cause))?;
        Ok(Dmabuf { offset: dmabuf.offset + offset, ..dmabuf })
    }
}

// SAFETY: a `Buffer` is zeroed, and only the caller gets its address.
unsafe impl<V: Vendor> Allocator for CopyDomain<V> {
    fn allocate(&self, kind: MemoryKind, device: Option<u32>, length: usize) -> Result<MemoryInfo> {
        if !V::KINDS.contains(&kind) {
            let reason = format!("{} cannot allocate {kind} memory", V::COPY_NAME);
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let runtime = self.runtime.get()?;
        let device = device.map_or_else(|| runtime.default_device(), |one| runtime.device(one))?;
        let buffer = device.allocate(kind, length)?;
        let memory = self.meet(buffer.span().address, Origin::Library)?;
        self.prepare_kernel(&memory);
        self.buffers.lock().insert(memory.base, buffer);
        Ok(memory)
    }

    unsafe fn free(&self, memory: &MemoryInfo) {
        // Freeing may wait for the device, so it happens outside the lock.
        let buffer = self.buffers.lock().remove(&memory.base);
        drop(buffer);
    }
}

// SAFETY: a registration opens the memory to no peer, and only the caller starts copies of it.
unsafe impl<V: Vendor> Registrar for CopyDomain<V> {
    unsafe fn register(
        &self,
        request: &RegisterRequest<'_>,
        _: &mut Vec<u8>,
    ) -> Result<Registered> {
        let RegisterRequest { memory, span, .. } = *request;
        if span.length == 0 {
            return Ok(Registered::new(NOTHING_HELD, span));
        }
        if memory.memory_type == V::MEMORY_TYPE {
            check_within(memory, span)?;
            self.prepare_kernel(memory);
            return Ok(Registered::new(
                NOTHING_HELD,
                memory.registration_range(span.range()).into(),
            ));
        }
        if memory.memory_type != MemoryType::HOST {
            let reason = format!("{} cannot register {} memory", V::COPY_NAME, memory.memory_type);
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        // SAFETY: by the contracts of `register` and `deregister`.
        let pin = unsafe { Pin::new(self.runtime.get()?, V::MEMORY_TYPE, span)? };
        Ok(Registered::new(self.pins.lock().insert(pin) as u64, span))
    }

    unsafe fn deregister(&self, handle: u64) {
        let pin = self.pins.lock().try_remove(handle as usize);
        drop(pin);
    }
}

fn check_within(memory: &MemoryInfo, span: Span) -> Result<()> {
    let (Span { address, length }, whole) = (span, memory.range());
    if whole.contains(&address) && length <= whole.end - address {
        return Ok(());
    }
    let reason =
        format!("{length} bytes at {address:#x} are not within the allocation {whole:#x?}");
    Err(Error::new(ErrorKind::Invalid, reason))
}
