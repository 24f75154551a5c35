//! Allocates, reads and writes the subject's memory type, with other components' help if need be.

use std::ptr;
use std::sync::Arc;

use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind};

use super::side::{Pace, Side};
use super::{Checked, Stop, Subject};
use crate::{Allocation, Capabilities, CopyFlags, Domain, Piece, Posted};

pub(super) struct Workbench {
    pub allocator: Arc<Domain>,
    copier: Option<Arc<Domain>>,
}

impl Workbench {
    pub fn new(subject: &Subject<'_>) -> Checked<Self> {
        let memory_type = subject.attributes.memory_type;
        let allocator = subject.provider(Capabilities::ALLOCATE).ok_or_else(|| {
            Stop::NotApplicable(format!("no component allocates {memory_type} memory"))
        })?;
        Ok(Self { allocator, copier: subject.provider(Capabilities::COPY) })
    }

    /// An allocation of each kind that the allocator offers and its device supports.
    pub fn allocate_each(&self, length: usize) -> Checked<Vec<Allocation>> {
        let mut allocations = Vec::new();
        for &(kind, _) in MemoryKind::NAMED {
            if self.allocator.attributes().kinds & kind.bit() != 0 {
                match self.allocator.allocate(kind, None, length) {
                    Err(error) if error.kind() == crate::ErrorKind::Unsupported => {}
                    allocation => allocations.push(allocation?),
                }
            }
        }
        ensure!(!allocations.is_empty(), "no kind of memory can be allocated");
        Ok(allocations)
    }

    /// Fills the start of `memory`, which is a live allocation or mapping.
    pub fn write(&self, memory: &MemoryInfo, bytes: &[u8]) -> Checked {
        let source = bytes.as_ptr().expose_provenance();
        self.copy(memory, (memory.base, source, bytes.len()), CopyFlags::FROM_HOST)
    }

    /// Reads the start of `memory`, which is a live allocation or mapping.
    pub fn read(&self, memory: &MemoryInfo, length: usize) -> Checked<Vec<u8>> {
        let mut bytes = vec![0xee; length];
        let destination = bytes.as_mut_ptr().expose_provenance();
        self.copy(memory, (destination, memory.base, length), CopyFlags::TO_HOST)?;
        Ok(bytes)
    }

    fn copy(
        &self,
        memory: &MemoryInfo,
        (destination, source, length): (usize, usize, usize),
        host_side: CopyFlags,
    ) -> Checked {
        ensure!(length <= memory.length, "{} bytes were given for {length}", memory.length);
        if memory.flags.contains(MemoryFlags::CPU) {
            // SAFETY: one side is a slice. The other is live, long enough and open to the CPU.
            unsafe {
                ptr::copy_nonoverlapping(
                    ptr::with_exposed_provenance::<u8>(source),
                    ptr::with_exposed_provenance_mut(destination),
                    length,
                );
            }
            return Ok(());
        }
        let copier = self.copier.as_ref().ok_or_else(|| {
            Stop::NotApplicable(format!("no component copies {} memory", memory.memory_type))
        })?;
        let piece =
            Piece { destination: destination as u64, source: source as u64, length: length as u64 };
        let posted = Side::open(copier, Pace::Polling)?.post(None, |interface, token| {
            // SAFETY: both sides outlive the interface, which is dropped with this statement.
            unsafe { interface.copy(memory.device, &[piece], host_side | CopyFlags::WAIT, token) }
        })?;
        ensure!(posted == Posted::Done, "a copy with WAIT was {posted:?}");
        Ok(())
    }
}
