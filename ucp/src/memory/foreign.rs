//! Memory that something else allocated.

use std::fmt;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use ucs::memory::MemoryType;
use uct::Span;

use super::buffer::Backing;
use super::{Buffer, MemoryManager};
use crate::{Error, ErrorKind, Result};

/// A pointer from cudarc, PyTorch, MPI or anywhere else, for
/// [`Context::adopt`](crate::Context::adopt).
#[must_use]
pub struct Foreign {
    span: Span,
    memory_type: Option<MemoryType>,
    owner: Option<Box<dyn Send>>,
}

impl Foreign {
    /// The `length` bytes at `pointer`, in whatever memory that turns out to be.
    pub fn new(pointer: *mut u8, length: usize) -> Self {
        Self { span: Span { address: pointer as usize, length }, memory_type: None, owner: None }
    }

    /// States the type. Host memory is then taken on trust, and no driver is asked.
    pub fn memory_type(self, memory_type: MemoryType) -> Self {
        Self { memory_type: Some(memory_type), ..self }
    }

    /// Keeps `owner` alive for as long as anything can reach the memory.
    pub fn owner(self, owner: impl Send + 'static) -> Self {
        Self { owner: Some(Box::new(owner)), ..self }
    }

    /// # Safety
    /// As for [`crate::Context::adopt`].
    pub(crate) unsafe fn into_buffer(self, manager: &Arc<MemoryManager>) -> Result<Buffer> {
        let Self { span, memory_type: stated, owner } = self;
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
        let backing = Backing::Foreign { _owner: Mutex::new(owner) };
        Ok(Buffer::new(manager, backing, found.as_deref().map(super::Allocation::info), span))
    }
}

/// Makes sure that memory which no domain claims is the CPU's. The kernel reads its two ends into
/// a pipe, so a device pointer gives an error where a load would give a signal.
fn check_readable(span: Span, manager: &MemoryManager) -> Result<()> {
    let (_reader, writer) =
        pipe_with(PipeFlags::CLOEXEC).map_err(|cause| Error::system("check a pointer", cause))?;
    for address in [span.address, span.address + span.length - 1] {
        // SAFETY: only the kernel follows the pointer, and it checks it.
        if unsafe { libc::write(writer.as_raw_fd(), address as *const _, 1) } < 0 {
            let cause = std::io::Error::last_os_error();
            if Errno::from_io_error(&cause) != Some(Errno::FAULT) {
                return Err(Error::system("check a pointer", cause));
            }
            let modules = manager.domains.missing_modules();
            let message =
                format!("the CPU cannot read {address:#x}, and no GPU module claims it; {modules}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}

impl fmt::Debug for Foreign {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Foreign({} bytes at {:#x})", self.span.length, self.span.address)
    }
}
