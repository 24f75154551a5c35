//! The runs of bytes that make up a strided array, in its logical order.

use std::ptr;

use pyo3::PyResult;
use smallvec::SmallVec;
use uct::Span;

use crate::error::invalid;

/// Runs of equal length. Their order is C's: the last index varies fastest.
pub struct Shape {
    first: Span,
    /// The axes that do not continue a run, innermost first.
    axes: SmallVec<[Axis; 2]>,
    length: usize,
}

#[derive(Clone, Copy)]
struct Axis {
    count: usize,
    stride: isize,
}

impl Shape {
    pub fn contiguous(address: usize, length: usize) -> Self {
        Self { first: Span { address, length }, axes: SmallVec::new(), length }
    }

    /// Takes each axis's count and stride in bytes, outermost first. No strides mean C's.
    #[inline]
    pub fn new(
        address: usize,
        item_size: usize,
        axes: impl DoubleEndedIterator<Item = (isize, Option<isize>)>,
    ) -> PyResult<Self> {
        let mut shape = Self::contiguous(address, item_size);
        for (count, stride) in axes.rev().filter(|&(count, _)| count != 1) {
            let length = (shape.length as isize).checked_mul(count).filter(|_| count >= 0);
            let length = length.ok_or_else(|| invalid("the array has an impossible shape"))?;
            let stride = stride.unwrap_or(shape.length as isize);
            if shape.axes.is_empty() && stride == shape.length as isize {
                shape.first.length = length as usize;
            } else {
                shape.axes.push(Axis { count: count as usize, stride });
            }
            shape.length = length as usize;
        }
        match (shape.length, address) {
            (0, _) => Ok(Self::contiguous(address, 0)),
            (_, 0) => Err(invalid("the array has no memory behind it")),
            _ => Ok(shape),
        }
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_contiguous(&self) -> bool {
        self.axes.is_empty()
    }

    pub fn first_run(&self) -> Span {
        self.first
    }

    pub fn run_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.count).product()
    }

    /// Whether an axis repeats the same bytes, as broadcasting makes it.
    pub fn is_broadcast(&self) -> bool {
        self.axes.iter().any(|axis| axis.stride == 0)
    }

    /// Calls `visit` with each run in turn, until it fails.
    pub fn try_for_each_run<E>(
        &self,
        mut visit: impl FnMut(Span) -> Result<(), E>,
    ) -> Result<(), E> {
        fn walk<E>(
            first: Span,
            axes: &[Axis],
            visit: &mut impl FnMut(Span) -> Result<(), E>,
        ) -> Result<(), E> {
            let Some((outermost, inner)) = axes.split_last() else { return visit(first) };
            let mut run = first;
            for _ in 0..outermost.count {
                if inner.is_empty() { visit(run) } else { walk(run, inner, visit) }?;
                run.address = run.address.wrapping_add_signed(outermost.stride);
            }
            Ok(())
        }
        walk(self.first, &self.axes, &mut visit)
    }

    /// Appends its bytes to `packed`.
    ///
    /// # Safety
    /// It describes live host memory.
    pub unsafe fn pack(&self, packed: &mut Vec<u8>) {
        packed.reserve_exact(self.length);
        _ = self.try_for_each_run(|Span { address, length }| {
            // SAFETY: the caller vouches for the run, and there is room for all runs.
            unsafe {
                let end = packed.as_mut_ptr().add(packed.len());
                ptr::copy_nonoverlapping(address as *const u8, end, length);
                packed.set_len(packed.len() + length);
            }
            Ok::<(), ()>(())
        });
    }

    /// Fills its start with `packed`.
    ///
    /// # Safety
    /// It describes live host memory that can be written.
    pub unsafe fn unpack(&self, mut packed: &[u8]) {
        _ = self.try_for_each_run(|Span { address, length }| {
            let (bytes, rest) = packed.split_at(length.min(packed.len()));
            // SAFETY: the caller vouches for the run.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
            packed = rest;
            if packed.is_empty() { Err(()) } else { Ok(()) }
        });
    }
}
