//! Listening at a host and port.

use std::fmt;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use super::connecting::resolve;
use super::{Endpoint, Request, Worker};
use crate::runtime::WorkerRef;
use crate::{Error, Result};

/// A TCP port at which peers find a worker.
///
/// The port hands out the worker's [`Address`](crate::Address), and the peer then connects by the best
/// transport that works. If nothing better does, as behind a firewall or a container's published port,
/// the socket that it came by carries the connection.
///
/// The worker opens its own port on the listener's address alone, unless `UCX_NET_DEVICES` names others for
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
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), if the address does not resolve.
    /// [`Failed`](crate::ErrorKind::Failed), if the port is taken.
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
