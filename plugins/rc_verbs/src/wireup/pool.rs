//! Makes queue pairs and what they need, and keeps some ready.

use std::sync::Arc;

use ibverbs_sys::ibv_access_flags as Flags;
use uct::{Error, ErrorKind, Result};

use super::{Mailbox, Notice, PortPart};
use crate::host::Host;
use crate::queues::{
    BounceBuffers, Budget, Completions, MessageQueue, Rail, Receives, SendBuffers, Slab,
    Unconnected,
};
use crate::verbs::{Capacity, CompletionQueue, QueuePair, SharedReceiveQueue};

/// What the worker has been given for a port.
struct PortResources {
    completions: Arc<CompletionQueue>,
    budget: Budget,
    has_send_buffers: bool,
    has_bounce_buffers: bool,
    /// The shared receive queue, and how many buffers it has.
    shared: Option<(Arc<SharedReceiveQueue>, usize)>,
    /// Each connected queue pair for messages has a clone.
    leases: Arc<()>,
}

pub struct Pool {
    pub host: Arc<Host>,
    pub mailbox: Arc<Mailbox>,
    ports: Vec<Option<PortResources>>,
    /// For messages, on the preferred port.
    ready: Vec<QueuePair>,
    /// Set when the device refuses to make more of those, until one is next wanted.
    is_refused: bool,
}

impl Pool {
    /// Fails unless the preferred port can carry messages.
    pub fn new(host: &Arc<Host>, mailbox: &Arc<Mailbox>) -> Result<Self> {
        let mut pool = Self {
            host: Arc::clone(host),
            mailbox: Arc::clone(mailbox),
            ports: host.ports.iter().map(|_| None).collect(),
            ready: Vec::new(),
            is_refused: false,
        };
        host.nic(host.info.preferred)?.pages()?;
        let first = pool.make_for_messages(host.info.preferred)?;
        pool.ready.push(first);
        Ok(pool)
    }

    pub fn wants_filling(&self) -> bool {
        !self.is_refused && self.ready.len() < self.host.options.pool_size
    }

    /// Makes one more queue pair ready.
    pub fn fill(&mut self) {
        match self.make_for_messages(self.host.info.preferred) {
            Ok(queue) => self.ready.push(queue),
            Err(error) => {
                log::debug!("the pool stays short: {error}");
                self.is_refused = true;
            }
        }
    }

    pub fn for_messages(&mut self, port: u8) -> Result<Unconnected> {
        self.is_refused = false;
        let ready = self.ready.pop_if(|_| port == self.host.info.preferred);
        let queue = ready.map_or_else(|| self.make_for_messages(port), Ok)?;
        let mut queue = Unconnected::new(&self.host, port, queue)?;
        queue.info.window = self.resources(port)?.budget.window().into();
        Ok(queue)
    }

    /// Sees to receive buffers for a queue pair for messages that has been connected. It gives those
    /// that are its own, and its lease.
    pub fn receives_for(
        &mut self,
        port: u8,
        queue: &Arc<QueuePair>,
    ) -> Result<(Option<Receives>, Arc<()>)> {
        let (host, mailbox, adapter) =
            (Arc::clone(&self.host), Arc::clone(&self.mailbox), queue.adapter());
        let PortResources { budget, shared, leases, .. } = self.resources(port)?;
        let (peers, window) = (Arc::strong_count(leases), usize::from(budget.window()));
        let Some((_, count)) = shared else {
            if peers * budget.first_receives > budget.receives {
                let reason = format!(
                    "{} has no shared receive queue, and room for the buffers of only {} connections",
                    adapter.name,
                    peers - 1
                );
                return Err(Error::new(ErrorKind::Exhausted, reason));
            }
            let own = Receives::own(queue, Slab::new(&host, adapter, budget.first_receives)?)?;
            return Ok((Some(own), Arc::clone(leases)));
        };
        // Peers that together send more than there are buffers only have to wait.
        if *count < (peers + 1) * window
            && *count + window <= budget.receives
            && let Ok(slab) = Slab::new(&host, adapter, window)
        {
            *count += window;
            mailbox.notices.put(Notice::Port(port, PortPart::MoreReceives(slab)));
        }
        Ok((None, Arc::clone(leases)))
    }

    /// A queue pair that starts accesses.
    pub fn for_rail(&mut self, port: u8) -> Result<Unconnected> {
        let mailbox = Arc::clone(&self.mailbox);
        let PortResources { completions, budget, has_bounce_buffers, .. } = self.resources(port)?;
        if !*has_bounce_buffers {
            let buffers = BounceBuffers::new(&completions.adapter, *budget)?;
            mailbox.notices.put(Notice::Port(port, PortPart::BounceBuffers(buffers)));
            *has_bounce_buffers = true;
        }
        let queue = QueuePair::new(completions, None, Rail::capacity(&completions.adapter))?;
        Unconnected::new(&self.host, port, queue)
    }

    /// A queue pair that serves a peer's accesses, and posts nothing.
    pub fn for_target(&self, port: u8) -> Result<Unconnected> {
        let nic = self.host.nic(port)?;
        let mut rights = Flags::IBV_ACCESS_REMOTE_READ | Flags::IBV_ACCESS_REMOTE_WRITE;
        if nic.adapter.has_atomics() {
            rights |= Flags::IBV_ACCESS_REMOTE_ATOMIC;
        }
        let capacity = Capacity { depth: 1, entries: 1, inline: 0, receives: 0, rights };
        Unconnected::new(
            &self.host,
            port,
            QueuePair::new(&nic.pages()?.idle_completions, None, capacity)?,
        )
    }

    fn make_for_messages(&mut self, port: u8) -> Result<QueuePair> {
        let (host, mailbox) = (Arc::clone(&self.host), Arc::clone(&self.mailbox));
        let PortResources { completions, budget, has_send_buffers, shared, .. } =
            self.resources(port)?;
        let (adapter, give) =
            (&completions.adapter, |part| mailbox.notices.put(Notice::Port(port, part)));
        if shared.is_none() && adapter.has_shared_receive_queues() {
            let queue = SharedReceiveQueue::new(adapter, budget.receives)?;
            let receives =
                Receives::shared(&queue, Slab::new(&host, adapter, budget.first_receives)?)?;
            give(PortPart::SharedReceives(receives));
            *shared = Some((queue, budget.first_receives));
        }
        if !*has_send_buffers {
            give(PortPart::SendBuffers(SendBuffers::new(adapter, *budget)?));
            *has_send_buffers = true;
        }
        let capacity = Capacity { receives: budget.first_receives, ..MessageQueue::CAPACITY };
        QueuePair::new(completions, shared.as_ref().map(|(queue, _)| queue), capacity)
    }

    fn resources(&mut self, port: u8) -> Result<&mut PortResources> {
        match &mut self.ports[usize::from(port)] {
            Some(resources) => Ok(resources),
            place => {
                let adapter = &self.host.nic(port)?.adapter;
                let budget = Budget::new(adapter, &self.host.options);
                let completions = CompletionQueue::with_channel(adapter, budget.completions())?;
                let part = PortPart::Completions(
                    Completions::new(Arc::clone(&completions), budget),
                    budget,
                );
                self.mailbox.notices.put(Notice::Port(port, part));
                Ok(place.insert(PortResources {
                    completions,
                    budget,
                    has_send_buffers: false,
                    has_bounce_buffers: false,
                    shared: None,
                    leases: Arc::default(),
                }))
            }
        }
    }
}
