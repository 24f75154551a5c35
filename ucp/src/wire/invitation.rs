//! What a listener writes to whoever connects to its port, before it hangs up.
//!
//! The listener keeps no state for a caller, so silent or hostile ones cost it nothing. The
//! invitation is sealed with the listener's shared secret, which is empty if it has none.

use super::{Address, Reader};
use crate::{Error, ErrorKind, Result};

const MAGIC_AND_VERSION: [u8; 7] = *b"ucxide\x01";

/// A worker's address, and which of its listeners to knock at.
#[derive(Debug, PartialEq)]
pub(crate) struct Invitation {
    pub listener: u64,
    pub address: Address,
}

impl Invitation {
    /// No invitation is longer than this.
    pub const LONGEST: usize = 64 << 10;

    pub fn seal(&self, secret: &[u8], nonce: [u8; 16]) -> Vec<u8> {
        let mut sealed = [&self.listener.to_le_bytes()[..], &self.address.to_bytes()].concat();
        mask(&mut sealed, secret, nonce);
        [&MAGIC_AND_VERSION[..], &nonce, &sealed].concat()
    }

    pub fn open(bytes: &[u8], secret: &[u8]) -> Result<Self> {
        let (nonce, sealed) =
            (bytes.strip_prefix(&MAGIC_AND_VERSION).and_then(<[u8]>::split_first_chunk))
                .ok_or_else(|| {
                    Error::new(
                        ErrorKind::Unreachable,
                        "what answered is not a listener of this release of Ucxide",
                    )
                })?;
        let mut plain = sealed.to_vec();
        mask(&mut plain, secret, *nonce);
        // The address's own checksum tells a wrong secret.
        let read = |mut reader: Reader<'_>| -> Result<Self> {
            Ok(Self { listener: reader.value()?, address: Address::from_bytes(reader.0)? })
        };
        read(Reader(&plain))
            .map_err(|_| Error::new(ErrorKind::Forbidden, "the listener has a different secret"))
    }
}

fn mask(bytes: &mut [u8], secret: &[u8], nonce: [u8; 16]) {
    let mut stream = vec![0; bytes.len()];
    blake3::Hasher::new_derive_key("ucxide invitation 1")
        .update(&nonce)
        .update(secret)
        .finalize_xof()
        .fill(&mut stream);
    bytes.iter_mut().zip(stream).for_each(|(byte, mask)| *byte ^= mask);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::WorkerId;

    #[test]
    fn an_invitation_opens_only_with_its_secret() {
        let address =
            Address { worker: WorkerId::from_bits(9).unwrap(), secret: [7; 16], lanes: Vec::new() };
        let invitation = Invitation { listener: 4, address };
        let sealed = invitation.seal(b"sesame", [1; 16]);
        assert!(!sealed.windows(16).any(|window| window == [7; 16]));
        assert_eq!(Invitation::open(&sealed, b"sesame").unwrap(), invitation);
        assert_eq!(Invitation::open(&sealed, b"").unwrap_err().kind(), ErrorKind::Forbidden);
        assert_eq!(
            Invitation::open(b"HTTP/1.1 400 Bad Request", b"").unwrap_err().kind(),
            ErrorKind::Unreachable
        );
    }
}
