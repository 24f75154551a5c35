//! What is said on a side channel. Pairings are as the sender of the frame sees them.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::address::{Card, take};
use super::mac::{Nonce, Tag};
use crate::fabric::Pairing;
use crate::queues::FlushWords;

/// One end of a pair of queue pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct End {
    pub number: U32,
    /// The sequence number of its first packet.
    pub sequence: U32,
    /// The messages that it takes ahead of its worker.
    pub window: U32,
    pub mtu: u8,
    /// The reads and atomics that it can have under way.
    pub reads: u8,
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
    /// Asks for a connection.
    Hello {
        card: Card,
        pairing: Pairing,
        end: End,
    },
    /// The called side can receive.
    Accept(End),
    /// The calling side can receive too.
    Ready,
    /// Asks for a target of accesses, in place of any that these ports had.
    WantRail {
        pairing: Pairing,
        end: End,
    },
    GrantRail {
        pairing: Pairing,
        end: End,
        words: FlushWords,
    },
    /// Why there will be no target on these ports.
    DenyRail {
        pairing: Pairing,
        reason: String,
    },
    /// Why the sender is about to hang up.
    Refuse(String),
}

impl Frame {
    /// No frame is longer.
    pub const LONGEST: usize = 2048;

    pub fn to_bytes(&self) -> Vec<u8> {
        let ends = |pairing: &Pairing, end: &End| {
            [&[pairing.local, pairing.remote], end.as_bytes()].concat()
        };
        let with_text = |head: &[u8], text: &str| {
            head.iter().copied().chain(text.bytes()).take(Self::LONGEST).collect()
        };
        match self {
            Self::Challenge(nonce) => [&[8], &nonce[..]].concat(),
            Self::Response { nonce, proof } => [&[9], &nonce[..], proof].concat(),
            Self::Welcome(proof) => [&[10], &proof[..]].concat(),
            Self::Hello { card, pairing, end } => {
                let mut bytes = [vec![1], ends(pairing, end)].concat();
                card.write(&mut bytes);
                bytes
            }
            Self::Accept(end) => [&[2], end.as_bytes()].concat(),
            Self::Ready => vec![3],
            Self::WantRail { pairing, end } => [vec![4], ends(pairing, end)].concat(),
            Self::GrantRail { pairing, end, words } => {
                [&[5], &ends(pairing, end)[..], words.as_bytes()].concat()
            }
            Self::Refuse(reason) => with_text(&[6], reason),
            Self::DenyRail { pairing, reason } => {
                with_text(&[7, pairing.local, pairing.remote], reason)
            }
        }
    }

    /// Bytes after the known fields are ignored, so that later releases can add some.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let pairing = |bytes: &mut &[u8]| {
            take(bytes).map(|[local, remote]: [u8; 2]| Pairing { local, remote })
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(char::is_control, " ");
        Some(match take::<u8>(bytes)? {
            1 => Self::Hello {
                pairing: pairing(bytes)?,
                end: take(bytes)?,
                card: Card::read(bytes)?,
            },
            2 => Self::Accept(take(bytes)?),
            3 => Self::Ready,
            4 => Self::WantRail { pairing: pairing(bytes)?, end: take(bytes)? },
            5 => {
                Self::GrantRail { pairing: pairing(bytes)?, end: take(bytes)?, words: take(bytes)? }
            }
            6 => Self::Refuse(text(bytes)),
            7 => Self::DenyRail { pairing: pairing(bytes)?, reason: text(bytes) },
            8 => Self::Challenge(take(bytes)?),
            9 => Self::Response { nonce: take(bytes)?, proof: take(bytes)? },
            10 => Self::Welcome(take(bytes)?),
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
        fn any_bytes_are_refused_or_read_as_they_stand(kind in 0..6u8, rest in vec(0..3u8, 0..90)) {
            let bytes = [vec![kind], rest].concat();
            if let Some(frame) = Frame::parse(&bytes) {
                prop_assert!(bytes.starts_with(&frame.to_bytes()));
            }
        }
    }
}
