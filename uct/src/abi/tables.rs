//! The function tables, in both directions.

use std::ffi::c_void;

use ucs::memory::{MemoryInfo, MemoryKind, PciAddress};

use super::{Access, Array, Bytes, Device, Output, Register, Registered, Setting, Status, Visitor};
use crate::{Attributes, ConnectionId, CopyFlags, Link, Piece, RemoteAtomic, Span, Token};

/// A module's own pointer to one of its domains or interfaces, or the caller's to its state.
type This = *mut c_void;

/// What a module exports.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Module {
    /// The size of this table.
    pub size: usize,
    /// [`super::MAJOR_VERSION`], as the module knew it.
    pub major_version: u32,
    /// Its components, which live for ever.
    pub components: Array<*const Component>,
    /// Hands a loaded module the program's logger, which lives for ever, and the most verbose
    /// level that is wanted, from 0 for none to 5 for trace. It may be called again.
    pub set_logger: Option<unsafe extern "C" fn(logger: *const Logger, level: u32)>,
}

// SAFETY: a module's tables are constant.
unsafe impl Sync for Module {}

/// One transport.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Component {
    /// The size of this table.
    pub size: usize,
    /// Its name in `UCX_TLS`.
    pub name: Bytes,
    /// Lists its settings.
    pub settings: Option<unsafe extern "C" fn(visitor: Visitor<Setting>)>,
    /// Opens a domain.
    pub open: Option<
        unsafe extern "C" fn(
            services: *const Services,
            domain: *mut This,
            reason: Output,
        ) -> Status,
    >,
    /// The functions of its domains.
    pub domain: *const DomainTable,
    /// The functions of its interfaces, or null.
    pub interface: *const InterfaceTable,
}

/// The functions of a domain.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct DomainTable {
    /// The size of this table.
    pub size: usize,
    /// Closes the domain, after all that was made from it.
    pub close: Option<unsafe extern "C" fn(This)>,
    /// Describes the domain.
    pub attributes:
        Option<unsafe extern "C" fn(This, attributes: *mut Attributes, reason: Output) -> Status>,
    /// Lists its devices.
    pub devices:
        Option<unsafe extern "C" fn(This, visitor: Visitor<Device>, reason: Output) -> Status>,
    /// Opens an interface.
    pub open_interface:
        Option<unsafe extern "C" fn(This, interface: *mut This, reason: Output) -> Status>,
    /// Gives the id of the allocation at `address`; false if that is not its memory.
    pub allocation_id: Option<unsafe extern "C" fn(This, address: usize, id: *mut u64) -> bool>,
    /// Describes the allocation at `address`.
    pub describe: Option<
        unsafe extern "C" fn(
            This,
            address: usize,
            memory: *mut MemoryInfo,
            reason: Output,
        ) -> Status,
    >,
    /// Makes a dma-buf of `span`.
    pub export_dmabuf: Option<
        unsafe extern "C" fn(
            This,
            span: Span,
            descriptor: *mut i32,
            offset: *mut u64,
            reason: Output,
        ) -> Status,
    >,
    /// Allocates on `device`, or on the default device if that is -1.
    pub allocate: Option<
        unsafe extern "C" fn(
            This,
            MemoryKind,
            device: i32,
            length: usize,
            *mut MemoryInfo,
            reason: Output,
        ) -> Status,
    >,
    /// Frees what `allocate` returned.
    pub free: Option<unsafe extern "C" fn(This, memory: *const MemoryInfo)>,
    /// Registers memory.
    pub register_memory: Option<
        unsafe extern "C" fn(
            This,
            *const Register,
            *mut Registered,
            key: Output,
            reason: Output,
        ) -> Status,
    >,
    /// Releases a registration.
    pub deregister_memory: Option<unsafe extern "C" fn(This, handle: u64)>,
    /// Exports an allocation.
    pub export_memory: Option<
        unsafe extern "C" fn(
            This,
            *const MemoryInfo,
            key: Output,
            descriptor: *mut i32,
            reason: Output,
        ) -> Status,
    >,
    /// Maps a peer's allocation for `device`, or for the exporter's device if that is -1.
    pub import_memory: Option<
        unsafe extern "C" fn(
            This,
            key: Bytes,
            descriptor: i32,
            device: i32,
            *mut Registered,
            reason: Output,
        ) -> Status,
    >,
    /// Releases a mapping.
    pub unmap: Option<unsafe extern "C" fn(This, handle: u64)>,
    /// Whether `allocation_id` will find nothing until the process loads another library.
    pub is_dormant: Option<unsafe extern "C" fn(This) -> bool>,
}

