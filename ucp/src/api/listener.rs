//! Connecting by host and port.

use std::fmt;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::{Endpoint, Request, Worker};
use crate::runtime::WorkerRef;
use crate::{Error, ErrorKind, Result};
use ucp_proto::wire::{Channel, Invitation};

/// A TCP port at which peers find a worker.
///
/// The port only hands out the worker's [`Address`](crate::Address). The peer then connects by the
/// best transport, so over tcp it must also reach the worker's own port (`UCX_TCP_PORT_RANGE`).
/// The worker opens that on the listener's address alone, unless `UCX_NET_DEVICES` names others for
/// a listener that is not on loopback. Dropping the listener closes the port, and leaves its endpoints open.
pub struct Listener {
    worker: WorkerRef,
    id: u64,
    local: SocketAddr,
}

impl Worker {
    /// Listens at `address`, such as `"0.0.0.0:13337"`, for anybody who can reach it.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), if the address does not resolve.
    /// [`Failed`](ErrorKind::Failed), if the port is taken.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener> {
        self.listen_with_secret(address, &[])
    }

    /// Listens at `address` for peers that know `secret`. Whoever reaches the port can test guesses
    /// at leisure, so make it long and random.
    pub fn listen_with_secret(
        &self,
        address: impl ToSocketAddrs,
        secret: &[u8],
    ) -> Result<Listener> {
        let addresses = resolve(address)?;
        let bound =
            TcpListener::bind(&addresses[..]).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (local, socket) =
            bound.map_err(|cause| Error::system(&format!("listen at {}", addresses[0]), cause))?;
        Ok(Listener { id: self.0.lock()?.listen(socket, secret)?, worker: self.0.clone(), local })
    }

    /// Connects to the worker that listens at `address`, such as `"node7:13337"`, and waits until that
    /// is done. In async code, call it where blocking is allowed.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), if the address does not resolve.
    /// [`Unreachable`](ErrorKind::Unreachable), if no listener answers: it does not wait for one to
    /// start. [`Forbidden`](ErrorKind::Forbidden), if the listener has another secret.
    pub fn connect_to(&self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        self.connect_to_with_secret(address, &[])
    }

    /// As [`Worker::connect_to`], for a listener with a secret.
    pub fn connect_to_with_secret(
        &self,
        address: impl ToSocketAddrs,
        secret: &[u8],
    ) -> Result<Endpoint> {
        let mut reasons = Vec::new();
        for address in resolve(address)? {
            match fetch_invitation(address, self.0.resources.config.connect_timeout) {
                Ok((bytes, _)) => {
                    let Invitation { listener, address } = Invitation::open(&bytes, secret)?;
                    let endpoint = self.connect(&address)?;
                    endpoint.send_on(Channel::Connect, listener, &[], &[0u8; 0])?;
                    return Ok(endpoint);
                }
                Err(cause) => reasons.push(format!("{address}: {cause}")),
            }
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            format!("no listener answers at {}", reasons.join("; ")),
        ))
    }
}

/// At least one socket address.
fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    match address.to_socket_addrs().map(Vec::from_iter) {
        Ok(addresses) if !addresses.is_empty() => Ok(addresses),
        Ok(_) => Err(Error::invalid("the host has no address")),
        Err(cause) => Err(Error::invalid(format!(
            "cannot resolve the address, which should be host:port: {cause}"
        ))),
    }
}

/// Reads what a listener says before it hangs up. It also gives the address that it called from.
pub fn fetch_invitation(
    address: SocketAddr,
    timeout: Duration,
) -> io::Result<(Vec<u8>, SocketAddr)> {
    let (start, mut socket) = (Instant::now(), TcpStream::connect_timeout(&address, timeout)?);
    let (mut bytes, mut filled) = (vec![0; Invitation::LONGEST], 0);
    loop {
        let left = timeout.checked_sub(start.elapsed()).filter(|left| !left.is_zero());
        socket.set_read_timeout(Some(left.ok_or_else(|| {
            io::Error::other(format!("no answer within {timeout:?} (UCX_CONNECT_TIMEOUT)"))
        })?))?;
        match socket.read(&mut bytes[filled..]) {
            Ok(0) => return Ok((bytes[..filled].to_vec(), socket.local_addr()?)),
            Ok(count) => filled += count,
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                ) => {}
            Err(error) => return Err(error),
        }
    }
}

impl Listener {
    /// Where it listens, with the port that the system chose if that was given as 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Waits for the next peer that connects through this listener.
    pub fn accept(&self) -> Result<Endpoint> {
        Ok(self.start_accept().wait()?)
    }

    /// Starts a [`Listener::accept`].
    pub fn start_accept(&self) -> Request<(), Endpoint> {
        Request::start(&self.worker, None, (), |core, ()| core.accept(self.id))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Ok(mut core) = self.worker.lock() {
            core.stop_listening(self.id);
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Listener({})", self.local)
    }
}
