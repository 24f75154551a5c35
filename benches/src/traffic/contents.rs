//! Writing and reading every byte of a message, as a program that has a use for it does. One copy of
//! this code serves both libraries.

use anyhow::{Result, ensure};

/// Never 0, which is what a new buffer holds.
fn value(number: usize) -> u8 {
    number as u8 | 0x80
}

/// Makes `bytes` the message of this number.
#[inline(never)]
pub fn write(bytes: &mut [u8], number: usize) {
    match bytes.as_mut_array::<8>() {
        Some(word) => *word = [value(number); 8],
        None => bytes.fill(value(number)),
    }
}

/// Checks that `bytes` are the message of this number.
#[inline(never)]
pub fn read(bytes: &[u8], number: usize) -> Result<()> {
    let (words, rest) = bytes.as_chunks::<8>();
    let expected = u64::from_ne_bytes([value(number); 8]);
    let wrong = words.iter().fold(0, |wrong, &word| wrong | (u64::from_ne_bytes(word) ^ expected));
    ensure!(
        wrong == 0 && rest.iter().all(|&byte| byte == value(number)),
        "message {number} is wrong"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_with_any_stale_byte_is_refused() {
        for length in [1, 8, 21] {
            let mut bytes = vec![0; length];
            assert!(read(&bytes, 0).is_err());
            write(&mut bytes, 5);
            read(&bytes, 5).unwrap();
            for stale in 0..length {
                let mut bytes = bytes.clone();
                bytes[stale] = value(4);
                assert!(read(&bytes, 5).is_err());
            }
        }
    }
}
