//! Runs the bodies of the fuzz targets, which each crate keeps in its `fuzz` module.
//!
//! The programs in `libfuzzer/` call [`Target::run`] with a fuzzer's input, and each crate's tests
//! call [`Target::check`]. A body fails by panicking or by allocating too much.

mod heap;
#[cfg(feature = "seeded")]
mod seeded;

pub use heap::peak_heap;

/// Turns valid bytes into the bytes to try.
pub type Spoiler<'a> = &'a mut dyn FnMut(&[u8]) -> Vec<u8>;

/// A body, by the way that it takes its input.
#[derive(Clone, Copy)]
pub enum Target {
    /// It has valid bytes spoilt, and parses them.
    Parser(fn(Spoiler<'_>)),
    /// It reads the input as a series of steps.
    Script(fn(&[u8])),
}

impl Target {
    /// Runs the body once.
    pub fn run(self, mut input: &[u8]) {
        let (peak, most) = match self {
            Self::Parser(body) => {
                (peak_heap(|| body(&mut |valid| spoil(valid, &mut input))), 1 << 20)
            }
            Self::Script(body) => (peak_heap(|| body(input)), 32 << 20),
        };
        assert!(peak <= most, "the input made it hold {peak} bytes");
    }
}

/// Makes the edits that `input` starts with. A fuzzer can also put any bytes in the place of all.
fn spoil(valid: &[u8], input: &mut &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    let edits = input.split_off_first().map_or(0, |&edits| edits % 8);
    if edits == 7 {
        return std::mem::take(input).to_vec();
    }
    for _ in 0..edits.saturating_sub(2) {
        let Some(&[edit, low, high, value]) = input.split_off(..4) else { break };
        let at = usize::from(u16::from_le_bytes([low, high])) % (bytes.len() + 1);
        let upto = |length: usize| at..bytes.len().min(at + length);
        let (one, word, some) = (upto(1), upto(2 << (value % 3)), upto(usize::from(value % 16)));
        match edit % 8 {
            0 | 1 => bytes[one].fill(value),
            2 => bytes[one].iter_mut().for_each(|byte| *byte ^= 1 << (value % 8)),
            3 => bytes[word].fill(if value < 128 { 0 } else { u8::MAX }),
            4 => bytes.truncate(at),
            5 => drop(bytes.drain(some)),
            6 => drop(bytes.splice(at..at, input.split_off(..some.len()).unwrap_or(&[]).to_vec())),
            _ => drop(bytes.splice(at..at, valid.iter().skip(value.into()).take(8).copied())),
        }
    }
    bytes
}
