//! Workers' addresses and memory keys as C passes them: by a pointer, with no length.

use ucp::Address;

use crate::status::{Result, Status};

/// Marks a worker's address, and a key.
pub const ADDRESS: [u8; 4] = *b"\xffuxa";
pub const KEY: [u8; 4] = *b"\xffuxk";
/// The mark, and the length of what follows.
const PREFIX: usize = 6;

/// Puts `bytes` behind their prefix in memory that [`libc::free`] frees, and gives the whole length.
pub fn export(mark: [u8; 4], bytes: &[u8]) -> Result<(*mut u8, usize)> {
    let length = u16::try_from(bytes.len())
        .map_err(|_| Status::EXCEEDS_LIMIT.because("the worker has too many addresses"))?;
    let whole = [&mark[..], &length.to_le_bytes(), bytes].concat();
    // SAFETY: any size may be asked for.
    let copy = unsafe { libc::malloc(whole.len()) }.cast::<u8>();
    if copy.is_null() {
        return Err(Status::NO_MEMORY);
    }
    // SAFETY: it has just that much room.
    unsafe { copy.copy_from_nonoverlapping(whole.as_ptr(), whole.len()) };
    Ok((copy, whole.len()))
}

/// The bytes that [`export`] was given, unless the mark is missing.
///
/// # Safety
/// `pointer` leads to the whole of what this library or UCX has made, which outlives the result.
pub unsafe fn import<'a>(mark: [u8; 4], pointer: *const u8) -> Option<&'a [u8]> {
    // SAFETY: UCX's may be shorter than the mark, so no byte is read past the first that differs.
    unsafe {
        let is_ours = !pointer.is_null() && (0..mark.len()).all(|at| *pointer.add(at) == mark[at]);
        is_ours.then(|| {
            let length = u16::from_le_bytes(*pointer.add(mark.len()).cast());
            std::slice::from_raw_parts(pointer.add(PREFIX), length.into())
        })
    }
}

#[cold]
pub fn not_ours(what: &str) -> Status {
    Status::INVALID_ADDR.because(format_args!(
        "this {what} is not Ucxide's. If the peer runs on UCX itself, start it with `ucxide run` too: \
         the two cannot talk to each other"
    ))
}

/// # Safety
/// As for [`import`].
pub unsafe fn read(pointer: *const u8) -> Result<Address> {
    // SAFETY: the caller vouches for it.
    let bytes = unsafe { import(ADDRESS, pointer) }.ok_or_else(|| not_ours("worker address"))?;
    Ok(Address::from_bytes(bytes)?)
}
