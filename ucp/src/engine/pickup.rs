//! The commonest rendezvous: the receiver's CPU reads one run of host memory into another.
//!
//! For tens of kibibytes an [intake](super::intake) costs as much as the copy, so these go without
//! one. Whatever does not succeed here becomes an intake after all, which has the fallbacks and the
//! errors.

use uct::{Direction, Piece};

use super::arrival::{Body, OfferedRun};
use super::intake::{Take, taken};
use super::tasks::Task;
use super::{Arrival, Engine, OpId, PeerKey};
use crate::Result;
use crate::memory::{Pieces, Traits};
use crate::protocols::ProtocolId;
use crate::protocols::direct::{Way, way_of};
use crate::select::Situation;

/// A longer copy hides the cost of an intake, and would be costly to repeat.
const LONGEST: usize = 1 << 20;

/// A read that is still to be made. It holds a part of its operation.
#[derive(Clone, Copy)]
pub(super) struct Pickup {
    pub op: OpId,
    source: OfferedRun,
    protocol: ProtocolId,
    way: Way,
}

impl Engine {
    /// Takes over the part of `op`, whose layout has room for `arrival`, if this is the way to read it.
    #[inline]
    pub(super) fn queue_pickup(&mut self, op: OpId, arrival: &Arrival) -> Option<()> {
        let (Body::Plain(_, source), layout) = (&arrival.body, self.ops[op].layout) else {
            return None;
        };
        let (class, length) = (source.class(), source.span.length);
        layout.host_span().filter(|_| class.is_host() && (1..=LONGEST).contains(&length))?;
        let sink = self.class_of(layout.class(), layout.owned);
        let key = self.peers.twin(arrival.origin);
        let session = self.peers.session(key)?;
        let situation = Situation {
            excluded: session.blocked,
            ..Situation::new(class.without(Traits::LENDABLE), sink)
        };
        let table = self.selector.table(&self.resources.config, &session.lanes, situation);
        let protocol = table.select(length)?;
        let (way, Direction::Get) = way_of(protocol)? else { return None };
        if !(session.loans.cover(class) && (way == Way::Mapping || session.lanes.accesses_by_cpu()))
        {
            return None;
        }
        if session.pickups.is_empty() {
            self.tasks.push_back(Task::PickUp(key));
        }
        session.pickups.push_back(Pickup { op, source: *source, protocol, way });
        Some(())
    }

    /// Makes the reads that are queued for one peer.
    pub(super) fn pick_up(&mut self, key: PeerKey) {
        while let Some(session) = self.peers.session(key)
            && let Some(pickup) = session.pickups.pop_front()
        {
            let (Pickup { op, source, way, .. }, more) = (pickup, !session.pickups.is_empty());
            let (span, sink) = (source.span, self.ops[op].layout.start());
            if way == Way::Mapping {
                let mapped = session.imports.locate(&mut session.tally, source.owner, span);
                if let Some(address) = mapped {
                    // SAFETY: the part keeps the sink, which has room, and the import keeps the
                    // mapping, in which the run lies.
                    unsafe { std::ptr::copy(address as *const u8, sink as *mut u8, span.length) };
                }
                self.end_pickup(key, pickup, mapped.is_some());
            } else {
                let [destination, source, length] =
                    [sink, span.address, span.length].map(|it| it as u64);
                let pieces = Pieces::from_buf([Piece { destination, source, length }]);
                let then = move |engine: &mut Self, result: Result<()>| {
                    engine.end_pickup(key, pickup, result.is_ok())
                };
                self.access_in_convoy((key, op), Direction::Get, (pieces, more), then);
            }
        }
    }

    fn end_pickup(&mut self, peer: PeerKey, pickup: Pickup, is_read: bool) {
        let Pickup { op, source, protocol, .. } = pickup;
        let (offer, length) = (source.offer, source.span.length);
        match self.peers.session(peer) {
            Some(session) if is_read && session.loans.cover(source.class()) => {
                session.tally.received(protocol, 1, length);
                self.ops[op].report.protocol = protocol;
                self.post(peer, taken(offer, length, protocol, None));
            }
            _ => {
                let source = source.into_remote();
                self.take(
                    op,
                    Take { peer, offer, source, source_offset: 0, sink_offset: 0, length },
                );
            }
        }
        self.release(op);
    }
}
