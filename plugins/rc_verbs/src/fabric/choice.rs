//! Which ports serve which memory, and which of a peer's ports each one talks to.
//!
//! Ports are named by their place in the ranked list, here and between peers.

use std::cmp::Reverse;

use smallvec::SmallVec;
use ucs::memory::PciAddress;

use super::{Link, Locator, Port};
use crate::settings::MOST_RAILS;

/// One of this side's ports, and one of the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pairing {
    pub local: u8,
    pub remote: u8,
}

impl Pairing {
    /// The same ports, as the peer sees them.
    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

/// Puts first the ports that are best for host memory of `numa_node`. Speed and fabric come before
/// nearness, so that like hosts choose the same fabric wherever their processes run.
pub fn rank(ports: &mut [Port], numa_node: Option<u32>) {
    ports.sort_by_key(|port| {
        let far = port.numa_node.zip(numa_node).is_some_and(|(its, ours)| its != ours);
        (port.pci.is_none(), Reverse(port.rate as u32), port.locator.link != Link::INFINIBAND, far)
    });
}

/// The ports for host memory: the first, and those like it.
pub fn for_host(ports: &[Port], rails: usize) -> Vec<u8> {
    alike(ports, 0..ports.len(), rails)
}

/// The ports for memory of a GPU: the nearest, and those like it that are as near. A further one
/// would take its share through a link that the GPU's own traffic needs.
pub fn for_gpu(ports: &[Port], rails: usize, distance: impl Fn(PciAddress) -> u32) -> Vec<u8> {
    // A slow port is for management, however near it is.
    let distance =
        |port: &Port| (port.rate * 2.0 < ports[0].rate, port.pci.map_or(u32::MAX, &distance));
    let distances: Vec<_> = ports.iter().map(distance).collect();
    let least = distances.iter().min();
    alike(ports, (0..ports.len()).filter(|&index| Some(&distances[index]) == least), rails)
}

/// Transfers are cut into equal shares, so rails must be equally fast.
fn alike(ports: &[Port], candidates: impl Iterator<Item = usize>, rails: usize) -> Vec<u8> {
    let mut candidates = candidates.peekable();
    let Some(best) = candidates.peek().map(|&index| &ports[index]) else { return Vec::new() };
    let like = |port: &Port| port.rate == best.rate && port.locator.link == best.locator.link;
    candidates.filter(|&index| like(&ports[index])).take(rails).map(|index| index as u8).collect()
}

/// Pairs local with remote ports, using none twice: those that suit each other best come first,
/// and among equals the earlier ones.
pub fn pair<'a>(
    local: impl Iterator<Item = (u8, &'a Locator)>,
    remote: impl Iterator<Item = (u8, &'a Locator)> + Clone,
) -> SmallVec<[Pairing; MOST_RAILS]> {
    let possible = local.flat_map(|(local, here)| {
        remote.clone().filter_map(move |(remote, there)| {
            Some((here.affinity(there)?, Pairing { local, remote }))
        })
    });
    let mut possible: SmallVec<[_; 16]> = possible.collect();
    possible.sort_by_key(|&(affinity, _)| Reverse(affinity));
    let mut pairings = SmallVec::<[Pairing; MOST_RAILS]>::new();
    for (_, next) in possible {
        if pairings.iter().all(|made| made.local != next.local && made.remote != next.remote) {
            pairings.push(next);
        }
    }
    pairings
}
