//! The local side of a transfer: any Python object, as a buffer that a request can own.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use ucp::described::{Described, sink_layout, source_layout};
use ucp::raw::{Gate, Layout, Located, RawContext};
use ucp::{ErrorKind, Memory, MemoryType, Sink, Source};
use uct::Precedent;

use crate::after::After;
use crate::array::{Array, Loan, Shape, StreamQuery};
use crate::blocks::Blocks;
use crate::callback::Callback;
use crate::deferred::{Deferred, release_buffers};
use crate::error::{OrRaise, error, invalid};
use crate::region::Region;

/// From this length a transfer takes long enough to release the interpreter's lock while it starts, and
/// to ask whether a GPU driver has pinned its host memory.
const LONG: usize = 64 << 10;
/// Runs of host memory that are shorter than this move faster packed than as a list.
const SHORT_RUN: usize = 128;
/// The most blocks that a list holds.
const MAX_RUNS: usize = 1 << 20;

/// What a transfer does with its data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Source,
    Receive,
    /// Unlike a receive's, its bytes are expected even if its request is dropped.
    Get,
}

pub type Data = Described<Deferred<Keeper>>;

/// Keeps the memory of one transfer where it is.
#[allow(dead_code, reason = "most of the contents are only ever dropped")]
pub enum Keeper {
    Array(Loan),
    List(Vec<Loan>, Located),
    /// The bytes to send, copied out of a strided array.
    Packed(Vec<u8>),
    /// The room for a message, and the strided array that it is then copied to.
    Unpacked(Vec<u8>, Box<(Shape, Loan)>),
    Region(ucp::Region),
    Blocks(ucp::Blocks),
}

/// Releases the data of a transfer that has ended, and has written its first `written` bytes.
#[inline]
pub fn finish(py: Python<'_>, data: Data, written: usize) {
    if let Keeper::Unpacked(bytes, array) = data.into_inner().into_inner(py) {
        let (shape, bytes) = (&array.0, &bytes[..written.min(bytes.len())]);
        // SAFETY: the loan keeps the array, which was found to be writable host memory.
        py.detach(|| unsafe { shape.unpack(bytes) });
    }
}

/// Has `start` post a transfer of `object`.
#[inline]
pub fn post<R: Send>(
    context: &RawContext,
    object: &Bound<'_, PyAny>,
    role: Role,
    start: impl FnOnce(Data) -> R + Send,
) -> PyResult<R> {
    let py = object.py();
    release_buffers(py);
    let (object, named) = match object.cast_exact::<After>() {
        Ok(after) => (after.get().data.bind(py), Some(after.get().gate)),
        Err(_) => (object, None),
    };
    let Prepared { layout, gate, keeper } = Demand { context, role, named }.prepare(object)?;
    // SAFETY: the keeper holds the memory, which has been checked to be writable if it is a sink.
    // The gate is the caller's word, or a stream that the array's library has just named.
    let data = unsafe { Data::new((layout, gate), Deferred::new(keeper)) };
    let is_quick = layout.is_host() && layout.len() < LONG && gate.is_none();
    Ok(if is_quick { start(data) } else { py.detach(|| start(data)) })
}

struct Prepared {
    layout: Layout,
    gate: Gate,
    keeper: Keeper,
}

/// What is asked of the data.
#[derive(Clone, Copy)]
struct Demand<'a> {
    context: &'a RawContext,
    role: Role,
    /// The work that the caller has named, which replaces the current stream.
    named: Gate,
}

