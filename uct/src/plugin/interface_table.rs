//! The C table of an [`Interface`].
//!
//! Each function relies on the ABI's rules: `this` is the pointer that `open_interface` gave out,
//! no other call is using it, and every other pointer is valid for the call.

use std::ffi::c_void;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use ucs::memory::{MemoryInfo, MemoryType};

use super::guard::{fallible, infallible, posting, role};
use super::{Events, Interface, domain_table};
use crate::abi::{self, Array, Output, Status, read_versioned};
use crate::memory::VolatileSlice;
use crate::{
    Access, ConnectionId, CopyFlags, Direction, Link, Piece, Precedent, RemoteAtomic, Span, Token,
};

pub(super) const fn table<I: Interface>() -> abi::InterfaceTable {
    abi::InterfaceTable {
        size: size_of::<abi::InterfaceTable>(),
        close: Some(domain_table::close::<I>),
        address: Some(address::<I>),
        descriptor: Some(descriptor::<I>),
        progress: Some(progress::<I>),
        arm: Some(arm::<I>),
        connect: Some(connect::<I>),
        disconnect: Some(disconnect::<I>),
        send: Some(send::<I>),
        send_descriptor: Some(send_descriptor::<I>),
        send_bulk: Some(send_bulk::<I>),
        access: Some(access::<I>),
        atomic: Some(atomic::<I>),
        copy: Some(copy::<I>),
        follow: Some(follow::<I>),
        send_volatile: Some(send_volatile::<I>),
        flush: Some(flush::<I>),
        address_at: Some(address_at::<I>),
        follow_for: Some(follow_for::<I>),
        send_short: Some(send_short::<I>),
        bytes_moved: Some(bytes_moved::<I>),
        describe_attempt: Some(describe_attempt::<I>),
        accept_socket: Some(accept_socket::<I>),
        connect_with_socket: Some(connect_with_socket::<I>),
    }
}

unsafe fn interface<'a, I>(this: *mut c_void) -> &'a mut I {
    // SAFETY: by the ABI's rules.
    unsafe { &mut *this.cast() }
}

unsafe extern "C" fn address<I: Interface>(this: *mut c_void, address: Output) {
    // SAFETY: by the ABI's rules.
    infallible((), || unsafe { address.put(&interface::<I>(this).address()) });
}

unsafe extern "C" fn address_at<I: Interface>(this: *mut c_void, ip: Array, address: Output) {
    // SAFETY: by the ABI's rules.
    infallible((), || unsafe {
        let ip = <[u8; 4]>::try_from(ip.get())
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(ip.get()).map(IpAddr::from));
        if let Ok(ip) = ip {
            address.put(&interface::<I>(this).address_at(ip));
        }
    });
}

unsafe extern "C" fn descriptor<I: Interface>(this: *mut c_void) -> i32 {
    // SAFETY: by the ABI's rules.
    let interface = unsafe { interface::<I>(this) };
    infallible(-1, || interface.descriptor().map_or(-1, |descriptor| descriptor.as_raw_fd()))
}

unsafe extern "C" fn progress<I: Interface>(
    this: *mut c_void,
    signalled: bool,
    events: *const abi::Events,
    context: *mut c_void,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            interface::<I>(this).progress(signalled, &mut Events::new(&*events, context))
        })
    }
}

unsafe extern "C" fn arm<I: Interface>(this: *mut c_void) -> bool {
    // SAFETY: by the ABI's rules.
    infallible(false, || unsafe { interface::<I>(this) }.arm())
}

unsafe extern "C" fn connect<I: Interface>(
    this: *mut c_void,
    address: Array,
    link: *const Link,
    connection: *mut ConnectionId,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        let link = read_versioned(link, Link::default());
        fallible(reason, || {
            interface::<I>(this).connect(address.get(), &link).map(|id| *connection = id)
        })
    }
}

unsafe extern "C" fn describe_attempt<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    text: Output,
) {
    // SAFETY: by the ABI's rules.
    infallible((), || unsafe {
        text.put(interface::<I>(this).describe_attempt(connection).as_bytes())
    });
}

unsafe extern "C" fn accept_socket<I: Interface>(this: *mut c_void, socket: i32) {
    // SAFETY: by the ABI's rules.
    infallible((), || unsafe {
        interface::<I>(this).accept_socket(BorrowedFd::borrow_raw(socket))
    });
}

unsafe extern "C" fn connect_with_socket<I: Interface>(
    this: *mut c_void,
    address: Array,
    socket: i32,
    preamble: usize,
    connection: *mut ConnectionId,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            interface::<I>(this)
                .connect_with_socket(address.get(), BorrowedFd::borrow_raw(socket), preamble)
                .map(|id| *connection = id)
        })
    }
}

