//! Frames: a header and a body, in one transport message or continued in [`Kind::More`].

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::{Error, Result};

/// The longest body: an eager message, or two of the longest lists of blocks.
pub const MAX_BODY: usize = 96 << 20;

/// What a frame is. Each says what the header's `word` holds, then what the body does. An
/// *outcome* is a status in `detail`, which is 0 or an error kind, and the reason at the body's end.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
pub enum Kind {
    /// The sender's oldest and newest protocol versions; its nonce, and the fingerprint of the
    /// address that it dialled. The first frame ever keeps this form in every version.
    Hello = 1,
    /// The acceptor's version; its nonce and MAC.
    Challenge,
    /// Nothing; the dialler's MAC, signature and parameters.
    Proof,
    /// Nothing; the acceptor's signature and parameters. `detail` is 1 if it takes the dialler for local.
    Welcome,
    /// Nothing; the sender's evidence of being local, and from the dialler its parameters again.
    Evidence,
    /// The eager messages received; an outcome. The sender no longer touches the receiver's
    /// memory, unless `extra` is 1; then another follows once that is so.
    Bye,
    /// Nothing; more of the body of the frame before.
    More,
    /// A tag, on the channel in `detail`; a header of `extra` bytes, and the payload.
    Eager,
    /// Request to send, which announces a message. A tag, on the channel in `detail`;
    /// [`heads::Rts`], the header, and the source.
    Rts,
    /// The same for one run with no header and no keys, whose traits are in `extra`;
    /// [`heads::RtsRun`]. With its header it fits a cache line.
    RtsRun,
    /// A tag; the rendezvous send that its sender wants to cancel.
    Cancel,
    /// Ready to receive. A send, to serve by the protocol in `detail`; [`heads::Rtr`], a
    /// [`heads::SharedWord`] to claim first if `extra` is 1, and for a put the sink.
    Rtr,
    /// A receive; its next bytes. This is also the header of a bulk payload.
    Data,
    /// A receive; the number of a staging buffer, and where its next bytes are in that.
    Staged,
    /// The number of a staging buffer that is free again.
    Unstaged,
    /// Acknowledgement of a put. A receive; an outcome. Success means that the sink is written.
    Atp,
    /// Acknowledgement to the sender. A send, served by the protocol in `extra`; the bytes that are
    /// no longer needed, and an outcome.
    Ats,
    /// Bytes of eager credit, with the flags of the [credit](crate::credit) module in `detail`.
    Credit,
    /// A cookie to answer, or 0 for a keepalive.
    Ping,
    /// A cookie; a value, and an outcome.
    Answer,
    /// An allocation, with a descriptor just before if `detail` is 1; [`heads::Export`], and its key.
    Export,
    /// An allocation to unmap.
    Release,
    /// A cookie to reply to; the blocks to read.
    Get,
    /// A cookie to answer once the GPU copies that the application has queued on some regions have run;
    /// a block of each. Its detail is 1 before a put, and 0 before a get.
    Sync,
    /// A cookie to answer; [`heads::Atomic`].
    Atomic,
    /// A region that the sender wants to reach by itself.
    Resolve,
    /// A region, refused if `detail` is not 0; [`heads::Grant`], and where the region is.
    Grant,
    /// A region whose lease is over.
    Revoke,
    /// Nothing; an outcome. The stream ends here, though more was written to it.
    Reset,
    /// The eager credit that the sender's next message needs.
    CreditRequest,
    /// Nothing. The sender will close the connection once its own transfers have ended.
    Closing,
}

/// What a message is for.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
pub enum Channel {
    Tagged,
    /// Tagged. When eager, its header is a cookie to answer once it is matched.
    Synchronous,
    /// The tag is the active message's id.
    Active,
    Stream,
    /// The header is the blocks to write. When eager, the tag is a cookie to answer.
    Put,
    /// The bytes of a get, whose cookie is the tag.
    Reply,
    /// The sender came through the listener whose id is the tag.
    Connect,
}

