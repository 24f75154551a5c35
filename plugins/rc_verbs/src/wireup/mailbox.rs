//! What passes between an interface and its wire-up thread. A *channel* is a connection's number on both
//! sides of the mailbox; unlike a connection id it is never reused, so late mail finds nobody.

use std::mem;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use ucs::event::Doorbell;
use uct::{Error, Result};

use super::Address;
use crate::fabric::{HostInfo, PortPair};
use crate::host::PortChange;
use crate::queues::{
    BounceBuffers, Budget, Completions, MessageQueuePair, RailQueuePair, Receives, SendBuffers,
    Slab,
};

pub enum Command {
    /// Callers are taken on this socket from now on.
    Listen(TcpListener),
    /// Answered by `Messages` or `Closed`.
    Dial {
        channel: u64,
        address: Address,
    },
    /// The queue pair for messages with this generation has failed. Answered like `Dial`.
    Broken {
        channel: u64,
        generation: u32,
    },
    /// Answered by `Rail`, `NoRail` or `Closed`.
    Rail {
        channel: u64,
        pair: PortPair,
        request: RailRequest,
    },
    /// The peer is told the cause, if it is a failure.
    Close {
        channel: u64,
        cause: Option<Error>,
    },
    /// One of this host's ports has gone down or come up.
    Port(PortChange),
    Stop,
}

/// For all but `Open`, the worker has destroyed the rail's queue pair, and the answer comes only once
/// the peer has destroyed the other end. So nothing that was posted there can land afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RailRequest {
    /// It is new, or could not be made some time ago.
    Open,
    /// The peer refused an access.
    Replace,
    /// The path has fallen silent, and may have failed.
    Recheck,
    /// So has a queue pair that never carried anything, so a probe is not to be believed.
    GiveUp,
}

/// Something that a port has from now on. Each comes before the first queue pair that needs it.
pub enum PortPart {
    Completions(Completions, Budget),
    SendBuffers(SendBuffers),
    SharedReceives(Receives),
    MoreReceives(Slab),
    BounceBuffers(BounceBuffers),
}

/// A queue pair for a connection's messages, in place of any that it had.
pub struct Messages {
    pub pair: MessageQueuePair,
    /// Its own receive buffers, if the port has no shared ones.
    pub receives: Option<Receives>,
    /// While it lives, the queue pair counts among those that the port has receive buffers for.
    pub lease: Arc<()>,
    /// The peer, if it has dialled and this is its first queue pair.
    pub caller: Option<HostInfo>,
    /// Whether the peer can receive already. If not, `Ready` follows.
    pub is_ready: bool,
}

pub enum Notice {
    Port(u8, PortPart),
    /// Messages may arrive. It is posted before the peer can know that.
    Messages(u64, Messages),
    Ready {
        channel: u64,
        generation: u32,
    },
    /// It may also come unasked, when a rail that had failed is back.
    Rail {
        channel: u64,
        pair: PortPair,
        queue: RailQueuePair,
    },
    /// The connection lives on without it.
    NoRail {
        channel: u64,
        pair: PortPair,
        cause: Error,
    },
    /// A port of the rail has gone down, so there is no need to wait for its requests to time out.
    RailDown {
        channel: u64,
        pair: PortPair,
    },
    Closed(u64, Error),
    /// The thread has stopped.
    Failed(Error),
}

/// A queue whose reader may poll it or sleep on it.
pub struct Queue<T> {
    items: Mutex<Vec<T>>,
    filled: AtomicBool,
    doorbell: Doorbell,
}

impl<T> Queue<T> {
    fn new() -> Result<Self> {
        let doorbell =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        Ok(Self { items: Mutex::default(), filled: AtomicBool::new(false), doorbell })
    }

    pub fn put(&self, item: T) {
        let mut items = self.items.lock();
        items.push(item);
        self.filled.store(true, Ordering::Relaxed);
        drop(items);
        self.ring();
    }

    /// A hint that costs no lock. The doorbell is what never misses an item.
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

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub fn ring(&self) {
        self.doorbell.ring();
    }

    /// To be followed by [`Queue::take`].
    pub fn silence(&self) {
        self.doorbell.clear();
    }
}

pub struct Mailbox {
    pub commands: Queue<Command>,
    pub notices: Queue<Notice>,
    serials: AtomicU64,
}

impl Mailbox {
    pub fn new() -> Result<Self> {
        Ok(Self { commands: Queue::new()?, notices: Queue::new()?, serials: AtomicU64::new(1) })
    }

    /// A number for a channel, which is not 0 and which no other has had.
    pub fn serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }
}
