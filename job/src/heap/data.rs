//! What arrays hold, and the local side of a put or a get.

use std::ops::Deref;

use ucp::{Blocks, Buffer, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Slice, Symmetric};

/// A type for which any bytes are a value, and which has no padding: integers, floats, arrays of
/// them, and structs that derive these traits of `zerocopy` 0.8.
pub trait Element: Copy + FromBytes + IntoBytes + Immutable + 'static {}

/// Elements that a put can read: a slice, an array or a `Vec` of them, a [`Buffer`] in any memory, or
/// this rank's [`Symmetric`] array or a [`Slice`] of it.
pub trait Source<T>: sealed::Data<T> {}

/// Elements that a get can write. The types are those of [`Source`].
pub trait Sink<T>: sealed::Data<T> {}

impl<T: Copy + FromBytes + IntoBytes + Immutable + 'static> Element for T {}
impl<T, D: sealed::Data<T> + ?Sized> Source<T> for D {}
impl<T, D: sealed::Data<T> + ?Sized> Sink<T> for D {}

mod sealed {
    use super::{Blocks, Buffer, Result};

    pub enum Local<Y, B> {
        Bytes(Y),
        Buffer(B),
        Own(Own),
    }

    /// Some of this rank's elements of an array.
    pub struct Own {
        pub blocks: Blocks,
        pub address: usize,
    }

    pub type Readable<'a> = Result<Local<&'a [u8], &'a Buffer>>;
    pub type Writable<'a> = Result<Local<&'a mut [u8], &'a mut Buffer>>;

    pub trait Data<T> {
        fn readable(&self) -> Readable<'_>;
        fn writable(&mut self) -> Writable<'_>;
    }
}

use sealed::{Data, Readable, Writable};
pub(crate) use sealed::{Local, Own};

impl<Y: Deref<Target = [u8]>, B: Deref<Target = Buffer>> Local<Y, B> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Buffer(buffer) => buffer.len(),
            Self::Own(own) => own.blocks.len(),
        }
    }
}

/// Makes a type both readable and writable, given how it is borrowed for each.
macro_rules! data {
    ($([$($generics:tt)*] $type:ty: $side:ident, |$this:ident| $read:expr, $write:expr;)*) => {$(
        impl<T: Element, $($generics)*> Data<T> for $type {
            #[inline]
            fn readable(&self) -> Readable<'_> {
                let $this = self;
                Ok(Local::$side($read))
            }

            #[inline]
            fn writable(&mut self) -> Writable<'_> {
                let $this = self;
                Ok(Local::$side($write))
            }
        }
    )*};
}

data! {
    [] [T]: Bytes, |elements| elements.as_bytes(), elements.as_mut_bytes();
    [const N: usize] [T; N]: Bytes, |elements| elements.as_bytes(), elements.as_mut_bytes();
    [] Vec<T>: Bytes, |elements| elements.as_bytes(), elements.as_mut_bytes();
    [] Buffer: Buffer, |buffer| buffer, buffer;
    [] Symmetric<T>: Own, |array| array.at(0).own()?, array.at(0).own()?;
    [] Slice<'_, T>: Own, |slice| slice.own()?, slice.own()?;
}
