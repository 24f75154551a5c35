//! Naming a sort of memory.

use std::fmt;
use std::str::FromStr;

use ucs::memory::{MemoryInfo, MemoryKind, MemoryType};

use super::{Class, Traits};
use crate::Error;

/// A sort of memory: its type, how it is allocated and, for a GPU, on which device.
///
/// As text it is `TYPE[-KIND][:DEVICE]`, such as `host`, `cuda:1` or `cuda-managed`, or `heap`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Memory {
    memory_type: MemoryType,
    kind: MemoryKind,
    device: Option<u32>,
}

impl Memory {
    /// Host memory that a peer on the same host can map.
    pub const HOST: Self = Self::new(MemoryType::HOST);
    /// Ordinary host memory, as in a `Vec`. Peers cannot map it, and GPUs reach it by staging.
    pub const HEAP: Self = Self::HOST.with_kind(MemoryKind::HEAP);
    /// Memory of the default NVIDIA GPU.
    pub const CUDA: Self = Self::new(MemoryType::CUDA);
    /// Memory of the default AMD GPU.
    pub const HIP: Self = Self::new(MemoryType::HIP);

    /// Plain memory of any type, on its default device.
    pub const fn new(memory_type: MemoryType) -> Self {
        Self { memory_type, kind: MemoryKind::PLAIN, device: None }
    }

    /// The same memory, allocated in another way.
    #[must_use]
    pub const fn with_kind(self, kind: MemoryKind) -> Self {
        Self { kind, ..self }
    }

    /// The same memory, on the device with this ordinal.
    #[must_use]
    pub const fn on_device(self, device: u32) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Whose memory it is. Pinned memory belongs to the driver that pinned it.
    pub const fn memory_type(self) -> MemoryType {
        self.memory_type
    }

    /// How it is allocated.
    pub const fn kind(self) -> MemoryKind {
        self.kind
    }

    /// Its device, or `None` for host memory and for the default device.
    pub const fn device(self) -> Option<u32> {
        self.device
    }

    /// The class that memory of this sort has when the library allocates it.
    pub(crate) fn class(self) -> Class {
        let device =
            |traits| Class { memory_type: self.memory_type(), traits: Traits::KEEPABLE | traits };
        match self.kind() {
            MemoryKind::HEAP => Class::HEAP,
            MemoryKind::PINNED => {
                Class::HEAP.with(Traits::PINNABLE | Traits::GPU_USER | Traits::KEEPABLE)
            }
            _ if self.memory_type() == MemoryType::HOST => Class::LIBRARY,
            MemoryKind::PLAIN => device(Traits::EXPORTABLE | Traits::PLAIN_KEY),
            MemoryKind::VMM => device(Traits::EXPORTABLE),
            _ => device(Traits::NEVER_EXPORTABLE),
        }
    }

    pub(crate) fn of(info: &MemoryInfo) -> Self {
        let device = (info.memory_type != MemoryType::HOST).then_some(info.device);
        Self { memory_type: info.memory_type, kind: info.kind, device }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::HEAP {
            return formatter.pad("heap");
        }
        let kind =
            if self.kind == MemoryKind::PLAIN { String::new() } else { format!("-{}", self.kind) };
        let device = self.device.map(|device| format!(":{device}")).unwrap_or_default();
        formatter.pad(&format!("{}{kind}{device}", self.memory_type))
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("heap") {
            return Ok(Self::HEAP);
        }
        let parse = || {
            let (name, device) = match text.trim().split_once(':') {
                Some((name, device)) => (name, Some(device.parse().ok()?)),
                None => (text.trim(), None),
            };
            let (name, kind) = name.split_once('-').unwrap_or((name, "plain"));
            let &(kind, _) =
                MemoryKind::NAMED.iter().find(|(_, name)| name.eq_ignore_ascii_case(kind))?;
            Some(Self { memory_type: MemoryType::named(name)?, kind, device })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!("{text:?} names no memory: expected heap or TYPE[-pinned|-managed|-pool|-vmm][:DEVICE], such as cuda:0"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_back_as_they_print() {
        for name in ["host", "heap", "cuda", "cuda:1", "cuda-managed", "hip-vmm:3"] {
            assert_eq!(name.parse::<Memory>().unwrap().to_string(), name);
        }
        assert_eq!("ROCm-Managed".parse::<Memory>().unwrap().to_string(), "hip-managed");
        for bad in ["", "cuda:", "cuda:-1", "cuda-fast"] {
            assert!(bad.parse::<Memory>().is_err(), "{bad}");
        }
    }
}
