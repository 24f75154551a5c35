//! An interface's address, as it travels between peers.
//!
//! A version byte and the interface's secret are followed by its card and its routes. Bytes after those
//! are ignored, so that later releases can add some.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use uct::{Error, ErrorKind, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::mac::Secret;
use crate::fabric::{Locator, MOST_PORTS};
use crate::host::Host;

pub const VERSION: u8 = 2;

/// An interface listens on no more addresses than this, and a peer's list may be no longer.
pub const MOST_ROUTES: usize = 16;

/// Who a context is, and where its ports are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub host: u64,
    pub ports: Vec<Locator>,
}

impl Card {
    pub fn of(host: &Host) -> Self {
        Self { host: host.id, ports: host.ports.iter().map(|port| port.locator).collect() }
    }

    /// Its ports, for an error message.
    pub fn list(&self) -> String {
        self.ports.iter().map(Locator::to_string).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.host.to_le_bytes());
        bytes.push(self.ports.len() as u8);
        bytes.extend(self.ports.as_bytes());
    }

    pub(super) fn read(bytes: &mut &[u8]) -> Option<Self> {
        let host = u64::from_le_bytes(take(bytes)?);
        let ports = (0..count(bytes, MOST_PORTS)?).map(|_| take(bytes)).collect::<Option<_>>()?;
        Some(Self { host, ports })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A caller must prove that it knows this to be given a queue pair.
    pub secret: Secret,
    pub card: Card,
    /// Where it listens for side channels.
    pub routes: Vec<SocketAddr>,
}

impl Address {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        bytes.extend(self.secret.0);
        self.card.write(&mut bytes);
        bytes.push(self.routes.len() as u8);
        bytes.extend(self.routes.iter().copied().flat_map(route_bytes));
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let problem = match bytes {
            [VERSION, rest @ ..] => match Self::read(&mut { rest }) {
                Some(address) => return Ok(address),
                None => "is cut short or damaged".into(),
            },
            [version, ..] => format!("has version {version}, and this release reads {VERSION}"),
            [] => "is empty".into(),
        };
        Err(Error::new(ErrorKind::Invalid, format!("the rc_verbs address {problem}")))
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (secret, card) = (take(bytes)?, Card::read(bytes)?);
        let routes = (0..count(bytes, MOST_ROUTES)?).map(|_| {
            let ip = Ipv6Addr::from(take::<[u8; 16]>(bytes)?).to_canonical();
            Some(SocketAddr::new(ip, u16::from_le_bytes(take(bytes)?)))
        });
        Some(Self { secret, card, routes: routes.collect::<Option<_>>()? })
    }
}

pub(super) fn route_bytes(route: SocketAddr) -> Vec<u8> {
    let ip = match route.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    [&ip.octets()[..], &route.port().to_le_bytes()].concat()
}

pub(super) fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    let (taken, rest) = T::read_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(taken)
}

fn count(bytes: &mut &[u8], most: usize) -> Option<usize> {
    take::<u8>(bytes).map(usize::from).filter(|count| (1..=most).contains(count))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn addresses() -> impl Strategy<Value = Address> {
        let port =
            any::<[u8; size_of::<Locator>()]>().prop_map(|bytes| zerocopy::transmute!(bytes));
        let route = any::<(IpAddr, u16)>().prop_map(|(ip, port)| (ip.to_canonical(), port).into());
        (any::<([u8; 32], u64)>(), vec(port, 1..=MOST_PORTS), vec(route, 1..=MOST_ROUTES)).prop_map(
            |((secret, host), ports, routes)| Address {
                secret: Secret(secret),
                card: Card { host, ports },
                routes,
            },
        )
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
    }
}
