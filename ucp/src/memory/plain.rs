//! The user's own buffers of bytes or numbers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::data::sealed::{Readable, Stable, Writable};
use super::unmoved::Unmoved;
use super::{Gate, Layout};
use crate::Result;

/// What a [`Plain`] buffer can hold: a type with no padding for which any bytes are a value. Integers,
/// floats and arrays of those are, and so is a struct that derives zerocopy 0.8's `FromBytes`,
/// `IntoBytes` and `Immutable`.
pub trait Number: FromBytes + IntoBytes + Immutable + Send + Sync {}

impl<T: FromBytes + IntoBytes + Immutable + Send + Sync> Number for T {}

/// Any owner or borrower of a slice of numbers, as the buffer of a transfer, with no copy.
///
/// What is `AsRef<[N]>` can be sent: a `Vec<f32>`, a `&[u64]`, `Bytes`, an Arrow buffer or a mapped
/// file. What is also `AsMut<[N]>` can be received into. Numbers travel in the host's byte order, and
/// lengths stay counts of bytes.
///
/// ```
/// # use ucp as ucxide;
/// # fn transfer(peer: &ucxide::Endpoint) -> ucxide::Result<()> {
/// use ucxide::Plain;
///
/// peer.send(1, &Plain::new(&[0.5f32, 1.5]))?;
/// let (weights, _) = peer.start_recv(2, Plain::new(vec![0f32; 1024])).wait()?;
/// let weights: Vec<f32> = weights.into_inner();
/// # Ok(()) }
/// ```
// Numbers other than `u8` are never buffers by themselves: `vec![0; 64]` would become one of `i32`.
pub struct Plain<T, N = u8> {
    // A slice that the owner has lent stays valid until the owner is moved, dropped or borrowed
    // mutably, wherever the bytes lie. None of that happens while a transfer has it.
    owner: Unmoved<T>,
    numbers: PhantomData<fn() -> N>,
}

impl<T: AsRef<[N]>, N: Number> Plain<T, N> {
    /// The slice of `owner`.
    pub fn new(owner: T) -> Self {
        Self { owner: Unmoved::new(owner), numbers: PhantomData }
    }

    /// The owner.
    pub fn into_inner(self) -> T {
        self.owner.into_inner()
    }
}

impl<T, N> Deref for Plain<T, N> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T, N> DerefMut for Plain<T, N> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.owner
    }
}

impl<T: AsRef<[N]>, N: Number> Readable for Plain<T, N> {
    #[inline]
    fn readable(&self) -> Result<(Layout, Gate)> {
        T::as_ref(&self.owner).as_bytes().readable()
    }
}

impl<T: AsMut<[N]>, N: Number> Writable for Plain<T, N> {
    #[inline]
    fn writable(&mut self) -> Result<(Layout, Gate)> {
        T::as_mut(&mut self.owner).as_mut_bytes().writable()
    }
}

impl<T, N> Stable for Plain<T, N> {}

impl<T: AsRef<[N]>, N> fmt::Debug for Plain<T, N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = T::as_ref(&self.owner).len();
        write!(formatter, "Plain({count} of {})", std::any::type_name::<N>())
    }
}
