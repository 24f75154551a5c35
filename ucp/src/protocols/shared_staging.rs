//! Staging on one host: the sender fills buffers that both sides have mapped and pinned, and the
//! receiver empties them. Download and upload overlap, and no CPU copies GPU bytes.

use std::sync::Arc;

use uct::{Cost, Direction};

use super::Protocol;
use super::direct::{Move, Way};
use super::pipeline::{self, Piece};
use crate::config::Scheme;
use crate::engine::{Engine, IntakeId, PeerKey};
use crate::memory::{Class, Traits};
use crate::select::{Estimate, Inputs, MEMCPY};
use crate::wire::{Frame, Header, Kind, Reader, Remote};
use crate::{Error, ErrorKind, Result};

pub(super) static SHARED_STAGING: Protocol = Protocol {
    name: "shared staging",
    scheme: Scheme::Staging,
    estimate,
    start: |engine, intake| engine.fetch(intake, usize::MAX, None),
    serve: Some(|engine, supply| pipeline::submit(engine, supply, hand_on)),
};

fn estimate(inputs: &Inputs<'_>) -> Result<Estimate, String> {
    if inputs.situation.on_host() {
        return Err("host memory needs no staging".into());
    }
    let mapper = inputs.lanes.mapper(Class::LIBRARY)?;
    let on_cpu = inputs.situation.source.is_host() || inputs.situation.sink.is_host();
    // Filling and draining the pipeline costs about one piece in its depth.
    let mut estimate = inputs.with_device_copies(
        Estimate::new(if on_cpu { MEMCPY } else { Cost::FREE }, mapper.name()),
        Estimate::alongside,
    );
    estimate.cost.bandwidth *= 1.0 - 1.0 / pipeline::DEPTH as f64;
    Ok(estimate.delayed(inputs.negotiation(4)))
}

fn hand_on(engine: &mut Engine, piece: &Piece) -> Result<()> {
    // The receiver names the protocol, and may name one that is not open to it.
    let mapper = engine.peers.open(piece.peer)?.lanes.mapper(Class::LIBRARY);
    mapper.map_err(|reason| Error::new(ErrorKind::Unsupported, reason))?;
    let buffer = engine.share(piece.peer, &piece.runs, 0..piece.runs.len())?;
    if !buffer.class.has(Traits::EXPORTABLE) {
        return Err(Error::new(
            ErrorKind::Failed,
            "a staging buffer cannot be shared with the peer",
        ));
    }
    engine.peers.open(piece.peer)?.pipeline.lent.insert(piece.number);
    engine.post(
        piece.peer,
        buffer.append_to(Frame::new(Kind::Staged, piece.intake).with(&piece.number)),
    );
    Ok(())
}

/// The receiver's part: copies a filled buffer out, and gives it back.
pub(crate) fn on_staged(
    engine: &mut Engine,
    peer: PeerKey,
    header: &Header,
    mut body: Reader<'_>,
) -> Result<()> {
    let (id, number, buffer) =
        (IntakeId::from_wire(peer, header.word), body.value::<u64>()?, Remote::read(body)?);
    let length = buffer.list.len();
    let Ok(intake) = engine.intake(id) else {
        // It has moved on to another protocol.
        engine.post(peer, Frame::new(Kind::Unstaged, number));
        return Ok(());
    };
    let offset = intake.advance(length)?;
    engine.defer(move |engine| {
        let done = move |engine: &mut Engine, result: Result<()>| {
            engine.post(peer, Frame::new(Kind::Unstaged, number));
            engine.landed(id, length, result);
        };
        match engine.intake(id).map(|intake| (intake.op, Arc::clone(&intake.sink))) {
            Ok((op, sink)) => {
                let (way, direction) = (Way::Mapping, Direction::Get);
                Move {
                    peer,
                    op,
                    way,
                    direction,
                    local: (&sink, offset),
                    remote: (&buffer, 0),
                    length,
                }
                .run(engine, done);
            }
            Err(error) => done(engine, Err(error)),
        }
    });
    Ok(())
}
