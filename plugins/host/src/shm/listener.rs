//! Where an interface is found: at two listening Unix sockets, neither of which leaves a file behind.
//!
//! One has an abstract name, which serves the processes of one network namespace. The other was bound to a
//! file that has been deleted. It is reached through its owner's descriptor in `/proc`, which serves the
//! processes of one PID namespace, such as pods that share the host's.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::net::SocketAddrUnix;
use uct::{Error, ErrorKind, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::socket::Socket;

/// An interface's address.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Address {
    /// Random, so that it means nothing on another host.
    name: [u8; 16],
    /// The process and its descriptor of the deleted file, or zeros if it has none.
    pid: u32,
    descriptor: u32,
}

impl Address {
    /// Reads a peer's bytes.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read_from_bytes(bytes).map_err(|_| {
            Error::new(ErrorKind::Invalid, "the address is not that of an shm interface")
        })
    }

    fn name(&self) -> String {
        format!("ucxide-shm-{:032x}", u128::from_be_bytes(self.name))
    }

    fn path(&self) -> String {
        format!("/dev/shm/{}", self.name())
    }

    /// Connects `socket` to the interface, or gives false while its backlog is full.
    pub fn connect(&self, socket: &Socket) -> Result<bool> {
        socket.connect(SocketAddrUnix::new_abstract_name(self.name().as_bytes())).or_else(|error| {
            let file = self.open_owners_file().ok_or(error)?;
            socket.connect(SocketAddrUnix::new(own_path(&file)))
        })
    }

    /// The numbers may name any file of any process here, so the file's name must bear them out.
    fn open_owners_file(&self) -> Option<OwnedFd> {
        let file = open_path(&format!("/proc/{}/fd/{}", self.pid, self.descriptor)).ok()?;
        let target = fs::read_link(own_path(&file)).ok()?;
        target.ends_with(format!("{} (deleted)", self.name())).then_some(file)
    }
}

/// With `O_PATH`, opening has no effect on the file.
fn open_path(path: &str) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn own_path(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The listening sockets of one interface.
pub struct Listeners {
    /// How peers find them.
    pub address: Address,
    /// The second is absent where `/dev/shm` cannot be written.
    pub sockets: Vec<Socket>,
    _file: Option<OwnedFd>,
}

impl Listeners {
    /// Listens under a new name.
    pub fn open() -> Result<Self> {
        let mut address = Address { name: crate::random()?, pid: 0, descriptor: 0 };
        let named = Socket::listen(SocketAddrUnix::new_abstract_name(address.name().as_bytes()))?;
        let (socket, file) = listen_at_deleted_file(&address.path())
            .inspect_err(|error| log::debug!("shm serves only this network namespace: {error}"))
            .ok()
            .unzip();
        if let Some(file) = &file {
            (address.pid, address.descriptor) = (std::process::id(), file.as_raw_fd() as u32);
        }
        Ok(Self { address, sockets: [named].into_iter().chain(socket).collect(), _file: file })
    }
}

fn listen_at_deleted_file(path: &str) -> Result<(Socket, OwnedFd)> {
    let opened = Socket::listen(SocketAddrUnix::new(path)).map(|socket| (socket, open_path(path)));
    // There is no file if binding has failed.
    let _ = fs::remove_file(path);
    let (socket, file) = opened?;
    Ok((socket, file.map_err(|cause| Error::system("open a socket's file", cause))?))
}
