//! The handshake, in which each side proves that it knows the secret of the address dialled.
//!
//! ```text
//! dialler:  Hello(nonce)                   Proof(proof, card)
//! acceptor:        Challenge(nonce, proof)                   Welcome(card)
//! ```
//!
//! Each proof covers both nonces, so a recorded handshake is of no use.

use super::{Frame, Header, Kind, LaneAddress, Reader, WorkerId};
use crate::{Error, ErrorKind, Result};

/// The oldest and the newest version of the protocol that this release speaks.
const VERSIONS: (u32, u32) = (1, 1);

/// What a worker tells each peer about itself. Later versions may append fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Card {
    pub worker: WorkerId,
    /// Equal on one host. It says which same-host paths are worth trying, not that they work.
    pub host: [u8; 16],
    /// Equal within one process.
    pub process: u64,
    pub eager_window: usize,
    pub max_announcements: usize,
    /// Whether it answers keepalives while its program computes.
    pub answers_when_busy: bool,
    /// Every transport that it may use, with the addresses of those that carry no messages.
    pub lanes: Vec<LaneAddress>,
}

impl Card {
    fn append_to(&self, frame: Frame) -> Frame {
        let mut lanes = Vec::new();
        LaneAddress::write_all(&self.lanes, &mut lanes);
        let capabilities = u64::from(self.answers_when_busy);
        let words = [
            self.worker.bits(),
            self.process,
            self.eager_window as u64,
            self.max_announcements as u64,
            capabilities,
        ];
        frame.with(&words).with(&self.host).with(&lanes[..])
    }

    fn read(mut reader: Reader<'_>) -> Result<Self> {
        Ok(Self {
            worker: WorkerId::read(&mut reader)?,
            process: reader.value()?,
            eager_window: reader.value()?,
            max_announcements: reader.value()?,
            answers_when_busy: reader.value::<u64>()? & 1 != 0,
            host: reader.value()?,
            lanes: LaneAddress::read_all(&mut reader)?,
        })
    }
}

/// One side of a handshake.
#[derive(Debug)]
pub(crate) struct Handshake {
    secret: [u8; 16],
    /// The dialler's and the acceptor's.
    nonces: [[u8; 16]; 2],
    expected: Kind,
}

/// What to do after a frame.
#[derive(Debug)]
pub(crate) enum Step {
    /// Send this and wait.
    Reply(Frame),
    /// The dialler has proved itself. Send the frame to take the connection.
    Proven(Card, Frame),
    /// The acceptor has taken the connection.
    Welcomed(Card),
}

impl Handshake {
    /// The dialler's side, and its first frame.
    pub fn dial(secret: [u8; 16], nonce: [u8; 16]) -> (Self, Frame) {
        let hello = Frame::new(Kind::Hello, u64::from(VERSIONS.0) << 32 | u64::from(VERSIONS.1))
            .with(&nonce);
        (Self { secret, nonces: [nonce, [0; 16]], expected: Kind::Challenge }, hello)
    }

    /// The acceptor's side.
    pub fn accept(secret: [u8; 16], nonce: [u8; 16]) -> Self {
        Self { secret, nonces: [[0; 16], nonce], expected: Kind::Hello }
    }

    /// Whether this is a dialler that has sent its proof.
    pub fn has_proved(&self) -> bool {
        self.expected == Kind::Welcome
    }

