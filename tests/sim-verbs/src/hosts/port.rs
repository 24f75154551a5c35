//! A port's properties and addresses, which follow from its host's kind and number.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::Kind;
use crate::abi::*;
use crate::shared::fabric::{FabricState, MAX_DEVICES, MAX_HOSTS, PortState};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Network {
    InfiniBand,
    Rail(usize),
    Ethernet,
}

pub(crate) struct Gid {
    pub address: Ipv6Addr,
    pub roce_v2: bool,
    pub netdev: Option<&'static str>,
    /// Whether it belongs to another network namespace.
    pub foreign: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Port<'a> {
    pub kind: Kind,
    pub host: usize,
    pub device: usize,
    pub state: &'a PortState,
}

impl<'a> Port<'a> {
    pub const GID_TABLE: u8 = 16;

    pub fn new(fabric: &'a FabricState, host: usize, device: usize) -> Self {
        let state = &fabric.hosts[host];
        Self { kind: state.kind(), host, device, state: &state.ports[device] }
    }

    pub fn name(self) -> &'static str {
        self.kind.devices()[self.device]
    }

    pub fn is_management(self) -> bool {
        self.kind == Kind::Dgx && self.device == 8
    }

    /// The network interface of a RoCE port.
    pub fn netdev(self) -> Option<&'static str> {
        match self.kind {
            Kind::NoSharedReceiveQueue => Some("ens1np0"),
            Kind::Pod => Some("net1"),
            Kind::Bond => Some("bond0"),
            _ => self.is_management().then_some("bond0"),
        }
    }

    pub fn is_roce(self) -> bool {
        self.netdev().is_some()
    }

    pub fn network(self) -> Network {
        match self.kind {
            Kind::IsolatedRails => Network::Rail(self.device),
            _ if self.is_roce() => Network::Ethernet,
            _ => Network::InfiniBand,
        }
    }

    pub fn requires_grh(self) -> bool {
        self.is_roce() || self.kind == Kind::VirtualFunction
    }

    pub fn has_srq(self) -> bool {
        self.kind != Kind::NoSharedReceiveQueue
    }

    pub fn active_mtu(self) -> u32 {
        if self.is_management() { IBV_MTU_1024 } else { IBV_MTU_4096 }
    }

    pub fn pkeys(self) -> &'static [u16] {
        match self.kind {
            Kind::Tenant => &[0x7fff, 0x8012, 0x8034, 0],
            _ if self.is_roce() => &[0xffff],
            _ => &[0xffff, 0, 0, 0],
        }
    }

    fn serial(self) -> usize {
        1 + self.host * MAX_DEVICES + self.device
    }

    pub fn guid(self) -> u64 {
        0x0002_c903_0000_0000 | self.serial() as u64
    }

    pub fn lid(self) -> u16 {
        let block = self.state.numbering.get() as usize % 5 * MAX_HOSTS * MAX_DEVICES;
        if self.is_roce() { 0 } else { (block + self.serial()) as u16 }
    }

    /// An entry of the GID table, unless it is empty.
    pub fn gid(self, index: u8) -> Option<Gid> {
        let link_local = Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(self.guid()));
        if !self.is_roce() {
            let only = Gid { address: link_local, roce_v2: false, netdev: None, foreign: false };
            return (index == 0).then_some(only);
        }
        let ipv4 = |subnet| {
            Ipv4Addr::new(10, subnet, (self.host / 250) as u8, (self.host % 250 + 1) as u8)
                .to_ipv6_mapped()
        };
        let addresses = [
            (ipv4(2), Some("ens1f0np0")),
            (ipv4(3), Some("net7")),
            (link_local, self.netdev()),
            (ipv4(1), self.netdev()),
        ];
        let addresses = &addresses[if self.kind == Kind::Pod { 0 } else { 2 }..];
        // Each address has an entry for each version. Renumbering moves all to the other half.
        let place =
            index.checked_sub((self.state.numbering.get() % 2) as u8 * Self::GID_TABLE / 2)?;
        let &(address, netdev) = addresses.get(usize::from(place / 2))?;
        Some(Gid { address, roce_v2: place % 2 == 1, netdev, foreign: netdev != self.netdev() })
    }
}
