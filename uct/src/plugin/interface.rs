//! The traits of an interface.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use ucs::memory::MemoryInfo;

use super::Events;
use crate::memory::VolatileSlice;
use crate::{
    Access, ConnectionId, CopyFlags, Error, Link, Piece, Posted, Precedent, RemoteAtomic, Result,
    Span, Token,
};

/// A component's state for one worker. It spans all the component's devices, so choosing among
/// them and striping over them is the transport's business. No call blocks on a peer.
///
/// Dropping it disconnects everything and waits until no device touches the caller's memory.
pub trait Interface: Send + 'static {
    /// What a peer passes to [`Interface::connect`] to reach this interface and no other.
    ///
    /// An interface takes no caller from the network until it has given out an address. From this
    /// call on it listens wherever its settings allow.
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    /// As [`Interface::address`], for a program that listens on `ip` alone. From this call on the
    /// interface listens on that address of the host, and the result names no other. The unspecified
    /// address never comes here. If the settings rule out `ip`, it is as [`Interface::address`], except
    /// that for a loopback address the result is then empty.
    ///
    /// A transport that listens on IP addresses must implement this.
    fn address_at(&self, _ip: IpAddr) -> Vec<u8> {
        self.address()
    }

    /// One descriptor, the same for life, which the caller polls for reading, level-triggered.
    /// Armed or not, it is readable while a new or an ended connection awaits a signalled
    /// `progress`. An interface whose operations are never pending needs none.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does a bounded amount of the work that is ready, and reports it to `events`.
    ///
    /// This is called in a tight loop while the interface has connections or pending operations.
    /// `signalled` says that the descriptor was seen readable: clear what made it so. Without it,
    /// make no system call that the data path does not need. An error ends the whole interface.
    fn progress(&mut self, _signalled: bool, _events: &mut Events<'_>) -> Result<()> {
        Ok(())
    }

    /// Prepares for the caller to sleep. True promises that the descriptor becomes readable as soon
    /// as `progress` has work, or a `Busy` connection has room. False says that it has work now.
    /// The promise holds until the next call that is not `arm`.
    fn arm(&mut self) -> bool {
        true
    }

    /// Starts a connection to the interface at `address`, which are a peer's bytes.
    ///
    /// With [`Messaging`], both sides later get `Events::connected`, or this side gets
    /// `Events::closed`. Without it, the connection is ready on return and the peer learns nothing;
    /// `link` is then that of the messaging connection to the same peer.
    fn connect(&mut self, _address: &[u8], _link: &Link) -> Result<ConnectionId> {
        Err(Error::unsupported())
    }

    /// What a connection that is not ready has tried, such as each address with its port. It goes into
    /// the error if the caller stops waiting.
    fn describe_attempt(&self, _connection: ConnectionId) -> String {
        String::new()
    }

    /// With `SOCKETS`: a listener has accepted `socket`, and has no more use for it. A peer that calls
    /// [`Interface::connect_with_socket`] with its other end may make a connection of it. Anybody else may
    /// be there too, so keep only a bounded number of copies.
    fn accept_socket(&mut self, _socket: BorrowedFd<'_>) {}

    /// With `SOCKETS`: as [`Interface::connect`], with one more route, which works even through address
    /// translation. `socket` has reached the peer's listener. That has said `preamble` bytes on it, which
    /// have been read, and would say as many on a new socket.
    fn connect_with_socket(
        &mut self,
        address: &[u8],
        _socket: BorrowedFd<'_>,
        _preamble: usize,
    ) -> Result<ConnectionId> {
        self.connect(address, &Link::default())
    }

    /// Ends a connection in any state, and frees its id. On return nothing touches the memory of
    /// its operations, and it has no more events: its pending tokens are never reported. Messages
    /// that were complete still reach a peer that has nothing left to send.
    fn disconnect(&mut self, _connection: ConnectionId) {}

    /// Its [`Messaging`] role.
    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        None
    }

    /// Its [`Bulk`] role.
    fn bulk(&mut self) -> Option<&mut dyn Bulk> {
        None
    }

    /// Its [`RemoteAccess`] role.
    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        None
    }

    /// Its [`DeviceCopy`] role.
    fn device_copy(&mut self) -> Option<&mut dyn DeviceCopy> {
        None
    }
}

/// The interface of a domain that has none.
#[derive(Debug)]
pub enum NoInterface {}

impl Interface for NoInterface {}

