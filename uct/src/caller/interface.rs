//! An open interface.

use std::ffi::c_void;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use super::handler::Relay;
use super::{Domain, Handler, entry};
use crate::abi::{self, Array, Output, Reason};
use crate::memory::VolatileSlice;
use crate::{
    Access, ConnectionId, CopyFlags, Direction, Link, Piece, Posted, Precedent, RemoteAtomic,
    Result, Span, Token,
};

/// A component's state for one worker. A transport checks the connection ids that it is given.
#[derive(Debug)]
pub struct Interface {
    this: *mut c_void,
    table: abi::InterfaceTable,
    reason: Reason,
    domain: Arc<Domain>,
}

// SAFETY: the ABI lets an interface move between threads, and the raw pointer keeps it from being shared.
unsafe impl Send for Interface {}

impl Interface {
    /// # Safety
    /// `this` is an open interface of `domain`, which the result then owns.
    pub(super) unsafe fn new(domain: Arc<Domain>, this: *mut c_void) -> Self {
        Self { this, table: domain.component.interface, reason: Reason::new(), domain }
    }

    /// The domain that opened it.
    #[inline]
    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// What a peer passes to [`Interface::connect`]. From now on the interface takes callers.
    pub fn address(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(address) = self.table.address {
            // SAFETY: the interface is open, and the output outlives the call.
            unsafe { address(self.this, Output::to(&mut bytes)) }
        }
        bytes
    }

    /// As [`Interface::address`], but the interface listens on no IP address other than `ip`.
    pub fn address_at(&self, ip: IpAddr) -> Vec<u8> {
        let Some(address_at) = self.table.address_at else { return self.address() };
        let octets = match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let mut bytes = Vec::new();
        // SAFETY: the interface is open, and the arguments outlive the call.
        unsafe { address_at(self.this, Array::new(&octets), Output::to(&mut bytes)) }
        bytes
    }

