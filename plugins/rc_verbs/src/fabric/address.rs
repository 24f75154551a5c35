//! Where a port is on its fabric, as peers are told.

use std::fmt;
use std::net::Ipv6Addr;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::partition;

/// A kind of fabric. The set is open: a later release's kinds reach nothing here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Link(u8);

impl Link {
    pub const INFINIBAND: Self = Self(1);
    pub const ROCE_V1: Self = Self(2);
    pub const ROCE_V2: Self = Self(3);
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct PortAddress {
    pub link: Link,
    /// Only InfiniBand has one.
    pub lid: U16,
    pub gid: [u8; 16],
    /// The partition key, whose top bit says that the port is a full member.
    pub pkey: U16,
}

impl PortAddress {
    pub fn gid(&self) -> Ipv6Addr {
        self.gid.into()
    }

    /// How likely packets are to get from here to `other`; more is better. `None` if they cannot.
    pub fn affinity(&self, other: &Self) -> Option<u32> {
        let common = (self.gid().to_bits() ^ other.gid().to_bits()).leading_zeros();
        let is_ipv4 = |port: &Self| port.gid().to_ipv4_mapped().is_some();
        match self.link {
            link if link != other.link => None,
            // The first half of the GID names the subnet, within which LIDs lead.
            Link::INFINIBAND => {
                (common >= 64 && partition::joins(self.pkey.get(), other.pkey.get())).then_some(0)
            }
            // Rails are often subnets of their own, which a long common prefix tells apart. Only
            // whole bytes count, so that the hosts of one subnet are alike.
            _ => (is_ipv4(self) == is_ipv4(other)).then_some(common / 8),
        }
    }
}

impl fmt::Display for PortAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.gid().to_canonical();
        match self.link {
            Link::INFINIBAND => write!(
                formatter,
                "InfiniBand LID {} GID {address} P_Key {:#06x}",
                self.lid,
                self.pkey.get()
            ),
            Link::ROCE_V1 => write!(formatter, "RoCE v1 {address}"),
            Link::ROCE_V2 => write!(formatter, "RoCE v2 {address}"),
            _ => write!(formatter, "an unknown fabric"),
        }
    }
}

/// A port as a peer knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct PortInfo {
    pub address: PortAddress,
    /// Gigabits a second.
    pub rate: U16,
}

/// Who a context is, and where its ports are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostInfo {
    pub id: u64,
    /// Never empty. A port is named by its place here.
    pub ports: Vec<PortInfo>,
    /// The port on which it would rather have its messages.
    pub preferred: u8,
}

impl HostInfo {
    pub fn port(&self, index: u8) -> &PortInfo {
        &self.ports[usize::from(index)]
    }

    /// Its ports, for an error message.
    pub fn list(&self) -> String {
        self.ports.iter().map(|port| port.address.to_string()).collect::<Vec<_>>().join(", ")
    }
}
