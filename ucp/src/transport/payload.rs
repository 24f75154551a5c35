//! Host memory on its way into and out of a transport's messages.

use std::slice;

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use uct::{ConnectionId, Interface, Posted, Span, Token};
use zerocopy::IntoBytes;

/// The end of a message.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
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
pub(crate) unsafe fn gather(spans: &[Span]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(spans.iter().map(|span| span.length).sum());
    for &Span { address, length } in spans {
        // SAFETY: by this function's contract.
        unsafe { VolatileSlice::new(address as *const u8, length) }.append_to(&mut bytes);
    }
    bytes
}

/// Appends a copy of `from` to `bytes`.
#[inline(always)]
pub(crate) fn append<const N: usize>(bytes: &mut SmallVec<[u8; N]>, from: VolatileSlice<'_>) {
    let before = bytes.len();
    if from.len() > bytes.capacity() - before {
        bytes.reserve_exact(from.len());
    }
    // SAFETY: there is room for the bytes, and the copy initialises them.
    unsafe {
        from.copy_to(bytes.as_mut_ptr().add(before));
        bytes.set_len(before + from.len());
    }
}

/// Sends one transport message of three parts.
#[inline(always)]
pub(crate) fn send_parts(
    interface: &mut Interface,
    connection: ConnectionId,
    header: [u64; 2],
    body: &[u8],
    payload: Payload<'_>,
    token: Token,
) -> uct::Result<Posted> {
    let (words, mut joined) = (header, SmallVec::<[u8; 128]>::new());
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
