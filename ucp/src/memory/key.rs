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
    pub(super) nic: NicKey,
}

/// What lets a peer's NIC reach a region with no word from its owner, if there is such a thing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NicKey {
    /// That of the region's first byte.
    pub address: usize,
    length: u8,
    bytes: [u8; Self::LONGEST],
}

impl Default for NicKey {
    fn default() -> Self {
        Self { address: 0, length: 0, bytes: [0; Self::LONGEST] }
    }
}

impl NicKey {
    const LONGEST: usize = 79;

    /// Absent if the transport's `key` is empty or too long.
    pub fn new(address: usize, key: &[u8]) -> Option<Self> {
        let mut made = Self { address, length: key.len() as u8, ..Self::default() };
        made.bytes.get_mut(..key.len()).filter(|_| !key.is_empty())?.copy_from_slice(key);
        Some(made)
    }

    /// The transport's key, which is empty if there is none.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    fn read(bytes: &[u8], region_length: usize) -> Option<Self> {
        let (address, rest) = usize::read_from_prefix(bytes).ok()?;
        let (&length, rest) = rest.split_first()?;
        address.checked_add(region_length)?;
        Self::new(address, rest.get(..length.into())?)
    }
}

/// A key's bytes. A NIC's key follows them if there is one: the address, its length, and itself.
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
        Self { id, length, access, class, nic: NicKey::default() }
    }

    pub(crate) fn parts(&self) -> (u64, Class, &NicKey) {
        (self.id, self.class, &self.nic)
    }

    pub(crate) fn dead() -> Error {
        Error::new(
            ErrorKind::DeadKey,
            "the key's region no longer exists, or belongs to another peer",
        )
    }

    /// The key as bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { id, length, access, class, nic } = *self;
        let (traits, memory_type) = (class.traits.bits(), class.memory_type.to_bytes());
        let packed = Packed {
            magic: MAGIC,
            version: 1,
            access: access as u8,
            traits,
            memory_type,
            id,
            length,
        };
        match nic.bytes() {
            [] => packed.as_bytes().to_vec(),
            key => [packed.as_bytes(), nic.address.as_bytes(), &[nic.length], key].concat(),
        }
    }

    /// Reads what [`RemoteKey::to_bytes`] made.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), if the bytes are not a key.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let (packed, rest) =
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
                nic: NicKey::read(rest, packed.length).unwrap_or_default(),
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
        fn a_damaged_key_is_refused_or_reads_back_the_same(index in 0..50usize, byte in any::<u8>(), kept in 0..60usize) {
            let key = RemoteKey { nic: NicKey::new(8192, b"a NIC's key").unwrap(), ..RemoteKey::new(77, 4096, Access::Read, Class::LIBRARY) };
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
