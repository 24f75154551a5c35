//! `seqpacket_rs`: a transport between the processes of one host, over Unix sockets.
//!
//! A `SOCK_SEQPACKET` socket is reliable and ordered and keeps the bounds of messages, which is all
//! that Ucxide needs. It builds tags, large transfers, puts, gets and atomics on top.

mod interface;

use std::num::NonZeroUsize;

use uct::plugin::{Domain, Services};
use uct::settings::{Declaration, Setting, ValueError};
use uct::{Attributes, Capabilities, Cost, Device, Reach, Result};

use interface::{MAX_MESSAGE, Sockets};

const BATCH: Setting<NonZeroUsize> = Setting::new(
    "UCX_SEQPACKET_RS_BATCH",
    "16",
    |text| text.parse().map_err(|_| ValueError::expected("a whole number from 1 up")),
    "The most messages that one progress call reads from one connection.",
);

struct Seqpacket {
    batch: NonZeroUsize,
}

impl Domain for Seqpacket {
    const NAME: &str = "seqpacket_rs";
    const SETTINGS: &[Declaration] = &[BATCH.declaration()];
    type Interface = Sockets;

    fn open(services: &Services<'_>) -> Result<Self> {
        Ok(Self { batch: BATCH.get(services)? })
    }

    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::new(Capabilities::MESSAGES, Reach::HOST);
        attributes.max_message = MAX_MESSAGE;
        // Ucxide prefers the cheapest transport that reaches a peer.
        attributes.message = Cost::new(3.0, 3.0);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("unix")])
    }

    fn interface(&self) -> Result<Sockets> {
        Sockets::open(self.batch).map_err(|cause| uct::Error::system("listen on a socket", cause))
    }
}

// SAFETY: it delivers what its sockets receive, and no operation of it is ever pending.
uct::module!(unsafe "seqpacket_rs": Seqpacket);