unsafe extern "C" fn disconnect<I: Interface>(this: *mut c_void, connection: ConnectionId) {
    // SAFETY: by the ABI's rules.
    infallible((), || unsafe { interface::<I>(this) }.disconnect(connection));
}

unsafe extern "C" fn send<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    header: Array,
    payload: Array,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        posting(reason, || {
            role(interface::<I>(this).messaging())?.send(
                connection,
                header.get(),
                payload.get(),
                token,
            )
        })
    }
}

unsafe extern "C" fn send_volatile<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    header: Array,
    payload: Array,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        let payload = VolatileSlice::new(payload.data, payload.count);
        posting(reason, || {
            role(interface::<I>(this).messaging())?.send_volatile(
                connection,
                header.get(),
                payload,
                token,
            )
        })
    }
}

unsafe extern "C" fn send_short<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    first: u64,
    second: u64,
    payload: Array,
) -> bool {
    // SAFETY: by the ABI's rules.
    let (interface, payload) =
        unsafe { (interface::<I>(this), VolatileSlice::new(payload.data, payload.count)) };
    infallible(false, || {
        (interface.messaging())
            .is_some_and(|it| it.send_short(connection, [first, second], payload))
    })
}

unsafe extern "C" fn bytes_moved<I: Interface>(this: *mut c_void, connection: ConnectionId) -> u64 {
    // SAFETY: by the ABI's rules.
    let interface = unsafe { interface::<I>(this) };
    infallible(0, || interface.messaging().map_or(0, |it| it.bytes_moved(connection)))
}

unsafe extern "C" fn send_descriptor<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    descriptor: i32,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        let descriptor = BorrowedFd::borrow_raw(descriptor);
        posting(reason, || {
            role(interface::<I>(this).messaging())?.send_descriptor(connection, descriptor)
        })
    }
}

unsafe extern "C" fn flush<I: Interface>(this: *mut c_void) -> bool {
    // SAFETY: by the ABI's rules.
    let interface = unsafe { interface::<I>(this) };
    infallible(false, || interface.messaging().is_none_or(|messaging| messaging.flush()))
}

unsafe extern "C" fn send_bulk<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    header: Array,
    payload: Array<Span>,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules; the caller upholds the operation's own contract.
    unsafe {
        posting(reason, || {
            role(interface::<I>(this).bulk())?.send_bulk(
                connection,
                header.get(),
                payload.get(),
                token,
            )
        })
    }
}

unsafe extern "C" fn access<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    access: *const abi::Access,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules; the caller upholds the operation's own contract.
    unsafe {
        let abi::Access { pieces, registration, key, put, .. } = *access;
        let direction = if put { Direction::Put } else { Direction::Get };
        let access = Access { direction, pieces: pieces.get(), registration, key: key.get() };
        posting(reason, || {
            role(interface::<I>(this).remote_access())?.access(connection, &access, token)
        })
    }
}

unsafe extern "C" fn atomic<I: Interface>(
    this: *mut c_void,
    connection: ConnectionId,
    atomic: *const RemoteAtomic,
    key: Array,
    fetched: *mut u64,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules; the caller upholds the operation's own contract.
    unsafe {
        posting(reason, || {
            role(interface::<I>(this).remote_access())?.atomic(
                connection,
                &*atomic,
                key.get(),
                fetched,
                token,
            )
        })
    }
}

unsafe extern "C" fn copy<I: Interface>(
    this: *mut c_void,
    device: u32,
    pieces: Array<Piece>,
    flags: CopyFlags,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules; the caller upholds the operation's own contract.
    unsafe {
        posting(reason, || {
            role(interface::<I>(this).device_copy())?.copy(device, pieces.get(), flags, token)
        })
    }
}

unsafe extern "C" fn follow<I: Interface>(
    this: *mut c_void,
    handle: usize,
    is_event: bool,
    token: Token,
    reason: Output,
) -> Status {
    let precedent = Precedent::from_abi(handle, is_event);
    // SAFETY: by the ABI's rules; the caller upholds the operation's own contract.
    unsafe {
        posting(reason, || role(interface::<I>(this).device_copy())?.follow(precedent, token))
    }
}

unsafe extern "C" fn follow_for<I: Interface>(
    this: *mut c_void,
    memory: *const MemoryInfo,
    handle: *const usize,
    is_event: bool,
    token: Token,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules; the caller upholds the operation's own contract.
    unsafe {
        let memory = read_versioned(memory, MemoryInfo::new(MemoryType::HOST, 0, 0, 0));
        let precedent = handle.as_ref().map(|&handle| Precedent::from_abi(handle, is_event));
        posting(reason, || {
            role(interface::<I>(this).device_copy())?.follow_for(&memory, precedent, token)
        })
    }
}
