//! Arrays in a heap, and places in them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use ucp::{Blocks, Error, ErrorKind, Result};
use zerocopy::IntoBytes;

use super::{Element, Heap, Own};

/// An array of `T` that every rank has, at the same offset of its [`Heap`].
///
/// Since a peer may write it at any time, its elements are only ever copied in and out. One that is
/// being written may read as old, new or partly each.
pub struct Symmetric<T> {
    heap: Heap,
    /// The bytes of the heap that it takes.
    range: Range<usize>,
    count: usize,
    element: PhantomData<T>,
}

/// A symmetric address: some elements of an array, on whichever rank a call names. As the local
/// side of a put or a get it means this rank's. Its bounds are checked when it is used.
#[derive(Clone, Copy)]
#[must_use]
pub struct Slice<'a, T> {
    array: &'a Symmetric<T>,
    start: usize,
    end: usize,
}

/// An offset that has been checked.
pub(crate) struct Place<'a> {
    pub heap: &'a Heap,
    pub offset: usize,
}

impl<T: Element> Symmetric<T> {
    pub(super) fn new(heap: Heap, range: Range<usize>, count: usize) -> Self {
        Self { heap, range, count, element: PhantomData }
    }

    pub(super) fn into_parts(self) -> (Heap, Range<usize>) {
        (self.heap, self.range)
    }

    /// The number of elements on each rank.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The bytes from the [base](Heap::base) of any rank's heap to its first element.
    pub fn offset(&self) -> usize {
        self.range.start
    }

    /// This rank's first element, for a kernel or another library.
    pub fn as_ptr(&self) -> *mut T {
        self.heap.region().as_ptr().wrapping_add(self.offset()).cast()
    }

    /// The elements from `index` on.
    #[inline]
    pub fn at(&self, index: usize) -> Slice<'_, T> {
        Slice { array: self, start: index, end: self.count }
    }

    /// The elements in `range`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.count,
        };
        Slice { array: self, start, end }
    }

    /// Copies this rank's elements from `index` on into `elements`.
    pub fn read(&self, index: usize, elements: &mut [T]) -> Result<()> {
        let Place { heap, offset } = self.at(index).place(size_of_val(elements))?;
        heap.region().read(offset, elements.as_mut_bytes())
    }

    /// Copies `elements` to `index` of this rank's array.
    pub fn write(&self, index: usize, elements: &[T]) -> Result<()> {
        let Place { heap, offset } = self.at(index).place(size_of_val(elements))?;
        heap.region().write(offset, elements.as_bytes())
    }

    /// This rank's elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = vec![T::new_zeroed(); self.count];
        self.read(0, &mut elements).map(|()| elements)
    }
}

impl<'a, T: Element> Slice<'a, T> {
    /// Where its first `bytes` bytes lie, if it has that many.
    #[inline]
    pub(crate) fn place(self, bytes: usize) -> Result<Place<'a>> {
        let Self { array, start, end } = self;
        if start > end || end > array.count || bytes > (end - start) * size_of::<T>() {
            return Err(self.out_of_bounds(bytes));
        }
        Ok(Place { heap: &array.heap, offset: array.offset() + start * size_of::<T>() })
    }

    #[cold]
    fn out_of_bounds(self, bytes: usize) -> Error {
        let (Self { array, start, end }, wanted) = (self, bytes.div_ceil(size_of::<T>().max(1)));
        let message = format!(
            "{wanted} elements do not fit in {start}..{end} of an array of {}",
            array.count
        );
        Error::new(ErrorKind::OutOfBounds, message)
    }

    /// This rank's elements, as one side of a transfer.
    pub(super) fn own(self) -> Result<Own> {
        let bytes = self.end.saturating_sub(self.start).saturating_mul(size_of::<T>());
        let (Place { heap, offset }, mut blocks) = (self.place(bytes)?, Blocks::new());
        blocks.push(heap.region(), offset, bytes)?;
        Ok(Own { blocks, address: heap.region().as_ptr().addr() + offset })
    }
}

impl<'a, T: Element> From<&'a Symmetric<T>> for Slice<'a, T> {
    #[inline]
    fn from(array: &'a Symmetric<T>) -> Self {
        array.at(0)
    }
}

impl<T> fmt::Debug for Symmetric<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Symmetric({} elements at offset {})", self.count, self.range.start)
    }
}

impl<T> fmt::Debug for Slice<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Slice({}..{} of {:?})", self.start, self.end, self.array)
    }
}
