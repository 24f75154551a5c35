//! One worker's sockets.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{self, Errno};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::rand::{GetRandomFlags, getrandom};
use slab::Slab;
use uct::plugin::{Events, Interface, Messaging};
use uct::{ConnectionId, Error, ErrorKind, Flow, Link, Posted, Result, Token};

pub const MAX_MESSAGE: usize = 32 << 10;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
const IN_OUT: EventFlags = EventFlags::IN.union(EventFlags::OUT);
/// What the poller calls the listener. A connection goes by its id.
const LISTENER: u64 = u64::MAX;

pub struct Sockets {
    /// Random, so that a stale address never leads to a later interface.
    name: [u8; 16],
    listener: OwnedFd,
    /// Readable whenever a socket needs attention, so `arm` has nothing to do.
    poller: OwnedFd,
    connections: Slab<Connection>,
    inbox: Vec<u8>,
    batch: NonZeroUsize,
}

struct Connection {
    socket: OwnedFd,
    /// Whether the caller has been told of it.
    announced: bool,
}

fn socket() -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

impl Sockets {
    pub fn open(batch: NonZeroUsize) -> io::Result<Self> {
        let mut name = [0; 16];
        getrandom(&mut name, GetRandomFlags::empty())?;
        let (listener, poller) = (socket()?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        net::bind(&listener, &SocketAddrUnix::new_abstract_name(&name)?)?;
        net::listen(&listener, 1024)?;
        epoll::add(&poller, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        let (connections, inbox) = (Slab::new(), vec![0; MAX_MESSAGE]);
        Ok(Self { name, listener, poller, connections, inbox, batch })
    }

    /// A new socket is writable, which has the next `progress` announce it.
    fn adopt(&mut self, socket: OwnedFd) -> io::Result<ConnectionId> {
        let id = self.connections.vacant_key();
        epoll::add(&self.poller, &socket, EventData::new_u64(id as u64), IN_OUT)?;
        self.connections.insert(Connection { socket, announced: false });
        Ok(ConnectionId(id as u32))
    }

    fn accept(&mut self) -> io::Result<()> {
        match net::accept_with(&self.listener, FLAGS) {
            Err(Errno::AGAIN | Errno::CONNABORTED) => Ok(()),
            socket => self.adopt(socket?).map(drop),
        }
    }

    fn serve(&mut self, event: epoll::Event, events: &mut Events<'_>) -> io::Result<()> {
        let id = ConnectionId(event.data.u64() as u32);
        let Connection { socket, announced } = &mut self.connections[id.0 as usize];
        if !std::mem::replace(announced, true) {
            events.connected(id, &Link::default());
        }
        if { event.flags }.contains(EventFlags::OUT) {
            epoll::modify(&self.poller, &*socket, event.data, EventFlags::IN)?;
        }
        for _ in 0..self.batch.get() {
            match net::recv(&*socket, &mut self.inbox[..], RecvFlags::empty()) {
                Ok((length @ 1.., _)) => {
                    if events.message(id, &self.inbox[..length]) == Flow::Enough {
                        break;
                    }
                }
                // A reset is reported once, ahead of the messages that the peer sent before it.
                Err(Errno::AGAIN | Errno::CONNRESET) => break,
                // No message is empty, so nothing at all means the end.
                Ok(_) | Err(_) => {
                    events.closed(id, &Error::new(ErrorKind::Closed, "the peer closed the socket"));
                    return epoll::delete(&self.poller, &*socket);
                }
            }
        }
        Ok(())
    }
}

impl Interface for Sockets {
    fn address(&self) -> Vec<u8> {
        self.name.to_vec()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn progress(&mut self, _signalled: bool, events: &mut Events<'_>) -> Result<()> {
        let failed = |cause| Error::system("serve the sockets", cause);
        let mut room = [MaybeUninit::uninit(); 32];
        let (ready, _) =
            epoll::wait(&self.poller, &mut room, Some(&Timespec::default())).map_err(failed)?;
        for &mut event in ready {
            match event.data.u64() {
                LISTENER => self.accept(),
                _ => self.serve(event, events),
            }
            .map_err(failed)?;
        }
        Ok(())
    }

    fn connect(&mut self, address: &[u8], _link: &Link) -> Result<ConnectionId> {
        if address.len() != self.name.len() {
            return Err(Error::new(ErrorKind::Invalid, "this is no address of seqpacket_rs"));
        }
        let socket = socket().map_err(|cause| Error::system("create a socket", cause))?;
        SocketAddrUnix::new_abstract_name(address)
            .and_then(|name| net::connect(&socket, &name))
            .map_err(|cause| {
                Error::new(ErrorKind::Unreachable, format!("cannot connect: {cause}"))
            })?;
        self.adopt(socket).map_err(|cause| Error::system("watch a socket", cause))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        if let Some(Connection { socket, .. }) = self.connections.try_remove(connection.0 as usize)
        {
            // A forked child may hold the socket too, and then closing it would do neither.
            let _ = epoll::delete(&self.poller, &socket);
            let _ = net::shutdown(&socket, net::Shutdown::Both);
        }
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }
}

impl Messaging for Sockets {
    /// The kernel takes a message whole or not at all, so no send is ever pending.
    fn send(
        &mut self,
        id: ConnectionId,
        header: &[u8],
        payload: &[u8],
        _: Token,
    ) -> Result<Posted> {
        let Some(Connection { socket, .. }) = self.connections.get(id.0 as usize) else {
            return Err(Error::new(ErrorKind::Invalid, "there is no such connection"));
        };
        if header.len() + payload.len() > MAX_MESSAGE {
            return Err(Error::new(ErrorKind::Invalid, "the message is too long"));
        }
        let parts = [header, payload].map(IoSlice::new);
        match net::sendmsg(socket, &parts, &mut Default::default(), SendFlags::NOSIGNAL) {
            Ok(_) => Ok(Posted::Done),
            // A sleeping caller is woken when there is room.
            Err(Errno::AGAIN) => {
                epoll::modify(&self.poller, socket, EventData::new_u64(id.0.into()), IN_OUT)
                    .map(|()| Posted::Busy)
            }
            Err(cause) => Err(cause),
        }
        .map_err(|cause| Error::system("send", cause))
    }
}
