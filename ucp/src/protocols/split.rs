//! Split: where copying takes a CPU, the sender writes one half while the receiver reads the other.

use uct::{Capabilities, Cost, Direction};

use super::direct::{self, Way};
use super::{Protocol, ProtocolSet};
use crate::Result;
use crate::config::Scheme;
use crate::engine::{Engine, IntakeId};
use crate::select::{Estimate, Inputs, Proximity, Side};

pub(super) static SPLIT: Protocol =
    Protocol { name: "split copy", scheme: Scheme::Split, estimate, start, serve: None };

/// The halves meet at a multiple of this, so that the two cores share no cache line.
const SEAM: usize = 256;

fn estimate(inputs: &Inputs<'_>) -> Result<Estimate, String> {
    if !inputs.situation.on_host() || inputs.lanes.proximity == Proximity::SameWorker {
        return Err("it pays only when two CPUs copy host memory".into());
    }
    let half = |actor: Side| {
        let usable = |way: Way| {
            let direction = if actor == Side::Sender { Direction::Put } else { Direction::Get };
            let failed = |id| {
                inputs.situation.excluded.contains(id)
                    && direct::way_of(id) == Some((way, direction))
            };
            match way {
                _ if super::ProtocolId::all().any(failed) => {
                    Err("one of its halves has failed".into())
                }
                Way::Access
                    if inputs.lanes.access().is_ok_and(|lane| {
                        !lane.attributes().can(Capabilities::ACCESS_USES_CPU)
                    }) =>
                {
                    Err("it pays only when two CPUs copy host memory".into())
                }
                _ => direct::estimate(inputs, way, actor),
            }
        };
        usable(Way::Mapping).or_else(|_| usable(Way::Access))
    };
    let (get, put) = (half(Side::Receiver)?, half(Side::Sender)?);
    let cost = Cost {
        overhead: get.cost.overhead.max(put.cost.overhead) + inputs.negotiation(1),
        bandwidth: 2.0 * get.cost.bandwidth.min(put.cost.bandwidth),
    };
    let both = Estimate { cost, shortest: 2 * get.shortest.max(put.shortest).max(SEAM), ..get };
    Ok(put.transports.iter().fold(both, |estimate, transport| estimate.using(transport)))
}

fn start(engine: &mut Engine, id: IntakeId) -> Result<()> {
    let length = engine.intake(id)?.length;
    let second = engine.split_intake(id, length / 2 / SEAM * SEAM)?;
    // The sender's half goes first, so that it is at work while this side copies.
    engine.start_part(second, ProtocolSet::all_but_one_sided(Direction::Put));
    engine.start_part(id, ProtocolSet::all_but_one_sided(Direction::Get));
    Ok(())
}
