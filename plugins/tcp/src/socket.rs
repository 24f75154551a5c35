//! A non-blocking socket, and its place in the epoll set.

use std::cell::Cell;
use std::mem::{MaybeUninit, offset_of};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};
use ucs::event::{EpollSet, EventFlags};
use uct::Span;

use crate::network::family;
use crate::plan::Path;
use crate::poller::{Key, Poller};
use crate::settings::Options;

/// The most spans that one system call takes.
pub const MOST_SPANS: usize = libc::UIO_MAXIOV as usize;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

// A list of spans is handed to the kernel as it is.
const _: () = assert!(
    size_of::<Span>() == size_of::<libc::iovec>()
        && offset_of!(Span, address) == offset_of!(libc::iovec, iov_base)
        && offset_of!(Span, length) == offset_of!(libc::iovec, iov_len)
);

pub struct Socket {
    descriptor: OwnedFd,
    set: Arc<EpollSet>,
    /// How it is in the epoll set, if it is.
    watch: Option<(Key, EventFlags)>,
    /// How many bytes were ever written to it, and how many were read.
    written: Cell<u64>,
    read: Cell<u64>,
}

impl Socket {
    fn new(ip: IpAddr, options: &Options, poller: &Poller) -> Result<Self> {
        let descriptor = net::socket_with(family(ip), SocketType::STREAM, FLAGS, None)?;
        // Accepted sockets inherit these, and the buffer sizes are best known at the handshake.
        configure(&descriptor, ip, options)?;
        Ok(Self::adopt(descriptor, &poller.set))
    }

    /// A copy of a connected socket of the caller's.
    pub fn copy_of(socket: BorrowedFd<'_>, options: &Options, poller: &Poller) -> Result<Self> {
        let descriptor = rustix::io::fcntl_dupfd_cloexec(socket, 0)?;
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        configure(&descriptor, local_ip(socket)?, options)?;
        Ok(Self::adopt(descriptor, &poller.set))
    }

    /// Where its other end is.
    pub fn peer(&self) -> Result<SocketAddr> {
        SocketAddr::try_from(net::getpeername(&self.descriptor)?.ok_or(Errno::NOTCONN)?)
    }

    fn adopt(descriptor: OwnedFd, set: &Arc<EpollSet>) -> Self {
        let (written, read) = Default::default();
        Self { descriptor, set: Arc::clone(set), watch: None, written, read }
    }

    /// Binds `address`, and returns the port that it got. With `reuse` that may be one on which old
    /// connections linger.
    pub fn bind(
        address: SocketAddr,
        reuse: bool,
        options: &Options,
        poller: &Poller,
    ) -> Result<(Self, u16)> {
        let socket = Self::new(address.ip(), options, poller)?;
        sockopt::set_socket_reuseaddr(&socket.descriptor, reuse)?;
        net::bind(&socket.descriptor, &address)?;
        let port = SocketAddr::try_from(net::getsockname(&socket.descriptor)?)?.port();
        Ok((socket, port))
    }

    pub fn listen(&self) -> Result<()> {
        // Accepted sockets inherit this, and so let a restarted process get its port back.
        sockopt::set_socket_reuseaddr(&self.descriptor, true)?;
        net::listen(&self.descriptor, i32::MAX)
    }

    pub fn accept(&self) -> Result<Self> {
        let descriptor = net::accept_with(&self.descriptor, FLAGS)?;
        Ok(Self::adopt(descriptor, &self.set))
    }

