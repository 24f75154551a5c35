//! An interface's address, as it travels between peers.
//!
//! A version byte, the id and the place (8 bytes each, little-endian) and a count are followed by
//! the routes: the IP version, 4 or 16 bytes of address, the port and the grade. Bytes after the
//! routes are ignored, so that later releases can add some.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;

use uct::{Error, ErrorKind, Result};

const VERSION: u8 = 1;

/// An interface listens on no more addresses than this, and a peer's list may be no longer.
pub const MOST_ROUTES: usize = 255;

/// A socket on which an interface listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub socket: SocketAddr,
    /// See [`crate::network::Local::grade`].
    pub grade: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// Random, so that no other interface has it, on any host or at any time.
    pub id: u64,
    /// See [`crate::network::Network::place`].
    pub place: Option<NonZeroU64>,
    pub routes: Vec<Route>,
}

impl Address {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        bytes.extend(self.id.to_le_bytes());
        bytes.extend(self.place.map_or(0, NonZeroU64::get).to_le_bytes());
        bytes.push(self.routes.len() as u8);
        for route in &self.routes {
            match route.socket.ip() {
                IpAddr::V4(ip) => bytes.extend([4].into_iter().chain(ip.octets())),
                IpAddr::V6(ip) => bytes.extend([6].into_iter().chain(ip.octets())),
            }
            bytes.extend(route.socket.port().to_le_bytes());
            bytes.push(route.grade);
        }
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let reason = match bytes {
            [VERSION, rest @ ..] => match Self::parse_fields(rest) {
                Some(address) => return Ok(address),
                None => "the tcp address is cut short or damaged".into(),
            },
            [version, ..] => {
                format!("the tcp address has version {version}, and this release reads {VERSION}")
            }
            [] => "the peer listens on no address that its UCX_NET_DEVICES allows".into(),
        };
        Err(Error::new(ErrorKind::Invalid, reason))
    }

    fn parse_fields(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let id = u64::from_le_bytes(take(bytes)?);
        let place = NonZeroU64::new(u64::from_le_bytes(take(bytes)?));
        let count = take(bytes).map(|[count]| usize::from(count));
        let routes = (0..count.filter(|count| (1..=MOST_ROUTES).contains(count))?).map(|_| {
            let ip = match take(bytes)? {
                [4] => IpAddr::from(take::<4>(bytes)?),
                [6] => IpAddr::from(take::<16>(bytes)?),
                _ => return None,
            };
            let socket = SocketAddr::new(ip, u16::from_le_bytes(take(bytes)?));
            take(bytes).map(|[grade]| Route { socket, grade })
        });
        Some(Self { id, place, routes: routes.collect::<Option<_>>()? })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn addresses() -> impl Strategy<Value = Address> {
        let route = any::<(IpAddr, u16, u8)>()
            .prop_map(|(ip, port, grade)| Route { socket: SocketAddr::new(ip, port), grade });
        (any::<(u64, u64)>(), vec(route, 1..=MOST_ROUTES))
            .prop_map(|((id, place), routes)| Address { id, place: NonZeroU64::new(place), routes })
    }

    proptest! {
        #[test]
        fn an_address_survives_travel_and_additions_but_not_truncation(
            address in addresses(), added in vec(any::<u8>(), 0..4), cut: prop::sample::Index,
        ) {
            let bytes = address.to_bytes();
            prop_assert!(Address::parse(&bytes[..cut.index(bytes.len())]).is_err());
            prop_assert_eq!(Address::parse(&[bytes, added].concat()), Ok(address));
        }

        #[test]
        fn a_damaged_address_is_refused_or_read_as_it_stands(
            address in addresses(), position: prop::sample::Index, damage: u8,
        ) {
            let mut bytes = address.to_bytes();
            *position.get_mut(&mut bytes) = damage;
            if let Ok(read) = Address::parse(&bytes) {
                prop_assert!(bytes.starts_with(&read.to_bytes()));
            }
        }
    }
}
