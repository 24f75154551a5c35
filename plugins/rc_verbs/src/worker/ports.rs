//! What all the connections of a worker share: the ports in use, with their queues and buffers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ibverbs_sys::ibv_wc;
use rustc_hash::FxHashMap;
use ucs::event::{EpollSet, EventFlags};
use uct::{Error, Result};

use crate::host::Host;
use crate::queues::{
    BounceBuffers, Completions, Counts, Pending, Purpose, RailContext, Receives, SendBuffers,
    WorkId,
};
use crate::verbs::QueuePair;
use crate::wireup::{Mailbox, PortPart};

/// The key of the mailbox's doorbell in the epoll set. The other keys are ports.
pub const NOTICES: u64 = u64::MAX;

/// A device has long since flushed a queue pair that was halted this long ago.
const FLUSH_TIME: Duration = Duration::from_millis(10);

/// A queue pair at which messages arrive.
pub struct Receiver {
    /// Absent once that has ended.
    pub connection: Option<usize>,
    pub is_halted: bool,
    pub _queue: Arc<QueuePair>,
    /// Its own buffers, if the port has no shared ones.
    pub own: Option<Receives>,
    pub _lease: Arc<()>,
}

pub struct Port {
    /// By queue pair number. They come first, so that they are dropped before the buffers.
    pub receivers: FxHashMap<u32, Receiver>,
    pub completions: Completions,
    pub shared: Option<Receives>,
    send_buffers: Option<SendBuffers>,
    bounce: Option<BounceBuffers>,
    /// How many more requests of accesses may be posted, and how many in all.
    room: usize,
    whole_room: usize,
}

impl Port {
    /// Whether any completion can come.
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.receivers.is_empty() || self.room < self.whole_room || self.completions.has_stash()
    }
}

/// A queue pair for messages that has been halted. Destroying it at once could lose the messages and the
/// receive buffers that it has taken.
struct Halted {
    since: Instant,
    port: u8,
    number: u32,
}

pub struct Ports {
    pub host: Arc<Host>,
    pub mailbox: Arc<Mailbox>,
    ports: Vec<Option<Port>>,
    /// The indexes of those that are there.
    pub in_use: Vec<u8>,
    /// The oldest first.
    halted: VecDeque<Halted>,
    pub counts: Counts,
    /// Whether something waits for room that other connections hold, and whether any has been given
    /// back since those were last served.
    pub is_starved: bool,
    pub has_freed: bool,
    pub poller: EpollSet,
    serials: u32,
}

impl Ports {
    pub fn new(host: &Arc<Host>, mailbox: &Arc<Mailbox>) -> Result<Self> {
        let poller = EpollSet::of(&[(mailbox.notices.doorbell(), NOTICES)])
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        Ok(Self {
            host: Arc::clone(host),
            mailbox: Arc::clone(mailbox),
            ports: host.ports.iter().map(|_| None).collect(),
            in_use: Vec::new(),
            halted: VecDeque::new(),
            counts: Counts::default(),
            is_starved: false,
            has_freed: false,
            poller,
            serials: 0,
        })
    }

    pub fn add(&mut self, port: u8, part: PortPart) -> Result<()> {
        match part {
            PortPart::Completions(completions, budget) => {
                self.poller
                    .add(completions.queue.descriptor(), port.into(), EventFlags::IN)
                    .map_err(|cause| Error::system("watch a completion queue", cause))?;
                self.in_use.push(port);
                self.ports[usize::from(port)] = Some(Port {
                    receivers: FxHashMap::default(),
                    completions,
                    shared: None,
                    send_buffers: None,
                    bounce: None,
                    room: budget.requests,
                    whole_room: budget.requests,
                });
            }
            PortPart::SendBuffers(buffers) => self.at(port).send_buffers = Some(buffers),
            PortPart::SharedReceives(receives) => self.at(port).shared = Some(receives),
            PortPart::MoreReceives(slab) => {
                self.at(port).shared.as_mut().expect(ANNOUNCED).add(slab)?
            }
            PortPart::BounceBuffers(buffers) => self.at(port).bounce = Some(buffers),
        }
        Ok(())
    }