/// Carries messages. Messages, descriptors and bulk payloads of a connection arrive in one order,
/// the order sent, and all that has arrived is delivered before `Events::closed`.
///
/// On a connection that has ended, sending fails with `ErrorKind::Closed`, and the event follows.
pub trait Messaging {
    /// Sends `header` and `payload` as one message of 1 to `max_message` bytes, copying both.
    ///
    /// `Done` means that delivery needs no more calls from this side. A message that is held back,
    /// to share a system call with later ones or for lack of room, is `Pending` until that is so,
    /// even with `Token::NONE`. That is the caller's only notice, so a caller that will not be back
    /// soon must see to a `flush`, `progress` or `arm`. Any of them releases what waits for later
    /// messages.
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        token: Token,
    ) -> Result<Posted>;

    /// As [`Messaging::send`], for a payload that another thread or process may write meanwhile. A
    /// transport that only copies its payloads can spare the further copy that is made here.
    fn send_volatile(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: VolatileSlice<'_>,
        token: Token,
    ) -> Result<Posted> {
        self.send(connection, header, &payload.to_vec(), token)
    }

    /// Sends the 16 bytes of `header`, as they lie in memory, and `payload` as one message. True says
    /// that it is complete, as `Posted::Done` does. False says that nothing was taken, for any
    /// reason, and the caller then uses [`Messaging::send`].
    ///
    /// The caller keeps to `max_message`. A message that does not is refused.
    fn send_short(
        &mut self,
        _connection: ConnectionId,
        _header: [u64; 2],
        _payload: VolatileSlice<'_>,
    ) -> bool {
        false
    }

    /// A count that changes when the peer's process shows life on `connection`, even in the middle of
    /// one long message or bulk payload. Only a change has meaning. It stops soon after the peer
    /// freezes, even if the peer's kernel or network card still takes what is sent.
    ///
    /// The caller asks once in each keepalive round, so this may make system calls.
    fn bytes_moved(&mut self, _connection: ConnectionId) -> u64 {
        0
    }

    /// Lets the messages go that are held back, as far as `progress` would, and gives true. It has no
    /// events, so the caller can use it when it has no place for further arrivals. With false the
    /// caller uses `progress` instead.
    fn flush(&mut self) -> bool {
        false
    }

    /// Sends a copy of `descriptor`, to a process of the same user only. Never `Pending`.
    fn send_descriptor(
        &mut self,
        _connection: ConnectionId,
        _descriptor: BorrowedFd<'_>,
    ) -> Result<Posted> {
        Err(Error::unsupported())
    }
}

/// Carries payloads between host buffers with no copy of its own. The receiving side asks
/// `Events::place` where each goes, and reports that token before the connection's next message.
///
/// # Safety
/// On both sides it touches only the spans that it was given, and never after it has reported their
/// token, their connection was disconnected or the interface was dropped.
pub unsafe trait Bulk {
    /// Sends a header of at most 64 bytes, which is copied, and any number of spans of any length.
    /// The list is copied too; only the bytes that it names are borrowed.
    ///
    /// # Safety
    /// The spans are readable until the operation ends.
    unsafe fn send_bulk(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[Span],
        token: Token,
    ) -> Result<Posted>;
}

/// Reads and writes a peer's memory with no help from the peer. Accesses are not ordered among
/// themselves or with messages. A put completes when its bytes are visible to the peer.
///
/// # Safety
/// It touches only the pieces that it was given, and never after the operation has ended, its
/// connection was disconnected or the interface was dropped.
pub unsafe trait RemoteAccess {
    /// Starts a put or get. After an error, some pieces may have been moved. On a transport that
    /// registers, a get of no pieces checks its key: it fails if that can no longer be read.
    ///
    /// # Safety
    /// The local side of each piece, and its registration, are valid until the operation ends. The
    /// peer has offered the remote side.
    unsafe fn access(
        &mut self,
        connection: ConnectionId,
        access: &Access<'_>,
        token: Token,
    ) -> Result<Posted>;

    /// Starts an atomic on the peer's registration `key`, and stores what the word held in `fetched`.
    ///
    /// # Safety
    /// `fetched` is writable until the operation ends. It need not be registered.
    unsafe fn atomic(
        &mut self,
        _connection: ConnectionId,
        _atomic: &RemoteAtomic,
        _key: &[u8],
        _fetched: *mut u64,
        _token: Token,
    ) -> Result<Posted> {
        Err(Error::unsupported())
    }
}

/// Copies with a device. Copies are not ordered among themselves, and a call leaves the thread's
/// current device and context as it found them.
///
/// # Safety
/// It touches only the pieces that it was given, and never after the operation has ended, with or
/// without an error, or the interface was dropped.
pub unsafe trait DeviceCopy {
    /// Starts copying `pieces` with `device`; never `Busy`. The list is copied. Copies may wait
    /// for the next `progress`, so that those queued together share a launch.
    ///
    /// # Safety
    /// Both sides of each piece are valid, and as `flags` says, until the operation ends.
    unsafe fn copy(
        &mut self,
        device: u32,
        pieces: &[Piece],
        flags: CopyFlags,
        token: Token,
    ) -> Result<Posted>;

    /// Completes when the application's work is done, without blocking; never `Busy`.
    ///
    /// # Safety
    /// The handle is valid in the calling thread during the call.
    unsafe fn follow(&mut self, precedent: Precedent, token: Token) -> Result<Posted>;

    /// As [`DeviceCopy::follow`], for an operation on `memory`, which is on one of this domain's
    /// devices. A default stream is that device's. If the memory has `MemoryFlags::QUEUED_COPIES`,
    /// this also waits for those, with or without a `precedent`. With [`Token::NONE`] and no
    /// `precedent` it blocks, and is never `Pending`.
    ///
    /// # Safety
    /// As for [`DeviceCopy::follow`].
    unsafe fn follow_for(
        &mut self,
        _memory: &MemoryInfo,
        precedent: Option<Precedent>,
        token: Token,
    ) -> Result<Posted> {
        // SAFETY: the contract is the same.
        precedent.map_or(Ok(Posted::Done), |precedent| unsafe { self.follow(precedent, token) })
    }
}
