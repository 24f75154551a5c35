//! The frames on a connection.
//!
//! Each starts with a little-endian word: the kind in its top byte, and a length below. A message
//! follows at once. For a bulk payload that is the length of its header, and there follow the
//! payload's length in 8 bytes, the header and the payload.

use uct::{Error, ErrorKind, Result};

pub const MAX_MESSAGE: usize = (128 << 10) + 64;
pub const MAX_BULK_HEADER: usize = 64;
/// The most bytes that [`parse`] needs to see at once.
pub const LONGEST: usize = WORD + MAX_MESSAGE;

const WORD: usize = 4;
const BULK_PREFIX: usize = WORD + 8;
const MESSAGE: u32 = 1;
const BULK: u32 = 2;

#[inline]
pub fn message_prefix(length: usize) -> [u8; WORD] {
    (MESSAGE << 24 | length as u32).to_le_bytes()
}

pub fn bulk_prefix(header_length: usize, payload_length: usize) -> [u8; BULK_PREFIX] {
    let mut prefix = [0; BULK_PREFIX];
    prefix[..WORD].copy_from_slice(&(BULK << 24 | header_length as u32).to_le_bytes());
    prefix[WORD..].copy_from_slice(&(payload_length as u64).to_le_bytes());
    prefix
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Message(&'a [u8]),
    /// A payload of `length` bytes comes next.
    Bulk {
        header: &'a [u8],
        length: usize,
    },
    /// More bytes are needed.
    Partial,
}

/// Reads the frame at the start of a peer's `bytes`, and gives its size without any bulk payload.
/// The size of a partial frame is as much as is known to be needed.
#[inline]
pub fn parse(bytes: &[u8]) -> Result<(Frame<'_>, usize)> {
    let Some(&word) = bytes.first_chunk() else { return Ok((Frame::Partial, WORD)) };
    let word = u32::from_le_bytes(word);
    match (word >> 24, (word & 0xff_ffff) as usize) {
        (MESSAGE, length @ 1..=MAX_MESSAGE) => {
            let size = WORD + length;
            Ok((bytes.get(WORD..size).map_or(Frame::Partial, Frame::Message), size))
        }
        (BULK, header_length @ 0..=MAX_BULK_HEADER) => {
            let size = BULK_PREFIX + header_length;
            let Some((&length, header)) = bytes.get(WORD..size).and_then(<[u8]>::split_first_chunk)
            else {
                return Ok((Frame::Partial, size));
            };
            let length =
                isize::try_from(u64::from_le_bytes(length)).map_err(|_| malformed(word))?;
            Ok((Frame::Bulk { header, length: length as usize }, size))
        }
        _ => Err(malformed(word)),
    }
}

#[cold]
fn malformed(word: u32) -> Error {
    Error::new(
        ErrorKind::Invalid,
        format!("the peer sent a malformed frame, starting {word:#010x}"),
    )
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_frame_is_partial_until_its_last_byte(
            body in vec(any::<u8>(), 1..=MAX_BULK_HEADER), length in 0..=isize::MAX as usize,
        ) {
            let message = [&message_prefix(body.len())[..], &body].concat();
            let bulk = [&bulk_prefix(body.len(), length)[..], &body].concat();
            for (bytes, frame) in
                [(message, Frame::Message(&body)), (bulk, Frame::Bulk { header: &body, length })]
            {
                prop_assert_eq!(parse(&bytes), Ok((frame, bytes.len())));
                for cut in 0..bytes.len() {
                    let (frame, size) = parse(&bytes[..cut]).unwrap();
                    prop_assert!(frame == Frame::Partial && cut < size && size <= bytes.len());
                }
            }
        }

        #[test]
        fn no_bytes_make_the_reader_need_more_than_the_longest_frame(
            kind in 0..4_u32, length in prop_oneof![0..100_u32, 0..1_u32 << 24], rest in vec(any::<u8>(), 0..100),
        ) {
            let bytes = [&(kind << 24 | length).to_le_bytes()[..], &rest].concat();
            if let Ok((frame, size)) = parse(&bytes) {
                prop_assert!(size <= LONGEST && [MESSAGE, BULK].contains(&kind));
                prop_assert_eq!(frame == Frame::Partial, size > bytes.len());
            }
        }
    }
}
