//! The initiator's side of atomics: by its own CPU through a mapping, by the target's CPU, or, for
//! a region that chose it, by the target's NIC.

use std::sync::Arc;

use uct::{Capabilities, RemoteAtomic};

use super::grants::Grant;
use super::one_sided::through_mapping;
use super::order::Work;
use super::peer::{Session, State};
use super::{Engine, OpId, PeerKey, PeerRef, Started};
use crate::atomic::{self, Atomic, Word};
use crate::memory::{Layout, RemoteKey, Targets};
use crate::protocols::ProtocolId;
use crate::wire::{Frame, Kind, heads};
use crate::{Access, Error, ErrorKind, Result, Target};

/// An atomic on its way through a NIC, which knows only add and compare-and-swap of 8 bytes.
struct ByNic {
    atomic: heads::Atomic,
    grant: Arc<Grant>,
    owner: u64,
    /// The aligned 8 bytes that hold the word, and the word's first bit in them.
    address: u64,
    shift: u32,
}

impl Engine {
    /// Starts an atomic operation. Its word is what the memory held before.
    #[inline]
    pub fn atomic<T: Word>(
        &mut self,
        handle: &PeerRef,
        atomic: Atomic<T>,
        target: Target<'_>,
    ) -> Result<Started> {
        let targets = target.check(size_of::<T>(), Access::ReadWrite)?;
        let (region, span) = targets
            .single()
            .ok_or_else(|| Error::invalid("an atomic operation needs one word of one region"))?;
        if !targets.class().is_host() {
            return Err(atomic::needs_host_memory());
        }
        let (atomic, peer) = (atomic.encode(region, span.address), self.peers.live(handle)?);
        if let (State::Open(session), None) = (&mut peer.state, target.notification())
            && peer.order.is_clear()
            && let Some(fetched) = session.atomic_through_mapping(&atomic, &targets)
        {
            return Ok(Started::Done(fetched?));
        }
        self.access_in_turn(handle, (Layout::EMPTY, None), Work::Atomic(atomic, targets), target)
    }

    pub(super) fn start_atomic(
        &mut self,
        key: PeerKey,
        op: OpId,
        atomic: &heads::Atomic,
        targets: &Targets,
    ) {
        let session = match self.peers.open(key) {
            Ok(session) => session,
            Err(error) => return self.release_with(op, Err(error)),
        };
        if let Some(fetched) = session.atomic_through_mapping(atomic, targets) {
            return self.end_atomic(op, fetched);
        }
        let has_nic =
            session.lanes.access().is_ok_and(|lane| lane.attributes().can(Capabilities::ATOMICS));
        if let Some(grant) = session
            .grants
            .get(atomic.region)
            .filter(|grant| has_nic && grant.access == Access::NicAtomics)
        {
            let by_nic = ByNic::new(*atomic, grant);
            session.tally.sent(ProtocolId::ZERO_COPY_PUT, 1, atomic.width as usize);
            return match by_nic {
                Ok(by_nic) => self.try_by_nic(key, op, by_nic, atomic.expected),
                Err(error) => self.release_with(op, Err(error)),
            };
        }
        session.tally.sent(ProtocolId::EAGER, 1, atomic.width as usize);
        let cookie = session.await_answer(op);
        self.post(key, Frame::new(Kind::Atomic, cookie).with(atomic));
    }

    /// Adds, or swaps in the result on the guess that the 8 bytes hold `guess`, until one is right.
    fn try_by_nic(&mut self, key: PeerKey, op: OpId, by_nic: ByNic, guess: u64) {
        let ByNic { atomic, address, shift, .. } = by_nic;
        let mask = u64::MAX >> (64 - 8 * atomic.width) << shift;
        let adds = atomic::is_add(&atomic) && mask == u64::MAX;
        let updated =
            guess & !mask | atomic::result(&atomic, (guess & mask) >> shift) << shift & mask;
        let remote = RemoteAtomic {
            address,
            operand: if adds { atomic.operand } else { updated },
            expected: guess,
            compare: !adds,
        };
        let grant = Arc::clone(&by_nic.grant);
        self.transport_atomic(
            key,
            op,
            remote,
            grant.remote.key(by_nic.owner).unwrap_or_default(),
            move |engine, held| match held {
                Ok(held) if !adds && held != guess => {
                    engine.defer(move |engine| engine.try_by_nic(key, op, by_nic, held))
                }
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    engine.release_with(op, Err(RemoteKey::dead()))
                }
                held => engine.end_atomic(op, held.map(|held| (held & mask) >> shift)),
            },
        );
    }

    fn end_atomic(&mut self, op: OpId, fetched: Result<u64>) {
        let result = fetched.map(|fetched| self.ops[op].report.word = fetched);
        self.release_with(op, result);
    }
}

impl ByNic {
    fn new(atomic: heads::Atomic, grant: &Arc<Grant>) -> Result<Self> {
        let region = grant.remote.list.single_run().ok_or_else(atomic::needs_host_memory)?;
        let word = region.span.address
            + crate::memory::bounded(
                atomic.offset,
                atomic.width as usize,
                region.span.length,
                "region",
            )?
            .start;
        let address = word & !7;
        if !word.is_multiple_of(atomic.width as usize)
            || address < region.span.address
            || region.span.range().end - address < 8
        {
            return Err(Error::invalid(format!(
                "a NIC's atomic at offset {} is not within 8 aligned bytes of the region",
                atomic.offset
            )));
        }
        Ok(Self {
            atomic,
            grant: Arc::clone(grant),
            owner: region.owner,
            address: address as u64,
            shift: 8 * (word - address) as u32,
        })
    }
}

impl Session {
    #[inline]
    fn atomic_through_mapping(
        &mut self,
        atomic: &heads::Atomic,
        targets: &Targets,
    ) -> Option<Result<u64>> {
        let fetched = through_mapping(self, targets, Access::ReadWrite, |granted, address| {
            granted.check_cpu_atomics()?;
            // SAFETY: the lease holds the word, which lies within the region.
            unsafe { atomic::apply(atomic, address) }
        })?;
        Some(fetched.inspect(|_| self.tally.sent(ProtocolId::MAPPED_PUT, 1, atomic.width as usize)))
    }
}
