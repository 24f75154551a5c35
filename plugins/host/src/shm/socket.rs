//! Unix sockets that carry packets and descriptors, and never block.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType,
};
use uct::{Error, ErrorKind, Result};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// Room for the most descriptors that a packet carries.
const CONTROL: usize = rustix::cmsg_space!(ScmRights(2));

/// A socket's address, or why its name cannot be one.
type Name = rustix::io::Result<SocketAddrUnix>;

/// A packet that has arrived.
pub struct Packet {
    /// Its bytes, cut or padded with zeros.
    pub bytes: [u8; 8],
    /// The descriptors that came with it, or why they could not be taken.
    pub descriptors: Result<Vec<OwnedFd>>,
}

/// A socket, listening or connected.
pub struct Socket(OwnedFd);

impl Socket {
    /// A socket that leads nowhere yet.
    pub fn new() -> Result<Self> {
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
            .map(Self)
            .map_err(|cause| Error::system("create a Unix socket", cause))
    }

    /// A socket that listens at `name`, with the longest backlog that the host allows.
    pub fn listen(name: Name) -> Result<Self> {
        let socket = Self::new()?;
        (name.and_then(|address| net::bind(&socket, &address)))
            .and_then(|()| net::listen(&socket, i32::MAX))
            .map_err(|cause| Error::system("listen on a Unix socket", cause))?;
        Ok(socket)
    }

    /// Takes a connection from the backlog, if there is one.
    pub fn accept(&self) -> Result<Option<Self>> {
        match net::accept_with(self, FLAGS) {
            Ok(socket) => Ok(Some(Self(socket))),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
            Err(cause) => Err(Error::system("accept a connection", cause)),
        }
    }

    /// Connects to `name`, or gives false while its backlog is full.
    pub fn connect(&self, name: Name) -> Result<bool> {
        match name.and_then(|address| net::connect(self, &address)) {
            Ok(()) => Ok(true),
            Err(Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(Errno::CONNREFUSED) => Err(Error::new(
                ErrorKind::Unreachable,
                "the peer is on another host, or in another network namespace and PID namespace, or has gone",
            )),
            Err(cause) => Err(Error::new(
                ErrorKind::Unreachable,
                format!("cannot connect to the peer's Unix socket: {cause}"),
            )),
        }
    }

    /// Checks that the peer runs as this user, and gives its pid: 0 if that is not visible here.
    pub fn same_user_pid(&self) -> Result<u32> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut length = size_of_val(&peer) as libc::socklen_t;
        let (socket, value) = (self.0.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: `value` has room for `length` bytes. rustix's wrapper cannot hold a pid of 0.
        if unsafe {
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
        } != 0
        {
            return Err(Error::system("identify the peer", io::Error::last_os_error()));
        }
        let user = rustix::process::geteuid().as_raw();
        if peer.uid != user || stands_for_unmapped_users(user) {
            let reason = format!(
                "shared memory needs one user, but the peer (uid {}) is not known to be this \
                 process's (uid {user})",
                peer.uid
            );
            return Err(Error::new(ErrorKind::Unreachable, reason));
        }
        Ok(peer.pid as u32)
    }

    /// Sends a packet, or gives false while the socket or the user's allowance of descriptors in
    /// flight is full.
    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<bool> {
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(
            descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors))
        );
        match net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
            Ok(_) => Ok(true),
            Err(Errno::AGAIN | Errno::TOOMANYREFS) => Ok(false),
            Err(cause) => Err(Error::system("send to the peer", cause)),
        }
    }

    /// Takes a packet, if there is one. After the peer's last, the error is `Closed`.
    pub fn receive(&self) -> Result<Option<Packet>> {
        let mut bytes = [0; 8];
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            let buffers = &mut [IoSliceMut::new(&mut bytes)];
            match net::recvmsg(self, buffers, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(received) => break received,
                Err(Errno::AGAIN) => return Ok(None),
                // A reset is reported once, ahead of the packets that the peer sent before it.
                Err(Errno::CONNRESET | Errno::INTR) => {}
                Err(cause) => return Err(Error::system("receive from the peer", cause)),
            }
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            let reason = "cannot take a descriptor from the peer: too many open files (ulimit -n)";
            let descriptors = Err(Error::new(ErrorKind::Exhausted, reason));
            return Ok(Some(Packet { bytes, descriptors }));
        }
        if received.bytes == 0 {
            return Err(Error::new(ErrorKind::Closed, "the peer has disconnected or died"));
        }
        Ok(Some(Packet { bytes, descriptors: Ok(descriptors) }))
    }
}

/// Whether `user` is what this user namespace shows for every user that it does not map.
fn stands_for_unmapped_users(user: u32) -> bool {
    const OVERFLOW: u32 = 65534;
    let maps_all = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    user == OVERFLOW && !std::fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_all)
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing alone would tell the peer nothing while a forked child holds a copy.
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }
}
