//! The elements of an array that does not lie end to end.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use uct::Span;

use super::data::sealed::{Readable, Stable, Writable};
use super::unmoved::Unmoved;
use super::{Builder, Gate, Layout, MAX_BLOCKS, RunList, Runs, bounded};
use crate::{Error, ErrorKind, Result};

/// One dimension of a [`Strided`] array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// How many elements lie along it.
    pub count: usize,
    /// The bytes from the start of one to the start of the next. It may be negative.
    pub stride: isize,
}

/// The elements of an array within a buffer, such as a slice of a tensor, which one transfer moves in
/// their logical order. On a GPU one kernel does that, and nothing need be registered.
///
/// ```
/// # use ucp as ucxide;
/// # fn transfer(peer: &ucxide::Endpoint, matrix: ucxide::Buffer) -> ucxide::Result<()> {
/// use ucxide::{Axis, Strided};
///
/// // Columns 64 to 127 of a matrix of f32, which has 1,000 rows of 4,096.
/// let axes = [Axis { count: 1000, stride: 4096 * 4 }, Axis { count: 64, stride: 4 }];
/// let columns = Strided::new(matrix, 64 * 4, 4, &axes)?;
/// let matrix = peer.start_send(1, columns).wait()?.into_inner();
/// # Ok(()) }
/// ```
///
/// A transfer fails with [`OutOfBounds`](ErrorKind::OutOfBounds) if an element leaves the buffer, and one
/// that writes with [`InvalidInput`](ErrorKind::InvalidInput) if the axes interleave or repeat elements.
pub struct Strided<B> {
    buffer: Unmoved<B>,
    /// Offsets in the buffer.
    blocks: RunList,
    /// Where the last of them ends.
    end: usize,
    may_overlap: bool,
    /// The addresses to read, and those of the latest write.
    read: OnceLock<Arc<Runs>>,
    written: Option<Arc<Runs>>,
}

impl<B> Strided<B> {
    /// Elements of `size` bytes along `axes`, of which the last runs fastest. The first is at `offset`.
    ///
    /// # Errors
    /// [`OutOfBounds`](ErrorKind::OutOfBounds), if an element would lie before the buffer.
    /// [`Exhausted`](ErrorKind::Exhausted), if they make more than 1,048,576 separate blocks.
    pub fn new(buffer: B, offset: usize, size: usize, axes: &[Axis]) -> Result<Self> {
        let is_empty = size == 0 || axes.iter().any(|axis| axis.count == 0);
        let (mut blocks, mut end, mut may_overlap) = (RunList::default(), 0, false);
        if !is_empty {
            let mut axes: Vec<_> = axes.iter().copied().filter(|axis| axis.count > 1).collect();
            end = extent(offset, size, &axes).ok_or_else(|| {
                Error::new(ErrorKind::OutOfBounds, "the strides lead out of the buffer")
            })?;
            let mut length = size;
            while let Some(axis) = axes.pop_if(|axis| axis.stride == length as isize) {
                length *= axis.count;
            }
            blocks = list(offset, length, &axes)?;
            may_overlap = can_meet(length, axes);
        }
        let buffer = Unmoved::new(buffer);
        Ok(Self { buffer, blocks, end, may_overlap, read: OnceLock::new(), written: None })
    }

    /// The whole buffer.
    pub fn into_inner(self) -> B {
        self.buffer.into_inner()
    }

    fn locate(&self, whole: Layout) -> Result<Arc<Runs>> {
        bounded(0, self.end, whole.len(), "buffer")?;
        let whole = whole.resolve()?;
        let list = self.blocks.resolve(|_| Ok(&whole.list))?;
        Ok(Arc::new(Runs { list, class: whole.class, allocations: whole.allocations.clone() }))
    }
}

/// Where the highest element ends, unless the lowest starts below 0 or a sum overflows.
fn extent(offset: usize, size: usize, axes: &[Axis]) -> Option<usize> {
    let (mut start, mut end) = (offset, offset.checked_add(size)?);
    for axis in axes {
        let reach = axis.stride.unsigned_abs().checked_mul(axis.count - 1)?;
        match axis.stride < 0 {
            true => start = start.checked_sub(reach)?,
            false => end = end.checked_add(reach)?,
        }
    }
    isize::try_from(end).is_ok().then_some(end)
}

/// A block of `length` bytes at each index of `axes`.
fn list(offset: usize, length: usize, axes: &[Axis]) -> Result<RunList> {
    let count = axes.iter().try_fold(1_usize, |count, axis| count.checked_mul(axis.count));
    let fits = |&count: &usize| count <= MAX_BLOCKS && count <= isize::MAX as usize / length;
    let count = count.filter(fits).ok_or_else(|| {
        let limit = format!("a list holds at most {MAX_BLOCKS} blocks: make the array contiguous");
        Error::new(ErrorKind::Exhausted, limit)
    })?;
    let mut blocks = Builder::with_capacity(count);
    let (mut address, mut index) = (offset, vec![0; axes.len()]);
    for _ in 0..count {
        blocks.push(0, Span { address, length });
        for (axis, index) in axes.iter().zip(&mut index).rev() {
            if *index + 1 < axis.count {
                *index += 1;
                address = address.wrapping_add_signed(axis.stride);
                break;
            }
            address = address.wrapping_add_signed(-axis.stride * std::mem::take(index) as isize);
        }
    }
    Ok(blocks.finish())
}

/// False if each axis steps clear of all that the finer ones cover, as those of a slice or a transpose do.
fn can_meet(length: usize, mut axes: Vec<Axis>) -> bool {
    axes.sort_by_key(|axis| axis.stride.unsigned_abs());
    let cover = |covered: usize, axis: &Axis| {
        let stride = axis.stride.unsigned_abs();
        (stride >= covered).then(|| covered + stride * (axis.count - 1))
    };
    axes.iter().try_fold(length, cover).is_none()
}

impl<B> Deref for Strided<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.buffer
    }
}

impl<B: Readable> Readable for Strided<B> {
    fn readable(&self) -> Result<(Layout, Gate)> {
        let (whole, gate) = self.buffer.readable()?;
        let runs = self.read.get().cloned().map_or_else(|| self.locate(whole), Ok)?;
        Ok((Layout::list(self.read.get_or_init(|| runs)), gate))
    }
}

impl<B: Writable> Writable for Strided<B> {
    fn writable(&mut self) -> Result<(Layout, Gate)> {
        if self.may_overlap {
            return Err(Error::invalid("an array whose elements may overlap cannot be written"));
        }
        self.read.take();
        let (whole, gate) = B::writable(&mut self.buffer)?;
        let runs = self.locate(whole)?;
        Ok((Layout::list(self.written.insert(runs)), gate))
    }
}

impl<B> Stable for Strided<B> {}

impl<B> fmt::Debug for Strided<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Strided({} bytes in {} blocks)", self.blocks.len(), self.blocks.count())
    }
}
