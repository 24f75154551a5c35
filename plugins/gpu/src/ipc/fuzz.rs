//! The body of the IPC key's fuzz target, which the tests run on seeded cases.

use ucs::memory::{MemoryInfo, MemoryType};
use zerocopy::{FromBytes, IntoBytes};

use super::key::{Key, Name};

/// The key of an exported allocation.
pub fn ipc_key(spoil: &mut dyn FnMut(&[u8]) -> Vec<u8>) {
    let memory = MemoryInfo::new(MemoryType::CUDA, 4096, 100, 7);
    let mut bytes = spoil(Key::new(&memory, [1; 16], Name::Handle([2; 64])).unwrap().as_bytes());
    // Chance would never get past the checksum.
    if let Ok(key) = Key::read_from_bytes(&bytes) {
        bytes[..8].copy_from_slice(key.sum().as_bytes());
    }
    if let Ok(key) = Key::parse(&bytes) {
        assert!(key.as_bytes() == bytes && isize::try_from(key.length).is_ok_and(|it| it > 0));
    }
}

#[test]
fn a_spoilt_key_is_refused_or_read_as_it_stands() {
    ucxide_fuzzing::Target::Parser(ipc_key).check(3000);
}
