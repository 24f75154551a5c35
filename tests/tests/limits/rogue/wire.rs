//! A peer that speaks the wire format by hand over a plain socket, so that it can say anything.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use ed25519_dalek::{Signer, SigningKey};
use rustix::fs::{MemfdFlags, memfd_create};
use ucxide::Address;

use crate::fixture::patience;
use crate::strangers::{SECRET, tcp_door};

pub mod kind {
    pub const HELLO: u8 = 1;
    pub const PROOF: u8 = 3;
    pub const EVIDENCE: u8 = 5;
    pub const BYE: u8 = 6;
    pub const EAGER: u8 = 8;
    pub const RTS: u8 = 9;
    pub const RTS_RUN: u8 = 10;
    pub const RTR: u8 = 12;
    pub const DATA: u8 = 13;
    pub const STAGED: u8 = 14;
    pub const ATP: u8 = 16;
    pub const CREDIT: u8 = 18;
    pub const PING: u8 = 19;
    pub const ANSWER: u8 = 20;
    pub const GET: u8 = 23;
    pub const SYNC: u8 = 24;
    pub const RESOLVE: u8 = 26;
    pub const LAST: u8 = 31;
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub kind: u8,
    pub detail: u8,
    pub extra: u16,
    pub word: u64,
    pub body: Vec<u8>,
}

impl Frame {
    pub fn new(kind: u8, word: u64, body: &[&[u8]]) -> Self {
        Self { kind, word, body: body.concat(), ..Self::default() }
    }

    /// The word at this index of the body.
    pub fn field(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.body[8 * index..][..8].try_into().unwrap())
    }
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Describes one run of host memory that claims `traits`.
pub fn memory(traits: u32, address: u64, length: u64) -> Vec<u8> {
    [b"host\0\0\0\0", &traits.to_le_bytes()[..], &[0; 8], &words(&[0, address, length])].concat()
}

/// What the peer answers when it is asked to show that it is local.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    None,
    /// The worker's own.
    Reflected,
    Real,
}

/// What the peer says of itself, beside being on this host and having every transport.
#[derive(Clone, Debug)]
pub struct Claims {
    pub evidence: Evidence,
    pub cma_address: Vec<u8>,
    /// A public key and a signature to give in the place of its own.
    pub signature: Option<Vec<u8>>,
}

pub struct Rogue {
    socket: TcpStream,
    /// Whether the worker has given up on it.
    is_cut_off: bool,
    /// All that it has written and read.
    pub said: Vec<u8>,
    pub heard: Vec<u8>,
    /// The worker's last frame of the handshake: its public key and signature, then its parameters.
    pub welcome: Vec<u8>,
}

impl Rogue {
    /// Does the handshake with the worker at `address`, unless that hangs up.
    pub fn connect(address: &Address, claims: &Claims) -> Option<Self> {
        let (door, opening) = tcp_door(address);
        let socket = TcpStream::connect(door).unwrap();
        socket.set_read_timeout(Some(patience())).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut rogue = Self {
            socket,
            is_cut_off: false,
            said: Vec::new(),
            heard: Vec::new(),
            welcome: Vec::new(),
        };
        rogue.write(&opening);
        rogue.read(12)?;

        let bytes = address.to_bytes();
        let public = [&bytes[3..SECRET.start], &bytes[SECRET.end..bytes.len() - 4]].concat();
        let (nonce, fingerprint) = ([1; 16], blake3::hash(&public).as_bytes()[..16].to_vec());
        rogue.send(&Frame::new(kind::HELLO, 2 << 32 | 2, &[&nonce, &fingerprint]));
        let challenge = rogue.receive()?;
        let token = |purpose: u8| {
            let covered = [&fingerprint, &nonce[..], &challenge.body[..16], &[purpose]].concat();
            blake3::keyed_hash(&blake3::derive_key("ucxide handshake 2", &bytes[SECRET]), &covered)
        };

        let key = SigningKey::from_bytes(token(99).as_bytes());
        let own = [key.verifying_key().as_bytes(), &key.sign(token(3).as_bytes()).to_bytes()[..]]
            .concat();
        let (signature, parameters) =
            (claims.signature.as_ref().unwrap_or(&own), parameters(claims));
        rogue.send(&Frame::new(kind::PROOF, 0, &[token(1).as_bytes(), signature, &parameters]));
        let theirs = rogue.receive()?;
        assert_eq!(theirs.kind, kind::EVIDENCE);
        let memfd = memfd_create(format!("ucxide-{}", token(5)), MemfdFlags::CLOEXEC).unwrap();
        let evidence = match claims.evidence {
            Evidence::None => vec![0; 8],
            Evidence::Reflected => theirs.body,
            Evidence::Real => {
                [std::process::id(), memfd.as_raw_fd() as u32].map(u32::to_le_bytes).concat()
            }
        };
        rogue.send(&Frame::new(kind::EVIDENCE, 0, &[&evidence, &parameters]));
        rogue.welcome = rogue.receive()?.body;
        Some(rogue)
    }

