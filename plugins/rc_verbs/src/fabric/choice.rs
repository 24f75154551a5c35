//! Which ports serve which memory, and which of a peer's ports are worth trying from each.
//!
//! Ports are named by their place in the ranked list, here and between peers. Like hosts have like
//! lists, so two ports with one number are probably on one rail.

use std::cmp::Reverse;

use smallvec::SmallVec;
use ucs::memory::PciAddress;
use ucs::topology::Distance;

use super::{HostInfo, Link, Port};
use crate::settings::MOST_RAILS;

/// One of this side's ports, and one of the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortPair {
    pub local: u8,
    pub remote: u8,
}

impl PortPair {
    /// The same ports, as the peer sees them.
    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

/// Some ports of one host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortSet(u32);

impl PortSet {
    #[inline]
    pub fn with(self, port: u8) -> Self {
        Self(self.0 | 1 << port)
    }

    #[inline]
    pub fn contains(self, port: u8) -> bool {
        self.0 & 1 << port != 0
    }
}

impl FromIterator<u8> for PortSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = u8>>(ports: I) -> Self {
        ports.into_iter().fold(Self::default(), Self::with)
    }
}

/// Puts the best ports first: cards before software, then by speed, then InfiniBand before RoCE.
pub fn rank(ports: &mut [Port]) {
    ports.sort_by_key(|port| {
        (port.pci.is_none(), Reverse(port.rate as u32), port.state.address.link != Link::INFINIBAND)
    });
}

/// The ports for host memory: the best, on `numa_node` if any is. Processes with different `turn`s
/// start at different ones.
pub fn for_host(ports: &[Port], rails: usize, numa_node: Option<u32>, turn: usize) -> Vec<u8> {
    let is_far = |port: &Port| port.numa_node.zip(numa_node).is_some_and(|(its, ours)| its != ours);
    best(ports, rails, turn, |port| (!is_alike(port, &ports[0]), is_far(port)))
}

/// The ports for memory of a GPU: the nearest. A further one would take its share through a link that
/// the GPU's own traffic needs. Where several GPUs are as near, each has its own `turn`.
pub fn for_gpu(
    ports: &[Port],
    rails: usize,
    distance: impl Fn(PciAddress) -> Distance,
    turn: usize,
) -> Vec<u8> {
    // A slow port is for management, however near it is.
    let is_slow = |port: &Port| port.rate * 2.0 < ports[0].rate;
    best(ports, rails, turn, |port| (is_slow(port), port.pci.map_or(Distance::Unknown, &distance)))
}

/// At most `rails` of the ports with the least `drawback`.
fn best<D: Ord>(
    ports: &[Port],
    rails: usize,
    turn: usize,
    drawback: impl Fn(&Port) -> D,
) -> Vec<u8> {
    let drawbacks: Vec<D> = ports.iter().map(drawback).collect();
    let first = (0..ports.len()).min_by_key(|&index| &drawbacks[index]).expect("a host has a port");
    let is_equal = |&index: &usize| {
        drawbacks[index] == drawbacks[first] && is_alike(&ports[index], &ports[first])
    };
    let mut equals: Vec<u8> = (0..ports.len()).filter(is_equal).map(|index| index as u8).collect();
    // Software devices all use the same processors, so there is no load to spread.
    let start = if ports[first].pci.is_some() { turn % equals.len() } else { 0 };
    equals.rotate_left(start);
    equals.truncate(rails);
    equals
}

/// Transfers are cut into equal shares, so rails must be equally fast.
fn is_alike(one: &Port, other: &Port) -> bool {
    let traits = |port: &Port| (port.rate, port.state.address.link, port.pci.is_some());
    traits(one) == traits(other)
}

/// A pair of ports that may reach each other.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// The lower is the faster, and InfiniBand's is lower than RoCE's of the same speed.
    pub grade: (Reverse<u16>, bool),
    affinity: Reverse<u32>,
    pub pair: PortPair,
}

fn candidates(own: &HostInfo, peer: &HostInfo) -> Vec<Candidate> {
    let pairs = (0..)
        .zip(&own.ports)
        .flat_map(|here| (0..).zip(&peer.ports).map(move |there| (here, there)));
    let candidates = pairs.filter_map(|((local, here), (remote, there))| {
        Some(Candidate {
            grade: (
                Reverse(here.rate.get().min(there.rate.get())),
                here.address.link != Link::INFINIBAND,
            ),
            affinity: Reverse(here.address.affinity(&there.address)?),
            pair: PortPair { local, remote },
        })
    });
    candidates.collect()
}

/// The pairs to try for a connection's messages, the best first.
pub fn for_messages(own: &HostInfo, peer: &HostInfo) -> Vec<Candidate> {
    /// With eight ports on each side, enough for each preferred one with all of the other's, and each rail.
    const MOST_OF_A_GRADE: usize = 24;
    let mut candidates = candidates(own, peer);
    candidates.sort_by_key(|&Candidate { grade, affinity, pair }| {
        let merits =
            [pair.local == own.preferred, pair.remote == peer.preferred, pair.local == pair.remote];
        (grade, affinity, Reverse((merits.iter().filter(|&&merit| merit).count(), merits)))
    });
    let grades = candidates.chunk_by(|one, other| one.grade == other.grade);
    grades.flat_map(|grade| grade.iter().copied().take(MOST_OF_A_GRADE)).collect()
}

/// Equally fast pairs from the ports `local` to the ports `remote`, with no port in two. `works` says
/// whether a pair does, if that is known.
pub fn for_accesses(
    (own, local): (&HostInfo, PortSet),
    (peer, remote): (&HostInfo, PortSet),
    works: impl Fn(PortPair) -> Option<bool>,
) -> SmallVec<[PortPair; MOST_RAILS]> {
    let mut candidates = candidates(own, peer);
    candidates.retain(|&Candidate { pair, .. }| {
        local.contains(pair.local) && remote.contains(pair.remote) && works(pair) != Some(false)
    });
    candidates.sort_by_key(|&Candidate { grade, affinity, pair }| {
        (grade, affinity, pair.local != pair.remote, works(pair).is_none())
    });
    let mut pairs = SmallVec::<[PortPair; MOST_RAILS]>::new();
    for &Candidate { grade, pair, .. } in &candidates {
        let is_free =
            pairs.iter().all(|made| made.local != pair.local && made.remote != pair.remote);
        if is_free && grade == candidates[0].grade {
            pairs.push(pair);
        }
    }
    pairs
}
