//! The initiator's side of puts and gets. With a grant it moves the bytes by itself.
//! Otherwise a put is a message that the target receives into its region, and a get asks the
//! target to send one.

use std::sync::Arc;

use smallvec::SmallVec;
use uct::{Direction, Piece, Span};

use super::grants::Grant;
use super::order::Work;
use super::peer::{Session, State};
use super::{Engine, Envelope, OpId, PeerKey, PeerRef, Started};
use crate::memory::{Class, Gate, Layout, RemoteKey, Targets, Traits, bounded};
use crate::protocols::direct::{self, Move};
use crate::protocols::{ProtocolId, ProtocolSet};
use crate::select::Situation;
use crate::wire::{Channel, Frame, Kind, Remote};
use crate::{Access, Result, Target};

/// A run of shorter copies leaves the worker's lock free often enough for the service thread.
const LONG_ACCESS: usize = 16 << 10;

/// An active message that follows an access.
pub(crate) struct Notification {
    id: u32,
    payload: Vec<u8>,
}

/// A hold on the leases of the regions that an access names.
struct Entered(SmallVec<[Arc<Grant>; 1]>);

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.iter().for_each(|grant| grant.leave());
    }
}

fn right_for(direction: Direction) -> Access {
    if direction == Direction::Put { Access::Write } else { Access::Read }
}

/// Runs `access` on what is granted and on the address of `targets`, if they are one run of host memory that is mapped here.
#[inline]
pub(super) fn through_mapping<T>(
    session: &Session,
    targets: &Targets,
    needed: Access,
    access: impl FnOnce(Access, usize) -> Result<T>,
) -> Option<Result<T>> {
    let (region, span) = targets.single()?;
    let grant = session.grants.get(region)?;
    let mapped = grant.mapped?;
    Some(bounded(span.address, span.length, mapped.length, "region").and_then(|_| {
        grant.enter(needed)?;
        let result = access(grant.access, mapped.address + span.address);
        grant.leave();
        result
    }))
}

impl Engine {
    /// Starts a put from `data`, or a get into it.
    #[inline]
    pub fn access_region(
        &mut self,
        handle: &PeerRef,
        direction: Direction,
        data: (Layout, Gate),
        target: Target<'_>,
    ) -> Result<Started> {
        let (layout, gate) = data;
        let targets = target.check(layout.len(), right_for(direction))?;
        if layout.len() >= LONG_ACCESS {
            self.stay_in_touch();
        }
        let peer = self.peers.live(handle)?;
        if let (State::Open(session), Some(Span { address: local, length }), None, None) =
            (&mut peer.state, layout.host_span(), gate, target.notification())
            && peer.order.is_clear()
            && let Some(result) =
                through_mapping(session, &targets, right_for(direction), |_, remote| {
                    let (source, destination) =
                        if direction == Direction::Put { (local, remote) } else { (remote, local) };
                    let [destination, source] = [destination, source].map(|address| address as u64);
                    let piece = Piece { destination, source, length: length as u64 };
                    // SAFETY: the caller lends the local side, and the lease holds the remote one.
                    unsafe { self.resources.memory.crew.copy(&[piece], length, length) };
                    Ok(())
                })
        {
            result?;
            session.count_access(
                if direction == Direction::Put {
                    ProtocolId::MAPPED_PUT
                } else {
                    ProtocolId::MAPPED_GET
                },
                direction,
                length,
            );
            return Ok(Started::Done(0));
        }
        self.access_in_turn(handle, data, Work::Access(direction, targets), target)
    }

    pub(super) fn access_in_turn(
        &mut self,
        handle: &PeerRef,
        data: (Layout, Gate),
        work: Work,
        target: Target<'_>,
    ) -> Result<Started> {
        let op = self.new_turn(handle, data)?;
        self.ops[op].notification = target
            .notification()
            .map(|(id, payload)| Box::new(Notification { id, payload: payload.to_vec() }));
        self.submit(handle.key, op, work);
        Ok(Started::Running(op))
    }

    pub(super) fn start_access(
        &mut self,
        key: PeerKey,
        op: OpId,
        direction: Direction,
        targets: Targets,
    ) {
        if targets.list().len() == 0 {
            return self.release(op);
        }
        self.attempt_access(key, op, direction, targets, ProtocolSet::all_but_one_sided(direction));
    }

