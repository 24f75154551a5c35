//! The `cma` transport: put and get by `process_vm_writev` and `process_vm_readv`.

mod cookie;
mod peer;

use slab::Slab;
use uct::plugin::{Domain, Interface, RemoteAccess, Services};
use uct::{
    Access, Attributes, Capabilities, ConnectionId, Cost, Device, Error, ErrorKind, Link, Posted,
    Reach, Result, Token,
};

use self::cookie::{Address, Cookie};
use self::peer::{Batch, Peer};
use crate::no_such_connection;

/// The domain of `cma`.
pub struct Cma;

impl Domain for Cma {
    const NAME: &str = "cma";
    type Interface = CmaInterface;

    fn open(_: &Services<'_>) -> Result<Self> {
        Ok(Self)
    }

    fn attributes(&self) -> Attributes {
        let capabilities = Capabilities::PUT | Capabilities::GET | Capabilities::ACCESS_USES_CPU;
        let mut attributes = Attributes::new(capabilities, Reach::HOST);
        // A system call that pins the pages, and one copy of bytes that the other core has just written.
        attributes.access = Cost::new(1.6, 9.0);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("memory")])
    }

    fn interface(&self) -> Result<CmaInterface> {
        Ok(CmaInterface { cookie: Cookie::new()?, peers: Slab::new(), batch: Batch::default() })
    }
}

/// The state of one worker.
pub struct CmaInterface {
    cookie: Cookie,
    peers: Slab<Peer>,
    batch: Batch,
}

impl Interface for CmaInterface {
    fn address(&self) -> Vec<u8> {
        self.cookie.address().to_bytes()
    }

    fn connect(&mut self, address: &[u8], link: &Link) -> Result<ConnectionId> {
        let address = Address::parse(address).ok_or_else(|| {
            Error::new(ErrorKind::Invalid, "the address is not that of a cma interface")
        })?;
        // The cookie is no secret, and the address is the peer's word: a peer that chose the
        // process could name this one, and so have it read and write itself.
        if link.peer_pid == 0 {
            let reason = "the peer's process is not known here, as when a PID namespace hides it";
            return Err(Error::new(ErrorKind::Unreachable, reason));
        }
        let peer = Peer::find(link.peer_pid, address)?;
        Ok(ConnectionId(self.peers.insert(peer) as u32))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        self.peers.try_remove(connection.0 as usize);
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        Some(self)
    }
}

// SAFETY: the kernel copies the pieces and no more of the caller's memory, before the call returns.
unsafe impl RemoteAccess for CmaInterface {
    unsafe fn access(
        &mut self,
        connection: ConnectionId,
        access: &Access<'_>,
        _: Token,
    ) -> Result<Posted> {
        let peer = self.peers.get_mut(connection.0 as usize);
        let peer = peer.ok_or_else(|| no_such_connection(connection))?;
        // SAFETY: the caller vouches for the pieces.
        unsafe { peer.transfer(access.direction, access.pieces, &mut self.batch) }?;
        Ok(Posted::Done)
    }
}
