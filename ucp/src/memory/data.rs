//! The types that transfers read and write.

use std::sync::Arc;

use super::{Blocks, Buffer, Gate, Layout, Region};
use crate::Result;

/// Bytes that a transfer can read: a slice, an array, a `Vec<u8>`, a [`Buffer`], a [`Region`] or
/// [`Blocks`] of regions, or a reference or an `Arc` to one of those. It is sealed, as [`Sink`] and
/// [`Owned`] are. Other owners of bytes or numbers enter by [`Plain`](crate::Plain), several buffers by
/// [`Parts`](crate::Parts), an array's slice by [`Strided`](crate::Strided), and raw pointers by
/// [`Context::adopt`](crate::Context::adopt).
#[diagnostic::on_unimplemented(
    note = "send bytes: a `[u8]`, a `Vec<u8>`, a `Buffer` or a `Region`",
    note = "wrap numbers, or any other owner of bytes, in `Plain::new`"
)]
pub trait Source: sealed::Readable {}

/// Bytes that a transfer can write: a mutable slice, an array, a `Vec<u8>` (up to its length, which
/// does not change), a [`Buffer`], a [`Region`], [`Blocks`] of regions, or a [`Plain`](crate::Plain),
/// [`Parts`](crate::Parts) or [`Strided`](crate::Strided) that can be written.
pub trait Sink: sealed::Writable {}

/// A [`Source`] or [`Sink`] that a [`Request`](crate::Request) can own: one whose bytes stay where
/// they are when it moves. That rules out arrays, and references other than `&'static`.
#[diagnostic::on_unimplemented(
    note = "a request owns a `Vec<u8>`, a `Buffer`, a `Region`, or an `Arc` of bytes to send",
    note = "to lend an array or a slice, use the call that has no `start_`"
)]
pub trait Owned: sealed::Stable + Send + 'static {}

impl<T: sealed::Readable + ?Sized> Source for T {}
impl<T: sealed::Writable + ?Sized> Sink for T {}
impl<T: sealed::Stable + Send + 'static> Owned for T {}

pub(crate) mod sealed {
    use super::{Gate, Layout, Result};

    pub trait Readable {
        fn readable(&self) -> Result<(Layout, Gate)>;
    }

    pub trait Writable {
        fn writable(&mut self) -> Result<(Layout, Gate)>;
    }

    pub trait Stable {}
}

use sealed::{Readable, Stable, Writable};

/// Makes a type both readable and writable, given its layout.
macro_rules! data {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $read:expr, $write:expr;)*) => {$(
        impl<$($generics)*> Readable for $type {
            #[inline]
            fn readable(&self) -> Result<(Layout, Gate)> {
                let $this = self;
                Ok(($read, None))
            }
        }

        impl<$($generics)*> Writable for $type {
            #[inline]
            fn writable(&mut self) -> Result<(Layout, Gate)> {
                let $this = self;
                Ok(($write, None))
            }
        }
    )*};
}

data! {
    [] [u8]: |bytes| Layout::heap(bytes.as_ptr() as usize, bytes.len()), Layout::heap(bytes.as_mut_ptr() as usize, bytes.len());
    [const N: usize] [u8; N]: |bytes| Layout::heap(bytes.as_ptr() as usize, N), Layout::heap(bytes.as_mut_ptr() as usize, N);
    [] Vec<u8>: |bytes| Layout::heap(bytes.as_ptr() as usize, bytes.len()), Layout::heap(bytes.as_mut_ptr() as usize, bytes.len());
    [] Buffer: |buffer| Layout::buffer(buffer)?, buffer.check_writable().and_then(|()| Layout::buffer(buffer))?;
    [] Region: |region| region.layout()?, region.buffer().check_writable().and_then(|()| region.layout())?;
    [] Blocks<Region>: |blocks| blocks.layout()?, blocks.check_writable().and_then(|()| blocks.layout())?;
}

impl<T: Readable + ?Sized> Readable for &T {
    #[inline]
    fn readable(&self) -> Result<(Layout, Gate)> {
        T::readable(self)
    }
}

impl<T: Readable + ?Sized> Readable for &mut T {
    #[inline]
    fn readable(&self) -> Result<(Layout, Gate)> {
        T::readable(self)
    }
}

impl<T: Readable + ?Sized> Readable for Arc<T> {
    #[inline]
    fn readable(&self) -> Result<(Layout, Gate)> {
        T::readable(self)
    }
}

impl<T: Writable + ?Sized> Writable for &mut T {
    #[inline]
    fn writable(&mut self) -> Result<(Layout, Gate)> {
        T::writable(self)
    }
}

impl Stable for () {}
impl Stable for Vec<u8> {}
impl Stable for Buffer {}
impl Stable for Region {}
impl Stable for Blocks<Region> {}
impl<T: ?Sized> Stable for &'static T {}
impl<T: ?Sized> Stable for Arc<T> {}
