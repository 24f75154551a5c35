//! Bytes that another thread, process or device may write at any time.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering, compiler_fence};

/// A view of such bytes, as a pointer and a length. A slice would promise the compiler that they stay
/// as they are, and it could then read a byte again after it was checked. These can only be copied
/// out, and a copy holds one value of each byte.
#[derive(Clone, Copy, Debug)]
pub struct VolatileSlice<'a> {
    start: *const u8,
    length: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a> From<&'a [u8]> for VolatileSlice<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len(), memory: PhantomData }
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for VolatileSlice<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        bytes[..].into()
    }
}

impl VolatileSlice<'_> {
    /// The `length` bytes at `start`.
    ///
    /// # Safety
    /// They are initialised, and stay readable for as long as the view is used.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start, length, memory: PhantomData }
    }

    /// Where it starts.
    #[inline(always)]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.length
    }

    /// Whether it has no bytes.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// The first `at` bytes and the rest, if it has that many.
    #[inline(always)]
    pub fn split_at(self, at: usize) -> Option<(Self, Self)> {
        let length = self.length.checked_sub(at)?;
        Some((
            Self { length: at, ..self },
            Self { start: self.start.wrapping_add(at), length, ..self },
        ))
    }

    /// A copy of the first `N` bytes, and the rest.
    #[inline(always)]
    pub fn split_first_chunk<const N: usize>(self) -> Option<([u8; N], Self)> {
        let ((first, rest), mut chunk) = (self.split_at(N)?, MaybeUninit::<[u8; N]>::uninit());
        // SAFETY: the chunk is as long as `first`, whose copy initialises it.
        unsafe {
            first.copy_to(chunk.as_mut_ptr().cast());
            Some((chunk.assume_init(), rest))
        }
    }

    /// Copies the bytes out.
    ///
    /// # Safety
    /// `to` is writable for as many bytes, and does not overlap them.
    #[inline(always)]
    pub unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: by this function's contract and that of `new`.
        unsafe { crate::bytes::copy_raw(self.start, to, self.length) };
        // No later use of the copy may be served by reading the source again.
        compiler_fence(Ordering::Acquire);
    }

    /// Appends a copy of the bytes to `bytes`.
    #[inline]
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.length);
        // SAFETY: there is room for the bytes, and the copy initialises them.
        unsafe {
            self.copy_to(bytes.as_mut_ptr().add(bytes.len()));
            bytes.set_len(bytes.len() + self.length);
        }
    }

    /// A copy of the bytes.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_what_the_bytes_were() {
        let mut bytes = [1, 2, 3, 4, 5];
        let start = bytes.as_mut_ptr();
        // SAFETY: the array outlives the view, and is used only through `start`.
        let view = unsafe { VolatileSlice::new(start, 5) };
        let (head, rest) = view.split_first_chunk::<2>().unwrap();
        // SAFETY: as above.
        unsafe { start.write_bytes(9, 3) };
        assert_eq!((head, rest.to_vec()), ([1, 2], vec![9, 4, 5]));
        assert!(view.split_at(6).is_none() && rest.split_first_chunk::<4>().is_none());
    }
}
