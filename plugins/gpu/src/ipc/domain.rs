//! The memory domain: export and import.

use std::os::fd::BorrowedFd;

use parking_lot::Mutex;
use slab::Slab;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind};
use ucs::settings::Declaration;
use uct::plugin::{Domain, Mapper, NoInterface, Registered, Services};
use uct::{Attributes, Capabilities, Device, Error, ErrorKind, Export, Reach, Result};
use zerocopy::IntoBytes;

use super::chunks::Chunks;
use super::key::{Key, Name};
use super::mapping::Mapping;
use super::unmapper::Unmapper;
use crate::Vendor;
use crate::driver::Relaxed;
use crate::vendor::LazyRuntime;

/// Maps the device memory of the vendor `V` between the processes of one host. It keeps no mapping
/// that its caller has released.
pub struct IpcDomain<V> {
    mappings: Mutex<Slab<Mapping>>,
    unmapper: Unmapper,
    chunks: Chunks,
    keep_mappings: bool,
    runtime: LazyRuntime<V>,
}

impl<V: Vendor> Domain for IpcDomain<V> {
    const NAME: &str = V::IPC_NAME;
    const SETTINGS: &[Declaration] = &[V::SETTINGS.ipc_cache.declaration()];
    type Interface = NoInterface;

    fn open(services: &Services<'_>) -> Result<Self> {
        Ok(Self {
            mappings: Mutex::default(),
            unmapper: Unmapper::default(),
            chunks: Chunks::default(),
            keep_mappings: V::SETTINGS.ipc_cache.get(services)?,
            runtime: LazyRuntime::new(V::SETTINGS.options(services)?),
        })
    }

    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::new(Capabilities::MAP, Reach::HOST);
        attributes.capabilities.set(Capabilities::KEEP_MAPPINGS, self.keep_mappings);
        attributes.memory_type = V::MEMORY_TYPE;
        attributes.max_key = size_of::<Key>();
        attributes.register = V::COSTS.import;
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        self.runtime.devices()
    }

    fn mapper(&self) -> Option<&dyn Mapper> {
        Some(self)
    }
}

// SAFETY: the driver keeps memory that another process has mapped, and confirms each span's length.
unsafe impl<V: Vendor> Mapper for IpcDomain<V> {
    fn export(&self, memory: &MemoryInfo) -> Result<Export> {
        if memory.memory_type != V::MEMORY_TYPE || !memory.flags.contains(MemoryFlags::EXPORTABLE) {
            let (name, kind, family) = (V::IPC_NAME, memory.kind, memory.memory_type);
            let reason = format!("{name} cannot export this {kind} {family} memory");
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let runtime = self.runtime.get()?;
        let _relaxed = Relaxed::new(runtime.driver());
        if runtime.driver().allocation_id(memory.base) != Some(memory.id) {
            return Err(Error::new(ErrorKind::Invalid, "the GPU memory to export has been freed"));
        }
        let (name, descriptor) = if memory.flags.contains(MemoryFlags::EXPORTS_DESCRIPTOR) {
            (Name::Descriptor, Some(runtime.driver().export_descriptor(memory.base)?))
        } else if memory.kind == MemoryKind::VMM {
            (Name::Fabric(runtime.driver().export_fabric_handle(memory.base)?), None)
        } else {
            let context = runtime.device(memory.device)?.context();
            (Name::Handle(context.run(|driver| driver.export_handle(memory.base))?), None)
        };
        let key = Key::new(memory, runtime.properties(memory.device)?.uuid, name)?;
        Ok(Export { key: key.as_bytes().to_vec(), descriptor })
    }

    fn import(
        &self,
        key: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
        device: Option<u32>,
    ) -> Result<Registered> {
        let key = Key::parse(key)?;
        let mapping = Mapping::import(self.runtime.get()?, &self.chunks, &key, descriptor, device)?;
        let (span, is_alias) = (mapping.span, mapping.is_alias());
        let mut made = Registered::new(self.mappings.lock().insert(mapping) as u64, span);
        made.is_alias = is_alias;
        Ok(made)
    }

    unsafe fn unmap(&self, handle: u64) {
        let mapping = self.mappings.lock().try_remove(handle as usize);
        if let Some(mapping) = mapping.filter(|mapping| !mapping.is_alias()) {
            self.unmapper.close(mapping);
        }
    }
}