    /// Starts to connect. Until that is done a send would block, and if it fails a send says why.
    pub fn connect(path: Path, options: &Options, poller: &Poller) -> Result<Self> {
        let socket = Self::new(path.remote.ip(), options, poller)?;
        if let Some(source) = path.source {
            net::bind(&socket.descriptor, &SocketAddr::new(source, 0))?;
        }
        match net::connect(&socket.descriptor, &path.remote) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(cause) => Err(cause),
        }
    }

    /// Has `key` reported for `interest`. With no interest, the socket leaves the set.
    #[inline]
    pub fn watch(&mut self, key: Key, interest: EventFlags) -> Result<()> {
        let wanted = (!interest.is_empty()).then_some((key, interest));
        match (self.watch, wanted) {
            (current, wanted) if current == wanted => return Ok(()),
            (_, None) => self.set.remove(&self.descriptor),
            (None, _) => self.set.add(&self.descriptor, key.to_data(), interest)?,
            _ => self.set.modify(&self.descriptor, key.to_data(), interest)?,
        }
        self.watch = wanted;
        Ok(())
    }

    #[inline]
    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        tally(&self.written, net::send(&self.descriptor, bytes, SendFlags::NOSIGNAL))
    }

    #[inline]
    pub fn receive(&self, bytes: &mut [u8]) -> Result<usize> {
        let received = net::recv(&self.descriptor, bytes, RecvFlags::empty());
        tally(&self.read, received.map(|(count, _)| count))
    }

    /// # Safety
    /// The spans, at most [`MOST_SPANS`], are readable.
    pub unsafe fn send_spans(&self, spans: &[Span]) -> Result<usize> {
        // SAFETY: the list outlives the call, and the caller vouches for what it names.
        let sent = unsafe {
            libc::sendmsg(self.descriptor.as_raw_fd(), &listing(spans), libc::MSG_NOSIGNAL)
        };
        tally(&self.written, counted(sent))
    }

    /// # Safety
    /// The spans, at most [`MOST_SPANS`], are writable.
    pub unsafe fn receive_spans(&self, spans: &[Span]) -> Result<usize> {
        // SAFETY: the list outlives the call, and the caller vouches for what it names.
        let received =
            unsafe { libc::recvmsg(self.descriptor.as_raw_fd(), &mut listing(spans), 0) };
        tally(&self.read, counted(received))
    }

    /// How many bytes were ever written.
    pub fn written(&self) -> u64 {
        self.written.get()
    }

    /// How many of those the peer's kernel has acknowledged, or all of them if ours does not say.
    pub fn acknowledged(&self) -> u64 {
        let mut waiting: libc::c_int = 0;
        // SAFETY: on a socket this request is `SIOCOUTQ`, which writes one `int`, or none if it fails.
        unsafe { libc::ioctl(self.descriptor.as_raw_fd(), libc::TIOCOUTQ, &raw mut waiting) };
        self.written().saturating_sub(waiting as u64)
    }

    /// How many bytes have ever arrived, read or not.
    pub fn arrived(&self) -> u64 {
        self.read.get() + rustix::io::ioctl_fionread(&self.descriptor).unwrap_or(0)
    }

    /// Drops what has arrived. Closing with unread bytes resets the connection, which would lose
    /// what the kernel has yet to send.
    pub fn discard_input(&self) {
        // With `MSG_TRUNC` the kernel drops the bytes, and uses only the buffer's length.
        let mut nowhere = Vec::<u8>::with_capacity(1 << 16);
        let nowhere: &mut [MaybeUninit<u8>] = nowhere.spare_capacity_mut();
        for _ in 0..1024 {
            if !matches!(net::recv(&self.descriptor, &mut *nowhere, RecvFlags::TRUNC), Ok((_, 1..)))
            {
                break;
            }
        }
    }
}

impl Drop for Socket {
    /// A forked child may hold a copy of the descriptor, so closing alone would neither take the
    /// socket out of the set nor tell the peer.
    fn drop(&mut self) {
        if self.watch.is_some() {
            self.set.remove(&self.descriptor);
        }
        let _ = net::shutdown(&self.descriptor, Shutdown::Both);
    }
}

/// The address of this host at which a socket ends.
pub fn local_ip(socket: BorrowedFd<'_>) -> Result<IpAddr> {
    Ok(SocketAddr::try_from(net::getsockname(socket)?)?.ip().to_canonical())
}

fn configure(socket: &OwnedFd, ip: IpAddr, options: &Options) -> Result<()> {
    sockopt::set_tcp_nodelay(socket, options.nodelay)?;
    if ip.is_loopback() {
        // Loopback has no congestion, and a default that paces, such as BBR, only slows it.
        // Reno is in every kernel; where it is refused, the default still works.
        let _ = sockopt::set_tcp_congestion(socket, "reno");
    }
    if let Some(size) = options.send_buffer {
        sockopt::set_socket_send_buffer_size(socket, size)?;
    }
    if let Some(size) = options.receive_buffer {
        sockopt::set_socket_recv_buffer_size(socket, size)?;
    }
    Ok(())
}

/// The span of bytes that the kernel is to read.
pub fn span_of(bytes: &[u8]) -> Span {
    Span { address: bytes.as_ptr().expose_provenance(), length: bytes.len() }
}

fn listing(spans: &[Span]) -> libc::msghdr {
    // SAFETY: zeros are null pointers and empty lengths.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = spans.as_ptr().cast_mut().cast();
    message.msg_iovlen = spans.len() as _;
    message
}

#[inline]
fn tally(total: &Cell<u64>, result: Result<usize>) -> Result<usize> {
    result.inspect(|&count| total.set(total.get() + count as u64))
}

fn counted(result: isize) -> Result<usize> {
    usize::try_from(result)
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}
