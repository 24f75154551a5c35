//! Memory that something else allocated.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ucs::memory::MemoryType;
use uct::Span;

use super::buffer::Backing;
use super::{Buffer, MemoryManager, probe};
use crate::{Error, ErrorKind, Result};

/// A pointer from cudarc, PyTorch, MPI or anywhere else, for
/// [`Context::adopt`](crate::Context::adopt).
#[must_use]
pub struct Foreign {
    span: Span,
    memory_type: Option<MemoryType>,
    read_only: bool,
    owner: Option<Box<dyn Send>>,
}

impl Foreign {
    /// The `length` bytes at `pointer`, in whatever memory that turns out to be.
    pub fn new(pointer: *mut u8, length: usize) -> Self {
        Self {
            span: Span { address: pointer as usize, length },
            memory_type: None,
            read_only: false,
            owner: None,
        }
    }

    /// States the type. Host memory is then taken on trust, and no driver is asked.
    pub fn memory_type(self, memory_type: MemoryType) -> Self {
        Self { memory_type: Some(memory_type), ..self }
    }

    /// Says that the memory must not be written, so that whatever would write it is an error. Host
    /// memory that is mapped read-only is treated so without this.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Keeps `owner` alive for as long as anything can reach the memory.
    pub fn owner(self, owner: impl Send + 'static) -> Self {
        Self { owner: Some(Box::new(owner)), ..self }
    }

    /// # Safety
    /// As for [`crate::Context::adopt`].
    pub(crate) unsafe fn into_buffer(self, manager: &Arc<MemoryManager>) -> Result<Buffer> {
        let Self { span, memory_type: stated, read_only, owner } = self;
        if isize::try_from(span.length).is_err() || span.address.checked_add(span.length).is_none()
        {
            return Err(Error::invalid(format!(
                "{} bytes at {:#x} exceed the address space",
                span.length, span.address
            )));
        }
        let found =
            if stated == Some(MemoryType::HOST) { None } else { manager.detect(span.address)? };
        match (found.as_ref().map(|allocation| allocation.info().memory_type), stated) {
            _ if span.length == 0 => {}
            (_, Some(MemoryType::HOST)) => {}
            (_, Some(memory_type)) | (Some(memory_type), None) => {
                manager.domains.find(uct::Capabilities::DETECT, memory_type)?;
                manager.resolve(span, memory_type)?;
            }
            (None, None) => check_readable(span, manager)?,
        }
        let writable = if read_only { OnceLock::from(false) } else { OnceLock::new() };
        let backing = Backing::Foreign { span, writable, _owner: Mutex::new(owner) };
        Ok(Buffer::new(manager, backing, found.as_deref().map(super::Allocation::info), span))
    }
}

/// Makes sure that memory which no domain claims is the CPU's, and not a device's.
fn check_readable(span: Span, manager: &MemoryManager) -> Result<()> {
    let Some(address) = probe::unreadable(span)? else { return Ok(()) };
    let modules = manager.domains.missing_modules();
    let message =
        format!("the CPU cannot read {address:#x}, and no GPU module claims it; {modules}");
    Err(Error::new(ErrorKind::Unsupported, message))
}

impl fmt::Debug for Foreign {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Foreign({} bytes at {:#x})", self.span.length, self.span.address)
    }
}
