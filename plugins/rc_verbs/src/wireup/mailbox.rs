//! What passes between an interface and its agent. A *channel* is a connection's number on both
//! sides of the mailbox; unlike a connection id it is never reused, so late mail finds nobody.

use std::mem;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use uct::{Error, Result};

use super::{Address, Card};
use crate::fabric::Pairing;
use crate::queues::{Depot, Messenger, Station, Track};

pub enum Command {
    /// Callers are taken on this socket from now on.
    Listen(TcpListener),
    /// Answered by `Joined` or `Closed`.
    Dial {
        channel: u64,
        address: Address,
        pairing: Pairing,
    },
    /// Answered by `Track`, `NoTrack` or `Closed`.
    Rail {
        channel: u64,
        pairing: Pairing,
    },
    /// The peer is told the cause, if it is a failure.
    Close {
        channel: u64,
        cause: Option<Error>,
    },
    Stop,
}

pub enum Notice {
    /// A port is in use from now on. This comes before anything that is made on it.
    Station(Box<Station>),
    /// A port carries messages from now on.
    Depot {
        port: u8,
        depot: Depot,
    },
    /// Messages may arrive. It is posted before the peer can know that.
    Joined {
        channel: u64,
        messenger: Messenger,
        peer: Card,
        dialled: bool,
    },
    /// Messages may be sent on a connection that the peer dialled.
    Ready(u64),
    Track {
        channel: u64,
        pairing: Pairing,
        track: Track,
    },
    /// One side cannot make the queue pair of a rail. The connection lives on.
    NoTrack {
        channel: u64,
        pairing: Pairing,
        cause: Error,
    },
    Closed(u64, Error),
    /// The agent has stopped.
    Failed(Error),
}

/// A queue whose reader may poll it or sleep on it.
pub struct Tray<T> {
    items: Mutex<Vec<T>>,
    filled: AtomicBool,
    bell: OwnedFd,
}

impl<T> Tray<T> {
    fn new() -> Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| Error::system("create an eventfd", cause))?;
        Ok(Self { items: Mutex::default(), filled: AtomicBool::new(false), bell })
    }

    pub fn put(&self, item: T) {
        let mut items = self.items.lock();
        items.push(item);
        self.filled.store(true, Ordering::Relaxed);
        drop(items);
        self.ring();
    }

    /// A hint that costs no lock. The bell is what never misses an item.
    #[inline]
    pub fn seems_filled(&self) -> bool {
        self.filled.load(Ordering::Relaxed)
    }

    /// How many items have not been taken.
    pub fn backlog(&self) -> usize {
        self.items.lock().len()
    }

    pub fn take(&self) -> Vec<T> {
        let mut items = self.items.lock();
        self.filled.store(false, Ordering::Relaxed);
        mem::take(&mut items)
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn ring(&self) {
        // This fails only when the count is at its limit, and so readable.
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    /// To be followed by [`Tray::take`].
    pub fn silence(&self) {
        // This fails only when the bell is silent.
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }
}

pub struct Mailbox {
    pub commands: Tray<Command>,
    pub notices: Tray<Notice>,
    serials: AtomicU64,
}

impl Mailbox {
    pub fn new() -> Result<Self> {
        Ok(Self { commands: Tray::new()?, notices: Tray::new()?, serials: AtomicU64::new(1) })
    }

    /// A number for a channel or a send queue, which is not 0 and which no other has had.
    pub fn serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }
}
