//! A port on one address of this host. It is reserved when the interface opens, so that a lack of
//! ports shows then, and takes callers only once an address that leads to it has been given out.

use std::net::SocketAddr;

use rustix::io::Errno;
use ucs::event::EventFlags;
use uct::{Error, ErrorKind, Result};

use crate::address::Route;
use crate::network::Local;
use crate::poller::{Key, Poller};
use crate::settings::Options;
use crate::socket::Socket;

pub struct Listener {
    pub local: Local,
    pub socket: Socket,
    port: u16,
    pub is_listening: bool,
}

impl Listener {
    pub fn reserve(local: &Local, options: &Options, poller: &Poller) -> Result<Self> {
        let ports = options.ports.clone().unwrap_or(0..=0);
        // A port on which old connections linger comes last, since others can bind it as well.
        for reuse in [false, true] {
            for port in ports.clone() {
                let address = SocketAddr::new(local.ip, port);
                match Socket::bind(address, reuse, options, poller) {
                    Ok((socket, port)) => {
                        return Ok(Self {
                            local: local.clone(),
                            socket,
                            port,
                            is_listening: false,
                        });
                    }
                    Err(Errno::ADDRINUSE) if port != 0 => {}
                    Err(cause) => {
                        let setting = if port == 0 { "" } else { " (UCX_TCP_PORT_RANGE)" };
                        return Err(Error::system(&format!("listen on {address}{setting}"), cause));
                    }
                }
            }
        }
        let (first, last) = ports.into_inner();
        let reason =
            format!("every port of UCX_TCP_PORT_RANGE={first}-{last} is taken on {}", local.ip);
        Err(Error::new(ErrorKind::Exhausted, reason))
    }

    /// Takes callers from now on, which `key` reports, and gives the route for them.
    pub fn listen(&mut self, key: Key, options: &Options, poller: &Poller) -> Result<Route> {
        if !self.is_listening {
            let mut listening = self.socket.listen();
            if listening == Err(Errno::ADDRINUSE) {
                *self = Self::reserve(&self.local, options, poller)?;
                listening = self.socket.listen();
            }
            listening
                .and_then(|()| self.socket.watch(key, EventFlags::IN))
                .map_err(|cause| Error::system(&format!("listen on {}", self.local.ip), cause))?;
            self.is_listening = true;
        }
        Ok(Route { socket: SocketAddr::new(self.local.ip, self.port), grade: self.local.grade() })
    }
}
