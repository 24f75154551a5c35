//! Host memory on its way into a transport's messages.

use std::slice;

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use uct::Span;

use crate::wire::append;

/// Gives `send` the bytes of `spans` as one slice. That is a copy if they are scattered, or if they
/// are `volatile`: a transport may count on a slice to stay as it is, and a region need not.
///
/// # Safety
/// The spans are readable host memory, which nothing writes meanwhile unless it is `volatile`.
#[inline(always)]
pub(super) unsafe fn with_slice<T>(
    spans: &[Span],
    volatile: bool,
    send: impl FnOnce(&[u8]) -> T,
) -> T {
    let mut copy;
    let bytes = match *spans {
        [Span { length: 0, .. }] => &[],
        // SAFETY: by this function's contract.
        [Span { address, length }] if !volatile => unsafe {
            slice::from_raw_parts(address as *const u8, length)
        },
        _ => {
            copy = SmallVec::<[u8; 256]>::with_capacity(spans.iter().map(|it| it.length).sum());
            for &Span { address, length } in spans {
                // SAFETY: by this function's contract.
                append(&mut copy, unsafe { VolatileSlice::new(address as *const u8, length) });
            }
            &copy[..]
        }
    };
    send(bytes)
}
