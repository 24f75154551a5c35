//! How both ends of a new side channel prove that they know the listener's secret.
//!
//! The listener sends a `Challenge`, the dialler a `Response` with its proof, and only then the
//! listener a `Welcome` with its own. A proof is the first tag of its direction. Nothing else is said
//! before that, and every later frame carries a tag.

use std::net::SocketAddr;

use uct::{Error, ErrorKind, Result};

use super::frame::Frame;
use super::mac::{Mac, Nonce, Secret, Transcript};
use super::side_channel::{SideChannel, nonsense};
use crate::host::random_bytes;

/// One side's part. `socket` is the listener's socket address.
pub enum Handshake {
    AwaitsChallenge { socket: SocketAddr },
    AwaitsResponse { socket: SocketAddr, nonce: Nonce },
    AwaitsWelcome(Mac),
    Done,
    Failed,
}

impl Handshake {
    /// Starts the listener's part.
    pub fn challenge(side_channel: &mut SideChannel, socket: SocketAddr) -> Result<Self> {
        let nonce = random_bytes()?;
        side_channel.send(&Frame::Challenge(nonce))?;
        Ok(Self::AwaitsResponse { socket, nonce })
    }

    /// Deals with what has arrived. True once the peer has proved itself.
    pub fn advance(&mut self, side_channel: &mut SideChannel, secret: &Secret) -> Result<bool> {
        while !matches!(self, Self::Done) {
            let Some(frame) = side_channel.receive()? else { return Ok(false) };
            *self = std::mem::replace(self, Self::Failed).step(frame, side_channel, secret)?;
        }
        Ok(true)
    }

    fn step(self, frame: Frame, side_channel: &mut SideChannel, secret: &Secret) -> Result<Self> {
        let stranger = |reason| Err(Error::new(ErrorKind::Unreachable, reason));
        match (self, frame) {
            (Self::AwaitsChallenge { socket }, Frame::Challenge(listener)) => {
                let dialler = random_bytes()?;
                let mut mac = Mac::of_dialler(secret, &Transcript { socket, listener, dialler });
                side_channel.send(&Frame::Response { nonce: dialler, proof: mac.sign(&[]) })?;
                Ok(Self::AwaitsWelcome(mac))
            }
            (Self::AwaitsResponse { socket, nonce }, Frame::Response { nonce: dialler, proof }) => {
                let transcript = Transcript { socket, listener: nonce, dialler };
                let mut mac = Mac::of_listener(secret, &transcript);
                if !mac.verify(&[], &proof) {
                    return stranger("this is another worker");
                }
                side_channel.send(&Frame::Welcome(mac.sign(&[])))?;
                side_channel.authenticate(mac);
                Ok(Self::Done)
            }
            (Self::AwaitsWelcome(mut mac), Frame::Welcome(proof)) => {
                if !mac.verify(&[], &proof) {
                    return stranger("what listens there is not the worker");
                }
                side_channel.authenticate(mac);
                Ok(Self::Done)
            }
            _ => Err(nonsense()),
        }
    }
}
