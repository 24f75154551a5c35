//! Frames: a header and a body, in one transport message or continued in [`Kind::More`].

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::{Error, Result};

/// The longest body: an eager message, or two of the longest lists of blocks.
pub(crate) const MAX_BODY: usize = 96 << 20;

/// What a frame is. Each says what the header's `word` holds, then what the body does. An
/// *outcome* is a status in `detail`, which is 0 or an error kind, and the reason at the body's end.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
pub(crate) enum Kind {
    /// The sender's oldest and newest protocol versions; its nonce, and the fingerprint of the
    /// address that it dialled. The first frame ever keeps this form in every version.
    Hello = 1,
    /// The acceptor's version; its nonce and MAC.
    Challenge,
    /// Nothing; the dialler's MAC, signature and card.
    Proof,
    /// Nothing; the acceptor's signature and card. `detail` is 1 if it takes the dialler for local.
    Welcome,
    /// Nothing; the sender's evidence of being local, and from the dialler its card again.
    Evidence,
    /// The eager messages received; an outcome. The sender no longer touches the receiver's
    /// memory, unless `extra` is 1; then another follows once that is so.
    Bye,
    /// Nothing; more of the body of the frame before.
    More,
    /// A tag, on the channel in `detail`; a header of `extra` bytes, and the payload.
    Eager,
    /// A tag, on the channel in `detail`; [`heads::Announce`], the header, and the source.
    Announce,
    /// The same for one run with no header and no keys, whose traits are in `extra`;
    /// [`heads::AnnounceRun`]. With its header it fits a cache line.
    AnnounceRun,
    /// A tag; the offer that its sender wants to cancel.
    Retract,
    /// An offer, to serve by the protocol in `detail`; [`heads::Fetch`], and for a put the sink.
    Fetch,
    /// An intake; its next bytes. This is also the header of a bulk payload.
    Data,
    /// An intake; the number of a staging buffer, and where its next bytes are in that.
    Staged,
    /// The number of a staging buffer that is free again.
    Unstaged,
    /// An intake; an outcome. Success means that the sender has written the sink.
    Supplied,
    /// An offer, served by the protocol in `extra`; the bytes no longer needed, and an outcome.
    Taken,
    /// Bytes of eager credit.
    Credit,
    /// A cookie to answer, or 0 for a keepalive.
    Echo,
    /// A cookie; a value, and an outcome.
    Answer,
    /// An allocation, with a descriptor just before if `detail` is 1; [`heads::Export`], and its key.
    Export,
    /// An allocation to unmap.
    Release,
    /// A cookie to reply to; the blocks to read.
    Get,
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
}

/// What a message is for.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
pub(crate) enum Channel {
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
    Knock,
}

impl Channel {
    /// The credit that an eager message with a body of `length` takes. Only what can wait for a
    /// receive takes any; the surcharge stands for its entry in the queue.
    #[inline]
    pub fn charge(self, length: usize) -> usize {
        match self {
            Self::Tagged | Self::Synchronous | Self::Active | Self::Stream => length + 128,
            Self::Put | Self::Reply | Self::Knock => 0,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
pub(crate) struct Header {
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
        match cfg!(target_endian = "little") {
            true => [kind | detail << 8 | extra << 16 | length << 32, self.word],
            false => zerocopy::transmute!(self),
        }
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

/// Appends a copy of `from` to `bytes`.
#[inline(always)]
pub(crate) fn append<const N: usize>(bytes: &mut SmallVec<[u8; N]>, from: VolatileSlice<'_>) {
    let before = bytes.len();
    if from.len() > bytes.capacity() - before {
        bytes.reserve(from.len());
    }
    // SAFETY: there is room for the bytes, and the copy initialises them. Unlike
    // `extend_from_slice`, this compiles to a few stores.
    unsafe {
        from.copy_to(bytes.as_mut_ptr().add(before));
        bytes.set_len(before + from.len());
    }
}

/// A copy of `from`, which needs no allocation if it is short.
#[inline(always)]
pub(crate) fn copy_of<const N: usize>(from: VolatileSlice<'_>) -> SmallVec<[u8; N]> {
    let mut bytes = SmallVec::with_capacity(from.len());
    append(&mut bytes, from);
    bytes
}

/// A frame on its way out.
#[derive(Debug)]
pub(crate) struct Frame {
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
        append(&mut self.body, value.as_bytes().into());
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
pub(crate) mod heads {
    use super::{FromBytes, Immutable, IntoBytes};

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct Announce {
        pub offer: u64,
        pub header_length: usize,
    }

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct AnnounceRun {
        pub offer: u64,
        pub owner: u64,
        pub address: usize,
        pub memory_type: [u8; 8],
        pub gpu: u32,
        pub length: u32,
    }

    #[repr(C)]
    #[derive(FromBytes, IntoBytes, Immutable)]
    pub struct Fetch {
        pub intake: u64,
        /// The part of the offer that is wanted.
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
        /// The allocation and the address of the lease's word, or 0 if keys stand in for it.
        pub allocation: u64,
        pub address: usize,
        pub stamp: u64,
        pub access: u64,
    }
}