impl Demand<'_> {
    #[inline]
    fn prepare(self, object: &Bound<'_, PyAny>) -> PyResult<Prepared> {
        let py = object.py();
        if let Ok(region) = object.cast_exact::<Region>() {
            let (region, streams) = region.get().parts()?;
            let vendor = region.memory().memory_type();
            self.registered(py, region, (vendor, streams.as_slice()), Keeper::Region)
        } else if let Ok(blocks) = object.cast_exact::<Blocks>() {
            let (blocks, vendor, streams) = blocks.try_borrow()?.local()?;
            self.registered(py, blocks, (vendor, &streams), Keeper::Blocks)
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            let parts = object.try_iter()?.map(|part| self.array(&part?));
            self.list(parts.collect::<PyResult<_>>()?)
        } else {
            self.single(object)
        }
    }

    #[inline]
    fn array(self, object: &Bound<'_, PyAny>) -> PyResult<Array> {
        let array = Array::of(object)?;
        if self.role == Role::Source {
            Ok(array)
        } else if !array.is_writable {
            Err(read_only())
        } else if array.shape.is_broadcast() {
            Err(invalid("the array is broadcast, so its items overlap and it cannot be written"))
        } else {
            Ok(array)
        }
    }

    #[inline]
    fn single(self, object: &Bound<'_, PyAny>) -> PyResult<Prepared> {
        let array = self.array(object)?;
        let (shape, run) = (&array.shape, array.shape.first_run());
        if !array.is_on_gpu
            && shape.is_contiguous()
            && !(run.length >= LONG && self.is_pinned(shape))
        {
            let layout =
                if run.length == 0 { Layout::EMPTY } else { Layout::heap(run.address, run.length) };
            return Ok(Prepared { layout, gate: self.named, keeper: Keeper::Array(array.loan) });
        }
        let fits_a_list = shape.run_count() <= MAX_RUNS;
        // A copy that is made now would overtake the work that the caller has named.
        let may_copy = self.role != Role::Source || self.named.is_none();
        let prefers_list =
            shape.is_contiguous() || run.length >= SHORT_RUN || self.role == Role::Get;
        if !array.is_on_gpu && may_copy && !(fits_a_list && prefers_list) {
            return self.staged(object.py(), array);
        }
        if !fits_a_list && may_copy && self.role == Role::Source {
            static COMPACT: Callback = Callback::new("ucxide._arrays", "compact");
            let compact = COMPACT.call(object.py(), (object,))?;
            return self.list(vec![self.array(&compact)?]);
        }
        self.list(vec![array])
    }

    fn is_pinned(self, shape: &Shape) -> bool {
        let address = shape.first_run().address;
        self.context.detectors().any(|detector| detector.allocation_id(address).is_some())
    }

    /// Moves a strided host array through a contiguous copy.
    fn staged(self, py: Python<'_>, Array { shape, loan, .. }: Array) -> PyResult<Prepared> {
        let (mut bytes, length) = (Vec::new(), shape.len());
        bytes.try_reserve_exact(length).map_err(|_| {
            error(ErrorKind::Exhausted, format!("cannot allocate {length} bytes to pack an array"))
        })?;
        if self.role == Role::Source {
            // SAFETY: the loan keeps the array, which is host memory.
            py.detach(|| unsafe { shape.pack(&mut bytes) });
        } else {
            bytes.resize(length, 0);
        }
        let layout = Layout::heap(bytes.as_mut_ptr() as usize, length);
        let keeper = match self.role {
            Role::Source => Keeper::Packed(bytes),
            Role::Receive | Role::Get => Keeper::Unpacked(bytes, Box::new((shape, loan))),
        };
        Ok(Prepared { layout, gate: self.named, keeper })
    }

    /// Moves arrays in place, as if they lay end to end.
    fn list(self, mut arrays: Vec<Array>) -> PyResult<Prepared> {
        arrays.retain(|array| array.shape.len() > 0);
        let mut gather = self.context.gather();
        for Array { shape, is_on_gpu, .. } in &arrays {
            if shape.run_count() > MAX_RUNS {
                let message = format!(
                    "the array has {} separate runs of bytes, and a list holds at most {MAX_RUNS}: \
                     use a contiguous array",
                    shape.run_count()
                );
                return Err(error(ErrorKind::Exhausted, message));
            }
            let must_detect = *is_on_gpu || (shape.len() >= LONG && self.is_pinned(shape));
            let push = |run| if must_detect { gather.push(run) } else { gather.push_host(run) };
            shape.try_for_each_run(push).or_raise()?;
        }
        let located = gather.finish();
        if located.memory() == Memory::HEAP
            && let Some(array) = arrays.iter().find(|array| array.is_on_gpu)
        {
            return Err(unclaimed(array));
        }
        let streams = arrays.iter().map(|array| Ok(array.stream));
        let gate = self.gate(located.memory().memory_type(), streams)?;
        let loans = arrays.into_iter().map(|array| array.loan).collect();
        Ok(Prepared { layout: located.layout(), gate, keeper: Keeper::List(loans, located) })
    }

    fn registered<R: Source + Sink>(
        self,
        py: Python<'_>,
        mut memory: R,
        (vendor, streams): (MemoryType, &[StreamQuery]),
        keep: fn(R) -> Keeper,
    ) -> PyResult<Prepared> {
        let layout = match self.role {
            Role::Source => source_layout(&memory),
            Role::Receive | Role::Get => sink_layout(&mut memory),
        };
        let gate = self.gate(vendor, streams.iter().map(|query| query.current(py)))?;
        Ok(Prepared { layout: layout.or_raise()?, gate, keeper: keep(memory) })
    }

    /// The work that the caller has named, or else the current stream that all parts agree on.
    fn gate(
        self,
        vendor: MemoryType,
        streams: impl Iterator<Item = PyResult<Option<usize>>>,
    ) -> PyResult<Gate> {
        if self.named.is_some() {
            return Ok(self.named);
        }
        let mut agreed = None;
        for stream in streams.filter_map(Result::transpose) {
            // CUDA's legacy default stream is both 0 and 1.
            let stream = stream.map(|stream| if stream == 1 { 0 } else { stream })?;
            if *agreed.get_or_insert(stream) != stream {
                return Err(invalid(
                    "the parts have different current streams: make one wait for the others, and \
                     name it with After.stream",
                ));
            }
        }
        Ok(agreed.map(|stream| (vendor, Precedent::Stream(stream))))
    }
}

#[cold]
pub fn read_only() -> PyErr {
    error(ErrorKind::Forbidden, "the array is read-only, so nothing can be written to it")
}

#[cold]
pub fn unclaimed(array: &Array) -> PyErr {
    let message = format!(
        "the array says that it is on a GPU, but no GPU module claims its address {:#x}; \
         `ucxide info -d` says which modules did not load",
        array.shape.first_run().address
    );
    error(ErrorKind::Unsupported, message)
}
