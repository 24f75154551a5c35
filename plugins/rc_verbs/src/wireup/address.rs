//! An interface's address, as it travels between peers.
//!
//! A version byte and the interface's secret are followed by its ports and its sockets. Bytes after those
//! are ignored, so that later releases can add some.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use uct::{Error, ErrorKind, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::mac::Secret;
use crate::fabric::{HostInfo, MOST_PORTS};

pub const VERSION: u8 = 3;

/// An interface listens on no more addresses than this, and a peer's list may be no longer.
pub const MOST_SOCKETS: usize = 16;

pub(super) fn write_host(host: &HostInfo, bytes: &mut Vec<u8>) {
    bytes.extend(host.id.to_le_bytes());
    bytes.push(host.ports.len() as u8);
    bytes.extend(host.ports.as_bytes());
    bytes.push(host.preferred);
}

pub(super) fn read_host(bytes: &mut &[u8]) -> Option<HostInfo> {
    let (id, count) = (u64::from_le_bytes(take(bytes)?), count(bytes, MOST_PORTS)?);
    let ports = (0..count).map(|_| take(bytes)).collect::<Option<_>>()?;
    Some(HostInfo { id, ports, preferred: take(bytes).filter(|&port| usize::from(port) < count)? })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A caller must prove that it knows this to be given a queue pair.
    pub secret: Secret,
    pub host: HostInfo,
    /// Where it listens for side channels.
    pub sockets: Vec<SocketAddr>,
}

impl Address {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![VERSION];
        bytes.extend(self.secret.0);
        write_host(&self.host, &mut bytes);
        bytes.push(self.sockets.len() as u8);
        bytes.extend(self.sockets.iter().copied().flat_map(socket_bytes));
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
        let (secret, host) = (take(bytes)?, read_host(bytes)?);
        let sockets = (0..count(bytes, MOST_SOCKETS)?).map(|_| {
            let ip = Ipv6Addr::from(take::<[u8; 16]>(bytes)?).to_canonical();
            Some(SocketAddr::new(ip, u16::from_le_bytes(take(bytes)?)))
        });
        Some(Self { secret, host, sockets: sockets.collect::<Option<_>>()? })
    }
}

pub(super) fn socket_bytes(socket: SocketAddr) -> Vec<u8> {
    let ip = match socket.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    [&ip.octets()[..], &socket.port().to_le_bytes()].concat()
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
        let port = any::<[u8; size_of::<crate::fabric::PortInfo>()]>()
            .prop_map(|bytes| zerocopy::transmute!(bytes));
        let socket = any::<(IpAddr, u16)>().prop_map(|(ip, port)| (ip.to_canonical(), port).into());
        (any::<([u8; 32], u64)>(), vec(port, 1..=MOST_PORTS), vec(socket, 1..=MOST_SOCKETS))
            .prop_map(|((secret, host), ports, sockets)| Address {
                secret: Secret(secret),
                host: HostInfo { id: host, ports, preferred: 0 },
                sockets,
            })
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
