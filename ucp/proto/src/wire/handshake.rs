//! The handshake. Each side proves that it knows the secret of the address dialled, that it owns its
//! id and, if both say that they are on one host, that it is a process of the same user there.
//!
//! ```text
//! dialler                                      acceptor
//!   Hello(nonce, the address's fingerprint) ->
//!                                           <- Challenge(nonce, MAC)
//!   Proof(MAC, signature, parameters)             ->
//!                                           <- Evidence(its own)          these two only if the
//!   Evidence(its own, parameters)                 ->                            transport cannot tell
//!                                           <- Welcome(signature, parameters)
//! ```
//!
//! Each proof covers both nonces and the address, so a recorded or relayed one is of no use.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Address, Frame, Header, Identity, Kind, Parameters, Reader, VERSION, WorkerId};
use crate::{Error, ErrorKind, Result};

/// What a worker brings to each handshake.
pub struct Credentials {
    pub identity: Identity,
    /// Its parameters for a local peer, and for any other, which is not told how to reach its memory.
    pub for_local: Parameters,
    pub for_remote: Parameters,
}

/// Where a process keeps its proof of being local.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct Evidence {
    pub pid: u32,
    pub descriptor: u32,
}

/// The host's part in a proof of locality.
pub trait Witness {
    /// Puts up `token` where only this user's processes on this host could.
    fn show(&mut self, token: &blake3::Hash) -> Option<Evidence>;
    /// Whether the process that `evidence` names is one of those, and has put up `token`.
    fn check(&self, token: &blake3::Hash, evidence: Evidence) -> bool;
}

/// Whether a peer is known to be a process of this user on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    Unproved,
    /// The transport admits no others.
    ByTransport,
    /// It has shown that it is this process.
    ByEvidence {
        pid: u32,
    },
}

/// A peer that has completed the handshake.
#[derive(Debug, PartialEq)]
pub struct Verified {
    pub worker: WorkerId,
    pub locality: Locality,
    pub parameters: Parameters,
}

/// One side of a handshake.
pub struct Handshake {
    state: State,
    secret: [u8; 16],
    fingerprint: [u8; 16],
    /// The dialler's and the acceptor's.
    nonces: [[u8; 16]; 2],
    locality: Locality,
}

/// The frame that a side waits for.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Hello,
    Challenge,
    Proof,
    /// The acceptor has shown its evidence to this worker.
    Evidence(WorkerId),
    EvidenceOrWelcome,
    Welcome,
}

/// What each token of a handshake is for, so that none can stand in for another.
#[derive(Clone, Copy)]
enum Purpose {
    AcceptorMac,
    DiallerMac,
    AcceptorSignature,
    DiallerSignature,
    AcceptorEvidence,
    DiallerEvidence,
}

/// What to do after a frame.
#[derive(Debug)]
pub enum Step {
    /// Send this and wait.
    Reply(Frame),
    /// The dialler has proved itself. Send the frame to take the connection.
    Proven(Verified, Frame),
    /// The acceptor has taken the connection.
    Welcomed(Verified),
}

impl Handshake {
    /// The dialler's side, and its first frame. `locality` is what the transport vouches for.
    pub fn dial(address: &Address, nonce: [u8; 16], locality: Locality) -> (Self, Frame) {
        let (secret, fingerprint) = (address.secret, address.fingerprint());
        let versions = u64::from(VERSION) << 32 | u64::from(VERSION);
        let hello = Frame::new(Kind::Hello, versions).with(&nonce).with(&fingerprint);
        let nonces = [nonce, [0; 16]];
        (Self { state: State::Challenge, secret, fingerprint, nonces, locality }, hello)
    }

    /// The acceptor's side.
    pub fn accept(nonce: [u8; 16], locality: Locality) -> Self {
        let nonces = [[0; 16], nonce];
        Self { state: State::Hello, secret: [0; 16], fingerprint: [0; 16], nonces, locality }
    }

    /// Whether this is a dialler that has sent its proof.
    pub fn has_proved(&self) -> bool {
        matches!(self.state, State::EvidenceOrWelcome | State::Welcome)
    }

