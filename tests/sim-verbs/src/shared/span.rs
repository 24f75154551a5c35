//! Ranges of addresses, in the form that `process_vm_writev` takes.

use std::ops::Deref;

/// An `iovec`, of this process or another.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Span {
    pub address: u64,
    pub length: u64,
}

impl Span {
    pub fn of<T: ?Sized>(value: &T) -> Self {
        Self { address: (&raw const *value).cast::<u8>() as u64, length: size_of_val(value) as u64 }
    }

    pub fn of_mut<T: ?Sized>(value: &mut T) -> Self {
        Self { length: size_of_val(value) as u64, address: (&raw mut *value).cast::<u8>() as u64 }
    }

    pub fn split_at(self, length: u64) -> (Self, Self) {
        let rest = Self { address: self.address + length, length: self.length - length };
        (Self { length, ..self }, rest)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.address < other.address.saturating_add(other.length)
            && other.address < self.address.saturating_add(self.length)
    }
}

/// A list of spans that needs no heap.
#[derive(Clone)]
pub(crate) struct Spans {
    list: [Span; Self::CAPACITY],
    count: usize,
}

impl Spans {
    /// A request's entries, and the words that record its effect.
    pub const CAPACITY: usize = 40;

    pub fn new() -> Self {
        Self { list: [Span::default(); Self::CAPACITY], count: 0 }
    }

    pub fn push(&mut self, span: Span) {
        if span.length > 0 {
            self.list[self.count] = span;
            self.count += 1;
        }
    }

    pub fn and(mut self, more: &[Span]) -> Self {
        more.iter().for_each(|&span| self.push(span));
        self
    }
}

impl Deref for Spans {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        &self.list[..self.count]
    }
}

pub(crate) fn total(spans: &[Span]) -> u64 {
    spans.iter().fold(0, |sum, span| sum.wrapping_add(span.length))
}
