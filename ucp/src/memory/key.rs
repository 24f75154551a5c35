//! Naming a peer's memory.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ucs::memory::MemoryType;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Access, Class, Traits};
use crate::{Error, ErrorKind, Result};

/// A peer's [`Region`](crate::Region): which one, how long it is, and what may be done with it.
///
/// Pass it to the peer in any way, as bytes or as one word of text. Whoever has it, and is connected,
/// has the access.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RemoteKey {
    pub(super) id: u64,
    pub(super) length: usize,
    pub(super) access: Access,
    pub(super) class: Class,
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
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), if the bytes are not a key.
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
        read().ok_or_else(not_a_key)
    }

    /// The region's length in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether the region has no bytes.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whose memory the region is.
    #[doc(hidden)]
    pub fn memory_type(&self) -> MemoryType {
        self.class.memory_type
    }

    /// What may be done with the region.
    pub fn access(&self) -> Access {
        self.access
    }
}

fn not_a_key() -> Error {
    Error::invalid("this is not a remote key")
}

impl fmt::Display for RemoteKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&URL_SAFE_NO_PAD.encode(self.to_bytes()))
    }
}

impl FromStr for RemoteKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| not_a_key())?)
    }
}

impl fmt::Debug for RemoteKey {
    /// Leaves the region's id out, since this form ends up in logs.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RemoteKey({} bytes of {}, {:?})", self.length, self.class, self.access)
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
