//! What an importer is told about an allocation.

use std::sync::OnceLock;

use ucs::memory::MemoryInfo;
use uct::{Error, ErrorKind, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::driver::{IpcHandle, Process};

const VERSION: u32 = 2;

/// How the driver names exported memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Name {
    /// An allocation, by its IPC handle.
    Handle(IpcHandle),
    /// A VMM chunk, by a descriptor that travels with the key.
    Descriptor,
    /// A VMM chunk, by its fabric handle.
    Fabric(IpcHandle),
}

/// A key. It never leaves the host, so its numbers are in the host's byte order.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
pub(super) struct Key {
    checksum: u64,
    version: u32,
    /// The variant of [`Name`], counted from 0.
    named_by: u32,
    boot_id: [u8; 16],
    /// A MAC of the other fields, by which the exporting process knows the keys that it made. It
    /// takes their word for its own memory, so no peer may be able to make one.
    seal: [u8; 16],
    pub gpu: [u8; 16],
    /// Where the allocation is in the exporting process, and its id there.
    pub base: u64,
    pub length: u64,
    pub id: u64,
    pub exporter: Process,
    handle: IpcHandle,
}

impl Key {
    /// The key of memory in this process.
    pub fn new(memory: &MemoryInfo, gpu: [u8; 16], name: Name) -> Result<Self> {
        let (named_by, handle) = match name {
            Name::Handle(handle) => (0, handle),
            Name::Descriptor => (1, [0; _]),
            Name::Fabric(handle) => (2, handle),
        };
        let mut key = Self {
            checksum: 0,
            version: VERSION,
            named_by,
            boot_id: ucs::topology::boot_id(),
            seal: [0; 16],
            gpu,
            base: memory.base as u64,
            length: memory.length as u64,
            id: memory.id,
            exporter: Process::current(),
            handle,
        };
        key.seal = key.own_seal()?;
        key.checksum = key.sum();
        Ok(key)
    }

    /// Reads a peer's bytes.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let invalid = |reason: &str| Error::new(ErrorKind::Invalid, reason);
        let key = Self::read_from_bytes(bytes)
            .ok()
            .filter(|key| key.checksum == key.sum() && key.version == VERSION)
            .ok_or_else(|| invalid("the GPU memory key is damaged, or of an unknown version"))?;
        if key.length == 0 || key.length > isize::MAX as u64 || key.named_by > 2 {
            return Err(invalid("the GPU memory key describes no possible allocation"));
        }
        // An id of zeros is unknown, and then the driver decides.
        let ids = [key.boot_id, ucs::topology::boot_id()];
        if ids[0] != ids[1] && !ids.contains(&[0; 16]) {
            return Err(Error::new(ErrorKind::Unreachable, "the GPU memory is on another host"));
        }
        Ok(key)
    }

    pub fn name(&self) -> Name {
        match self.named_by {
            0 => Name::Handle(self.handle),
            1 => Name::Descriptor,
            _ => Name::Fabric(self.handle),
        }
    }

    /// Whether this process made the key, just as it stands.
    pub fn is_from_this_process(&self) -> Result<bool> {
        // As integers they are compared in constant time.
        Ok(u128::from_ne_bytes(self.seal) ^ u128::from_ne_bytes(self.own_seal()?) == 0)
    }

    fn own_seal(&self) -> Result<[u8; 16]> {
        let unsealed = Self { checksum: 0, seal: [0; 16], ..self.clone() };
        let mac = blake3::keyed_hash(&secret()?, unsealed.as_bytes());
        Ok(std::array::from_fn(|index| mac.as_bytes()[index]))
    }

    /// FNV-1a. It keeps stray bytes from the driver, whose handles we cannot check.
    pub(super) fn sum(&self) -> u64 {
        let step = |sum: u64, &byte: &u8| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        self.as_bytes()[size_of::<u64>()..].iter().fold(0xcbf2_9ce4_8422_2325, step)
    }
}

/// The key of this process's seals. It is first drawn once a driver has started. A child forked
/// after that shares it, but cannot use the driver.
fn secret() -> Result<[u8; 32]> {
    static SECRET: OnceLock<[u8; 32]> = OnceLock::new();
    if let Some(secret) = SECRET.get() {
        return Ok(*secret);
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|cause| {
        Error::new(ErrorKind::Failed, format!("cannot draw random bytes: {cause}"))
    })?;
    Ok(*SECRET.get_or_init(|| secret))
}

#[cfg(test)]
mod tests {
    use ucs::memory::MemoryType;

    use super::*;

    fn key() -> Key {
        Key::new(&MemoryInfo::new(MemoryType::CUDA, 4096, 100, 7), [1; 16], Name::Handle([2; 64]))
            .unwrap()
    }

    #[test]
    fn a_key_survives_the_trip_but_no_change_to_it_does() {
        let bytes = key().as_bytes().to_vec();
        assert_eq!(Key::parse(&bytes), Ok(key()));
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 0x10;
            assert!(Key::parse(&changed).is_err() && Key::parse(&bytes[..index]).is_err());
        }
    }

    #[test]
    fn a_key_with_a_right_checksum_is_still_checked() {
        let refusal = |mut key: Key| {
            key.checksum = key.sum();
            Key::parse(key.as_bytes()).unwrap_err().kind()
        };
        assert_eq!(refusal(Key { length: 0, ..key() }), ErrorKind::Invalid);
        assert_eq!(refusal(Key { length: u64::MAX, ..key() }), ErrorKind::Invalid);
        assert_eq!(refusal(Key { version: VERSION + 1, ..key() }), ErrorKind::Invalid);
        assert_eq!(refusal(Key { boot_id: [9; 16], ..key() }), ErrorKind::Unreachable);
    }
}
