//! Checks a gather kernel on known bytes. It is compiled on the user's machine, by a compiler and for
//! a device that we may never have seen.

use uct::{Error, ErrorKind, Piece, Result};

/// Around each length at which the kernel changes its method, and one that takes it several rounds.
const LENGTHS: [usize; 8] = [1, 15, 16, 17, 39, 64, 2049, 9001];

/// How far past a multiple of 16 the destination and the source start: aligned alike, and apart by
/// each number of bytes within a word.
const OFFSETS: [(usize, usize); 6] = [(0, 0), (5, 5), (0, 1), (3, 9), (15, 2), (4, 8)];

/// Has `copy` move pieces from the first half of `memory` to the second, and checks every byte.
/// `copy` returns once they have been moved.
pub(super) fn run(memory: &mut [u8], mut copy: impl FnMut(&[Piece]) -> Result<()>) -> Result<()> {
    let half = memory.len() / 2;
    // The second round has other pieces and bytes in the same places, which shows stale caches.
    for round in 0..2 {
        for (index, byte) in memory.iter_mut().enumerate() {
            *byte = ((index + round) as u32).wrapping_mul(0x9e37_79b1).to_be_bytes()[0];
        }
        let (mut expected, mut pieces, mut next) = (memory.to_vec(), Vec::new(), 0);
        let base = memory.as_mut_ptr() as usize;
        for (length, (to, from)) in LENGTHS.into_iter().flat_map(|it| OFFSETS.map(|at| (it, at))) {
            let (to, from, length) = (half + next + to, next + from, length + round);
            expected.copy_within(from..from + length, to);
            let [destination, source, bytes] = [base + to, base + from, length].map(|it| it as u64);
            pieces.push(Piece { destination, source, length: bytes });
            next = (next + length + 32).next_multiple_of(16);
        }
        copy(&pieces)?;
        if *memory != *expected {
            return Err(Error::new(ErrorKind::Failed, "it copied a test pattern wrongly"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a kernel passes that moves what `distort` makes of each piece.
    fn passes(distort: fn(Piece) -> Piece) -> bool {
        let copy = |pieces: &[Piece]| {
            for Piece { destination, source, length } in pieces.iter().copied().map(distort) {
                // SAFETY: the pieces lie in the trial's memory, with room for a byte more.
                unsafe { std::ptr::copy(source as *const u8, destination as *mut u8, length as _) };
            }
            Ok(())
        };
        run(&mut vec![0; 384 << 10], copy).is_ok()
    }

    #[test]
    fn only_a_kernel_that_moves_exactly_the_listed_bytes_passes() {
        assert!(passes(|piece| piece));
        assert!(!passes(|piece| Piece { length: 0, ..piece }));
        assert!(!passes(|piece| Piece { length: piece.length + 1, ..piece }));
        assert!(!passes(|piece| Piece { length: piece.length.min(8192), ..piece }));
        assert!(!passes(|piece| Piece { source: piece.source & !3, ..piece }));
    }
}
