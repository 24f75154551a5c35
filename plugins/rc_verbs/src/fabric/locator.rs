//! Where a port is on its fabric, as peers are told.

use std::fmt;
use std::net::Ipv6Addr;

use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A kind of fabric. The set is open: a later release's kinds reach nothing here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Link(u8);

impl Link {
    pub const INFINIBAND: Self = Self(1);
    pub const ROCE_V1: Self = Self(2);
    pub const ROCE_V2: Self = Self(3);
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Locator {
    pub link: Link,
    /// Only InfiniBand has one.
    pub lid: U16,
    pub gid: [u8; 16],
}

impl Locator {
    pub fn address(&self) -> Ipv6Addr {
        self.gid.into()
    }

    /// How likely packets are to get from here to `other`; more is better. `None` if they cannot.
    pub fn affinity(&self, other: &Self) -> Option<u32> {
        let common = (self.address().to_bits() ^ other.address().to_bits()).leading_zeros();
        let is_ipv4 = |locator: &Self| locator.address().to_ipv4_mapped().is_some();
        match self.link {
            link if link != other.link => None,
            // The first half of the GID names the subnet, within which LIDs lead.
            Link::INFINIBAND => (common >= 64).then_some(0),
            // Rails are often subnets of their own, which a long common prefix tells apart. Only
            // whole bytes count, so that the hosts of one subnet are alike.
            _ => (is_ipv4(self) == is_ipv4(other)).then_some(common / 8),
        }
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address().to_canonical();
        match self.link {
            Link::INFINIBAND => write!(formatter, "InfiniBand LID {} GID {address}", self.lid),
            Link::ROCE_V1 => write!(formatter, "RoCE v1 {address}"),
            Link::ROCE_V2 => write!(formatter, "RoCE v2 {address}"),
            _ => write!(formatter, "an unknown fabric"),
        }
    }
}
