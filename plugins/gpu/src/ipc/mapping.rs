//! Turns a key into memory that a local device can address.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ucs::memory::{MemoryFlags, MemoryInfo};
use uct::{Error, ErrorKind, Result, Span};

use super::chunks::{Chunk, Chunks};
use super::key::{Key, Name};
use crate::driver::{IpcHandle, Relaxed, released};
use crate::runtime::{Context, Runtime};

/// An imported allocation.
pub(super) struct Mapping {
    context: Arc<Context>,
    origin: Origin,
    pub span: Span,
}

enum Origin {
    /// The allocation itself, since a driver does not open a handle in the process that made it.
    ThisProcess,
    Handle,
    Chunk {
        _shared: Arc<Chunk>,
    },
}

impl Mapping {
    pub fn import(
        runtime: &Runtime,
        chunks: &Chunks,
        key: &Key,
        descriptor: Option<BorrowedFd<'_>>,
        device: Option<u32>,
    ) -> Result<Self> {
        let _relaxed = Relaxed::new(runtime.driver());
        let holder = runtime.ordinal_of(key.gpu);
        let ordinal = device.or(holder).ok_or_else(|| {
            unreachable("the GPU that holds the memory is not visible to this process".into())
        })?;
        runtime.properties(ordinal)?;
        if let Some(holder) = holder
            && holder != ordinal
            && !runtime.driver().can_reach(ordinal, holder)
        {
            return Err(unreachable(format!("GPU {ordinal} has no peer access to GPU {holder}")));
        }
        let own = key.is_from_this_process()?.then(|| live(runtime, key)).transpose()?;
        if let (Name::Handle(handle), None) = (key.name(), &own) {
            runtime.driver().check_exporter(&key.exporter, &handle)?;
        }
        let context = Arc::clone(runtime.device(ordinal)?.context());
        let length = key.length as usize;
        let chunk = match (key.name(), own) {
            (Name::Handle(_), Some(memory)) => return Self::of_own(runtime, context, &memory),
            (Name::Handle(handle), None) => {
                return Self::of_handle(runtime, context, &handle, length);
            }
            (Name::Descriptor, _) => chunks.get(key, &context, |driver| {
                let missing = || invalid("the GPU memory key came without its descriptor".into());
                driver.map_descriptor(descriptor.ok_or_else(missing)?, length, ordinal)
            }),
            (Name::Fabric(handle), _) => chunks
                .get(key, &context, |driver| driver.map_fabric_handle(&handle, length, ordinal)),
        }?;
        Ok(Self { context, span: chunk.span, origin: Origin::Chunk { _shared: chunk } })
    }

    /// Whether it is this process's own allocation, which it does not keep alive.
    pub fn is_alias(&self) -> bool {
        matches!(self.origin, Origin::ThisProcess)
    }

    fn of_own(runtime: &Runtime, context: Arc<Context>, memory: &MemoryInfo) -> Result<Self> {
        if !memory.flags.contains(MemoryFlags::KERNEL) {
            return Err(unreachable(
                "the memory belongs to another context of this process".into(),
            ));
        }
        if memory.device != context.ordinal() {
            let holder = runtime.device(memory.device)?.context();
            context.run(|driver| driver.enable_peer(holder.handle()))?;
        }
        Ok(Self { context, origin: Origin::ThisProcess, span: memory.range().into() })
    }

    fn of_handle(
        runtime: &Runtime,
        context: Arc<Context>,
        handle: &IpcHandle,
        length: usize,
    ) -> Result<Self> {
        let address = context.run(|driver| driver.open_handle(handle))?;
        let mapping = Self { context, origin: Origin::Handle, span: Span { address, length } };
        // Only whole allocations are exported. A handle that leads elsewhere has been altered.
        let found = runtime.driver().describe(address)?;
        let real = if found.base == address { found.length } else { 0 };
        if real < length {
            return Err(invalid(format!(
                "the key claims {length} bytes of GPU memory, not {real}"
            )));
        }
        Ok(mapping)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Origin::Handle = self.origin {
            // SAFETY: the span came from `open_handle`, and the caller of `unmap` is done with it.
            released(self.context.run(|driver| unsafe { driver.close_handle(self.span.address) }));
        }
    }
}

/// The allocation behind a key of this process, unless it has been freed since.
fn live(runtime: &Runtime, key: &Key) -> Result<MemoryInfo> {
    let named = (key.id, key.base as usize, key.length as usize);
    (runtime.driver().describe(key.base as usize).ok())
        .filter(|memory| (memory.id, memory.base, memory.length) == named)
        .ok_or_else(|| invalid("the GPU memory behind the key has been freed".into()))
}

fn invalid(reason: String) -> Error {
    Error::new(ErrorKind::Invalid, reason)
}

fn unreachable(reason: String) -> Error {
    Error::new(ErrorKind::Unreachable, reason)
}
