//! What a component can do and what it costs: all that the protocol layer knows about it.

use crate::memory::{MemoryType, PciAddress};

bitflags::bitflags! {
    /// The roles that a component plays. Each names the trait of `uct::plugin` behind it.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u64 {
        /// Recognises pointers to its memory type: `Detector`.
        const DETECT = 1;
        /// Allocates its memory type: `Allocator`.
        const ALLOCATE = 1 << 1;
        /// Maps memory of its type from other processes on this host: `Mapper`.
        const MAP = 1 << 2;
        /// Its mappings may be kept for later transfers.
        const KEEP_MAPPINGS = 1 << 3;
        /// Registers memory, for `PUT` and `GET` (which then need it) or for `COPY`: `Registrar`.
        const REGISTER = 1 << 4;
        /// Its registrations may be kept for later transfers.
        const KEEP_REGISTRATIONS = 1 << 5;
        /// Describes its memory type as a dma-buf: `Detector::export_dmabuf`.
        const DMABUF_EXPORT = 1 << 6;
        /// Registers device memory from a dma-buf.
        const DMABUF_IMPORT = 1 << 7;
        /// Carries messages, reliably and in order: `Messaging`.
        const MESSAGES = 1 << 8;
        /// Carries file descriptors: `Messaging::send_descriptor`.
        const DESCRIPTORS = 1 << 9;
        /// Carries payloads of any size straight between user buffers: `Bulk`.
        const BULK = 1 << 10;
        /// Writes a peer's memory: `RemoteAccess`.
        const PUT = 1 << 11;
        /// Reads a peer's memory: `RemoteAccess`.
        const GET = 1 << 12;
        /// `PUT` and `GET` run on the caller's CPU, so two peers that each move half are faster.
        const ACCESS_USES_CPU = 1 << 13;
        /// `PUT` and `GET` reach device memory as well as host memory.
        const ACCESS_DEVICE_MEMORY = 1 << 14;
        /// Copies to, from and within its memory type in this process: `DeviceCopy`.
        const COPY = 1 << 15;
        /// The user wants device memory reached directly or not at all: an error, never staging.
        const FORBID_STAGING = 1 << 16;
        /// Runs atomics of 8 bytes on a peer's memory: `RemoteAccess::atomic`. They are atomic among
        /// the peers that use one registration's key, but not with a CPU's.
        const ATOMICS = 1 << 17;
        /// A key that has died fits no later registration, so keys need not be called back from peers.
        const UNIQUE_KEYS = 1 << 18;
        /// Can make a connection of the TCP socket by which a peer has reached a listener.
        const SOCKETS = 1 << 19;
    }
}

/// How far a transport leads at most. Whether it leads to a given peer is found by trying.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reach(u32);

impl Reach {
    /// From a worker to itself.
    pub const WORKER: Self = Self(0);
    /// To processes on the same host.
    pub const HOST: Self = Self(1);
    /// To other hosts.
    pub const NETWORK: Self = Self(2);
}

/// The time that an operation takes: `overhead + length / bandwidth`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// Seconds, whatever the length.
    pub overhead: f64,
    /// Bytes a second.
    pub bandwidth: f64,
}

impl Cost {
    /// No time at all.
    ///
    /// cbindgen:ignore
    pub const FREE: Self = Self { overhead: 0.0, bandwidth: f64::INFINITY };

    /// A cost from microseconds and gigabytes (10^9 bytes) a second.
    pub const fn new(microseconds: f64, gigabytes_a_second: f64) -> Self {
        Self { overhead: microseconds * 1e-6, bandwidth: gigabytes_a_second * 1e9 }
    }

    /// The seconds that `length` bytes take.
    pub fn seconds(self, length: usize) -> f64 {
        self.overhead + length as f64 / self.bandwidth
    }
}

/// A domain's description of itself. Fields of roles that it does not play are ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Attributes {
    size: usize,
    /// The roles that it plays.
    pub capabilities: Capabilities,
    /// The memory that it detects, allocates, maps or copies.
    pub memory_type: MemoryType,
    /// The kinds that it allocates, as a set of [`crate::memory::MemoryKind::bit`].
    pub kinds: u64,
    /// The longest message, header and payload together: at least [`Attributes::LEAST_MESSAGE`].
    pub max_message: usize,
    /// The longest key of a registration or an export: at most [`Attributes::MOST_KEY`].
    pub max_key: usize,
    /// One message, from the sender's call to the receiver's buffer. The bandwidth is that of a
    /// stream of the longest messages.
    pub message: Cost,
    /// One put, get or bulk payload, to its completion.
    pub access: Cost,
    /// Registering memory and releasing it again.
    pub register: Cost,
    /// One copy between two buffers of a device.
    pub device_copy: Cost,
    /// One copy between a device and registered host memory, in the slower direction.
    pub host_copy: Cost,
    /// The seconds lost whenever two processes take turns at copying within one device.
    pub turn: f64,
    /// How far it leads.
    pub reach: Reach,
    /// If it registers: the longest put or get of host memory that is better done with no local
    /// registration, for which the handle 0 then stands. With 0 here, every one needs a registration.
    pub max_unregistered: usize,
}

impl Attributes {
    /// Every messaging transport carries messages of this length.
    pub const LEAST_MESSAGE: usize = 1024;
    /// No key is longer than this.
    pub const MOST_KEY: usize = 512;

    /// A component for host memory, whose operations are free until their costs are set.
    pub const fn new(capabilities: Capabilities, reach: Reach) -> Self {
        Self {
            size: size_of::<Self>(),
            capabilities,
            memory_type: MemoryType::HOST,
            kinds: 0,
            max_message: 0,
            max_key: 0,
            message: Cost::FREE,
            access: Cost::FREE,
            register: Cost::FREE,
            device_copy: Cost::FREE,
            host_copy: Cost::FREE,
            turn: 0.0,
            reach,
            max_unregistered: 0,
        }
    }

    /// Whether it has all of `capabilities`.
    pub const fn can(&self, capabilities: Capabilities) -> bool {
        self.capabilities.contains(capabilities)
    }
}

/// A device that a component uses, as shown to users.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its name, such as `eth0` or `cuda0`.
    pub name: String,
    /// Where it is on the PCI bus.
    pub pci: Option<PciAddress>,
    /// Further facts, as lines of `name: value`.
    pub details: String,
}

impl Device {
    /// A device with a name and nothing else.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), pci: None, details: String::new() }
    }
}
