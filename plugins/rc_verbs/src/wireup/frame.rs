//! What is said on a side channel. Pairs of ports are as the sender of the frame sees them.

use zerocopy::IntoBytes;

use super::address::{read_host, take, write_host};
use super::mac::{Nonce, Tag};
use crate::fabric::{HostInfo, PortPair};
use crate::host::PortChange;
use crate::queues::QueuePairInfo;

/// What a queue pair is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Probe,
    Messages,
    Accesses,
}

/// Names a queue pair that one side has asked the other for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub role: Role,
    pub pair: PortPair,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The listener's first words.
    Challenge(Nonce),
    /// The dialler's nonce, and its proof that it knows the listener's secret.
    Response {
        nonce: Nonce,
        proof: Tag,
    },
    /// The listener's proof.
    Welcome(Tag),
    /// The dialler's ports.
    Hello(HostInfo),
    /// Asks for the other end of a queue pair, in place of any that had this name. Only the dialler asks
    /// for one for messages, and that takes the place of the connection's earlier one.
    Request(Name, QueuePairInfo),
    Grant(Name, QueuePairInfo),
    /// Why there will be none, and whether that is since the ports do not reach each other.
    Deny {
        name: Name,
        is_unreachable: bool,
        reason: String,
    },
    /// Has the other end destroyed. For accesses, `Released` says that it is.
    Release(Name),
    Released(Name),
    /// The dialler can receive on the connection's queue pair for messages with this generation.
    Ready(u32),
    /// That queue pair has failed at the listener.
    Broken(u32),
    Port(PortChange),
    /// Why the sender is about to hang up.
    Refuse(String),
}

impl Frame {
    /// No frame is longer.
    pub const LONGEST: usize = 2048;

    pub fn to_bytes(&self) -> Vec<u8> {
        let named =
            |kind, Name { role, pair }: &Name| vec![kind, *role as u8, pair.local, pair.remote];
        let with_text = |head: Vec<u8>, text: &str| {
            head.into_iter().chain(text.bytes()).take(Self::LONGEST).collect()
        };
        match self {
            Self::Challenge(nonce) => [&[8], &nonce[..]].concat(),
            Self::Response { nonce, proof } => [&[9], &nonce[..], proof].concat(),
            Self::Welcome(proof) => [&[10], &proof[..]].concat(),
            Self::Hello(host) => {
                let mut bytes = vec![0];
                write_host(host, &mut bytes);
                bytes
            }
            Self::Request(name, info) => [&named(1, name), info.as_bytes()].concat(),
            Self::Grant(name, info) => [&named(2, name), info.as_bytes()].concat(),
            Self::Release(name) => named(3, name),
            Self::Released(name) => named(4, name),
            Self::Ready(generation) => [&[5], &generation.to_le_bytes()[..]].concat(),
            Self::Broken(generation) => [&[6], &generation.to_le_bytes()[..]].concat(),
            Self::Port(PortChange { port, is_up }) => vec![7, *port, (*is_up).into()],
            Self::Deny { name, is_unreachable, reason } => {
                with_text(named(11 + u8::from(*is_unreachable), name), reason)
            }
            Self::Refuse(reason) => with_text(vec![13], reason),
        }
    }

    /// Bytes after the known fields are ignored, so that later releases can add some.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let name = |bytes: &mut &[u8]| {
            let [role, local, remote]: [u8; 3] = take(bytes)?;
            let role = *[Role::Probe, Role::Messages, Role::Accesses].get(usize::from(role))?;
            Some(Name { role, pair: PortPair { local, remote } })
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(char::is_control, " ");
        Some(match take::<u8>(bytes)? {
            0 => Self::Hello(read_host(bytes)?),
            1 => Self::Request(name(bytes)?, take(bytes)?),
            2 => Self::Grant(name(bytes)?, take(bytes)?),
            3 => Self::Release(name(bytes)?),
            4 => Self::Released(name(bytes)?),
            5 => Self::Ready(u32::from_le_bytes(take(bytes)?)),
            6 => Self::Broken(u32::from_le_bytes(take(bytes)?)),
            7 => Self::Port(PortChange {
                port: take(bytes)?,
                is_up: take::<u8>(bytes).filter(|&flag| flag < 2)? == 1,
            }),
            8 => Self::Challenge(take(bytes)?),
            9 => Self::Response { nonce: take(bytes)?, proof: take(bytes)? },
            10 => Self::Welcome(take(bytes)?),
            kind @ (11 | 12) => {
                Self::Deny { name: name(bytes)?, is_unreachable: kind == 12, reason: text(bytes) }
            }
            13 => Self::Refuse(text(bytes)),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_are_refused_or_read_as_they_stand(kind in 0..11u8, rest in vec(0..3u8, 0..90)) {
            let bytes = [vec![kind], rest].concat();
            if let Some(frame) = Frame::parse(&bytes) {
                prop_assert!(bytes.starts_with(&frame.to_bytes()));
            }
        }
    }
}
