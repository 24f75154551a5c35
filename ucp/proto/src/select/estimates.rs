//! What each protocol would cost, or why it cannot serve.

use ucs::attributes::{Capabilities, Cost};
use ucs::span::Direction;

use super::{Estimate, Inputs, MEMCPY, Protocol, Proximity, Scheme, Side, Way};
use crate::memory::{Class, Traits};
use crate::rendezvous::{PIPELINE_DEPTH, SEAM, SHORTEST_REGISTERED_PIECE};

type Answer = Result<Estimate, String>;

pub(super) fn of(protocol: Protocol, inputs: &Inputs<'_>) -> Answer {
    let on_host = inputs.situation.on_host();
    match protocol {
        Protocol::Eager => Ok(eager(inputs)),
        Protocol::MappedGet => one_sided(inputs, Way::Mapping, Side::Receiver),
        Protocol::MappedPut => one_sided(inputs, Way::Mapping, Side::Sender),
        Protocol::ZeroCopyGet => one_sided(inputs, Way::Access, Side::Receiver),
        Protocol::ZeroCopyPut => one_sided(inputs, Way::Access, Side::Sender),
        Protocol::Split => split(inputs),
        Protocol::ZeroCopyPipeline => pipeline(inputs),
        Protocol::SharedStaging | Protocol::WireStaging | Protocol::RdmaStaging if on_host => {
            Err("host memory needs no staging".into())
        }
        Protocol::SharedStaging => shared_staging(inputs),
        Protocol::WireStaging => wire_staging(inputs),
        Protocol::RdmaStaging => rdma_staging(inputs),
        Protocol::ZeroCopyStream | Protocol::CopiedStream if !on_host => {
            Err("it reaches only host memory".into())
        }
        Protocol::ZeroCopyStream => inputs.zero_copy(bulk(inputs)?),
        Protocol::CopiedStream => Ok(copied(inputs)),
    }
}

pub(super) fn eager(inputs: &Inputs<'_>) -> Estimate {
    inputs.with_device_copies(messages(inputs), Estimate::then)
}

fn messages(inputs: &Inputs<'_>) -> Estimate {
    Estimate::new(inputs.lanes.message().message, &inputs.lanes.message.name)
}

fn copied(inputs: &Inputs<'_>) -> Estimate {
    messages(inputs).delayed(inputs.negotiation(3))
}

fn bulk(inputs: &Inputs<'_>) -> Answer {
    let lane = &inputs.lanes.message;
    if !lane.attributes.can(Capabilities::BULK) {
        return Err(format!("{} copies what it carries", lane.name));
    }
    Ok(Estimate::new(lane.attributes.access, &lane.name).delayed(inputs.negotiation(2)))
}

/// The cost of `actor` moving the bytes.
fn one_sided(inputs: &Inputs<'_>, way: Way, actor: Side) -> Answer {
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
    Ok(copy.delayed(inputs.negotiation(if actor == Side::Receiver { 2 } else { 3 })))
}

fn access(inputs: &Inputs<'_>, actor: Side, own: Class, other: Class) -> Answer {
    let lane = inputs.lanes.access_to(own).and(inputs.lanes.access_to(other))?;
    let attributes = &lane.attributes;
    let mut estimate = Estimate::new(attributes.access, &lane.name);
    if attributes.can(Capabilities::REGISTER) {
        let own_is_ready = inputs.policy.keep_registrations
            && attributes.can(Capabilities::KEEP_REGISTRATIONS)
            && own.has(Traits::KEEPABLE);
        // A region has its keys already, and a message gets them as it is announced. A sink that is
        // lent gets new ones.
        let other_is_ready = inputs.situation.one_sided || actor == Side::Receiver;
        if !other_is_ready && !other.is_host() {
            return Err(
                "a put into a GPU ends with a read, and the sender may not read the buffer".into(),
            );
        }
        // Host memory is copied or registered piece by piece, while the pieces before are under way.
        let is_overlapped = own.is_host() && attributes.max_unregistered > 0;
        estimate = match own_is_ready {
            true => estimate,
            false if is_overlapped => {
                estimate.alongside(Cost { overhead: 0.0, ..attributes.register })
            }
            false => estimate.then(attributes.register),
        };
        if !other_is_ready {
            estimate = estimate.then(attributes.register);
        }
    }
    inputs.zero_copy(estimate)
}

/// No other protocol's cost includes the keys that an announcement makes, which this one spares. So it
/// costs what a get does, and takes over from that where it has two pieces.
fn pipeline(inputs: &Inputs<'_>) -> Answer {
    let source = inputs.situation.source;
    if !source.is_host() || source.has(Traits::KEYED) {
        return Err("it pays only for host memory that has yet to be registered".into());
    }
    inputs.lanes.registrar(source).ok_or("no transport registers the source")?;
    if inputs.lanes.mapper(source).is_ok() {
        return Err("memory that can be mapped is not registered".into());
    }
    let get = one_sided(inputs, Way::Access, Side::Receiver)?;
    Ok(Estimate { shortest: get.shortest.max(2 * SHORTEST_REGISTERED_PIECE), ..get })
}

