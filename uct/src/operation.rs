//! The arguments and results of operations, shared by plugins and their caller.

use std::net::{IpAddr, SocketAddr};

use std::os::fd::{BorrowedFd, OwnedFd};

use ucs::memory::MemoryInfo;
use ucs::span::{Direction, Piece, Span};

/// Names a connection within its interface. Ids are small: the interface counts from 0, and may
/// reuse an id once the caller has disconnected it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u32);

/// The caller's name for an operation, handed back when it completes.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

impl Token {
    /// Marks a message that is urgent and whose completion is not wanted. The transport need not
    /// report it, and does not hold it back beyond the next progress call.
    pub const NONE: Self = Self(0);
}

/// What became of an operation that was not refused. The discriminants are the C ABI's statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
#[must_use]
pub enum Posted {
    /// It is complete, and its token will not be reported.
    Done = 0,
    /// It was taken, and its token will be reported once.
    Pending = 1,
    /// Nothing was taken for lack of room: try again after progress. An armed interface signals
    /// its descriptor when there is room.
    Busy = 2,
}

/// Whether the caller wants more messages from this progress call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    /// Go on delivering.
    More,
    /// Leave the connection's other messages for the next call, if that is possible.
    Enough,
}

/// What a transport learnt while it made a connection.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Link {
    size: usize,
    /// The peer's process id as this process sees it, or 0 if that is not known.
    pub peer_pid: u32,
    /// The peer's IP address in network order, with an IPv4 one mapped into IPv6.
    pub peer_ip: [u8; 16],
    /// The peer's port, or 0 if the connection has none. The address then means nothing.
    pub peer_port: u16,
}

impl Link {
    /// That of a connection whose other end is at `peer`.
    pub fn to(peer: SocketAddr) -> Self {
        let ip = match peer.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { peer_ip: ip.octets(), peer_port: peer.port(), ..Self::default() }
    }

    /// Where the other end is, if the transport has said.
    pub fn peer_socket(&self) -> Option<SocketAddr> {
        let ip = IpAddr::from(self.peer_ip).to_canonical();
        (self.peer_port != 0).then(|| SocketAddr::new(ip, self.peer_port))
    }
}

impl Default for Link {
    fn default() -> Self {
        Self { size: size_of::<Self>(), peer_pid: 0, peer_ip: [0; 16], peer_port: 0 }
    }
}

/// A put or get between one local and one remote registration.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Access<'a> {
    /// Which way it goes.
    pub direction: Direction,
    /// Any number of runs of any length. The transport splits them to fit its limits.
    pub pieces: &'a [Piece],
    /// The handle of the local registration, if the transport registers.
    pub registration: u64,
    /// The key of the peer's registration, if the transport registers. These are a peer's bytes.
    pub key: &'a [u8],
}

impl<'a> Access<'a> {
    /// An access for a transport that needs no registration.
    pub fn new(direction: Direction, pieces: &'a [Piece]) -> Self {
        Self { direction, pieces, registration: 0, key: &[] }
    }
}

/// An atomic operation on 8 aligned bytes of a peer. Any other can be built from compare-and-swap.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteAtomic {
    /// The peer's address.
    pub address: u64,
    /// What to add, or to store.
    pub operand: u64,
    /// What the word must hold for a compare-and-swap.
    pub expected: u64,
    /// True for compare-and-swap, false for add.
    pub compare: bool,
}

bitflags::bitflags! {
    /// What holds for all the pieces of a device copy.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct CopyFlags: u32 {
        /// The sources are host memory.
        const FROM_HOST = 1;
        /// The destinations are host memory.
        const TO_HOST = 1 << 1;
        /// A kernel can address every piece: host memory is pinned, and device memory is on the
        /// copying device with `MemoryFlags::KERNEL`, or was imported for that device.
        const KERNEL = 1 << 2;
        /// Finish the copy before returning. Only then may host memory be pageable.
        const WAIT = 1 << 3;
    }
}

/// Work that an application has given to its GPU, as a handle of the vendor's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precedent {
    /// All that is in this stream now.
    Stream(usize),
    /// All that this event has captured now.
    Event(usize),
}

impl Precedent {
    pub(crate) fn from_abi(handle: usize, is_event: bool) -> Self {
        if is_event { Self::Event(handle) } else { Self::Stream(handle) }
    }

    /// The handle, and whether it is an event's.
    pub(crate) fn to_abi(self) -> (usize, bool) {
        let (Self::Stream(handle) | Self::Event(handle)) = self;
        (handle, matches!(self, Self::Event(_)))
    }
}

bitflags::bitflags! {
    /// What peers may do with registered memory.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Rights: u32 {
        /// They may read it.
        const READ = 1;
        /// They may write it.
        const WRITE = 1 << 1;
        /// They may run the transport's atomics on it, all of which then go through one device.
        const ATOMIC = 1 << 2;
    }
}

/// Device memory as a dma-buf.
#[derive(Debug)]
pub struct Dmabuf<Descriptor = OwnedFd> {
    /// The dma-buf.
    pub descriptor: Descriptor,
    /// Where the memory that was asked for starts within it.
    pub offset: u64,
}

/// Memory to be registered.
#[derive(Debug)]
#[non_exhaustive]
pub struct RegisterRequest<'a> {
    /// The allocation that it lies in.
    pub memory: &'a MemoryInfo,
    /// The bytes that will be used. Remote rights cover exactly these.
    pub span: Span,
    /// What peers may do; empty for local use.
    pub rights: Rights,
    /// The same bytes as a dma-buf, where both domains support that.
    pub dmabuf: Option<Dmabuf<BorrowedFd<'a>>>,
}

impl<'a> RegisterRequest<'a> {
    /// A request for local use of `span`.
    pub fn new(memory: &'a MemoryInfo, span: Span) -> Self {
        Self { memory, span, rights: Rights::empty(), dmabuf: None }
    }
}

/// What another process needs in order to map an allocation.
#[derive(Debug)]
pub struct Export {
    /// Opaque bytes, at most [`crate::Attributes::max_key`].
    pub key: Vec<u8>,
    /// A descriptor that must travel with the key.
    pub descriptor: Option<OwnedFd>,
}
