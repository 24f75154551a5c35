//! Protocols that send the bytes down the message lane, once the receiver has asked for them: as
//! bulk payloads straight between the buffers, or copied in messages. Device memory is staged at
//! either end, overlapping with the wire. They need nothing else, so one of them always serves.

use std::sync::Arc;

use ucs::volatile::VolatileSlice;
use uct::{Capabilities, Span};

use super::Protocol;
use super::pipeline::{self, Piece};
use crate::config::Scheme;
use crate::engine::{Engine, IntakeId, Outgoing, PeerKey, Supply, Then};
use crate::memory::{CopyJob, Runs, Slot};
use crate::select::{Estimate, Inputs};
use crate::{Error, Result};

/// The longest bulk payload. Other frames, keepalives among them, get their turn in between.
const LONGEST_BULK: usize = 8 << 20;
/// The most pieces of one supply that are queued at a time, since the peer chooses their length.
pub(crate) const BATCH: usize = 16;

pub(super) static WIRE_STAGING: Protocol = Protocol {
    name: "wire staging",
    scheme: Scheme::Staging,
    estimate: |inputs| {
        if inputs.situation.on_host() {
            return Err("host memory needs no staging".into());
        }
        if inputs.lanes.message().can(Capabilities::FORBID_STAGING) {
            return Err(format!("the settings of {} forbid staging", inputs.lanes.message.name()));
        }
        Ok(inputs
            .with_device_copies(
                bulk(inputs).unwrap_or_else(|_| copied(inputs)),
                Estimate::alongside,
            )
            .delayed(inputs.negotiation(2)))
    },
    start,
    serve: Some(|engine, supply| serve(engine, supply, true)),
};

pub(super) static ZERO_COPY_STREAM: Protocol = Protocol {
    name: "zero-copy stream",
    scheme: Scheme::Put,
    estimate: |inputs| on_host(inputs).and_then(|()| inputs.zero_copy(bulk(inputs)?)),
    start,
    serve: Some(|engine, supply| serve(engine, supply, true)),
};

pub(super) static COPIED_STREAM: Protocol = Protocol {
    name: "copied stream",
    scheme: Scheme::Fragments,
    estimate: |inputs| on_host(inputs).map(|()| copied(inputs)),
    start,
    serve: Some(|engine, supply| serve(engine, supply, false)),
};

fn on_host(inputs: &Inputs<'_>) -> Result<(), String> {
    if inputs.situation.on_host() { Ok(()) } else { Err("it reaches only host memory".into()) }
}

fn bulk(inputs: &Inputs<'_>) -> Result<Estimate, String> {
    let lane = &inputs.lanes.message;
    if !lane.attributes().can(Capabilities::BULK) {
        return Err(format!("{} copies what it carries", lane.name()));
    }
    Ok(Estimate::new(lane.attributes().access, lane.name()).delayed(inputs.negotiation(2)))
}

fn copied(inputs: &Inputs<'_>) -> Estimate {
    Estimate::new(inputs.lanes.message().message, inputs.lanes.message.name())
        .delayed(inputs.negotiation(3))
}

fn start(engine: &mut Engine, id: IntakeId) -> Result<()> {
    let sink = engine.intake(id)?.sink.class;
    let piece =
        if sink.is_host() { LONGEST_BULK } else { engine.config().fragment(sink.memory_type) };
    engine.fetch(id, piece, None)
}

fn serve(engine: &mut Engine, mut supply: Supply, bulk: bool) {
    if !supply.source.class.is_host() {
        return pipeline::submit(engine, supply, hand_on);
    }
    let (peer, op, intake) = (supply.peer, supply.op, supply.intake);
    let volatile = engine.ops[op].layout.is_volatile();
    for queued in 1..=BATCH {
        let start = supply.range.start;
        supply.range.start += supply.piece.min(supply.range.len());
        let (source, range) = (Arc::clone(&supply.source), start..supply.range.start);
        if queued < BATCH && !supply.range.is_empty() {
            engine.ops.hold(op);
            engine.enqueue(
                peer,
                Outgoing::data(intake, source, range, bulk, Then::Op(op)).volatile(volatile),
            );
            continue;
        }
        // The last piece takes over the supply's part.
        let then = match supply.range.is_empty() {
            true => Then::Op(op),
            false => Then::call(move |engine, result| match result {
                Ok(()) => serve(engine, supply, bulk),
                failed => engine.release_with(op, failed),
            }),
        };
        return engine
            .enqueue(peer, Outgoing::data(intake, source, range, bulk, then).volatile(volatile));
    }
}