fn rdma_staging(inputs: &Inputs<'_>) -> Answer {
    let lane =
        inputs.lanes.registrar(Class::LIBRARY).ok_or("no transport registers a staging buffer")?;
    if lane.attributes.can(Capabilities::FORBID_STAGING) {
        return Err(format!("the settings of {} forbid staging", lane.name));
    }
    let mut get = Estimate::new(lane.attributes.access, &lane.name);
    if inputs.situation.source.is_host() {
        get = get.then(lane.attributes.register);
    }
    Ok(pipelined(inputs, get))
}

/// Staging, in which `between` takes the pieces from the one side's buffers to the other's.
fn pipelined(inputs: &Inputs<'_>, between: Estimate) -> Estimate {
    let mut estimate = inputs.with_device_copies(between, Estimate::alongside);
    // Filling and draining the pipeline costs about one piece in its depth.
    estimate.cost.bandwidth *= 1.0 - 1.0 / PIPELINE_DEPTH as f64;
    estimate.delayed(inputs.negotiation(4))
}

fn mapped_copy(inputs: &Inputs<'_>, actor: Side, own: Class, other: Class) -> Answer {
    let mapper = &inputs.lanes.mapper(other)?.name;
    let (device, cost) = match (own.is_host(), other.is_host()) {
        (true, true) => return Ok(Estimate::new(MEMCPY, mapper)),
        (false, false) => {
            let copier = inputs.lanes.copier(own.memory_type);
            let copier = copier.filter(|_| own.memory_type == other.memory_type);
            (own, copier.ok_or("no copier reaches both types of memory")?.attributes.device_copy)
        }
        (true, false) if !own.has(Traits::GPU_USER) => {
            return Err("it would start a GPU driver in a process that uses none".into());
        }
        (own_is_host, _) => {
            let (host, device) = if own_is_host { (own, other) } else { (other, own) };
            if !host.has(Traits::PINNABLE)
                || (host.has(Traits::EXPORTABLE) && !inputs.policy.keep_registrations)
            {
                return Err("the host memory is not pinned, as is so for heap memory and with \
                            UCX_RCACHE_ENABLE=n"
                    .into());
            }
            (device, inputs.lanes.staging_cost(device))
        }
    };
    Ok(inputs.with_copier(Estimate::new(cost, mapper), actor, device))
}

fn split(inputs: &Inputs<'_>) -> Answer {
    const NEEDS_TWO_CPUS: &str = "it pays only when two CPUs copy host memory";
    let Inputs { lanes, situation, policy } = inputs;
    if !situation.on_host() || lanes.proximity == Proximity::SameWorker {
        return Err(NEEDS_TWO_CPUS.into());
    }
    let half_by = |way: Way, actor: Side| {
        let direction = if actor == Side::Sender { Direction::Put } else { Direction::Get };
        let has_failed = |protocol: Protocol| {
            situation.excluded.contains(protocol) && protocol.one_sided() == Some((way, direction))
        };
        if Protocol::rendezvous().any(has_failed) {
            Err("one of its halves has failed".into())
        } else if way == Way::Access && lanes.access().is_ok() && !lanes.accesses_by_cpu() {
            Err(NEEDS_TWO_CPUS.into())
        } else {
            one_sided(inputs, way, actor)
        }
    };
    let half = |actor| half_by(Way::Mapping, actor).or_else(|_| half_by(Way::Access, actor));
    let (get, put) = (half(Side::Receiver)?, half(Side::Sender)?);
    if policy.scheme != Some(Scheme::Split) {
        lanes.leases().map_err(|reason| {
            format!("only through shared memory can a busy sender's half be taken back: {reason}")
        })?;
    }
    let cost = Cost {
        overhead: get.cost.overhead.max(put.cost.overhead) + inputs.negotiation(2),
        bandwidth: 2.0 * get.cost.bandwidth.min(put.cost.bandwidth),
    };
    let both = Estimate { cost, shortest: 2 * get.shortest.max(put.shortest).max(SEAM), ..get };
    Ok(put.transports.iter().fold(both, |estimate, transport| estimate.using(transport)))
}

fn shared_staging(inputs: &Inputs<'_>) -> Answer {
    let mapper = inputs.lanes.mapper(Class::LIBRARY)?;
    let on_cpu = inputs.situation.source.is_host() || inputs.situation.sink.is_host();
    let through_host = Estimate::new(if on_cpu { MEMCPY } else { Cost::FREE }, &mapper.name);
    Ok(pipelined(inputs, through_host))
}

fn wire_staging(inputs: &Inputs<'_>) -> Answer {
    if inputs.lanes.message().can(Capabilities::FORBID_STAGING) {
        return Err(format!("the settings of {} forbid staging", inputs.lanes.message.name));
    }
    let wire = bulk(inputs).unwrap_or_else(|_| copied(inputs));
    Ok(inputs.with_device_copies(wire, Estimate::alongside).delayed(inputs.negotiation(2)))
}
