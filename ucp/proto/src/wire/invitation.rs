//! What a listener writes to whoever connects to its port.
//!
//! The invitation is sealed by XChaCha20-Poly1305 with a key from the listener's shared secret, which is
//! empty if it has none. It says how long it is, since the socket may go on to carry the connection.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::{Address, Reader, VERSION};
use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"ucxide";

/// A worker's address, and which of its listeners it is.
#[derive(Debug, PartialEq)]
pub struct Invitation {
    pub listener: u64,
    pub address: Address,
}

fn cipher(secret: &[u8]) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&blake3::derive_key("ucxide invitation 2", secret).into())
}

impl Invitation {
    /// The magic, the version, and the length of what is sealed.
    const HEAD: usize = MAGIC.len() + 3;

    /// How many bytes to read in all, judging by those that have come. Of what is no invitation of this
    /// version, no more is needed.
    pub fn length(start: &[u8]) -> usize {
        match start.strip_prefix(MAGIC) {
            Some(&[VERSION, low, high, ..]) => {
                Self::HEAD + 24 + usize::from(u16::from_le_bytes([low, high]))
            }
            _ => Self::HEAD,
        }
    }

    /// `nonce` is random.
    pub fn seal(&self, secret: &[u8], nonce: [u8; 24]) -> Vec<u8> {
        let plain = [&self.listener.to_le_bytes()[..], &self.address.to_bytes()].concat();
        let sealed = cipher(secret).encrypt(&nonce.into(), &plain[..]);
        let sealed = sealed.expect("the cipher takes up to 256 GiB");
        [MAGIC, &[VERSION], &(sealed.len() as u16).to_le_bytes(), &nonce, &sealed].concat()
    }

    pub fn open(bytes: &[u8], secret: &[u8]) -> Result<Self> {
        let stranger =
            || Error::new(ErrorKind::Unreachable, "what answered is not a listener of Ucxide");
        let (&[version, _, _], rest) =
            bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(stranger)?;
        super::check_version("the listener", version.into())?;
        let parts = rest.split_first_chunk::<24>().filter(|_| bytes.len() == Self::length(bytes));
        let (&nonce, sealed) = parts.ok_or_else(stranger)?;
        let plain = cipher(secret)
            .decrypt(&nonce.into(), sealed)
            .map_err(|_| Error::new(ErrorKind::Forbidden, "the listener has a different secret"))?;
        let mut reader = Reader(&plain);
        Ok(Self { listener: reader.value()?, address: Address::from_bytes(reader.0)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::WorkerId;

    fn invitation() -> Invitation {
        let address =
            Address { worker: WorkerId::from_bits(9).unwrap(), secret: [7; 16], lanes: Vec::new() };
        Invitation { listener: 4, address }
    }

    #[test]
    fn an_invitation_opens_only_with_its_secret() {
        let sealed = invitation().seal(b"sesame", [1; 24]);
        assert!(!sealed.windows(16).any(|window| window == [7; 16]));
        assert_eq!(Invitation::open(&sealed, b"sesame").unwrap(), invitation());
        assert_eq!(Invitation::open(&sealed, b"").unwrap_err().kind(), ErrorKind::Forbidden);
        assert_eq!(
            Invitation::open(b"HTTP/1.1 400 Bad Request", b"").unwrap_err().kind(),
            ErrorKind::Unreachable
        );
    }

    #[test]
    fn an_invitation_with_any_byte_changed_does_not_open() {
        let sealed = invitation().seal(b"sesame", [1; 24]);
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(Invitation::open(&changed, b"sesame").is_err(), "byte {index}");
        }
    }
}