    /// Takes the peer's next frame. `card` is this side's.
    pub fn receive(&mut self, message: &[u8], card: &Card) -> Result<Step> {
        let mut reader = Reader(message);
        let header: Header = reader.value()?;
        if header.kind()? != self.expected {
            return Err(Error::violation("a frame out of place in the handshake"));
        }
        match self.expected {
            Kind::Hello => {
                // A dialler with no version in common learns ours from the reply, and gives up.
                let version = (header.word as u32).clamp(VERSIONS.0, VERSIONS.1);
                self.nonces[0] = reader.value()?;
                self.expected = Kind::Proof;
                Ok(Step::Reply(
                    Frame::new(Kind::Challenge, version.into())
                        .with(&self.nonces[1])
                        .with(self.proof(Kind::Challenge).as_bytes()),
                ))
            }
            Kind::Challenge => {
                if !(VERSIONS.0.into()..=VERSIONS.1.into()).contains(&header.word) {
                    let message = format!(
                        "the peer speaks protocol version {}, which this release does not",
                        header.word
                    );
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
                self.nonces[1] = reader.value()?;
                self.check(Kind::Challenge, &mut reader)?;
                self.expected = Kind::Welcome;
                Ok(Step::Reply(card.append_to(
                    Frame::new(Kind::Proof, 0).with(self.proof(Kind::Proof).as_bytes()),
                )))
            }
            Kind::Proof => {
                self.check(Kind::Proof, &mut reader)?;
                Ok(Step::Proven(Card::read(reader)?, card.append_to(Frame::new(Kind::Welcome, 0))))
            }
            _ => Card::read(reader).map(Step::Welcomed),
        }
    }

    fn proof(&self, role: Kind) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_derive_key("ucxide handshake 1");
        hasher
            .update(&self.secret)
            .update(self.nonces.as_flattened())
            .update(&[role as u8])
            .finalize()
    }

    fn check(&self, role: Kind, reader: &mut Reader<'_>) -> Result<()> {
        // `Hash` compares in constant time.
        if self.proof(role) == reader.value::<[u8; 32]>()? {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Forbidden,
            "the other side does not share the secret of this address",
        ))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;

    fn card(worker: u64) -> Card {
        Card {
            worker: WorkerId::from_bits(worker).unwrap(),
            host: [3; 16],
            process: 5,
            eager_window: 1 << 20,
            max_announcements: 9,
            answers_when_busy: true,
            lanes: vec![LaneAddress { name: "wire".into(), address: vec![1] }],
        }
    }

    fn bytes(frame: &Frame) -> Vec<u8> {
        [frame.header.as_bytes(), &frame.body].concat()
    }

    fn reply(side: &mut Handshake, message: &[u8], worker: u64) -> Vec<u8> {
        match side.receive(message, &card(worker)).unwrap() {
            Step::Reply(frame) => bytes(&frame),
            other => panic!("{other:?}"),
        }
    }

    /// The dialler, the acceptor, and the hello and the proof that passed between them.
    fn up_to_the_proof() -> (Handshake, Handshake, Vec<u8>, Vec<u8>) {
        let (mut dialler, hello) = Handshake::dial([1; 16], [2; 16]);
        let mut acceptor = Handshake::accept([1; 16], [4; 16]);
        let proof = reply(&mut dialler, &reply(&mut acceptor, &bytes(&hello), 2), 1);
        (dialler, acceptor, bytes(&hello), proof)
    }

    #[test]
    fn sides_with_one_secret_exchange_cards() {
        let (mut dialler, mut acceptor, _, proof) = up_to_the_proof();
        let Step::Proven(theirs, welcome) = acceptor.receive(&proof, &card(2)).unwrap() else {
            panic!()
        };
        assert_eq!(theirs, card(1));
        assert!(
            matches!(dialler.receive(&bytes(&welcome), &card(1)), Ok(Step::Welcomed(theirs)) if theirs == card(2))
        );
    }

    #[test]
    fn a_dialler_gives_no_proof_to_the_wrong_worker() {
        let (mut dialler, hello) = Handshake::dial([1; 16], [2; 16]);
        let challenge = reply(&mut Handshake::accept([9; 16], [4; 16]), &bytes(&hello), 2);
        assert_eq!(dialler.receive(&challenge, &card(1)).unwrap_err().kind(), ErrorKind::Forbidden);
    }

    #[test]
    fn a_recorded_handshake_is_refused() {
        let (_, _, hello, proof) = up_to_the_proof();
        let mut acceptor = Handshake::accept([1; 16], [5; 16]);
        reply(&mut acceptor, &hello, 2);
        assert_eq!(acceptor.receive(&proof, &card(2)).unwrap_err().kind(), ErrorKind::Forbidden);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_damaged_proof_never_passes(index in 16..48usize, flip in 1..=255u8, kept in 0..200usize) {
            let (_, mut acceptor, _, mut proof) = up_to_the_proof();
            proof[index] ^= flip;
            proof.truncate(kept);
            prop_assert!(acceptor.receive(&proof, &card(2)).is_err());
        }
    }
}
