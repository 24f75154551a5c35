//! The sender's half of staging: copies a source into pinned buffers, piece by piece, and hands
//! each on while the next are being filled.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::{Engine, PeerKey, Supply};
use crate::memory::{CopyJob, Slot};
use crate::{Error, Result};

/// The staging buffers that one peer can hold up.
pub(super) const DEPTH: usize = 8;
/// A shorter piece would cost more to start than it gains in overlap.
const SHORTEST_PIECE: usize = 512 << 10;

/// Passes on a filled buffer. It stays in use until [`free`] is called with its number.
pub(super) type HandOn = fn(&mut Engine, &Piece) -> Result<()>;

/// Bytes of one supply, in a staging buffer.
pub(super) struct Piece {
    pub peer: PeerKey,
    pub intake: u64,
    pub number: u64,
    pub runs: crate::memory::Runs,
    hand_on: HandOn,
}

/// One peer's staged supplies, served in order.
#[derive(Default)]
pub(crate) struct Pipeline {
    /// Each with the length of its pieces.
    supplies: VecDeque<(Supply, usize, HandOn)>,
    /// Oldest first, with the result of each copy that has ended. Copies may end in any order, but
    /// the receiver needs the pieces in order.
    filling: VecDeque<(Piece, Option<Result<()>>)>,
    /// The buffers that are filled and not yet free.
    filled: FxHashMap<u64, Slot>,
    /// Those of them that the peer reads by itself, and gives back. The others a transport is sending.
    pub(super) lent: FxHashSet<u64>,
    in_use: usize,
    next_number: u64,
}

impl Pipeline {
    /// The supplies that are not fully staged.
    pub fn waiting(&self) -> usize {
        self.supplies.len()
    }

    /// Gives up the supplies that are not fully staged, and the buffers that the peer may be reading.
    pub fn dismantle(self) -> (impl Iterator<Item = Supply>, Vec<Slot>) {
        (self.supplies.into_iter().map(|(supply, ..)| supply), self.filled.into_values().collect())
    }
}

pub(super) fn submit(engine: &mut Engine, supply: Supply, hand_on: HandOn) {
    let most = supply.piece.min(engine.config().fragment(supply.source.class.memory_type));
    let piece =
        supply.range.len().div_ceil(DEPTH).next_multiple_of(4096).max(SHORTEST_PIECE).min(most);
    let peer = supply.peer;
    match engine.peers.open(peer) {
        Ok(session) => session.pipeline.supplies.push_back((supply, piece, hand_on)),
        Err(error) => return engine.end_supply(&supply, Err(error)),
    }
    fill_next(engine, peer);
}

/// Starts filling one buffer, if one is allowed, and comes back for the next.
fn fill_next(engine: &mut Engine, peer: PeerKey) {
    let Ok(session) = engine.peers.open(peer) else { return };
    let pipeline = &mut session.pipeline;
    let Some((mut supply, piece, hand_on)) =
        pipeline.supplies.pop_front_if(|_| pipeline.in_use < DEPTH)
    else {
        return;
    };
    engine.defer(move |engine| fill_next(engine, peer));

    let slot = match engine.staging_buffer(supply.source.class) {
        Ok(slot) => slot,
        Err(error) => return engine.end_supply(&supply, Err(error)),
    };
    let (offset, length) = (supply.range.start, piece.min(supply.range.len()));
    supply.range.start += length;
    let (source, op, runs) = (std::sync::Arc::clone(&supply.source), supply.op, slot.runs(length));

    let Ok(session) = engine.peers.open(peer) else { return };
    let pipeline = &mut session.pipeline;
    let number = pipeline.next_number;
    pipeline.next_number += 1;
    pipeline.in_use += 1;
    pipeline.filling.push_back((
        Piece { peer, intake: supply.intake, number, runs: runs.clone(), hand_on },
        None,
    ));
    let finished = match supply.range.is_empty() {
        true => Some(supply),
        false => {
            pipeline.supplies.push_front((supply, piece, hand_on));
            None
        }
    };

    let job = CopyJob { destination: (&runs, 0), source: (&source, offset), length };
    engine.copy(peer, op, job, move |engine, result| filled(engine, peer, number, slot, result));
    if let Some(supply) = finished {
        engine.end_supply(&supply, Ok(()));
    }
}

fn filled(engine: &mut Engine, peer: PeerKey, number: u64, slot: Slot, result: Result<()>) {
    let Ok(session) = engine.peers.open(peer) else { return };
    session.pipeline.filled.insert(number, slot);
    if let Some((_, outcome)) =
        session.pipeline.filling.iter_mut().find(|(piece, _)| piece.number == number)
    {
        *outcome = Some(result);
    }
    while let Ok(session) = engine.peers.open(peer)
        && let Some((piece, Some(outcome))) =
            session.pipeline.filling.pop_front_if(|(_, outcome)| outcome.is_some())
    {
        // After this report the receiver ignores the intake's other pieces.
        if let Err(error) = outcome.and_then(|()| (piece.hand_on)(engine, &piece)) {
            engine.report_supply(peer, piece.intake, Some(&error));
            free(engine, peer, piece.number);
        }
    }
}

/// Takes back a staging buffer that the peer has emptied.
pub(crate) fn on_unstaged(engine: &mut Engine, peer: PeerKey, number: u64) -> Result<()> {
    if !engine.peers.open(peer)?.pipeline.lent.remove(&number) {
        return Err(Error::violation("it freed a staging buffer that it did not hold"));
    }
    free(engine, peer, number);
    Ok(())
}

/// Takes a staging buffer that was handed on back into use.
pub(super) fn free(engine: &mut Engine, peer: PeerKey, number: u64) {
    let Ok(session) = engine.peers.open(peer) else { return };
    let pipeline = &mut session.pipeline;
    pipeline.in_use -= usize::from(pipeline.filled.remove(&number).is_some());
    if !pipeline.supplies.is_empty() {
        engine.defer(move |engine| fill_next(engine, peer));
    }
}
