//! Every atomic operation, against a model of the word.

use anyhow::{Result, ensure};
use ucxide::{Atomic, Endpoint, RemoteKey, Word};

/// Works on the word at `key`, which holds the inverse of `data`, and leaves `data` in it.
pub fn run(endpoint: &Endpoint, key: &RemoteKey, data: &[u8]) -> Result<()> {
    match data.try_into() {
        Ok(bytes) => on_word(endpoint, key, u32::from_ne_bytes(bytes).into(), |wide| wide as u32),
        Err(_) => on_word(endpoint, key, u64::from_ne_bytes(data.try_into()?), |wide| wide),
    }
}

/// The model has 64 bits, and `narrow` keeps those that the word has.
fn on_word<T: Word>(
    endpoint: &Endpoint,
    key: &RemoteKey,
    last: u64,
    narrow: fn(u64) -> T,
) -> Result<()> {
    let mut held = !last;
    for (round, fetches) in [false, true].into_iter().enumerate() {
        let operand = |step: u32| 0x9e37_79b9_7f4a_7c15_u64.rotate_left(7 * step + round as u32);
        let added = held.wrapping_add(operand(0));
        let masked = added & operand(1);
        let joined = masked | operand(2);
        let flipped = joined ^ operand(3);
        let compare =
            |expected, new| Atomic::CompareSwap { expected: narrow(expected), new: narrow(new) };
        let steps = [
            ("add", Atomic::Add(narrow(operand(0))), added),
            ("and", Atomic::And(narrow(operand(1))), masked),
            ("or", Atomic::Or(narrow(operand(2))), joined),
            ("xor", Atomic::Xor(narrow(operand(3))), flipped),
            ("a compare-and-swap that misses", compare(!flipped, 0), flipped),
            ("compare-and-swap", compare(flipped, operand(4)), operand(4)),
            ("swap", Atomic::Swap(narrow(last)), last),
        ];
        for (name, atomic, result) in steps {
            // Without a fetch, the result is read back by an addition of nothing.
            let (found, expected) = if fetches {
                (endpoint.fetch_atomic(atomic, key)?, held)
            } else {
                endpoint.atomic(atomic, key)?;
                endpoint.flush()?;
                (endpoint.fetch_atomic(Atomic::Add(narrow(0)), key)?, result)
            };
            let (found, expected): (u64, u64) = (found.into(), narrow(expected).into());
            ensure!(found == expected, "at {name} the word held {found:#x}, not {expected:#x}");
            held = result;
        }
    }
    Ok(())
}
