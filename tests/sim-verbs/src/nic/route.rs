//! Whether packets get from one queue pair to another, and back.

use std::net::Ipv6Addr;

use crate::hosts::Port;
use crate::shared::fabric::FabricState;
use crate::shared::process::{Process, QueuePairContext};

const FULL_MEMBER: u64 = 0x8000;

/// One end of a connection.
pub(crate) struct End<'a> {
    port: Port<'a>,
    context: &'a QueuePairContext,
}

/// A GID from its two halves, as they lie in memory.
pub(crate) fn gid_from(halves: [u64; 2]) -> Ipv6Addr {
    let [high, low] = halves.map(|half| u128::from(u64::from_be(half)));
    Ipv6Addr::from_bits(high << 64 | low)
}

impl<'a> End<'a> {
    pub fn new(fabric: &'a FabricState, process: &Process, context: &'a QueuePairContext) -> Self {
        Self {
            port: Port::new(fabric, process.identity().host(), context.device.get() as usize),
            context,
        }
    }

    /// Whether this end's path names `other`.
    fn addresses(&self, other: &Self) -> bool {
        let (path, port) = (self.context, self.port);
        let lid_fits = port.is_roce() || path.dlid.get() == u64::from(other.port.lid());
        let gids_fit = || {
            let source = port.gid(path.sgid_index.get() as u8)?;
            let target = other.port.gid(other.context.sgid_index.get() as u8)?;
            let named = gid_from(path.dgid.each_ref().map(|half| half.get())) == target.address;
            Some(named && !source.foreign && source.roce_v2 == target.roce_v2)
        };
        path.peer_number.get() == other.context.number.get()
            && path.numbering.get() == port.state.numbering.get()
            && lid_fits
            && if path.is_global.is_set() {
                gids_fit() == Some(true)
            } else {
                !other.port.requires_grh()
            }
    }
}

pub(crate) struct Route<'a> {
    pub fabric: &'a FabricState,
    pub ends: [End<'a>; 2],
}

impl Route<'_> {
    /// Whether packets with this much payload pass, provided that the links are up.
    pub fn carries(&self, payload: u64) -> bool {
        let [one, other] = &self.ends;
        let (first, second) = (one.context.pkey.get(), other.context.pkey.get());
        let partition = first & !FULL_MEMBER;
        let members = partition != 0
            && partition == second & !FULL_MEMBER
            && (first | second) & FULL_MEMBER != 0;
        // A card turns packets for its own port around before the cable.
        let internal = std::ptr::eq(one.port.state, other.port.state);
        let external = one.port.network() == other.port.network()
            && payload <= self.fabric.mtu.get()
            && self.ends.iter().all(|end| !end.port.state.cable_cut.is_set());
        members && (internal || external) && one.addresses(other) && other.addresses(one)
    }

    pub fn is_down(&self) -> bool {
        self.ends.iter().any(|end| end.port.state.down.is_set())
    }

    pub fn times_down(&self) -> u64 {
        self.ends.iter().map(|end| end.port.state.times_down.get()).sum()
    }
}
