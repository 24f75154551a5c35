//! Bytes to move, and the check that they arrived.

use anyhow::{Result, bail};

/// Fills `bytes` so that they differ from place to place and from seed to seed.
pub fn fill(bytes: &mut [u8], seed: u64) {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut counter = seed.wrapping_add(1).wrapping_mul(ODD).rotate_left(32);
    let mut next = || {
        counter = counter.wrapping_add(ODD);
        (counter ^ (counter >> 29)).wrapping_mul(ODD).to_be_bytes()
    };
    let (words, tail) = bytes.as_chunks_mut();
    words.fill_with(&mut next);
    tail.copy_from_slice(&next()[..tail.len()]);
}

/// Flips every bit. A sink that starts so has no byte right until a transfer writes it.
pub fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Fails unless the bytes are equal, and names the first that differs.
pub fn compare(found: &[u8], expected: &[u8]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(at) => bail!("byte {at} is {:#04x} and should be {:#04x}", found[at], expected[at]),
        None => bail!("{} bytes arrived out of {}", found.len(), expected.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_a_shifted_or_a_stale_byte_is_found() {
        let [mut first, mut second] = [[0; 4099]; 2];
        fill(&mut first, 1);
        fill(&mut second, 2);
        assert!(compare(&second[..8], &first[..8]).is_err());
        assert!(compare(&first[2048..2056], &first[..8]).is_err());

        second = first;
        compare(&second, &first).unwrap();
        invert(&mut second[4098..]);
        assert!(compare(&second, &first).unwrap_err().to_string().starts_with("byte 4098 is"));
    }
}
