//! Lists of scattered blocks, and page numbers from integer arrays.

use std::sync::Arc;

use pyo3::prelude::*;
use ucp::MemoryType;

use crate::array::{Array, Items, StreamQuery};
use crate::context::SharedContext;
use crate::error::{OrRaise, invalid, wrong_type};
use crate::region::Region;
use crate::target::RemoteKey;

/// Blocks of this side's `Region`s or of a peer's `RemoteKey`s, which one transfer moves as if they lay
/// end to end. A list can be used any number of times. Each `push` returns the list.
#[pyclass(module = "ucxide")]
#[derive(Default)]
pub struct Blocks {
    /// At most one of the two has blocks.
    local: ucp::Blocks,
    remote: ucp::Blocks<ucp::RemoteKey>,
    /// Whose memory the local blocks are, and how to ask for their current streams.
    vendor: Option<MemoryType>,
    streams: Vec<StreamQuery>,
    context: Option<Arc<SharedContext>>,
}

/// Makes the same call on the local list or the remote one, whichever `$region` belongs to.
macro_rules! push {
    ($this:ident, $region:ident, |$list:ident, $part:ident| $call:expr) => {{
        let mut blocks = $this.try_borrow_mut()?;
        if let Ok(key) = $region.cast_exact::<RemoteKey>() {
            check_unmixed(blocks.local.is_empty())?;
            let ($list, $part) = (&mut blocks.remote, &key.get().0);
            $call.map(drop).or_raise()
        } else if let Ok(region) = $region.cast_exact::<Region>() {
            check_unmixed(blocks.remote.is_empty())?;
            blocks.context.get_or_insert_with(|| Arc::clone(&region.get().context));
            let (region, stream) = region.get().parts()?;
            let ($list, $part) = (&mut blocks.local, &region);
            $call.map(drop).or_raise().map(|()| blocks.note(&region, stream))
        } else {
            Err(wrong_type("a Region or a RemoteKey", $region))
        }
    }};
}

fn check_unmixed(is_other_empty: bool) -> PyResult<()> {
    let mixed = || invalid("a list holds blocks of regions or of keys, not of both");
    is_other_empty.then_some(()).ok_or_else(mixed)
}

impl Blocks {
    fn note(&mut self, region: &ucp::Region, stream: Option<StreamQuery>) {
        self.vendor = Some(region.memory().memory_type());
        self.streams.extend(stream.filter(|stream| !self.streams.contains(stream)));
    }

    /// The list as the local side of a transfer, with its memory type and its streams.
    pub fn local(&self) -> PyResult<(ucp::Blocks, MemoryType, Vec<StreamQuery>)> {
        if !self.remote.is_empty() {
            return Err(invalid(
                "a transfer's data needs blocks of regions, and these are of keys",
            ));
        }
        Ok((self.local.clone(), self.vendor.unwrap_or(MemoryType::HOST), self.streams.clone()))
    }

    /// The list as the target of a put or a get.
    pub fn remote(&self) -> PyResult<ucp::Blocks<ucp::RemoteKey>> {
        if !self.local.is_empty() {
            return Err(invalid("a target needs blocks of keys, and these are of regions"));
        }
        Ok(self.remote.clone())
    }
}

#[pymethods]
impl Blocks {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Adds the `length` bytes at `offset`.
    fn push<'py>(
        this: Bound<'py, Self>,
        region: &Bound<'py, PyAny>,
        offset: usize,
        length: usize,
    ) -> PyResult<Bound<'py, Self>> {
        push!(this, region, |list, part| list.push(part, offset, length)).map(|()| this)
    }

    /// Adds `count` blocks of `length` bytes, the first at `offset` and each `stride` bytes after the one
    /// before.
    fn push_strided<'py>(
        this: Bound<'py, Self>,
        region: &Bound<'py, PyAny>,
        offset: usize,
        length: usize,
        stride: usize,
        count: usize,
    ) -> PyResult<Bound<'py, Self>> {
        push!(this, region, |list, part| list.push_strided(part, offset, length, stride, count))
            .map(|()| this)
    }

    /// Adds whole pages of `page_size` bytes. `pages` holds their indexes in the region, as an integer
    /// array in host memory or as any other sequence of integers.
    fn push_pages<'py>(
        this: Bound<'py, Self>,
        region: &Bound<'py, PyAny>,
        page_size: usize,
        pages: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        let pages = indexes(pages)?;
        push!(this, region, |list, part| list.push_pages(part, page_size, pages.iter().copied()))
            .map(|()| this)
    }

    /// The number of bytes.
    #[getter]
    fn len(&self) -> usize {
        self.local.len() + self.remote.len()
    }

    /// The number of blocks, after merging neighbours.
    #[getter]
    fn count(&self) -> usize {
        self.local.count() + self.remote.count()
    }

    fn __repr__(&self) -> String {
        format!("Blocks({} bytes in {} blocks)", self.len(), self.count())
    }
}

fn indexes(pages: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    let array = Array::is_one(pages)?.then(|| Array::of(pages)).transpose()?;
    let indexes = match array.as_ref().map(|array| (array, array.items)) {
        Some((array, _)) if array.is_on_gpu => {
            return Err(invalid("page indexes must be in host memory, and these are on a GPU"));
        }
        Some((array, Items::Signed(8) | Items::Unsigned(8))) => widened::<i64>(array),
        Some((array, Items::Signed(4))) => widened::<i32>(array),
        Some((array, Items::Unsigned(4))) => widened::<u32>(array),
        Some((array, Items::Signed(2))) => widened::<i16>(array),
        Some((array, Items::Unsigned(2))) => widened::<u16>(array),
        Some((array, Items::Signed(1))) => widened::<i8>(array),
        Some((array, Items::Unsigned(1))) => widened::<u8>(array),
        _ => {
            let index = |page: Bound<'_, PyAny>| page.extract::<isize>().map(isize::cast_unsigned);
            pages.try_iter()?.map(|page| index(page?)).collect::<PyResult<_>>()?
        }
    };
    // One pass with no branch, which the compiler vectorises.
    if indexes.iter().fold(0, |all, index| all | index).cast_signed() < 0 {
        return Err(invalid("a page index is negative"));
    }
    Ok(indexes)
}

/// The items of a host array of `T`. A negative one has its top bit set.
fn widened<T: Into<i64>>(array: &Array) -> Vec<usize> {
    let mut indexes = Vec::new();
    _ = array.shape.try_for_each_run(|run| {
        // SAFETY: the loan keeps the run, which holds that many integers of this size.
        let item = |index| unsafe { (run.address as *const T).add(index).read_unaligned() };
        indexes.extend((0..run.length / size_of::<T>()).map(|index| item(index).into() as usize));
        Ok::<(), ()>(())
    });
    indexes
}