    /// The descriptor to sleep on.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the interface is open, and keeps the descriptor for life.
        unsafe {
            let descriptor = self.table.descriptor?(self.this);
            (descriptor >= 0).then(|| BorrowedFd::borrow_raw(descriptor))
        }
    }

    /// Does the work that is ready. `signalled` says that the descriptor was seen readable.
    #[inline(always)]
    pub fn progress(&mut self, signalled: bool, handler: &mut impl Handler) -> Result<()> {
        let Some(progress) = self.table.progress else { return Ok(()) };
        Relay::run(handler, |events, context| {
            // SAFETY: the interface is open, and the relay outlives the call.
            self.reason
                .call(|reason| unsafe { progress(self.this, signalled, events, context, reason) })
        })
        .map(drop)
    }

    /// Lets held-back messages go, with no events; false if that takes [`Interface::progress`].
    #[inline]
    pub fn flush(&mut self) -> bool {
        // SAFETY: the interface is open.
        self.table.flush.is_some_and(|flush| unsafe { flush(self.this) })
    }

    /// Prepares for sleep; false if there is work to do first.
    pub fn arm(&mut self) -> bool {
        // SAFETY: the interface is open.
        self.table.arm.is_none_or(|arm| unsafe { arm(self.this) })
    }

    /// Starts a connection.
    pub fn connect(&mut self, address: &[u8], link: &Link) -> Result<ConnectionId> {
        let connect = entry(self.table.connect)?;
        let mut connection = ConnectionId(0);
        // SAFETY: the interface is open, and the arguments outlive the call.
        self.reason
            .call(|reason| unsafe {
                connect(self.this, Array::new(address), link, &mut connection, reason)
            })
            .map(|_| connection)
    }

    /// What a connection that is not ready has tried, if the transport says.
    pub fn describe_attempt(&self, connection: ConnectionId) -> String {
        let mut text = Vec::new();
        if let Some(describe) = self.table.describe_attempt {
            // SAFETY: the interface is open, and the output outlives the call.
            unsafe { describe(self.this, connection, Output::to(&mut text)) }
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Offers it a socket that a listener has accepted.
    pub fn accept_socket(&mut self, socket: BorrowedFd<'_>) {
        if let Some(accept) = self.table.accept_socket {
            // SAFETY: the interface is open, and the socket outlives the call.
            unsafe { accept(self.this, socket.as_raw_fd()) }
        }
    }

    /// Starts a connection that may go by `socket`, on which a listener has said `preamble` bytes.
    pub fn connect_with_socket(
        &mut self,
        address: &[u8],
        socket: BorrowedFd<'_>,
        preamble: usize,
    ) -> Result<ConnectionId> {
        let connect = entry(self.table.connect_with_socket)?;
        let (address, mut connection) = (Array::new(address), ConnectionId(0));
        // SAFETY: the interface is open, and the arguments outlive the call.
        self.reason
            .call(|reason| unsafe {
                connect(self.this, address, socket.as_raw_fd(), preamble, &mut connection, reason)
            })
            .map(|_| connection)
    }

    /// Ends a connection, and returns once its operations touch no memory.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        if let Some(disconnect) = self.table.disconnect {
            // SAFETY: the interface is open.
            unsafe { disconnect(self.this, connection) }
        }
    }

    /// Sends `header` and `payload` as one message.
    #[inline(always)]
    pub fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        token: Token,
    ) -> Result<Posted> {
        let send = entry(self.table.send)?;
        // SAFETY: the interface is open, and the arguments outlive the call.
        self.reason.call(
            #[inline(always)]
            |reason| unsafe {
                send(self.this, connection, Array::new(header), Array::new(payload), token, reason)
            },
        )
    }

    /// As [`Interface::send`], for a payload that others may write meanwhile.
    #[inline(always)]
    pub fn send_volatile(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: VolatileSlice<'_>,
        token: Token,
    ) -> Result<Posted> {
        let Some(send) = self.table.send_volatile else {
            return self.send(connection, header, &payload.to_vec(), token);
        };
        let payload = Array { data: payload.as_ptr(), count: payload.len() };
        // SAFETY: the interface is open, and the arguments outlive the call.
        self.reason.call(
            #[inline(always)]
            |reason| unsafe {
                send(self.this, connection, Array::new(header), payload, token, reason)
            },
        )
    }

    /// Sends the 16 bytes of `header` and `payload` as one message of at most `max_message` bytes.
    /// True says that it is complete. False says that nothing was taken, and [`Interface::send`]
    /// must be used.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        connection: ConnectionId,
        [first, second]: [u64; 2],
        payload: VolatileSlice<'_>,
    ) -> bool {
        let Some(send) = self.table.send_short else { return false };
        let payload = Array { data: payload.as_ptr(), count: payload.len() };
        // SAFETY: the interface is open, and the payload outlives the call.
        unsafe { send(self.this, connection, first, second, payload) }
    }

    /// A count that changes when the peer's process shows life on `connection`, even in the middle of
    /// a long message. It stays 0 if the transport cannot tell.
    pub fn bytes_moved(&mut self, connection: ConnectionId) -> u64 {
        // SAFETY: the interface is open.
        self.table.bytes_moved.map_or(0, |count| unsafe { count(self.this, connection) })
    }

    /// Sends a copy of `descriptor`.
    pub fn send_descriptor(
        &mut self,
        connection: ConnectionId,
        descriptor: BorrowedFd<'_>,
    ) -> Result<Posted> {
        let send = entry(self.table.send_descriptor)?;
        // SAFETY: the interface is open, and the descriptor outlives the call.
        self.reason
            .call(|reason| unsafe { send(self.this, connection, descriptor.as_raw_fd(), reason) })
    }

    /// Sends a payload from where it lies.
    ///
    /// # Safety
    /// As for [`crate::plugin::Bulk::send_bulk`].
    pub unsafe fn send_bulk(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[Span],
        token: Token,
    ) -> Result<Posted> {
        let send = entry(self.table.send_bulk)?;
        // SAFETY: the interface is open, and the caller vouches for the spans.
        self.reason.call(|reason| unsafe {
            send(self.this, connection, Array::new(header), Array::new(payload), token, reason)
        })
    }

    /// Starts a put or get.
    ///
    /// # Safety
    /// As for [`crate::plugin::RemoteAccess::access`].
    pub unsafe fn access(
        &mut self,
        connection: ConnectionId,
        access: &Access<'_>,
        token: Token,
    ) -> Result<Posted> {
        let start = entry(self.table.access)?;
        let access = abi::Access {
            size: size_of::<abi::Access>(),
            pieces: Array::new(access.pieces),
            registration: access.registration,
            key: Array::new(access.key),
            put: access.direction == Direction::Put,
        };
        // SAFETY: the interface is open, and the caller vouches for the pieces.
        self.reason.call(|reason| unsafe { start(self.this, connection, &access, token, reason) })
    }

    /// Starts an atomic.
    ///
    /// # Safety
    /// As for [`crate::plugin::RemoteAccess::atomic`].
    pub unsafe fn atomic(
        &mut self,
        connection: ConnectionId,
        atomic: &RemoteAtomic,
        key: &[u8],
        fetched: *mut u64,
        token: Token,
    ) -> Result<Posted> {
        let start = entry(self.table.atomic)?;
        // SAFETY: the interface is open, and the caller vouches for `fetched`.
        self.reason.call(|reason| unsafe {
            start(self.this, connection, atomic, Array::new(key), fetched, token, reason)
        })
    }

    /// Starts a copy with `device`.
    ///
    /// # Safety
    /// As for [`crate::plugin::DeviceCopy::copy`].
    pub unsafe fn copy(
        &mut self,
        device: u32,
        pieces: &[Piece],
        flags: CopyFlags,
        token: Token,
    ) -> Result<Posted> {
        let copy = entry(self.table.copy)?;
        // SAFETY: the interface is open, and the caller vouches for the pieces.
        self.reason.call(|reason| unsafe {
            copy(self.this, device, Array::new(pieces), flags, token, reason)
        })
    }

    /// Completes when the application's work is done.
    ///
    /// # Safety
    /// As for [`crate::plugin::DeviceCopy::follow`].
    pub unsafe fn follow(&mut self, precedent: Precedent, token: Token) -> Result<Posted> {
        let follow = entry(self.table.follow)?;
        let (handle, is_event) = precedent.to_abi();
        // SAFETY: the interface is open, and the caller vouches for the handle.
        self.reason.call(|reason| unsafe { follow(self.this, handle, is_event, token, reason) })
    }

    /// Completes when the application's work on `memory` is done.
    ///
    /// # Safety
    /// As for [`crate::plugin::DeviceCopy::follow_for`].
    pub unsafe fn follow_for(
        &mut self,
        memory: &ucs::memory::MemoryInfo,
        precedent: Option<Precedent>,
        token: Token,
    ) -> Result<Posted> {
        let Some(follow_for) = self.table.follow_for else {
            // SAFETY: the contract is the same.
            return precedent.map_or(Ok(Posted::Done), |it| unsafe { self.follow(it, token) });
        };
        let named = precedent.map(Precedent::to_abi);
        let (handle, is_event) =
            named.as_ref().map_or((std::ptr::null(), false), |it| (&raw const it.0, it.1));
        // SAFETY: the interface is open, and the caller vouches for the handle.
        self.reason.call(|reason| unsafe {
            follow_for(self.this, memory, handle, is_event, token, reason)
        })
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        if let Some(close) = self.domain.releasing(self.table.close) {
            // SAFETY: the interface is open, and is closed once.
            unsafe { close(self.this) }
        }
    }
}
