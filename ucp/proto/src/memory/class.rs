//! What protocol selection needs to know about one side's memory.

use std::fmt;

use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};

bitflags::bitflags! {
    /// What is true of all the memory on one side of a transfer. The bits travel between peers.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Traits: u32 {
        /// Host memory that a GPU copies directly: it is pinned, or stays pinned once it is.
        const PINNABLE = 1;
        /// A peer on the same host can map it.
        const EXPORTABLE = 1 << 1;
        /// Mapping it needs no descriptor to be passed.
        const PLAIN_KEY = 1 << 2;
        /// It can be set aside if a peer freezes. So that peer may write it, and trust what it reads.
        const LENDABLE = 1 << 3;
        /// Its process uses a GPU already, so copying with one starts no driver.
        const GPU_USER = 1 << 4;
        /// A NIC's registration of it can be kept for later transfers.
        const KEEPABLE = 1 << 5;
        /// Its process tried to register it, and could not.
        const UNREGISTERED = 1 << 6;
        /// It is of a kind that has no IPC, so there is no setting or flag to warn about.
        const NEVER_EXPORTABLE = 1 << 7;
        /// Its owner's `memcpy` calls may return early, so only the owner knows when an access is safe.
        const ASYNC_MEMOPS = 1 << 8;
        /// It has come with a NIC's keys.
        const KEYED = 1 << 9;
    }
}

/// Memory as selection sees it. Whatever the CPU reaches at full speed counts as host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub memory_type: MemoryType,
    pub traits: Traits,
}

impl Class {
    /// Host memory that the library does not own.
    pub const HEAP: Self = Self { memory_type: MemoryType::HOST, traits: Traits::empty() };
    /// Host memory that the library allocated.
    pub const LIBRARY: Self =
        Self::HEAP.with(Traits::PINNABLE.union(Traits::EXPORTABLE).union(Traits::KEEPABLE));

    pub fn of(info: &MemoryInfo) -> Self {
        let host = info.flags.contains(MemoryFlags::CPU);
        let mut traits = Traits::KEEPABLE;
        traits.set(Traits::PINNABLE, host);
        traits.set(Traits::ASYNC_MEMOPS, info.flags.contains(MemoryFlags::ASYNC_MEMOPS));
        if info.flags.contains(MemoryFlags::EXPORTABLE) {
            traits |= Traits::EXPORTABLE;
            traits.set(Traits::PLAIN_KEY, !info.flags.contains(MemoryFlags::EXPORTS_DESCRIPTOR));
        } else if matches!(info.kind, MemoryKind::MANAGED | MemoryKind::POOL) {
            traits |= Traits::NEVER_EXPORTABLE;
        }
        Self { memory_type: if host { MemoryType::HOST } else { info.memory_type }, traits }
    }

    #[inline]
    pub fn is_host(self) -> bool {
        self.memory_type == MemoryType::HOST
    }

    pub fn has(self, traits: Traits) -> bool {
        self.traits.contains(traits)
    }

    pub const fn with(self, traits: Traits) -> Self {
        Self { traits: self.traits.union(traits), ..self }
    }

    pub const fn without(self, traits: Traits) -> Self {
        Self { traits: self.traits.difference(traits), ..self }
    }

    /// The class of memory that is partly this and partly `other`, which has the same type.
    pub fn and(self, other: Self) -> Self {
        Self { traits: self.traits & other.traits, ..self }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_host(), self.has(Traits::EXPORTABLE), self.has(Traits::PINNABLE)) {
            (true, true, _) => write!(formatter, "host"),
            (true, false, true) => write!(formatter, "pinned"),
            (true, false, false) => write!(formatter, "heap"),
            (false, true, _) => write!(formatter, "{}", self.memory_type),
            (false, false, _) => write!(formatter, "{} without IPC", self.memory_type),
        }
    }
}
