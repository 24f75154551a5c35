//! Keeps a receive from getting past a message that was lost, and a read past bytes that were.
//!
//! A rendezvous can fail long after it was matched, when later messages have arrived whole. So the
//! receives of one tag on one connection end in the order in which they were matched, and so do the
//! reads of one stream. If one's bytes are lost, those behind it fail too.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::receive::filter;
use super::{Arrival, Engine, OpId, PeerKey, PeerRef, Queue, Stage};
use crate::ErrorKind;
use crate::matching::Tags;

/// What a run of receives on one connection has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sequence {
    Messages(Queue, u64),
    Stream,
}

/// An operation's place in a sequence.
pub(crate) struct Member {
    origin: PeerKey,
    sequence: Sequence,
    /// The next one, of which this holds a part.
    successor: Option<OpId>,
    /// For a read, its endpoint, which remembers a loss.
    endpoint: Option<PeerRef>,
}

#[derive(Default)]
pub(super) struct Sequences {
    /// The last member of each sequence that has any.
    last: FxHashMap<(PeerKey, Sequence), OpId>,
    /// The messages that were dropped last, so that many receives which fail alike search once.
    dropped: Option<(PeerKey, Queue, Tags)>,
}

impl Sequences {
    /// Whether a receive that was matched now would have to wait for an earlier one.
    #[inline(always)]
    pub fn is_busy(&self, origin: PeerKey, sequence: Sequence) -> bool {
        !self.last.is_empty() && self.last.contains_key(&(origin, sequence))
    }
}

impl Engine {
    /// Has `op` end no earlier than the last member of a sequence, unless it is one already.
    pub(super) fn join_sequence(
        &mut self,
        op: OpId,
        (origin, sequence): (PeerKey, Sequence),
        endpoint: Option<&PeerRef>,
    ) {
        if self.ops[op].member.is_some() {
            return;
        }
        let member = Member { origin, sequence, successor: None, endpoint: endpoint.cloned() };
        self.ops[op].member = Some(member);
        if let Some(last) = self.sequences.last.insert((origin, sequence), op)
            && let Some(predecessor) = &mut self.ops[last].member
        {
            predecessor.successor = Some(op);
            self.ops.hold(op);
        }
    }

    /// Puts a tagged receive that has just matched an eager message behind those still under way.
    #[inline(always)]
    pub(super) fn follow_sequence(&mut self, op: OpId, origin: PeerKey, tag: u64) {
        let sequence = Sequence::Messages(Queue::Tagged, tag);
        if self.sequences.is_busy(origin, sequence) {
            self.ops[op].stage = Stage::Moving;
            self.join_sequence(op, (origin, sequence), None);
        }
    }

    /// As [`Engine::follow_sequence`], for a receive or a claim that has just matched any message.
    pub(super) fn on_matched(&mut self, op: OpId, queue: Queue, arrival: &Arrival) {
        let (receive, origin) = (&self.ops[op], arrival.origin);
        if receive.claims {
            self.on_claimed(queue, receive.tags, arrival);
        } else if receive.gated && receive.gate_is_named {
            // The work that it was told to wait for could in turn wait for a later receive.
            self.watch_for_loss(op, arrival);
        } else if arrival.offer().is_some() {
            self.join_sequence(op, (origin, Sequence::Messages(queue, arrival.tag)), None);
        } else {
            self.follow_sequence(op, origin, arrival.tag);
        }
    }

    /// A claim of a message that is lost already succeeds, but is the last of its kind.
    pub(super) fn on_claimed(&mut self, queue: Queue, tags: Tags, arrival: &Arrival) {
        if arrival.offer().is_some() && self.has_ended(arrival.origin) {
            self.drop_followers(arrival.origin, queue, tags);
        }
    }

    /// For a receive whose turn the application decides: it holds up no other, but its loss counts.
    pub(super) fn watch_for_loss(&mut self, op: OpId, arrival: &Arrival) {
        if let Some(queue) = arrival.announced_in() {
            let (origin, sequence) = (arrival.origin, Sequence::Messages(queue, arrival.tag));
            let member = Member { origin, sequence, successor: None, endpoint: None };
            self.ops[op].member = Some(member);
        }
    }

    /// Lets the next member end, now that the outcome of `op` is known.
    #[inline(never)]
    pub(super) fn leave_sequence(&mut self, op: OpId) {
        let Some(member) = self.ops[op].member.take() else { return };
        if self.ops[op].error.is_some() {
            self.on_failed(op, &member);
        }
        let Member { origin, sequence, successor, .. } = member;
        let Some(next) = successor else {
            if let Entry::Occupied(last) = self.sequences.last.entry((origin, sequence))
                && *last.get() == op
            {
                last.remove();
            }
            return;
        };
        if self.ops[next].has_other_parts() {
            self.release(next);
        } else {
            // It ends with this, and so may a million behind it: too many for the stack.
            self.defer(move |engine| engine.release(next));
        }
    }

    /// Passes the error of `op` on to all that is behind it, if its bytes are lost.
    #[cold]
    fn on_failed(&mut self, op: OpId, member: &Member) {
        let Some(error) = self.ops[op].error.clone() else { return };
        match (member.sequence, &member.endpoint) {
            (_, Some(endpoint)) => self.break_stream(endpoint, &error),
            (Sequence::Messages(queue, _), None)
                if error.kind() != ErrorKind::Truncated && self.has_ended(member.origin) =>
            {
                self.drop_followers(member.origin, queue, self.ops[op].tags)
            }
            // While its connection lasts, a message that fails is not lost unseen: its sender is told.
            _ => return,
        }
        if let Some(next) = member.successor {
            self.ops[next].error = Some(error);
        }
    }

    fn has_ended(&mut self, origin: PeerKey) -> bool {
        self.peers.session(self.peers.twin(origin)).is_none()
    }

    /// Drops the messages of an ended connection that a receive of `tags` would get next.
    #[cold]
    fn drop_followers(&mut self, origin: PeerKey, queue: Queue, tags: Tags) {
        if self.sequences.dropped.replace((origin, queue, tags)) != Some((origin, queue, tags)) {
            for follower in self.matcher(queue).take_messages(filter(tags, Some(origin))) {
                self.left_queue(&follower);
            }
        }
    }
}