impl Channel {
    /// The credit that an eager message with a body of `length` takes. Only what can wait for a
    /// receive takes any; the surcharge stands for its entry in the queue.
    #[inline]
    pub fn charge(self, length: usize) -> usize {
        match self {
            Self::Tagged | Self::Synchronous | Self::Active | Self::Stream => length + 128,
            Self::Put | Self::Reply | Self::Connect => 0,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    kind: u8,
    pub detail: u8,
    pub extra: u16,
    /// The length of the whole body.
    pub length: u32,
    pub word: u64,
}

impl Header {
    #[inline]
    pub const fn new(kind: Kind, word: u64) -> Self {
        Self { kind: kind as u8, detail: 0, extra: 0, length: 0, word }
    }

    /// Copies the header out of a message, and gives what follows it.
    #[inline(always)]
    pub fn split(message: VolatileSlice<'_>) -> Option<(Self, VolatileSlice<'_>)> {
        let (header, rest) = message.split_first_chunk::<{ size_of::<Self>() }>()?;
        Some((zerocopy::transmute!(header), rest))
    }

    #[inline]
    pub const fn with_length(self, length: usize) -> Self {
        Self { length: length as u32, ..self }
    }

    #[inline]
    pub const fn eager(channel: Channel, tag: u64, header: usize, payload: usize) -> Self {
        Self { detail: channel as u8, extra: header as u16, ..Self::new(Kind::Eager, tag) }
            .with_length(header + payload)
    }

    /// The header as two words. A processor stalls if it reads a word that it has just written in
    /// parts, so the first is put together in a register.
    #[inline(always)]
    pub fn words(self) -> [u64; 2] {
        let parts = [self.kind.into(), self.detail.into(), self.extra.into(), self.length.into()];
        let [kind, detail, extra, length]: [u64; 4] = parts;
        [kind | detail << 8 | extra << 16 | length << 32, self.word]
    }

    #[inline]
    pub fn kind(&self) -> Result<Kind> {
        Kind::try_read_from_bytes(&[self.kind])
            .map_err(|_| Error::violation("a frame of an unknown kind"))
    }

    #[inline]
    pub fn channel(&self) -> Result<Channel> {
        Channel::try_read_from_bytes(&[self.detail])
            .map_err(|_| Error::violation("a message on an unknown channel"))
    }
}

/// A frame on its way out.
#[derive(Debug)]
pub struct Frame {
    pub header: Header,
    pub body: SmallVec<[u8; 88]>,
}

impl Frame {
    #[inline(always)]
    pub fn new(kind: Kind, word: u64) -> Self {
        Header::new(kind, word).into()
    }

    #[inline(always)]
    pub fn detail(mut self, detail: u8) -> Self {
        self.header.detail = detail;
        self
    }

    #[inline(always)]
    pub fn extra(mut self, extra: u16) -> Self {
        self.header.extra = extra;
        self
    }

    /// Appends to the body.
    #[inline(always)]
    pub fn with(mut self, value: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        self.body.extend_from_slice(value.as_bytes());
        self.header = self.header.with_length(self.body.len());
        self
    }

    /// Ends the frame with an outcome.
    #[inline(always)]
    pub fn outcome(self, error: Option<&Error>) -> Self {
        match error {
            None => self,
            Some(error) => self.failure(error),
        }
    }

    #[cold]
    fn failure(self, error: &Error) -> Self {
        let reason = error.to_string();
        self.detail(error.kind() as u8).with(&reason.as_bytes()[..reason.floor_char_boundary(900)])
    }

    pub fn answer(cookie: u64, result: &Result<u64>) -> Self {
        Self::new(Kind::Answer, cookie)
            .with(result.as_ref().unwrap_or(&0))
            .outcome(result.as_ref().err())
    }
}

impl From<Header> for Frame {
    #[inline(always)]
    fn from(header: Header) -> Self {
        Self { header, body: SmallVec::new() }
    }
}

/// The fixed parts at the start of bodies.
pub mod heads {
    use super::{FromBytes, Immutable, IntoBytes};

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct Rts {
        pub send: u64,
        pub header_length: usize,
    }

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct RtsRun {
        pub send: u64,
        pub owner: u64,
        pub address: usize,
        pub memory_type: [u8; 8],
        pub gpu: u32,
        pub length: u32,
    }

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct Rtr {
        pub receive: u64,
        /// The part of the message that is wanted.
        pub offset: usize,
        pub length: usize,
        /// The most bytes that the receiver takes in one piece.
        pub piece: usize,
    }

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct Export {
        pub memory_type: [u8; 8],
        /// Where the allocation starts in the exporter.
        pub base: usize,
    }

    #[repr(C)]
    #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
    pub struct Atomic {
        pub region: u64,
        pub offset: usize,
        pub operand: u64,
        pub expected: u64,
        pub operation: u32,
        pub width: u32,
    }

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct Grant {
        /// The lease's word, or zeros if keys stand in for it.
        pub word: SharedWord,
        pub access: u64,
    }

    /// A word in an exported allocation of host memory, and the value that it starts with.
    #[repr(C)]
    #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
    pub struct SharedWord {
        pub allocation: u64,
        pub address: usize,
        pub stamp: u64,
    }
}