    /// Takes the peer's next frame.
    pub fn receive(
        &mut self,
        message: &[u8],
        own: &Credentials,
        witness: &mut impl Witness,
    ) -> Result<Step> {
        let mut body = Reader(message);
        let header: Header = body.value()?;
        match (self.state, header.kind()?) {
            (State::Hello, Kind::Hello) => {
                // A dialler of another version learns ours from the reply, and gives up.
                (self.nonces[0], self.fingerprint) = (body.value()?, body.value()?);
                (self.secret, self.state) = (own.identity.secret(&self.fingerprint), State::Proof);
                let challenge = Frame::new(Kind::Challenge, VERSION.into()).with(&self.nonces[1]);
                Ok(Step::Reply(challenge.with(self.token(Purpose::AcceptorMac).as_bytes())))
            }
            (State::Challenge, Kind::Challenge) => {
                super::check_version("the peer", header.word)?;
                self.nonces[1] = body.value()?;
                self.check_mac(Purpose::AcceptorMac, &mut body)?;
                self.state = State::EvidenceOrWelcome;
                let proof =
                    Frame::new(Kind::Proof, 0).with(self.token(Purpose::DiallerMac).as_bytes());
                let proof = own.identity.sign(&self.token(Purpose::DiallerSignature), proof);
                Ok(Step::Reply(self.parameters(own).append_to(proof)))
            }
            (State::Proof, Kind::Proof) => {
                self.check_mac(Purpose::DiallerMac, &mut body)?;
                let worker = Identity::verify(&self.token(Purpose::DiallerSignature), &mut body)?;
                let parameters = Parameters::read(body)?;
                if self.locality == Locality::Unproved
                    && parameters.host == own.for_local.host
                    && let Some(evidence) = witness.show(&self.token(Purpose::AcceptorEvidence))
                {
                    self.state = State::Evidence(worker);
                    return Ok(Step::Reply(Frame::new(Kind::Evidence, 0).with(&evidence)));
                }
                Ok(self.welcome(worker, parameters, own))
            }
            (State::EvidenceOrWelcome, Kind::Evidence) => {
                self.check_evidence(Purpose::AcceptorEvidence, body.value()?, witness);
                let shown = (self.locality != Locality::Unproved)
                    .then(|| witness.show(&self.token(Purpose::DiallerEvidence)));
                self.state = State::Welcome;
                let reply =
                    Frame::new(Kind::Evidence, 0).with(&shown.flatten().unwrap_or_default());
                Ok(Step::Reply(self.parameters(own).append_to(reply)))
            }
            (State::Evidence(worker), Kind::Evidence) => {
                self.check_evidence(Purpose::DiallerEvidence, body.value()?, witness);
                Ok(self.welcome(worker, Parameters::read(body)?, own))
            }
            (State::EvidenceOrWelcome | State::Welcome, Kind::Welcome) => {
                let worker = Identity::verify(&self.token(Purpose::AcceptorSignature), &mut body)?;
                // The two sides must use the same lanes, so either's doubt counts for both.
                let locality = if header.detail == 1 { self.locality } else { Locality::Unproved };
                Ok(Step::Welcomed(Verified {
                    worker,
                    locality,
                    parameters: Parameters::read(body)?,
                }))
            }
            _ => Err(Error::violation("a frame out of place in the handshake")),
        }
    }

    fn welcome(&self, worker: WorkerId, parameters: Parameters, own: &Credentials) -> Step {
        let locality = self.locality;
        let welcome = Frame::new(Kind::Welcome, 0).detail((locality != Locality::Unproved).into());
        let welcome = own.identity.sign(&self.token(Purpose::AcceptorSignature), welcome);
        Step::Proven(
            Verified { worker, locality, parameters },
            self.parameters(own).append_to(welcome),
        )
    }

    fn parameters<'a>(&self, own: &'a Credentials) -> &'a Parameters {
        if self.locality == Locality::Unproved { &own.for_remote } else { &own.for_local }
    }

    /// A MAC of this handshake, under the address's secret.
    fn token(&self, purpose: Purpose) -> blake3::Hash {
        blake3::Hasher::new_keyed(&blake3::derive_key("ucxide handshake 2", &self.secret))
            .update(&self.fingerprint)
            .update(self.nonces.as_flattened())
            .update(&[purpose as u8])
            .finalize()
    }

    fn check_mac(&self, purpose: Purpose, body: &mut Reader<'_>) -> Result<()> {
        // `Hash` compares in constant time.
        if self.token(purpose) == body.value::<[u8; 32]>()? {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Forbidden,
            "the other side does not share the secret of this address",
        ))
    }

    fn check_evidence(&mut self, purpose: Purpose, evidence: Evidence, witness: &impl Witness) {
        if witness.check(&self.token(purpose), evidence) {
            self.locality = Locality::ByEvidence { pid: evidence.pid };
        }
    }
}

#[cfg(test)]
mod tests;
