//! Protocols in which one side moves the bytes straight from source to sink: through a mapping of
//! the other's memory, or with a transport's put and get. One-sided operations use them too.

use std::sync::Arc;

use uct::{Capabilities, Direction};

use super::{Protocol, ProtocolId};
use crate::config::Scheme;
use crate::engine::{Engine, IntakeId, OpId, PeerKey, Supply};
use crate::memory::{Class, CopyJob, Runs, Traits};
use crate::select::{Estimate, Inputs, MEMCPY, Side};
use crate::wire::Remote;
use crate::{Error, Result};

/// How one side reaches the other's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Mapping,
    Access,
}

pub(super) static MAPPED_GET: Protocol = Protocol {
    name: "mapped get",
    scheme: Scheme::Get,
    estimate: |inputs| estimate(inputs, Way::Mapping, Side::Receiver),
    start: |engine, intake| get(engine, intake, Way::Mapping),
    serve: None,
};

pub(super) static MAPPED_PUT: Protocol = Protocol {
    name: "mapped put",
    scheme: Scheme::Put,
    estimate: |inputs| estimate(inputs, Way::Mapping, Side::Sender),
    start: Engine::lend_sink,
    serve: Some(|engine, supply| put(engine, supply, Way::Mapping)),
};

pub(super) static ZERO_COPY_GET: Protocol = Protocol {
    name: "zero-copy get",
    scheme: Scheme::Get,
    estimate: |inputs| estimate(inputs, Way::Access, Side::Receiver),
    start: |engine, intake| get(engine, intake, Way::Access),
    serve: None,
};

pub(super) static ZERO_COPY_PUT: Protocol = Protocol {
    name: "zero-copy put",
    scheme: Scheme::Put,
    estimate: |inputs| estimate(inputs, Way::Access, Side::Sender),
    start: Engine::lend_sink,
    serve: Some(|engine, supply| put(engine, supply, Way::Access)),
};

/// How protocol `id` reaches the peer and which way it copies, if it is one of these.
#[inline]
pub(crate) fn way_of(id: ProtocolId) -> Option<(Way, Direction)> {
    match id {
        ProtocolId::MAPPED_GET => Some((Way::Mapping, Direction::Get)),
        ProtocolId::MAPPED_PUT => Some((Way::Mapping, Direction::Put)),
        ProtocolId::ZERO_COPY_GET => Some((Way::Access, Direction::Get)),
        ProtocolId::ZERO_COPY_PUT => Some((Way::Access, Direction::Put)),
        _ => None,
    }
}

/// The cost of `actor` moving the bytes.
pub(super) fn estimate(inputs: &Inputs<'_>, way: Way, actor: Side) -> Result<Estimate, String> {
    let (own, other) = inputs.situation.seen_from(actor);
    let copy = match way {
        Way::Mapping => mapped_copy(inputs, actor, own, other)?,
        Way::Access => access(inputs, actor, own, other)?,
    };
    if inputs.situation.one_sided {
        if way == Way::Mapping || inputs.lanes.registrar(other).is_none() {
            inputs.lanes.leases().map_err(|reason| {
                format!("a key can be revoked only through shared memory: {reason}")
            })?;
        }
    } else if actor == Side::Sender && !other.has(Traits::LENDABLE) {
        return Err(
            "a blocking receive only borrows its buffer, so the peer may not write it".into()
        );
    }
    let is_pickup = inputs.situation.on_host()
        && !inputs.situation.one_sided
        && (way == Way::Mapping || inputs.lanes.accesses_by_cpu());
    Ok(copy.delayed(match actor {
        Side::Receiver if is_pickup => inputs.pickup(),
        Side::Receiver => inputs.negotiation(2),
        Side::Sender => inputs.negotiation(3),
    }))
}

fn access(inputs: &Inputs<'_>, actor: Side, own: Class, other: Class) -> Result<Estimate, String> {
    let lane = inputs.lanes.access_to(own).and(inputs.lanes.access_to(other))?;
    let (attributes, mut estimate) =
        (lane.attributes(), Estimate::new(lane.attributes().access, lane.name()));
    if attributes.can(Capabilities::REGISTER) {
        let keeps =
            inputs.config.keep_registrations && attributes.can(Capabilities::KEEP_REGISTRATIONS);
        let kept = |class: Class| keeps && class.has(Traits::KEEPABLE);
        // A region or an announced message has its keys already. A sink that is lent gets new ones.
        let other_is_ready = inputs.situation.one_sided || actor == Side::Receiver;
        if !other_is_ready && !other.is_host() {
            return Err(
                "a put into a GPU ends with a read, and the sender may not read the buffer".into(),
            );
        }
        for _ in [kept(own), other_is_ready].into_iter().filter(|ready| !ready) {
            estimate = estimate.then(attributes.register);
        }
    }
    inputs.zero_copy(estimate)
}