fn hand_on(engine: &mut Engine, piece: &Piece) -> Result<()> {
    let (peer, number, runs) = (piece.peer, piece.number, Arc::new(piece.runs.clone()));
    // The pipeline keeps the buffer until then, or hands it to the connection's remnant.
    let then = Then::call(move |engine, _| pipeline::free(engine, peer, number));
    engine.enqueue(peer, Outgoing::data(piece.intake, runs, 0..piece.runs.len(), true, then));
    Ok(())
}

/// Bytes on their way to a device, gathered in a staging buffer.
pub(crate) struct Gathered {
    slot: Slot,
    /// Where they go in the sink.
    offset: usize,
    length: usize,
}

/// The receiver's part, for bytes that came in a message.
pub(crate) fn on_data(
    engine: &mut Engine,
    peer: PeerKey,
    intake: u64,
    mut bytes: VolatileSlice<'_>,
) -> Result<()> {
    let id = IntakeId::from_wire(peer, intake);
    // An intake that has moved on to another protocol ignores what is still under way.
    while let Ok(intake) = engine.intake(id)
        && !bytes.is_empty()
    {
        if intake.sink.class.is_host() {
            let offset = intake.advance(bytes.len())?;
            let source = Runs::heap(Span { address: bytes.as_ptr() as usize, length: bytes.len() });
            // SAFETY: the intake holds its operation, and `advance` keeps the bytes within the sink.
            unsafe {
                CopyJob {
                    destination: (&intake.sink, offset),
                    source: (&source, 0),
                    length: bytes.len(),
                }
                .on_host()
            };
            engine.landed(id, bytes.len(), Ok(()));
            break;
        }
        let (class, next, gathered) =
            (intake.sink.class, intake.advance(0)?, intake.gathered.take());
        let mut gathered = match gathered.map_or_else(
            || engine.staging_buffer(class).map(|slot| Gathered { slot, offset: next, length: 0 }),
            Ok,
        ) {
            Ok(gathered) => gathered,
            Err(error) => {
                engine.landed(id, 0, Err(error));
                break;
            }
        };
        let buffer = gathered.slot.span();
        let room = buffer.length - gathered.length;
        let (now, later) = bytes.split_at(room).unwrap_or((bytes, [][..].into()));
        // SAFETY: the slot is ours alone, and has room for these bytes.
        unsafe { now.copy_to((buffer.address + gathered.length) as *mut u8) };
        gathered.length += now.len();
        bytes = later;

        let intake = engine.intake(id)?;
        intake.advance(now.len())?;
        if gathered.length == buffer.length || intake.has_all() {
            engine.defer(move |engine| upload(engine, id, gathered));
        } else {
            intake.gathered = Some(gathered);
        }
    }
    Ok(())
}

/// The receiver's part, for a bulk payload: fills `spans` with where it goes, and says what follows.
pub(crate) fn place(
    engine: &mut Engine,
    peer: PeerKey,
    intake: u64,
    length: usize,
    spans: &mut Vec<Span>,
) -> Result<Option<Then>> {
    let id = IntakeId::from_wire(peer, intake);
    let Ok(intake) = engine.intake(id) else { return Ok(None) };
    if intake.gathered.is_some() {
        return Err(Error::violation("bulk data amid copied data"));
    }
    let (offset, op, class) = (intake.advance(length)?, intake.op, intake.sink.class);
    if class.is_host() {
        spans.extend(intake.sink.list.spans(offset..offset + length));
        engine.ops.hold(op);
        return Ok(Some(Then::call(move |engine, result| {
            engine.landed(id, length, result);
            engine.release(op);
        })));
    }
    match engine.staging_buffer(class) {
        Ok(slot) if slot.span().length < length => {
            Err(Error::violation("a piece longer than was asked for"))
        }
        Ok(slot) => {
            spans.push(Span { length, ..slot.span() });
            Ok(Some(Then::call(move |engine, result| match result {
                Ok(()) => upload(engine, id, Gathered { slot, offset, length }),
                Err(error) => engine.landed(id, length, Err(error)),
            })))
        }
        Err(error) => {
            engine.landed(id, 0, Err(error));
            Ok(None)
        }
    }
}

fn upload(engine: &mut Engine, id: IntakeId, Gathered { slot, offset, length }: Gathered) {
    let Ok(intake) = engine.intake(id) else { return };
    let (op, sink, staged) = (intake.op, Arc::clone(&intake.sink), slot.runs(length));
    let job = CopyJob { destination: (&sink, offset), source: (&staged, 0), length };
    engine.copy(id.peer, op, job, move |engine, result| {
        drop(slot);
        engine.landed(id, length, result);
    });
}
