//! One type of buffer for a front end whose buffers have their types only at run time.

use crate::memory::sealed::{Readable, Stable, Writable};
use crate::memory::{Gate, Layout};
use crate::{Result, Sink, Source};

/// A layout and its gate, with the `K` that keeps the memory alive. A [`Request`](crate::Request) can
/// own it.
pub struct Described<K> {
    data: (Layout, Gate),
    keeper: K,
}

impl<K> Described<K> {
    /// # Safety
    /// What the layout points into is valid until `keeper` is dropped, wherever that is moved. It can be
    /// written, if the result is used as a sink. The gate's handle is valid when a transfer is posted.
    #[inline]
    pub unsafe fn new(data: (Layout, Gate), keeper: K) -> Self {
        Self { data, keeper }
    }

    /// The keeper.
    #[inline]
    pub fn into_inner(self) -> K {
        self.keeper
    }
}

/// Where a transfer would read `source`.
pub fn source_layout(source: &impl Source) -> Result<Layout> {
    Ok(source.readable()?.0)
}

/// Where a transfer would write `sink`.
pub fn sink_layout(sink: &mut impl Sink) -> Result<Layout> {
    Ok(sink.writable()?.0)
}

impl<K> Readable for Described<K> {
    #[inline]
    fn readable(&self) -> Result<(Layout, Gate)> {
        Ok(self.data)
    }
}

impl<K> Writable for Described<K> {
    #[inline]
    fn writable(&mut self) -> Result<(Layout, Gate)> {
        Ok(self.data)
    }
}

impl<K> Stable for Described<K> {}
