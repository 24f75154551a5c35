//! The ways to move the bytes of a transfer.

use ucs::span::Direction;

use crate::{Error, Result};

/// A sender decides only between eager and rendezvous. The receiver, which then knows both sides'
/// memory, picks one of the others.
// The discriminants travel between peers. It is a whole word so that reports copy as words.
#[repr(usize)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The payload travels with its header.
    Eager,
    /// The receiver copies from its mapping of the source.
    MappedGet,
    /// The sender copies to its mapping of the sink.
    MappedPut,
    /// The receiver reads the source with a transport's get.
    ZeroCopyGet,
    /// The sender writes the sink with a transport's put.
    ZeroCopyPut,
    /// The receiver reads one half while the sender writes the other.
    Split,
    /// The sender fills buffers that both sides have mapped and pinned, and the receiver empties them.
    SharedStaging,
    /// Device memory is staged at either end of the message lane.
    WireStaging,
    /// The message lane carries bulk payloads straight between the two buffers.
    ZeroCopyStream,
    /// The message lane carries copies.
    CopiedStream,
    /// The sender registers the source piece by piece, and the receiver reads each while it does the next.
    ZeroCopyPipeline,
    /// Device memory is staged at either end, and the receiver reads the sender's buffers with a get.
    RdmaStaging,
}

/// A family of rendezvous protocols that `UCX_RNDV_SCHEME` can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Get,
    Put,
    Split,
    Staging,
    Fragments,
}

/// How one side reaches the other's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Mapping,
    Access,
}

impl Protocol {
    pub const ALL: [Self; 12] = [
        Self::Eager,
        Self::MappedGet,
        Self::MappedPut,
        Self::ZeroCopyGet,
        Self::ZeroCopyPut,
        Self::Split,
        Self::SharedStaging,
        Self::WireStaging,
        Self::ZeroCopyStream,
        Self::CopiedStream,
        Self::ZeroCopyPipeline,
        Self::RdmaStaging,
    ];

    pub fn rendezvous() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().skip(1)
    }

    #[inline]
    pub fn from_code(code: u16) -> Result<Self> {
        let known = Self::ALL.get(usize::from(code)).copied();
        known.ok_or_else(|| Error::violation("an unknown protocol"))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::MappedGet => "mapped get",
            Self::MappedPut => "mapped put",
            Self::ZeroCopyGet => "zero-copy get",
            Self::ZeroCopyPut => "zero-copy put",
            Self::Split => "split copy",
            Self::SharedStaging => "shared staging",
            Self::WireStaging => "wire staging",
            Self::ZeroCopyStream => "zero-copy stream",
            Self::CopiedStream => "copied stream",
            Self::ZeroCopyPipeline => "zero-copy pipeline",
            Self::RdmaStaging => "RDMA staging",
        }
    }

    pub fn scheme(self) -> Option<Scheme> {
        match self {
            Self::Eager => None,
            Self::MappedGet | Self::ZeroCopyGet | Self::ZeroCopyPipeline => Some(Scheme::Get),
            Self::MappedPut | Self::ZeroCopyPut | Self::ZeroCopyStream => Some(Scheme::Put),
            Self::Split => Some(Scheme::Split),
            Self::SharedStaging | Self::WireStaging | Self::RdmaStaging => Some(Scheme::Staging),
            Self::CopiedStream => Some(Scheme::Fragments),
        }
    }

    /// Whether the bytes go straight from source to sink.
    pub fn is_direct(self) -> bool {
        matches!(self.scheme(), Some(Scheme::Get | Scheme::Put | Scheme::Split))
    }

    /// If the sender offers pieces, which the receiver reads: how that reaches them.
    pub fn reads_pieces(self) -> Option<Way> {
        match self {
            Self::SharedStaging => Some(Way::Mapping),
            Self::ZeroCopyPipeline | Self::RdmaStaging => Some(Way::Access),
            _ => None,
        }
    }

    /// If one side moves all the bytes by itself: how it reaches the other, and which way it copies.
    /// Puts and gets use these protocols too.
    #[inline]
    pub fn one_sided(self) -> Option<(Way, Direction)> {
        match self {
            Self::MappedGet => Some((Way::Mapping, Direction::Get)),
            Self::MappedPut => Some((Way::Mapping, Direction::Put)),
            Self::ZeroCopyGet => Some((Way::Access, Direction::Get)),
            Self::ZeroCopyPut => Some((Way::Access, Direction::Put)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProtocolSet(u16);

impl ProtocolSet {
    pub const NONE: Self = Self(0);

    /// All but the protocols in which the side that makes an access in `direction` copies alone.
    #[inline]
    pub fn all_but_one_sided(direction: Direction) -> Self {
        let one_sided = match direction {
            Direction::Get => Self::NONE.with(Protocol::MappedGet).with(Protocol::ZeroCopyGet),
            Direction::Put => Self::NONE.with(Protocol::MappedPut).with(Protocol::ZeroCopyPut),
        };
        Self(!one_sided.0)
    }

    #[inline]
    pub fn bits(self) -> u16 {
        self.0
    }

    #[inline]
    pub fn with(self, protocol: Protocol) -> Self {
        Self(self.0 | 1 << protocol as usize)
    }

    #[inline]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub fn contains(self, protocol: Protocol) -> bool {
        self.0 & 1 << protocol as usize != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_protocol_is_read_back_from_its_code() {
        for protocol in Protocol::ALL {
            assert_eq!(Protocol::from_code(protocol as u16).unwrap(), protocol);
        }
        assert!(Protocol::from_code(Protocol::ALL.len() as u16).is_err());
    }
}
