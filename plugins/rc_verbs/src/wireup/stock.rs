//! Makes queue pairs and what they need, and keeps some ready.

use std::sync::Arc;

use ibverbs_sys::{IBV_MTU_256, ibv_access_flags as Flags, ibv_ah_attr};
use uct::{Error, ErrorKind, Result};

use super::frame::End;
use super::line::nonsense;
use super::{Card, Mailbox, Notice};
use crate::fabric::{Link, Pairing};
use crate::host::{Host, random};
use crate::queues::{Depot, FlushWords, Messenger, Rail, Station};
use crate::verbs::{CompletionQueue, Path, QueuePair, ReceiveQueue, Shape};

/// The agent's share of a port that is in use.
struct Outpost {
    completions: Arc<CompletionQueue>,
    words: FlushWords,
    /// The receive queue and each peer's window, once the port carries messages.
    receives: Option<(Arc<ReceiveQueue>, u32)>,
}

/// A queue pair that is yet to be connected, and what its peer must know.
pub struct Half {
    pub queue: QueuePair,
    pub end: End,
}

pub struct Stock {
    pub host: Arc<Host>,
    pub mailbox: Arc<Mailbox>,
    outposts: Vec<Option<Outpost>>,
    /// For messages, on the first port.
    pool: Vec<Half>,
    /// Set when the device refuses to fill the pool, until a queue pair is next wanted.
    refused: bool,
}

impl Stock {
    /// Fails unless the first port can carry messages.
    pub fn new(host: &Arc<Host>, mailbox: &Arc<Mailbox>) -> Result<Self> {
        let mut stock = Self {
            host: Arc::clone(host),
            mailbox: Arc::clone(mailbox),
            outposts: host.ports.iter().map(|_| None).collect(),
            pool: Vec::new(),
            refused: false,
        };
        let first = stock.make_for_messages(0)?;
        stock.pool.push(first);
        Ok(stock)
    }

    pub fn wants_filling(&self) -> bool {
        !self.refused && self.pool.len() < self.host.options.pool_size
    }

    /// Adds one queue pair to the pool.
    pub fn fill(&mut self) {
        match self.make_for_messages(0) {
            Ok(half) => self.pool.push(half),
            Err(error) => {
                log::debug!("the pool stays short: {error}");
                self.refused = true;
            }
        }
    }

    pub fn for_messages(&mut self, port: u8) -> Result<Half> {
        self.refused = false;
        match self.pool.pop_if(|_| port == 0) {
            Some(half) => Ok(half),
            None => self.make_for_messages(port),
        }
    }

    /// A queue pair that starts accesses.
    pub fn for_initiator(&mut self, port: u8) -> Result<Half> {
        let completions = Arc::clone(&self.outpost(port)?.completions);
        self.make(port, &completions, None, Rail::shape(&completions.adapter))
    }

    /// A queue pair that serves a peer's accesses, and posts nothing.
    pub fn for_target(&mut self, port: u8) -> Result<(Half, FlushWords)> {
        let outpost = self.outpost(port)?;
        let (completions, words) = (Arc::clone(&outpost.completions), outpost.words);
        let mut rights = Flags::IBV_ACCESS_REMOTE_READ | Flags::IBV_ACCESS_REMOTE_WRITE;
        if completions.adapter.has_atomics() {
            rights |= Flags::IBV_ACCESS_REMOTE_ATOMIC;
        }
        let shape = Shape { depth: 1, entries: 1, inline: 0, rights };
        Ok((self.make(port, &completions, None, shape)?, words))
    }

    /// Connects `half` to `other`, which is on the peer's port of `pairing`.
    pub fn join(&self, half: &Half, pairing: Pairing, peer: &Card, other: &End) -> Result<()> {
        let (port, options) = (self.host.port(pairing.local), &self.host.options);
        let there = peer.ports.get(usize::from(pairing.remote)).ok_or_else(nonsense)?;
        if port.locator.affinity(there).is_none() || other.window == 0 {
            return Err(nonsense());
        }
        let mut destination = ibv_ah_attr {
            dlid: there.lid.get(),
            sl: options.service_level,
            port_num: port.number,
            ..Default::default()
        };
        if port.locator.link != Link::INFINIBAND {
            destination.is_global = 1;
            destination.grh.dgid.raw = there.gid;
            destination.grh.sgid_index = port.gid_index;
            destination.grh.hop_limit = u8::MAX;
            destination.grh.traffic_class = options.traffic_class;
        }
        let path = Path {
            destination,
            mtu: IBV_MTU_256.max(half.end.mtu.min(other.mtu).into()),
            peer_number: other.number.get(),
            peer_sequence: other.sequence.get(),
            own_sequence: half.end.sequence.get(),
            reads: half.end.reads.min(other.reads).max(1),
            timeout: options.timeout,
            retry_count: options.retry_count,
        };
        half.queue.connect(&path).map_err(|error| {
            let reason = format!(
                "{} ({}) does not reach {there}: {error}; see UCX_NET_DEVICES and UCX_IB_GID_INDEX",
                port.name(),
                port.locator
            );
            Error::new(ErrorKind::Unreachable, reason)
        })
    }

    fn make_for_messages(&mut self, port: u8) -> Result<Half> {
        let (host, mailbox) = (Arc::clone(&self.host), Arc::clone(&self.mailbox));
        let outpost = self.outpost(port)?;
        let completions = Arc::clone(&outpost.completions);
        let (receives, window) = match &outpost.receives {
            Some(made) => made,
            None => {
                let depot = Depot::new(&completions.adapter, &host.options)?;
                let made = (Arc::clone(&depot.queue), depot.window);
                mailbox.notices.put(Notice::Depot { port, depot });
                outpost.receives.insert(made)
            }
        }
        .clone();
        let mut half = self.make(port, &completions, Some(&receives), Messenger::SHAPE)?;
        half.end.window = window.into();
        Ok(half)
    }

    fn make(
        &self,
        port: u8,
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<ReceiveQueue>>,
        shape: Shape,
    ) -> Result<Half> {
        let (adapter, number) = (&completions.adapter, self.host.port(port).number);
        let (mtu, limits) = (adapter.mtu(number)?, &adapter.limits);
        let queue = QueuePair::new(completions, receives, number, shape)?;
        let end = End {
            number: queue.number.into(),
            // Random, so that late packets for an earlier holder of the number do not fit.
            sequence: (random()? as u32 & 0xff_ffff).into(),
            window: 1.into(),
            mtu: mtu as u8,
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 16) as u8,
        };
        Ok(Half { queue, end })
    }

    fn outpost(&mut self, port: u8) -> Result<&mut Outpost> {
        match self.outposts.get_mut(usize::from(port)).ok_or_else(nonsense)? {
            Some(outpost) => Ok(outpost),
            place => {
                let station = Station::new(&self.host, port)?;
                let (completions, words) =
                    (Arc::clone(&station.completions), station.flush_words());
                self.mailbox.notices.put(Notice::Station(Box::new(station)));
                Ok(place.insert(Outpost { completions, words, receives: None }))
            }
        }
    }
}
