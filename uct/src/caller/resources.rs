//! What a domain makes, released on drop.

use std::sync::Arc;

use ucs::memory::MemoryInfo;

use super::Domain;
use crate::Span;
use crate::abi::Registered;

/// Memory that a domain allocated.
#[derive(Debug)]
pub struct Allocation {
    pub(super) domain: Arc<Domain>,
    pub(super) memory: MemoryInfo,
}

impl Allocation {
    /// What and where it is.
    pub fn info(&self) -> &MemoryInfo {
        &self.memory
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(free) = self.domain.releasing(self.domain.table().free) {
            // SAFETY: the domain allocated it, and unsafe code that used it has stopped.
            unsafe { free(self.domain.this, &self.memory) }
        }
    }
}

/// Memory that is registered with a domain.
#[derive(Debug)]
pub struct Registration {
    pub(super) domain: Arc<Domain>,
    pub(super) made: Registered,
    pub(super) key: Vec<u8>,
}

impl Registration {
    /// The value for [`crate::Access::registration`].
    pub fn handle(&self) -> u64 {
        self.made.handle
    }

    /// What it covers, which may be more than was asked for.
    pub fn span(&self) -> Span {
        self.made.span
    }

    /// The value for a peer's [`crate::Access::key`].
    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(deregister) = self.domain.releasing(self.domain.table().deregister_memory) {
            // SAFETY: the domain made it, and unsafe code that used it has stopped.
            unsafe { deregister(self.domain.this, self.made.handle) }
        }
    }
}

/// A peer's allocation, mapped into this process.
#[derive(Debug)]
pub struct Mapping {
    pub(super) domain: Arc<Domain>,
    pub(super) made: Registered,
}

impl Mapping {
    /// Whether it must not be kept for later operations. See [`Registered::is_alias`].
    pub fn is_alias(&self) -> bool {
        self.made.is_alias
    }

    /// Where the allocation lies in this process.
    pub fn span(&self) -> Span {
        self.made.span
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(unmap) = self.domain.releasing(self.domain.table().unmap) {
            // SAFETY: the domain made it, and unsafe code that used it has stopped.
            unsafe { unmap(self.domain.this, self.made.handle) }
        }
    }
}
