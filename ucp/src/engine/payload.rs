//! Host memory on its way into a transport's messages.

use std::slice;

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use uct::{ConnectionId, Interface, Posted, Span, Token};
use zerocopy::IntoBytes;

use crate::wire::Header;

/// The end of a message.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    Stable(&'a [u8]),
    /// Others may write it meanwhile, as they may a region, so no slice is made of it.
    Volatile(VolatileSlice<'a>),
}

impl Payload<'_> {
    pub const EMPTY: Self = Self::Stable(&[]);

    /// # Safety
    /// `span` is empty or is host memory, which stays readable for as long as the result is used.
    /// Nothing writes it meanwhile, unless it is `volatile`.
    #[inline(always)]
    pub unsafe fn new(Span { address, length }: Span, volatile: bool) -> Self {
        let start = address as *const u8;
        // SAFETY: by this function's contract.
        unsafe {
            match volatile {
                _ if length == 0 => Self::EMPTY,
                true => Self::Volatile(VolatileSlice::new(start, length)),
                false => Self::Stable(slice::from_raw_parts(start, length)),
            }
        }
    }
}

/// A copy of scattered memory.
///
/// # Safety
/// The spans are readable host memory.
pub(super) unsafe fn gather(spans: &[Span]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(spans.iter().map(|span| span.length).sum());
    for &Span { address, length } in spans {
        // SAFETY: by this function's contract.
        unsafe { VolatileSlice::new(address as *const u8, length) }.append_to(&mut bytes);
    }
    bytes
}

/// Sends one transport message of three parts.
#[inline(always)]
pub(super) fn send_parts(
    interface: &mut Interface,
    connection: ConnectionId,
    header: Header,
    body: &[u8],
    payload: Payload<'_>,
    token: Token,
) -> uct::Result<Posted> {
    let (words, mut joined) = (header.words(), SmallVec::<[u8; 128]>::new());
    let (head, payload) = match payload {
        _ if body.is_empty() => (words.as_bytes(), payload),
        Payload::Stable([]) => (words.as_bytes(), Payload::Stable(body)),
        _ => {
            joined.extend_from_slice(words.as_bytes());
            joined.extend_from_slice(body);
            (&joined[..], payload)
        }
    };
    match payload {
        Payload::Stable(bytes) => interface.send(connection, head, bytes, token),
        Payload::Volatile(bytes) => interface.send_volatile(connection, head, bytes, token),
    }
}