    fn attempt_access(
        &mut self,
        key: PeerKey,
        op: OpId,
        direction: Direction,
        targets: Targets,
        excluded: ProtocolSet,
    ) {
        let layout = self.ops[op].layout;
        let planned = self
            .plan_access(key, layout, direction, &targets, excluded)
            .and_then(|plan| plan.map(|plan| Ok((plan, layout.resolve()?))).transpose());
        let ((protocol, way, remote, entered), local) = match planned {
            Ok(Some(planned)) => planned,
            Ok(None) => return self.emulate_access(key, op, direction, &targets),
            Err(error) => return self.release_with(op, Err(error)),
        };
        let length = layout.len();
        // A NIC refuses only the blocks of a region that has gone, so a list checks them all first.
        let is_list = way == direct::Way::Access && targets.regions().len() > 1;
        let keys: Vec<_> =
            remote.each_key().filter(|_| is_list).map(|(_, key)| key.to_vec()).collect();
        let end = move |engine: &mut Self, result| {
            drop(entered);
            match (engine.peers.open(key), result) {
                (Ok(session), Ok(())) => session.count_access(protocol, direction, length),
                (Ok(session), Err(error)) => {
                    session.fall_back(protocol, &error);
                    return engine.defer(move |engine| {
                        engine.attempt_access(key, op, direction, targets, excluded.with(protocol))
                    });
                }
                (Err(gone), result) => engine.ops.blame(op, result.err().unwrap_or(gone)),
            }
            engine.release(op);
        };
        let run = move |engine: &mut Self, checked: Result<()>| {
            let (local, remote) = ((&local, 0), (&remote, 0));
            let step = Move { peer: key, op, way, direction, local, remote, length };
            if checked.is_ok() { step.run(engine, end) } else { end(engine, checked) }
        };
        if keys.is_empty() { run(self, Ok(())) } else { self.check_keys((key, op), keys, run) }
    }

    /// Picks a protocol that needs nothing of the target, if there is one, and holds the leases.
    fn plan_access(
        &mut self,
        key: PeerKey,
        layout: Layout,
        direction: Direction,
        targets: &Targets,
        excluded: ProtocolSet,
    ) -> Result<Option<(ProtocolId, direct::Way, Remote, Entered)>> {
        let own = self.class_of(layout.class(), false);
        let session = self.peers.open(key)?;
        let grants: Option<SmallVec<[&Arc<Grant>; 1]>> =
            targets.regions().into_iter().map(|region| session.grants.get(region)).collect();
        let Some(grants) = grants else { return Ok(None) };
        let Some(class) = grants.iter().map(|grant| grant.remote.class).reduce(Class::and) else {
            return Ok(None);
        };
        let unfit = |of: Class| of.memory_type != class.memory_type || of.has(Traits::ASYNC_MEMOPS);
        if grants.iter().any(|grant| unfit(grant.remote.class)) {
            return Ok(None);
        }
        // Only a key that may be read can be checked. Otherwise the owner checks the list.
        let is_blind =
            |grant: &&Arc<Grant>| grant.access == Access::Write && !grant.remote.keys.is_empty();
        if grants.len() > 1 && grants.iter().any(is_blind) {
            return Ok(None);
        }
        let (source, sink) = if direction == Direction::Put { (own, class) } else { (class, own) };
        let situation = Situation {
            one_sided: true,
            excluded: excluded.and(session.blocked),
            ..Situation::new(source, sink)
        };
        let protocol = self
            .selector
            .table(&self.resources.config, &session.lanes, situation)
            .select(layout.len());
        let Some((protocol, (way, _))) =
            protocol.and_then(|protocol| Some((protocol, direct::way_of(protocol)?)))
        else {
            return Ok(None);
        };

        let list = targets.list().resolve(|region| {
            session.grants.get(region).map(|grant| &grant.remote.list).ok_or_else(RemoteKey::dead)
        })?;
        let keys = grants.iter().flat_map(|grant| grant.remote.keys.iter().copied()).collect();
        let mut entered = Entered(SmallVec::new());
        for grant in grants {
            grant.enter(right_for(direction))?;
            entered.0.push(Arc::clone(grant));
        }
        Ok(Some((protocol, way, Remote { class, gpu: 0, list, keys }, entered)))
    }

    fn emulate_access(&mut self, key: PeerKey, op: OpId, direction: Direction, targets: &Targets) {
        let blocks = targets.list().as_bytes();
        if direction == Direction::Put {
            return self.start_send(key, op, &Envelope::new(Channel::Put, 0, blocks));
        }
        self.ops[op].awaits_reply = true;
        match self.peers.open(key).map(|session| session.await_answer(op)) {
            Ok(cookie) => self.post(key, Frame::new(Kind::Get, cookie).with(blocks)),
            Err(error) => self.release_with(op, Err(error)),
        }
    }

    /// Sends the notification of `access`, which has succeeded, and then ends it.
    pub(super) fn notify(
        &mut self,
        key: PeerKey,
        access: OpId,
        Notification { id, payload }: Notification,
    ) {
        // The message may wait for a receive, which must not hold up other accesses.
        if let Some(mut track) = self.ops[access].track {
            self.stop_asking(&mut track);
            self.ops[access].track = Some(track);
        }
        let layout = Layout::heap(payload.as_ptr() as usize, payload.len());
        let op = self
            .ops
            .internal(layout, payload, move |engine, result| engine.release_with(access, result));
        self.start_send(key, op, &Envelope::new(Channel::Active, id.into(), &[]));
    }
}

impl Session {
    #[inline]
    fn count_access(&mut self, protocol: ProtocolId, direction: Direction, length: usize) {
        match direction {
            Direction::Put => self.tally.sent(protocol, 1, length),
            Direction::Get => self.tally.received(protocol, 1, length),
        }
    }
}
