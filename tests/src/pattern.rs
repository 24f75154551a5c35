//! Bytes that vary with their position and a seed, so that a shifted or stale copy is caught.

use ucxide::{Buffer, Context, Memory};

const CHUNK: usize = 4096;

#[inline]
fn word(seed: u64, index: usize) -> [u8; 8] {
    let start = seed.wrapping_add(1).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let mixed = start.wrapping_add(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // No byte is zero, so even one byte of the pattern differs from fresh memory.
    (mixed ^ (mixed >> 32) | 0x0101_0101_0101_0101).to_le_bytes()
}

/// Fills `bytes` with the pattern of `seed`, from position `offset` on.
pub fn fill_at(seed: u64, offset: usize, bytes: &mut [u8]) {
    let (head, rest) = bytes.split_at_mut((offset.wrapping_neg() % 8).min(bytes.len()));
    head.copy_from_slice(&word(seed, offset / 8)[offset % 8..][..head.len()]);
    let first = offset.div_ceil(8);
    let (words, tail) = rest.as_chunks_mut::<8>();
    tail.copy_from_slice(&word(seed, first + words.len())[..tail.len()]);
    for (index, slot) in words.iter_mut().enumerate() {
        *slot = word(seed, first.wrapping_add(index));
    }
}

/// The first `length` bytes of the pattern of `seed`.
pub fn bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fill_at(seed, 0, &mut bytes);
    bytes
}

/// A buffer of any memory that holds the pattern of `seed`.
pub fn buffer(context: &Context, memory: Memory, seed: u64, length: usize) -> Buffer {
    let mut buffer = context.allocate(memory, length).unwrap();
    match buffer.as_mut_slice() {
        Some(slice) => fill_at(seed, 0, slice),
        None => buffer.write(0, &bytes(seed, length)).unwrap(),
    }
    buffer
}

/// Panics unless `bytes` is the pattern of `seed`, from position `offset` on.
#[track_caller]
pub fn check_at(seed: u64, offset: usize, bytes: &[u8]) {
    let mut expected = [0; CHUNK];
    for (index, chunk) in bytes.chunks(CHUNK).enumerate() {
        let expected = &mut expected[..chunk.len()];
        fill_at(seed, offset + index * CHUNK, expected);
        if chunk != expected {
            let mut whole = vec![0; bytes.len()];
            fill_at(seed, offset, &mut whole);
            assert_same(bytes, &whole);
        }
    }
}

/// Panics unless `bytes` is the start of the pattern of `seed`.
#[track_caller]
pub fn check(seed: u64, bytes: &[u8]) {
    check_at(seed, 0, bytes);
}

/// Panics unless a buffer of any memory holds the pattern of `seed`.
#[track_caller]
pub fn check_buffer(seed: u64, buffer: &Buffer) {
    match buffer.as_slice() {
        Some(slice) => check(seed, slice),
        None => check(seed, &buffer.to_vec().unwrap()),
    }
}

/// Like `assert_eq!`, but says where long slices differ instead of printing them.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len(), "the lengths differ");
    if found != expected {
        let wrong: Vec<usize> = (0..found.len()).filter(|&at| found[at] != expected[at]).collect();
        let (first, last) = (wrong[0], wrong[wrong.len() - 1]);
        let shown = first..found.len().min(first + 16);
        panic!(
            "{} of {} bytes are wrong, from {first} to {last}: found {:02x?}, expected {:02x?}",
            wrong.len(),
            found.len(),
            &found[shown.clone()],
            &expected[shown],
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_a_pattern_is_checked_at_its_offset() {
        let whole = bytes(3, 40);
        for start in 0..whole.len() {
            (start..whole.len()).for_each(|end| check_at(3, start, &whole[start..end]));
        }
    }

    #[test]
    #[should_panic = "1 of 9000 bytes are wrong, from 8999"]
    fn one_wrong_byte_is_found() {
        let mut bytes = bytes(3, 9000);
        bytes[8999] = 0;
        check(3, &bytes);
    }
}