/// The functions of an interface.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct InterfaceTable {
    /// The size of this table.
    pub size: usize,
    /// Closes the interface and its connections, and returns once it touches no memory.
    pub close: Option<unsafe extern "C" fn(This)>,
    /// Writes its address.
    pub address: Option<unsafe extern "C" fn(This, address: Output)>,
    /// Its wake-up descriptor, which it keeps, or -1.
    pub descriptor: Option<unsafe extern "C" fn(This) -> i32>,
    /// Does the work that is ready. `context` is the first argument of each event.
    pub progress: Option<
        unsafe extern "C" fn(
            This,
            signalled: bool,
            *const Events,
            context: This,
            reason: Output,
        ) -> Status,
    >,
    /// Prepares for sleep; false if there is work to do first.
    pub arm: Option<unsafe extern "C" fn(This) -> bool>,
    /// Starts a connection.
    pub connect: Option<
        unsafe extern "C" fn(
            This,
            address: Bytes,
            *const Link,
            *mut ConnectionId,
            reason: Output,
        ) -> Status,
    >,
    /// Ends a connection, and returns once its operations touch no memory.
    pub disconnect: Option<unsafe extern "C" fn(This, ConnectionId)>,
    /// Sends a message.
    pub send: Option<
        unsafe extern "C" fn(
            This,
            ConnectionId,
            header: Bytes,
            payload: Bytes,
            Token,
            reason: Output,
        ) -> Status,
    >,
    /// Sends a descriptor.
    pub send_descriptor:
        Option<unsafe extern "C" fn(This, ConnectionId, descriptor: i32, reason: Output) -> Status>,
    /// Sends a bulk payload.
    pub send_bulk: Option<
        unsafe extern "C" fn(
            This,
            ConnectionId,
            header: Bytes,
            payload: Array<Span>,
            Token,
            reason: Output,
        ) -> Status,
    >,
    /// Puts or gets.
    pub access: Option<
        unsafe extern "C" fn(This, ConnectionId, *const Access, Token, reason: Output) -> Status,
    >,
    /// Runs an atomic.
    pub atomic: Option<
        unsafe extern "C" fn(
            This,
            ConnectionId,
            *const RemoteAtomic,
            key: Bytes,
            fetched: *mut u64,
            Token,
            reason: Output,
        ) -> Status,
    >,
    /// Copies with a device.
    pub copy: Option<
        unsafe extern "C" fn(
            This,
            device: u32,
            Array<Piece>,
            CopyFlags,
            Token,
            reason: Output,
        ) -> Status,
    >,
    /// Completes after the application's stream, or its event if `is_event`.
    pub follow: Option<
        unsafe extern "C" fn(This, handle: usize, is_event: bool, Token, reason: Output) -> Status,
    >,
    /// Lets held-back messages go, with no events; false if that takes `progress`.
    pub flush: Option<unsafe extern "C" fn(This) -> bool>,
    /// Writes its address for peers that come to one IP address, of 4 or 16 bytes in network order.
    pub address_at: Option<unsafe extern "C" fn(This, ip: Bytes, address: Output)>,
    /// As `follow`, for an operation on some memory. `handle` is null if only the memory's queued
    /// copies are to be waited for.
    pub follow_for: Option<
        unsafe extern "C" fn(
            This,
            *const MemoryInfo,
            handle: *const usize,
            is_event: bool,
            Token,
            reason: Output,
        ) -> Status,
    >,
    /// As `send`, for a payload that others may write meanwhile. If null, `send` is given a copy.
    pub send_volatile: Option<
        unsafe extern "C" fn(
            This,
            ConnectionId,
            header: Bytes,
            payload: Bytes,
            Token,
            reason: Output,
        ) -> Status,
    >,
    /// Sends the two header words and the payload as one message that is complete on return, or
    /// gives false and takes nothing. Others may write the payload meanwhile.
    pub send_short: Option<
        unsafe extern "C" fn(This, ConnectionId, first: u64, second: u64, payload: Bytes) -> bool,
    >,
    /// A count that changes when the peer's process shows life on a connection.
    pub bytes_moved: Option<unsafe extern "C" fn(This, ConnectionId) -> u64>,
    /// Writes, as text, what a connection that is not ready has tried.
    pub describe_attempt: Option<unsafe extern "C" fn(This, ConnectionId, text: Output)>,
    /// Treats a copy of a socket that a listener has accepted as a caller at its own port.
    pub accept_socket: Option<unsafe extern "C" fn(This, socket: i32)>,
    /// As `connect`, with a socket that has reached the peer's listener as one more route. The listener
    /// has said `preamble` bytes on it, as it would on a new one.
    pub connect_with_socket: Option<
        unsafe extern "C" fn(
            This,
            address: Bytes,
            socket: i32,
            preamble: usize,
            *mut ConnectionId,
            reason: Output,
        ) -> Status,
    >,
}

/// What an interface reports during `progress`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Events {
    /// The size of this table.
    pub size: usize,
    /// A connection is ready: one that the caller started, or else one that a peer did.
    pub connected: unsafe extern "C" fn(This, ConnectionId, *const Link),
    /// A connection has ended, or could not be made.
    pub closed: unsafe extern "C" fn(This, ConnectionId, Status, reason: Bytes),
    /// A message has arrived. Returns whether more are wanted now.
    pub message: unsafe extern "C" fn(This, ConnectionId, message: Bytes) -> bool,
    /// A descriptor has arrived.
    pub descriptor: unsafe extern "C" fn(This, ConnectionId, descriptor: i32),
    /// A bulk payload is arriving. Returns its token and sets `spans`, which are valid until the
    /// next event, or returns 0 to have it discarded.
    pub place: unsafe extern "C" fn(
        This,
        ConnectionId,
        header: Bytes,
        length: usize,
        spans: *mut Array<Span>,
    ) -> Token,
    /// A pending operation has ended, with status 0 or an error.
    pub completed: unsafe extern "C" fn(This, Token, Status, reason: Bytes),
}

/// What a component may ask for while it opens.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Services {
    /// The size of this table.
    pub size: usize,
    /// The first argument of `setting`.
    pub context: This,
    /// Writes the value of a setting and where it came from; false if it is not set.
    pub setting: unsafe extern "C" fn(This, name: Bytes, value: Output, origin: Output) -> bool,
    /// How far apart two PCI devices are; lower is nearer. This function lives for ever.
    pub distance: extern "C" fn(PciAddress, PciAddress) -> u32,
}

/// The program's logger.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Logger {
    /// The size of this table.
    pub size: usize,
    /// Logs a line, at a level from 1 for error to 5 for trace.
    pub log: unsafe extern "C" fn(level: u32, target: Bytes, message: Bytes),
}
