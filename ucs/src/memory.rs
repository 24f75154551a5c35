//! What memory is: its type, its kind, and the allocation that it lies in.

use std::fmt;
use std::ops::Range;

/// The family of a piece of memory: host, CUDA, HIP, or one that a plugin brings.
///
/// The id is the name itself, so vendors need no registry and peers agree without negotiation.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryType([u8; 8]);

impl MemoryType {
    /// Memory of the CPU that no device driver owns.
    pub const HOST: Self = Self::from_bytes(*b"host\0\0\0\0");
    /// Memory that the NVIDIA driver owns.
    pub const CUDA: Self = Self::from_bytes(*b"cuda\0\0\0\0");
    /// Memory that the AMD runtime owns.
    pub const HIP: Self = Self::from_bytes(*b"hip\0\0\0\0\0");

    /// The type called `name`: one to eight letters or digits, in any case. `rocm` means `hip`.
    pub fn named(name: &str) -> Option<Self> {
        if name.eq_ignore_ascii_case("rocm") {
            return Some(Self::HIP);
        }
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return None;
        }
        let mut bytes = [0; 8];
        bytes.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        bytes.make_ascii_lowercase();
        Some(Self(bytes))
    }

    /// The type with this id: a lower-case name, padded with zeros.
    pub const fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(bytes)
    }

    /// The id, as it travels between peers.
    pub const fn to_bytes(self) -> [u8; 8] {
        self.0
    }
}

impl fmt::Display for MemoryType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        formatter.pad(&name.escape_ascii().to_string())
    }
}

impl fmt::Debug for MemoryType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// How memory of some type was allocated. The set is open.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryKind(u32);

impl MemoryKind {
    /// The ordinary allocation of its type: host pages, or `cuMemAlloc` device memory.
    pub const PLAIN: Self = Self(0);
    /// Host pages that the GPU driver has locked.
    pub const PINNED: Self = Self(1);
    /// Memory that the driver migrates between host and device.
    pub const MANAGED: Self = Self(2);
    /// Device memory from a stream-ordered pool.
    pub const POOL: Self = Self(3);
    /// Device memory mapped into a reserved address range, chunk by chunk.
    pub const VMM: Self = Self(4);
    /// Host memory from the program's own allocator, which belongs to no memory domain.
    pub const HEAP: Self = Self(5);

    /// Every kind that has a name, with that name.
    pub const NAMED: &[(Self, &str)] = &[
        (Self::PLAIN, "plain"),
        (Self::PINNED, "pinned"),
        (Self::MANAGED, "managed"),
        (Self::POOL, "pool"),
        (Self::VMM, "vmm"),
        (Self::HEAP, "heap"),
    ];

    /// This kind's bit in a set of kinds.
    pub const fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMED.iter().find(|(kind, _)| kind == self) {
            Some((_, name)) => formatter.pad(name),
            None => write!(formatter, "kind{}", self.0),
        }
    }
}

impl fmt::Debug for MemoryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Where a device sits on the PCI bus.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PciAddress {
    /// The PCI domain, or segment.
    pub domain: u32,
    /// The bus within the domain.
    pub bus: u8,
    /// The slot on the bus.
    pub slot: u8,
    /// The function of the device in the slot.
    pub function: u16,
}

impl PciAddress {
    /// Stands for "no PCI device" where the plugin ABI cannot use an `Option`.
    pub const NONE: Self =
        Self { domain: u32::MAX, bus: u8::MAX, slot: u8::MAX, function: u16::MAX };

    /// Reads the form that sysfs and the GPU drivers use, such as `0000:3b:00.0`.
    pub fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.trim().split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (slot, function) = rest.split_once('.')?;
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: u8::from_str_radix(bus, 16).ok()?,
            slot: u8::from_str_radix(slot, 16).ok()?,
            function: u16::from_str_radix(function, 16).ok()?,
        })
    }

    /// This address, unless it is [`PciAddress::NONE`].
    pub fn known(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, slot, function } = self;
        write!(formatter, "{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")
    }
}

bitflags::bitflags! {
    /// What can be done with an allocation.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct MemoryFlags: u32 {
        /// The CPU reads and writes it at full speed: host and pinned memory, but not managed.
        const CPU = 1;
        /// Its allocator can export it for another process to map.
        const EXPORTABLE = 1 << 1;
        /// The export includes a file descriptor, so it needs a connection that carries those.
        const EXPORTS_DESCRIPTOR = 1 << 2;
        /// Kernels that its domain runs on its device can address it.
        const KERNEL = 1 << 3;
        /// A registration of any part should cover the whole allocation.
        const REGISTER_WHOLE = 1 << 4;
        /// A copy or fill by the application may still be queued although its call has returned.
        /// Each use of the memory starts by having its domain's `follow_for` wait for those.
        const QUEUED_COPIES = 1 << 5;
        /// The driver cannot make such calls finish before they return, so that stays so for ever.
        /// A peer that reached the memory without asking its owner could overtake them.
        const ASYNC_MEMOPS = 1 << 6;
    }
}

/// One allocation, as its memory domain describes it. For VMM memory that is one mapped chunk.
///
/// The struct is part of the plugin ABI: it starts with its own size and only ever grows.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    size: usize,
    /// Whose memory it is.
    pub memory_type: MemoryType,
    /// How it was allocated.
    pub kind: MemoryKind,
    /// What can be done with it.
    pub flags: MemoryFlags,
    /// Its first address.
    pub base: usize,
    /// Its length in bytes.
    pub length: usize,
    /// Names the allocation within its memory type and process, and is never reused.
    pub id: u64,
    /// The ordinal of its device in this process; 0 for host memory.
    pub device: u32,
    /// Where its device is, or [`PciAddress::NONE`].
    pub pci: PciAddress,
}

impl MemoryInfo {
    /// A plain allocation with no flags, on device 0, with no PCI address.
    pub const fn new(memory_type: MemoryType, base: usize, length: usize, id: u64) -> Self {
        Self {
            size: size_of::<Self>(),
            memory_type,
            kind: MemoryKind::PLAIN,
            flags: MemoryFlags::empty(),
            base,
            length,
            id,
            device: 0,
            pci: PciAddress::NONE,
        }
    }

    /// The addresses that it covers.
    pub const fn range(&self) -> Range<usize> {
        self.base..self.base.saturating_add(self.length)
    }

    /// The range to register in order to use `wanted`, which lies within this allocation.
    pub fn registration_range(&self, wanted: Range<usize>) -> Range<usize> {
        if self.flags.contains(MemoryFlags::REGISTER_WHOLE) { self.range() } else { wanted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_names_ignore_case_and_rocm_means_hip() {
        assert_eq!(MemoryType::named("CUDA"), Some(MemoryType::CUDA));
        assert_eq!(MemoryType::named("rocm"), Some(MemoryType::HIP));
        assert_eq!(MemoryType::named("gaudi3").unwrap().to_string(), "gaudi3");
        for bad in ["", "ninechars", "a b"] {
            assert_eq!(MemoryType::named(bad), None);
        }
    }

    #[test]
    fn pci_addresses_read_as_drivers_print_them() {
        assert_eq!(PciAddress::parse("00000000:3B:00.1").unwrap().to_string(), "0000:3b:00.1");
        assert_eq!(PciAddress::parse("3b:00.1"), None);
    }
}
