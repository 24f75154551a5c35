//! The ways to move the bytes of a transfer.
//!
//! A sender decides only between [`eager`] and announcing an offer. The receiver, which then knows
//! both sides' memory, picks a rendezvous [`Protocol`] and starts it on an intake. If that needs
//! the sender's help it sends a fetch, which the same protocol serves there. When a protocol fails,
//! the receiver starts the next cheapest on the same bytes.

pub(crate) mod direct;
pub(crate) mod eager;
pub(crate) mod pipeline;
pub(crate) mod shared_staging;
mod split;
pub(crate) mod stream;

use uct::Direction;

use crate::config::Scheme;
use crate::engine::{Engine, IntakeId, Supply};
use crate::select::{Estimate, Inputs};
use crate::{Error, Result};

/// A rendezvous protocol.
pub(crate) struct Protocol {
    pub name: &'static str,
    pub scheme: Scheme,
    /// Its cost, or why it cannot serve.
    pub estimate: fn(&Inputs<'_>) -> Result<Estimate, String>,
    /// The receiver's part. It ends with [`Engine::end_intake`], unless it returns an error.
    pub start: fn(&mut Engine, IntakeId) -> Result<()>,
    /// The sender's part, if it has one. It ends with [`Engine::end_supply`].
    pub serve: Option<fn(&mut Engine, Supply)>,
}

/// A protocol's place here, counted from 1, is its id on the wire: add new ones at the end.
static PROTOCOLS: [&Protocol; 9] = [
    &direct::MAPPED_GET,
    &direct::MAPPED_PUT,
    &direct::ZERO_COPY_GET,
    &direct::ZERO_COPY_PUT,
    &split::SPLIT,
    &shared_staging::SHARED_STAGING,
    &stream::WIRE_STAGING,
    &stream::ZERO_COPY_STREAM,
    &stream::COPIED_STREAM,
];

/// Names eager or a rendezvous protocol. It is a whole word so that reports copy as words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProtocolId(usize);

impl ProtocolId {
    pub const EAGER: Self = Self(0);
    pub const MAPPED_GET: Self = Self(1);
    pub const MAPPED_PUT: Self = Self(2);
    pub const ZERO_COPY_GET: Self = Self(3);
    pub const ZERO_COPY_PUT: Self = Self(4);
    pub const COUNT: usize = PROTOCOLS.len() + 1;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    pub fn rendezvous() -> impl Iterator<Item = (Self, &'static Protocol)> {
        Self::all().skip(1).zip(PROTOCOLS)
    }

    pub fn from_code(code: u16) -> Result<Self> {
        Self::all().nth(code.into()).ok_or_else(|| Error::violation("an unknown protocol"))
    }

    #[inline]
    pub fn code(self) -> u8 {
        self.0 as u8
    }

    pub fn protocol(self) -> Option<&'static Protocol> {
        PROTOCOLS.get(self.0.checked_sub(1)?).copied()
    }

    pub fn name(self) -> &'static str {
        self.protocol().map_or("eager", |protocol| protocol.name)
    }

    /// Whether the bytes go straight from source to sink.
    pub fn is_direct(self) -> bool {
        self.protocol().is_some_and(|protocol| {
            matches!(protocol.scheme, Scheme::Get | Scheme::Put | Scheme::Split)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProtocolSet(u16);

const _: () = assert!(ProtocolId::COUNT <= u16::BITS as usize);

impl ProtocolSet {
    pub const NONE: Self = Self(0);

    pub fn matching(wanted: impl Fn(ProtocolId) -> bool) -> Self {
        ProtocolId::all().filter(|&id| wanted(id)).fold(Self::NONE, Self::with)
    }

    /// All but the protocols in which the side that makes an access in `direction` copies alone.
    #[inline]
    pub fn all_but_one_sided(direction: Direction) -> Self {
        Self::matching(|id| {
            direct::way_of(id).is_none_or(|(_, its_direction)| its_direction != direction)
        })
    }

    pub fn bits(self) -> u16 {
        self.0
    }

    pub fn with(self, id: ProtocolId) -> Self {
        Self(self.0 | 1 << id.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, id: ProtocolId) -> bool {
        self.0 & 1 << id.0 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_ids_are_the_places_of_their_protocols() {
        use ProtocolId as Id;
        let ids = [Id::EAGER, Id::MAPPED_GET, Id::MAPPED_PUT, Id::ZERO_COPY_GET, Id::ZERO_COPY_PUT];
        let names = ["eager", "mapped get", "mapped put", "zero-copy get", "zero-copy put"];
        assert_eq!(ids.map(Id::name), names);
    }
}