    #[inline]
    pub fn at(&mut self, port: u8) -> &mut Port {
        self.ports[usize::from(port)].as_mut().expect(ANNOUNCED)
    }

    pub fn active(&mut self) -> impl Iterator<Item = &mut Port> {
        self.ports.iter_mut().flatten().filter(|port| port.is_active())
    }

    #[inline]
    pub fn for_messages(&mut self, port: u8) -> (&mut SendBuffers, &mut Counts) {
        let buffers =
            self.ports[usize::from(port)].as_mut().and_then(|port| port.send_buffers.as_mut());
        (buffers.expect(ANNOUNCED), &mut self.counts)
    }

    #[inline]
    pub fn for_rail<'a>(&'a mut self, port: u8, pending: &'a mut Pending) -> RailContext<'a> {
        let Some(Port { completions, bounce: Some(bounce), room, .. }) =
            &mut self.ports[usize::from(port)]
        else {
            unreachable!("{ANNOUNCED}");
        };
        RailContext {
            host: &self.host,
            pending,
            counts: &mut self.counts,
            completions: &completions.queue,
            bounce,
            room,
        }
    }

    /// The id for the requests of a new queue pair.
    pub fn new_id(&mut self, connection: usize, purpose: Purpose) -> WorkId {
        self.serials = self.serials.wrapping_add(1);
        WorkId::new(self.serials, connection, purpose)
    }

    /// Notes that a queue pair has stopped, which frees its room while completions of it may be left.
    pub fn note_stop(&mut self, port: u8) {
        self.at(port).completions.gather();
        self.has_freed = true;
    }

    /// As [`Ports::note_stop`] for one for messages, which is destroyed a little later.
    pub fn note_halt(&mut self, port: u8, number: u32) {
        self.at(port).receivers.entry(number).and_modify(|receiver| receiver.is_halted = true);
        self.halted.push_back(Halted { since: Instant::now(), port, number });
        self.note_stop(port);
    }

    /// Takes what has arrived at the halted queue pairs of a connection, in order, each with its port.
    pub fn late_arrivals(&mut self, connection: usize) -> Vec<(u8, ibv_wc)> {
        let mut arrivals = Vec::new();
        for &Halted { port: index, number, .. } in &self.halted {
            let port = self.ports[usize::from(index)].as_mut().expect(ANNOUNCED);
            if port.receivers[&number].connection == Some(connection) {
                let is_its = |it: &ibv_wc| {
                    it.qp_num == number && WorkId(it.wr_id()).purpose() == Purpose::Receive
                };
                arrivals.extend(port.completions.extract(is_its).into_iter().map(|it| (index, it)));
            }
        }
        arrivals
    }

    /// Has what still arrives for a connection dropped. All its queue pairs are halted.
    pub fn forget(&mut self, connection: usize) {
        for &Halted { port, number, .. } in &self.halted {
            let receiver = self.ports[usize::from(port)]
                .as_mut()
                .and_then(|port| port.receivers.get_mut(&number));
            receiver.and_then(|receiver| receiver.connection.take_if(|its| *its == connection));
        }
    }

    #[inline]
    pub fn has_halted(&self) -> bool {
        !self.halted.is_empty()
    }

    /// A queue pair's number may be reused, so it is kept until no completion can name it.
    #[cold]
    pub fn destroy_halted(&mut self) {
        while let Some(&Halted { port, number, .. }) =
            self.halted.front().filter(|it| it.since.elapsed() >= FLUSH_TIME)
        {
            let port = self.at(port);
            port.completions.gather();
            if port.completions.has_stash() {
                return;
            }
            port.receivers.remove(&number);
            self.halted.pop_front();
        }
    }
}

const ANNOUNCED: &str = "a port's queues and buffers are announced before they are used";