fn mapped_copy(
    inputs: &Inputs<'_>,
    actor: Side,
    own: Class,
    other: Class,
) -> Result<Estimate, String> {
    let mapper = inputs.lanes.mapper(other)?.name();
    let (device, cost) = match (own.is_host(), other.is_host()) {
        (true, true) => return Ok(Estimate::new(MEMCPY, mapper)),
        (false, false) => {
            let copier = inputs
                .lanes
                .copier(own.memory_type)
                .filter(|_| own.memory_type == other.memory_type);
            (own, copier.ok_or("no copier reaches both types of memory")?.attributes().device_copy)
        }
        (true, false) if !own.has(Traits::GPU_USER) => {
            return Err("it would start a GPU driver in a process that uses none".into());
        }
        (own_is_host, _) => {
            let (host, device) = if own_is_host { (own, other) } else { (other, own) };
            if !host.has(Traits::PINNABLE)
                || (host.has(Traits::EXPORTABLE) && !inputs.config.keep_registrations)
            {
                return Err("the host memory is not pinned, as is so for heap memory and with UCX_RCACHE_ENABLE=n".into());
            }
            (device, inputs.lanes.staging_cost(device))
        }
    };
    Ok(inputs.with_copier(Estimate::new(cost, mapper), actor, device))
}

/// One side's copy to or from its peer.
pub(crate) struct Move<'a> {
    pub peer: PeerKey,
    pub op: OpId,
    pub way: Way,
    pub direction: Direction,
    pub local: (&'a Arc<Runs>, usize),
    pub remote: (&'a Remote, usize),
    pub length: usize,
}

impl Move<'_> {
    /// Moves the bytes, and calls `then` once they have arrived or it has failed.
    pub fn run(
        self,
        engine: &mut Engine,
        then: impl FnOnce(&mut Engine, Result<()>) + Send + 'static,
    ) {
        let Self {
            peer,
            op,
            way,
            direction,
            local: (local, local_at),
            remote: (remote, remote_at),
            length,
        } = self;
        match way {
            Way::Access => engine.access(
                (peer, op),
                direction,
                ((local, local_at), (remote, remote_at)),
                length,
                then,
            ),
            Way::Mapping => {
                match engine.map(peer, remote, remote_at..remote_at + length, local.device()) {
                    Err(error) => then(engine, Err(error)),
                    Ok(mapped) => {
                        let (here, there) = ((&**local, local_at), (&mapped, 0));
                        let (destination, source) =
                            if direction == Direction::Put { (there, here) } else { (here, there) };
                        engine.copy(peer, op, CopyJob { destination, source, length }, then);
                    }
                }
            }
        }
    }
}

pub(super) fn get(engine: &mut Engine, id: IntakeId, way: Way) -> Result<()> {
    let intake = engine.intake(id)?;
    let (sink, source) = (Arc::clone(&intake.sink), Arc::clone(&intake.source));
    let (local, remote) = ((&sink, intake.sink_offset), (&*source, intake.source_offset));
    let step = Move {
        peer: id.peer,
        op: intake.op,
        way,
        direction: Direction::Get,
        local,
        remote,
        length: intake.length,
    };
    step.run(engine, move |engine, result| engine.end_intake(id, result));
    Ok(())
}

fn put(engine: &mut Engine, mut supply: Supply, way: Way) {
    let Some(sink) = supply.sink.take().filter(|sink| sink.list.len() == supply.range.len()) else {
        return engine
            .end_supply(&supply, Err(Error::violation("a fetch without a sink to write")));
    };
    let source = Arc::clone(&supply.source);
    let (local, remote) = ((&source, supply.range.start), (&sink, 0));
    let step = Move {
        peer: supply.peer,
        op: supply.op,
        way,
        direction: Direction::Put,
        local,
        remote,
        length: supply.range.len(),
    };
    step.run(engine, move |engine, result| {
        if result.is_ok() {
            engine.report_supply(supply.peer, supply.intake, None);
        }
        engine.end_supply(&supply, result);
    });
}
