//! Steps that many tests share.

use std::fmt::Debug;
use std::time::Duration;

use ucxide::{
    Access, Buffer, Context, Error, ErrorKind, Memory, MemoryType, Region, RemoteKey, Result,
    Settings,
};
use ucxide_tests::{Rank, machine, pattern};

/// Always eager, unless a setting says otherwise.
pub const SHORT: usize = 24;
/// Always a rendezvous, unless a setting says otherwise.
pub const LONG: usize = (1 << 20) + 3;
/// One message, several messages, and a rendezvous.
pub const LENGTHS: [usize; 3] = [SHORT, 20_001, LONG];
/// For what is particular to host memory. Other tests use [`memories`].
pub const MEMORIES: [Memory; 2] = [Memory::HEAP, Memory::HOST];
/// How long a test watches for something that must not happen.
pub const GLANCE: Duration = Duration::from_millis(30);

/// A limit that only a hang reaches.
pub fn patience() -> Duration {
    machine::time(Duration::from_secs(30))
}

/// The memories of a test that suits any, as `UCXIDE_TEST_MEMORIES` names them: `hip:0;hip:1`, say.
pub fn memories() -> [Memory; 2] {
    let Ok(names) = std::env::var("UCXIDE_TEST_MEMORIES") else { return MEMORIES };
    let (first, second) = names.split_once(';').expect("UCXIDE_TEST_MEMORIES names two memories");
    [first, second].map(|name| name.parse().unwrap())
}

/// The memory of a test that needs only one.
pub fn usual() -> Memory {
    memories()[1]
}

/// Atomics need a region in such memory.
pub fn is_host(memory: Memory) -> bool {
    memory.memory_type() == MemoryType::HOST
}

pub fn zeros(rank: &Rank, memory: Memory, length: usize) -> Buffer {
    rank.context().allocate(memory, length).unwrap()
}

pub fn filled(rank: &Rank, memory: Memory, seed: u64, length: usize) -> Buffer {
    pattern::buffer(rank.context(), memory, seed, length)
}

/// Sets every byte of a buffer of any memory.
pub fn overwrite(buffer: &mut Buffer, value: u8) {
    buffer.write(0, &vec![value; buffer.len()]).unwrap();
}

/// Makes a region, and tells every other rank its key.
pub fn expose(rank: &Rank, buffer: Buffer, access: Access) -> Region {
    let region = rank.context().register(buffer, access).unwrap();
    for other in (0..rank.count()).filter(|&other| other != rank.index()) {
        rank.tell(other, &region.key().to_bytes());
    }
    region
}

/// The next key that rank 0 exposes.
pub fn hear_key(rank: &Rank) -> RemoteKey {
    RemoteKey::from_bytes(&rank.hear(0)).unwrap()
}

pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// A context with this rank's settings and these.
pub fn context_with(changes: &[(&str, &str)]) -> Result<Context> {
    let mut settings = Settings::load().unwrap();
    for (name, value) in changes {
        settings.set(name, value);
    }
    Context::with_settings(&settings)
}

/// Asserts that `result` is an error of `kind`, and gives its text.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T, impl Into<Error>>, kind: ErrorKind) -> String {
    let error = match result {
        Ok(value) => panic!("expected {kind:?}, and got {:.200}", format!("{value:?}")),
        Err(error) => error.into(),
    };
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}

#[track_caller]
pub fn assert_all(bytes: &[u8], value: u8) {
    pattern::assert_same(bytes, &vec![value; bytes.len()]);
}
