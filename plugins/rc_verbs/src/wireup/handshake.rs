//! How both ends of a new side channel prove that they know the listener's secret.
//!
//! The listener sends a `Challenge`, the dialler a `Response` with its proof, and only then the
//! listener a `Welcome` with its own. A proof is the first tag of its direction. Nothing else is said
//! before that, and every later frame carries a tag.

use std::net::SocketAddr;

use uct::{Error, ErrorKind, Result};

use super::frame::Frame;
use super::line::{Line, nonsense};
use super::mac::{Mac, Nonce, Secret, Transcript};
use crate::host::random_bytes;

/// One side's part. `route` is the listener's socket address.
pub enum Handshake {
    AwaitsChallenge { route: SocketAddr },
    AwaitsResponse { route: SocketAddr, nonce: Nonce },
    AwaitsWelcome(Mac),
    Done,
    Failed,
}

impl Handshake {
    /// Starts the listener's part.
    pub fn challenge(line: &mut Line, route: SocketAddr) -> Result<Self> {
        let nonce = random_bytes()?;
        line.send(&Frame::Challenge(nonce))?;
        Ok(Self::AwaitsResponse { route, nonce })
    }

    /// Deals with what has arrived. True once the peer has proved itself.
    pub fn advance(&mut self, line: &mut Line, secret: &Secret) -> Result<bool> {
        while !matches!(self, Self::Done) {
            let Some(frame) = line.receive()? else { return Ok(false) };
            *self = std::mem::replace(self, Self::Failed).step(frame, line, secret)?;
        }
        Ok(true)
    }

    fn step(self, frame: Frame, line: &mut Line, secret: &Secret) -> Result<Self> {
        let stranger = |reason| Err(Error::new(ErrorKind::Unreachable, reason));
        match (self, frame) {
            (Self::AwaitsChallenge { route }, Frame::Challenge(listener)) => {
                let dialler = random_bytes()?;
                let mut mac = Mac::of_dialler(secret, &Transcript { route, listener, dialler });
                line.send(&Frame::Response { nonce: dialler, proof: mac.sign(&[]) })?;
                Ok(Self::AwaitsWelcome(mac))
            }
            (Self::AwaitsResponse { route, nonce }, Frame::Response { nonce: dialler, proof }) => {
                let transcript = Transcript { route, listener: nonce, dialler };
                let mut mac = Mac::of_listener(secret, &transcript);
                if !mac.verify(&[], &proof) {
                    return stranger("this is another worker");
                }
                line.send(&Frame::Welcome(mac.sign(&[])))?;
                line.authenticate(mac);
                Ok(Self::Done)
            }
            (Self::AwaitsWelcome(mut mac), Frame::Welcome(proof)) => {
                if !mac.verify(&[], &proof) {
                    return stranger("what listens there is not the worker");
                }
                line.authenticate(mac);
                Ok(Self::Done)
            }
            _ => Err(nonsense()),
        }
    }
}
