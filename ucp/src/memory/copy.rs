//! Planning a copy between two pieces of memory in this process.

use std::sync::Arc;

use ucs::memory::MemoryType;
use uct::{CopyFlags, Domain, Interface, Posted, Token};

use super::copy_pool::copy_alone;
use super::{Pieces, Runs};
use crate::Result;

/// `length` bytes from an offset in `source` to an offset in `destination`.
#[derive(Clone, Copy)]
pub(crate) struct CopyJob<'a> {
    pub destination: (&'a Runs, usize),
    pub source: (&'a Runs, usize),
    pub length: usize,
}

/// A copy in the terms of a GPU's copier.
pub(crate) struct DeviceCopy {
    device: u32,
    pieces: Pieces,
    flags: CopyFlags,
}

impl CopyJob<'_> {
    /// The memory type whose copier must do it, or `None` if the CPU does.
    pub fn vendor(&self) -> Option<MemoryType> {
        [self.destination.0.class, self.source.0.class]
            .into_iter()
            .find(|class| !class.is_host())
            .map(|class| class.memory_type)
    }

    #[inline]
    pub fn pieces(&self) -> Pieces {
        let ((destination, to), (source, from)) = (self.destination, self.source);
        destination.list.pieces_from(to, (&source.list, from), self.length)
    }

    /// Copies with the CPU.
    ///
    /// # Safety
    /// Both sides are live host memory, and no reference to the destination exists.
    pub unsafe fn on_host(&self) {
        // SAFETY: the caller vouches for the memory, and the pieces lie within it.
        unsafe { copy_alone(&self.pieces()) }
    }

    /// The length of the longer of the two sides.
    pub fn whole(&self) -> usize {
        self.destination.0.len().max(self.source.0.len())
    }

    /// Prepares the copy for `copier`. With host memory that cannot be pinned it is synchronous.
    pub fn for_device(&self, copier: &Arc<Domain>) -> DeviceCopy {
        let (destination, source) = (self.destination.0, self.source.0);
        let device = destination.device().or(source.device()).unwrap_or_default();
        let mut flags = CopyFlags::KERNEL;
        for (side, on_host) in [(destination, CopyFlags::TO_HOST), (source, CopyFlags::FROM_HOST)] {
            if side.class.is_host() {
                flags |= on_host;
                if !side.pin(copier) {
                    flags = (flags | CopyFlags::WAIT) - CopyFlags::KERNEL;
                }
            } else if !side.kernel_reaches(device) {
                flags -= CopyFlags::KERNEL;
            }
        }
        DeviceCopy { device, pieces: self.pieces(), flags }
    }
}

impl DeviceCopy {
    /// Starts the copy.
    ///
    /// # Safety
    /// Both sides stay alive, and no reference to the destination exists, until it ends.
    pub unsafe fn start(&self, copier: &mut Interface, token: Token) -> Result<Posted> {
        // SAFETY: the flags describe the pieces, and the caller vouches for the memory.
        Ok(unsafe { copier.copy(self.device, &self.pieces, self.flags, token) }?)
    }

    /// Does the copy before it returns.
    ///
    /// # Safety
    /// Both sides are alive, and no reference to the destination exists.
    pub unsafe fn finish(mut self, copier: &mut Interface) -> Result<()> {
        self.flags |= CopyFlags::WAIT;
        // SAFETY: the copy ends within the call.
        unsafe { self.start(copier, Token::NONE) }.map(drop)
    }
}
