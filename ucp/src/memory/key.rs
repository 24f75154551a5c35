//! Naming a peer's memory.

use std::fmt;

use smallvec::SmallVec;
use ucs::memory::MemoryType;
use uct::Span;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Access, Blocks, Class, RunList, Traits, bounded};
use crate::{Error, ErrorKind, Result};

/// A peer's [`Region`](crate::Region): which one, how long it is, and what may be done with it.
///
/// Send its bytes to the peer in any way. Whoever has them, and is connected, has the access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RemoteKey {
    id: u64,
    length: usize,
    access: Access,
    class: Class,
}

/// A key's bytes. Later versions may append to them.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Packed {
    magic: [u8; 2],
    version: u8,
    access: u8,
    traits: u32,
    memory_type: [u8; 8],
    id: u64,
    length: usize,
}

const MAGIC: [u8; 2] = *b"uk";

impl RemoteKey {
    pub(crate) fn new(id: u64, length: usize, access: Access, class: Class) -> Self {
        Self { id, length, access, class }
    }

    pub(crate) fn dead() -> Error {
        Error::new(
            ErrorKind::DeadKey,
            "the key's region no longer exists, or belongs to another peer",
        )
    }

    /// The key as bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { id, length, access, class } = *self;
        let (traits, memory_type) = (class.traits.bits(), class.memory_type.to_bytes());
        Packed { magic: MAGIC, version: 1, access: access as u8, traits, memory_type, id, length }
            .as_bytes()
            .to_vec()
    }

    /// Reads what [`RemoteKey::to_bytes`] made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let (packed, _) =
                Packed::read_from_prefix(bytes).ok().filter(|(packed, _)| packed.magic == MAGIC)?;
            let access = Access::from_code(packed.access.into())?;
            let class = Class {
                memory_type: MemoryType::from_bytes(packed.memory_type),
                traits: Traits::from_bits_truncate(packed.traits),
            };
            isize::try_from(packed.length).ok().map(|_| Self {
                id: packed.id,
                length: packed.length,
                access,
                class,
            })
        };
        read().ok_or_else(|| Error::invalid("these bytes are not a remote key"))
    }

    /// The region's length in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether the region has no bytes.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// What may be done with the region.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The place at `offset` in the region.
    pub fn at(&self, offset: usize) -> Target<'_> {
        Target { place: Place::At(self, offset), notification: None }
    }

    pub(super) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn class(&self) -> Class {
        self.class
    }
}

impl fmt::Debug for RemoteKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RemoteKey({} bytes of {}, {:?})", self.length, self.class, self.access)
    }
}

/// Where in a peer's memory a put, get or atomic goes: `&key` for the start of a region,
/// [`key.at(offset)`](RemoteKey::at), or `&blocks`.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    place: Place<'a>,
    notification: Option<(u32, &'a [u8])>,
}

#[derive(Clone, Copy, Debug)]
enum Place<'a> {
    At(&'a RemoteKey, usize),
    Blocks(&'a Blocks<RemoteKey>),
}

/// The remote side of an access, checked against its keys and owned by its operation.
#[derive(Debug)]
pub(crate) enum Targets {
    One(RunList, Class),
    Many(Blocks<RemoteKey>),
}

impl<'a> Target<'a> {
    /// Also sends the active message `id` with `payload`, which the peer sees only after the access
    /// has succeeded. The access is then complete when the message is.
    pub fn notify(self, id: u32, payload: &'a [u8]) -> Self {
        Self { notification: Some((id, payload)), ..self }
    }

    pub(crate) fn notification(&self) -> Option<(u32, &'a [u8])> {
        self.notification
    }

    /// Checks an access to `length` bytes that needs the right `needed`.
    #[inline]
    pub(crate) fn check(&self, length: usize, needed: Access) -> Result<Targets> {
        match self.place {
            Place::At(key, offset) => {
                key.access.check(needed)?;
                let span = Span::from(bounded(offset, length, key.length, "region")?);
                Ok(Targets::One(RunList::single(key.id, span), key.class))
            }
            Place::Blocks(blocks) => {
                blocks.regions().try_for_each(|key| key.access.check(needed))?;
                if blocks.len() != length {
                    return Err(Error::invalid(format!(
                        "the local side has {length} bytes and the remote list has {}",
                        blocks.len()
                    )));
                }
                Ok(Targets::Many(blocks.clone()))
            }
        }
    }
}

impl<'a> From<&'a RemoteKey> for Target<'a> {
    fn from(key: &'a RemoteKey) -> Self {
        key.at(0)
    }
}

impl<'a> From<&'a Blocks<RemoteKey>> for Target<'a> {
    fn from(blocks: &'a Blocks<RemoteKey>) -> Self {
        Self { place: Place::Blocks(blocks), notification: None }
    }
}

impl Targets {
    /// Offsets, whose owners are region ids.
    #[inline]
    pub fn list(&self) -> &RunList {
        match self {
            Self::One(list, _) => list,
            Self::Many(blocks) => blocks.list(),
        }
    }

    /// The region and the offsets, if they are one run.
    #[inline]
    pub fn single(&self) -> Option<(u64, Span)> {
        self.list().single_run().map(|run| (run.owner, run.span))
    }

    pub fn regions(&self) -> SmallVec<[u64; 1]> {
        match self {
            Self::One(list, _) => list.iter().map(|run| run.owner).collect(),
            Self::Many(blocks) => blocks.regions().map(RemoteKey::id).collect(),
        }
    }

    pub fn class(&self) -> Class {
        match self {
            Self::One(_, class) => *class,
            Self::Many(blocks) => {
                blocks.regions().map(RemoteKey::class).reduce(Class::and).unwrap_or(Class::HEAP)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_damaged_key_is_refused_or_reads_back_the_same(index in 0..32usize, byte in any::<u8>(), kept in 0..40usize) {
            let key = RemoteKey::new(77, 4096, Access::Read, Class::LIBRARY);
            let mut bytes = key.to_bytes();
            prop_assert_eq!(RemoteKey::from_bytes(&bytes).unwrap(), key);
            bytes[index] = byte;
            bytes.truncate(kept);
            if let Ok(read) = RemoteKey::from_bytes(&bytes) {
                prop_assert!(kept >= 32);
                prop_assert_eq!(RemoteKey::from_bytes(&read.to_bytes()).unwrap(), read);
            }
        }
    }
}