    /// The address of the worker's cma interface, which is empty if it was not told.
    pub fn workers_cma_address(&self) -> Vec<u8> {
        let at = self.welcome.windows(5).position(|window| window == b"\x03\0cma").unwrap() + 7;
        self.welcome[at..at + usize::from(self.welcome[at - 2])].to_vec()
    }

    pub fn send(&mut self, Frame { kind, detail, extra, word, body }: &Frame) {
        let length = body.len() as u32;
        let header = [&[*kind, *detail][..], &extra.to_le_bytes(), &length.to_le_bytes()].concat();
        let prefix = (1 << 24 | (16 + length)).to_le_bytes();
        self.write(&[&prefix[..], &header, &word.to_le_bytes(), body].concat());
    }

    /// The next frame, with its bulk payload as its body; or `None` if the worker has hung up.
    pub fn receive(&mut self) -> Option<Frame> {
        let prefix = u32::from_le_bytes(self.read(4)?.try_into().unwrap());
        let mut length = prefix as usize & 0xff_ffff;
        if prefix >> 24 == 2 {
            length += usize::from_le_bytes(self.read(8)?.try_into().unwrap());
        }
        let bytes = self.read(length)?;
        let word = u64::from_le_bytes(bytes[8..16].try_into().unwrap());
        Some(Frame { detail: bytes[1], ..Frame::new(bytes[0], word, &[&bytes[16..]]) })
    }

    /// The frames that the worker sends until it has dealt with all that it was sent, or has given
    /// up on this peer.
    pub fn settle(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        // An answer can overtake the work that the frames before it have left.
        for cookie in [u64::MAX - 1, u64::MAX] {
            self.send(&Frame::new(kind::PING, cookie, &[]));
            while !self.is_cut_off {
                match self.receive() {
                    Some(frame) if (frame.kind, frame.word) == (kind::ANSWER, cookie) => break,
                    Some(frame) if frame.kind != kind::BYE => frames.push(frame),
                    _ => self.is_cut_off = true,
                }
            }
        }
        frames
    }

    fn write(&mut self, bytes: &[u8]) {
        self.said.extend(bytes);
        // If the worker has hung up, the next read says so.
        let _ = self.socket.write_all(bytes);
    }

    fn read(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes).ok()?;
        self.heard.extend(&bytes);
        Some(bytes)
    }
}

fn parameters(claims: &Claims) -> Vec<u8> {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let host = u128::from_str_radix(&boot_id.trim().replace('-', ""), 16).unwrap();
    // With no eager credit, every message is announced to it.
    let mut parameters = [words(&[7, 0, 1000, 0]), host.to_be_bytes().into(), vec![3, 0]].concat();
    for field in [b"tcp", &b""[..], b"shm", b"", b"cma", &claims.cma_address] {
        parameters.extend((field.len() as u16).to_le_bytes().iter().chain(field));
    }
    parameters
}
