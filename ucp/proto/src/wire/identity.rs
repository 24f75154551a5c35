//! A worker's keys. Its id is a hash of its public key, so no other worker can answer to it.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use super::{Address, Frame, LaneAddress, Reader, WorkerId};
use crate::{Error, ErrorKind, Result};

pub struct Identity {
    key: SigningKey,
    /// The secrets of the worker's addresses are derived from this.
    master: [u8; 32],
    nonces: [u8; 32],
}

fn id_of(key: &VerifyingKey) -> WorkerId {
    let hash = blake3::derive_key("ucxide worker id 2", key.as_bytes());
    WorkerId::from_hash(zerocopy::transmute!(hash))
}

impl Identity {
    /// `seed` is random, and secret.
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            key: SigningKey::from_bytes(&blake3::derive_key("ucxide signing key 2", &seed)),
            master: blake3::derive_key("ucxide address secrets 2", &seed),
            nonces: blake3::derive_key("ucxide nonces 2", &seed),
        }
    }

    pub fn worker(&self) -> WorkerId {
        id_of(&self.key.verifying_key())
    }

    /// An address that leads to this worker by `lanes`.
    pub fn address(&self, lanes: Vec<LaneAddress>) -> Address {
        let address = Address { worker: self.worker(), secret: [0; 16], lanes };
        Address { secret: self.secret(&address.fingerprint()), ..address }
    }

    /// A nonce that nobody else can foresee. Each `serial` is used once.
    pub fn nonce(&self, serial: u64) -> [u8; 16] {
        let hash = blake3::keyed_hash(&self.nonces, &serial.to_le_bytes());
        let [nonce, _] = zerocopy::transmute!(*hash.as_bytes());
        nonce
    }

    /// The secret of the address with this fingerprint. Since it holds for those routes alone, a peer
    /// cannot put its own routes into the address and relay the proofs of whoever dials it.
    pub(super) fn secret(&self, fingerprint: &[u8; 16]) -> [u8; 16] {
        let [secret, _] =
            zerocopy::transmute!(*blake3::keyed_hash(&self.master, fingerprint).as_bytes());
        secret
    }

    /// Appends the public key, and its signature of `token`.
    pub(super) fn sign(&self, token: &blake3::Hash, frame: Frame) -> Frame {
        let signature = self.key.sign(token.as_bytes());
        frame.with(self.key.verifying_key().as_bytes()).with(&signature.to_bytes())
    }

    /// Reads what [`Identity::sign`] appended, and gives the worker that has signed.
    pub(super) fn verify(token: &blake3::Hash, reader: &mut Reader<'_>) -> Result<WorkerId> {
        let (key, signature) = (reader.value()?, Signature::from_bytes(&reader.value()?));
        VerifyingKey::from_bytes(&key)
            .and_then(|key| key.verify_strict(token.as_bytes(), &signature).map(|()| id_of(&key)))
            .map_err(|_| Error::new(ErrorKind::Forbidden, "the other side cannot prove its id"))
    }
}
