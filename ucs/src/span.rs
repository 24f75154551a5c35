//! Runs of bytes, by address.

use std::ops::Range;

/// A run of bytes in this process, in any memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first address.
    pub address: usize,
    /// The number of bytes.
    pub length: usize,
}

impl Span {
    /// The addresses that it covers.
    pub const fn range(self) -> Range<usize> {
        self.address..self.address + self.length
    }
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { address: range.start, length: range.len() }
    }
}

/// One run of a copy, put or get.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Where the bytes go: for a put, an address of the peer.
    pub destination: u64,
    /// Where they come from: for a get, an address of the peer.
    pub source: u64,
    /// How many there are; never 0.
    pub length: u64,
}

/// Which way a remote access goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Put,
    /// From the peer.
    Get,
}
