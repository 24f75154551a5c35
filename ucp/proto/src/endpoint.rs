//! An endpoint's handle on a connection, which outlives that connection's state.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use slotmap::Key;

use crate::counters::Counters;
use crate::matching::Origin;
use crate::{Error, ErrorKind, Result, WorkerId};

slotmap::new_key_type! {
    /// Names one connection of a worker. A peer that connects again gets another.
    pub struct PeerKey;
}

impl From<PeerKey> for Origin {
    /// A key is a slot and its version, and a peer that connects again often gets its old slot. So the
    /// version is mixed into the low half.
    #[inline(always)]
    fn from(key: PeerKey) -> Self {
        let bits = key.data().as_ffi();
        let mixed = bits ^ u64::from(((bits >> 32) as u32).rotate_left(16));
        Self(NonZeroU64::new(mixed).unwrap_or(NonZeroU64::MIN))
    }
}

#[derive(Clone, Debug)]
pub struct PeerRef {
    pub key: PeerKey,
    pub id: WorkerId,
    common: Arc<Common>,
}

/// What the clones of a handle share.
#[derive(Debug, Default)]
struct Common {
    location: OnceLock<Location>,
    closed: OnceLock<Closed>,
    /// What every read of the stream gives, once bytes of it have been lost.
    read_error: OnceLock<Error>,
    /// Whether the peer has shut its stream down, and all of it has been read.
    is_read_to_end: AtomicBool,
    was_given_out: AtomicBool,
}

/// Where a peer is.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// What its host calls itself.
    pub host: String,
    /// The other end of the connection, on a transport that has one.
    pub socket: Option<SocketAddr>,
}

/// Names the peer for a user, as in `worker 01ab23cd45ef6789 on node7 (10.0.0.7:40112)`.
impl fmt::Display for PeerRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "worker {}", self.id)?;
        let Some(Location { host, socket }) = self.location() else { return Ok(()) };
        if !host.is_empty() {
            write!(formatter, " on {host}")?;
        }
        socket.map_or(Ok(()), |socket| write!(formatter, " ({socket})"))
    }
}

/// How a connection ended.
#[derive(Debug)]
pub struct Closed {
    pub error: Error,
    /// Whether it was closed with everything that this side had sent known to have arrived.
    pub is_clean: bool,
    pub counters: Counters,
}

impl PeerRef {
    pub fn new(key: PeerKey, id: WorkerId) -> Self {
        Self { key, id, common: Arc::default() }
    }

    /// It is known once the peer is connected.
    pub fn location(&self) -> Option<&Location> {
        self.common.location.get()
    }

    pub fn set_location(&self, location: Location) {
        self.common.location.get_or_init(|| location);
    }

    pub fn closed(&self) -> Option<&Closed> {
        self.common.closed.get()
    }

    pub fn set_closed(&self, closed: Closed) {
        self.common.closed.get_or_init(|| closed);
    }

    /// Why the peer cannot be used, once it is gone.
    #[cold]
    pub fn error(&self) -> Error {
        self.closed().map_or_else(
            || Error::new(ErrorKind::Closed, format!("worker {} is not connected", self.id)),
            |closed| closed.error.clone(),
        )
    }

    /// A clone for the application.
    pub fn give_out(&self) -> Self {
        self.common.was_given_out.store(true, Relaxed);
        self.clone()
    }

    pub fn was_given_out(&self) -> bool {
        self.common.was_given_out.load(Relaxed)
    }

    /// How many there are, this one included.
    pub fn clones(&self) -> usize {
        Arc::strong_count(&self.common)
    }

    pub fn read_error(&self) -> Option<&Error> {
        self.common.read_error.get()
    }

    pub fn set_read_error(&self, error: Error) {
        self.common.read_error.get_or_init(|| error);
    }

    pub fn set_read_to_end(&self) {
        self.common.is_read_to_end.store(true, Relaxed);
    }

    /// How a read ends for which no more bytes can come. As with a socket, one that need not fill
    /// its buffer succeeds with none, if the stream is known to be whole.
    pub fn end_of_stream(&self, exact: bool) -> Result<()> {
        match (self.read_error(), self.closed()) {
            (Some(error), _) => Err(error.clone()),
            _ if self.common.is_read_to_end.load(Relaxed) => match exact {
                true => {
                    Err(Error::new(ErrorKind::Closed, format!("{self} has shut its stream down")))
                }
                false => Ok(()),
            },
            (None, Some(closed)) if !exact && closed.error.kind() == ErrorKind::Closed => Ok(()),
            _ => Err(self.error()),
        }
    }
}
