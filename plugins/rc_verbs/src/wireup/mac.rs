//! Authenticates what is said on a side channel, with keyed BLAKE3.
//!
//! Each direction has a key of its own, made from the secret in the listener's address, a fresh
//! nonce of each side, and the socket address that was dialled. So nothing that is said is valid on
//! another side channel, even one that a wrong listener opens to the right one at that moment. A tag
//! also covers the number of tags before it, so frames cannot be repeated, dropped or reordered.

use std::fmt;
use std::net::SocketAddr;

use blake3::Hasher;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::address::socket_bytes;

pub type Nonce = [u8; 16];
pub type Tag = [u8; blake3::OUT_LEN];

/// Random bytes in an interface's address, which never cross a side channel.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Secret(pub [u8; blake3::KEY_LEN]);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// What makes one side channel unlike any other.
pub struct Transcript {
    pub socket: SocketAddr,
    pub listener: Nonce,
    pub dialler: Nonce,
}

/// The tags of one direction.
struct Tags {
    key: [u8; blake3::KEY_LEN],
    count: u64,
}

impl Tags {
    fn new(secret: &Secret, transcript: &Transcript, speaker: &str) -> Self {
        let mut hasher = Hasher::new_keyed(&secret.0);
        hasher.update(&socket_bytes(transcript.socket));
        hasher.update(&transcript.listener).update(&transcript.dialler).update(speaker.as_bytes());
        Self { key: hasher.finalize().into(), count: 0 }
    }

    fn next(&mut self, body: &[u8]) -> blake3::Hash {
        self.count += 1;
        Hasher::new_keyed(&self.key).update(&self.count.to_le_bytes()).update(body).finalize()
    }
}

/// One side's state for both directions.
pub struct Mac {
    sending: Tags,
    receiving: Tags,
}

impl Mac {
    pub fn of_dialler(secret: &Secret, transcript: &Transcript) -> Self {
        let [sending, receiving] =
            ["dialler", "listener"].map(|speaker| Tags::new(secret, transcript, speaker));
        Self { sending, receiving }
    }

    pub fn of_listener(secret: &Secret, transcript: &Transcript) -> Self {
        let Self { sending, receiving } = Self::of_dialler(secret, transcript);
        Self { sending: receiving, receiving: sending }
    }

    /// The tag of the next thing that this side says.
    pub fn sign(&mut self, body: &[u8]) -> Tag {
        self.sending.next(body).into()
    }

    /// Whether this is the next thing that the peer says. The comparison takes constant time.
    pub fn verify(&mut self, body: &[u8], tag: &Tag) -> bool {
        self.receiving.next(body) == *tag
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(port: u16, listener: u8, dialler: u8) -> Transcript {
        let socket = ([127, 0, 0, 1], port).into();
        Transcript { socket, listener: [listener; 16], dialler: [dialler; 16] }
    }

    #[test]
    fn a_tag_is_valid_once_for_its_own_words_direction_and_side_channel() {
        let (secret, same) = (Secret([1; 32]), transcript(7, 1, 2));
        let tag = Mac::of_dialler(&secret, &same).sign(b"words");
        let mut listener = Mac::of_listener(&secret, &same);
        assert!(listener.verify(b"words", &tag));
        assert!(!listener.verify(b"words", &tag));

        assert!(!Mac::of_listener(&secret, &same).verify(b"other", &tag));
        assert!(!Mac::of_dialler(&secret, &same).verify(b"words", &tag));
        assert!(!Mac::of_listener(&Secret([2; 32]), &same).verify(b"words", &tag));
        for other in [transcript(8, 1, 2), transcript(7, 3, 2), transcript(7, 1, 3)] {
            assert!(!Mac::of_listener(&secret, &other).verify(b"words", &tag));
        }
    }
}
