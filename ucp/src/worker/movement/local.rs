//! Copying within this process, by the CPU or by a GPU's copier.

use ucp_proto::endpoint::PeerKey;
use ucs::error::{Error, ErrorKind, Result};
use ucs::memory::MemoryType;
use ucs::volatile::VolatileSlice;
use uct::{Direction, Span};

use crate::clock;
use crate::memory::{Class, CopyJob, Layout, Runs, Slot};
use crate::request::Hold;
use crate::transport::{CpuCopy, InterfaceId};
use crate::worker::state::{Next, Services, Step, Timer};

/// An eager payload of up to this length is uploaded in the background, while fewer than
/// [`MOST_UPLOADS`] are in flight. So one slab of each size holds them all.
const LONGEST_UPLOAD: usize = 32 << 10;
const MOST_UPLOADS: usize = 128;
const SMALLEST_UPLOAD_BUFFER: usize = 1 << 10;

#[inline]
pub(crate) fn copier(cx: &Services, memory_type: MemoryType) -> Result<InterfaceId> {
    cx.interfaces.copier(memory_type).ok_or_else(|| no_copier(cx, memory_type))
}

#[cold]
fn no_copier(cx: &Services, memory_type: MemoryType) -> Error {
    cx.resources.memory.domains.copier(memory_type).err().unwrap_or_else(|| {
        let absent = cx.interfaces.absent.join("; ");
        Error::new(
            ErrorKind::Unsupported,
            format!("{memory_type} memory cannot be copied: {absent}"),
        )
    })
}

/// A pinnable, shareable buffer for staging memory of `class`.
pub(crate) fn staging_buffer(cx: &Services, class: Class) -> Result<Slot> {
    cx.staging.take(&cx.resources.memory.domains, cx.config().fragment(class.memory_type))
}

/// Starts a copy.
///
/// # Safety
/// Each side of `job` is the memory of the request that `step` holds, a staging buffer that `step`
/// keeps, or a mapping of a peer's memory.
#[inline]
pub(crate) unsafe fn copy(cx: &mut Services, job: CopyJob<'_>, step: Step) {
    let memory = [job.destination.0, job.source.0].into_iter().flat_map(|side| &side.allocations);
    cx.is_unsettled = true;
    let Some(vendor) = job.vendor() else {
        // SAFETY: by this function's contract, and the allocations keep a mapping.
        let copy =
            unsafe { CpuCopy::local(job.pieces(), job.whole(), memory.cloned().collect(), step) };
        return cx.operations.copy_by_cpu(copy);
    };
    let copier = match copier(cx, vendor) {
        Ok(copier) => copier,
        Err(error) => return cx.operations.finish(step, Err(error)),
    };
    let copy = job.for_device(&cx.interfaces[copier].domain);
    let deadline = clock::now() + cx.config().staging_timeout;
    if !cx.deadlines.is_set(Timer::DeviceCopies) {
        cx.deadlines.set(Timer::DeviceCopies, Some(deadline));
    }
    let memory = memory.cloned().collect();
    // SAFETY: as above.
    unsafe {
        cx.operations.copy_by_device(&mut cx.interfaces, (copier, &copy), memory, deadline, step)
    };
}

/// Starts copying a payload into the GPU memory of a receive that has room for it, so that the next
/// messages need not wait for the GPU. It gives the hold back if it has done nothing.
#[inline(never)]
pub(crate) fn upload(
    cx: &mut Services,
    peer: PeerKey,
    hold: Hold,
    payload: VolatileSlice<'_>,
) -> Result<(), Hold> {
    let length = payload.len();
    if !(1..=LONGEST_UPLOAD).contains(&length) || cx.uploads >= MOST_UPLOADS {
        return Err(hold);
    }
    let size = length.next_power_of_two().max(SMALLEST_UPLOAD_BUFFER);
    let buffer = cx.staging.take(&cx.resources.memory.domains, size);
    let (Ok(buffer), Ok(sink)) = (buffer, cx.requests[&hold].layout.resolve()) else {
        return Err(hold);
    };
    let staged = buffer.runs(length);
    let job = CopyJob { destination: (&sink, 0), source: (&staged, 0), length };
    cx.uploads += 1;
    // SAFETY: the buffer is ours alone and has room, and the step keeps it and holds the sink.
    unsafe {
        payload.copy_to(buffer.span().address as *mut u8);
        copy(cx, job, Step::new(peer, hold, Next::Uploaded { _buffer: Box::new(buffer) }));
    }
    Ok(())
}

/// Copies `bytes` to `offset` in the memory of a receive, which has room for them.
#[inline]
pub(crate) fn write(
    cx: &mut Services,
    hold: &Hold,
    offset: usize,
    bytes: VolatileSlice<'_>,
) -> Result<()> {
    let layout = cx.requests[hold].layout;
    assert!(offset + bytes.len() <= layout.len());
    let Some(span) = layout.host_span() else {
        let bytes = Span { address: bytes.as_ptr() as usize, length: bytes.len() };
        // SAFETY: the request is held, and the bytes are borrowed.
        return unsafe { copy_now(cx, (layout, offset), bytes, Direction::Put) };
    };
    // SAFETY: the request is held, and the bytes fit.
    unsafe { bytes.copy_to((span.address + offset) as *mut u8) };
    Ok(())
}

/// Fills `bytes` from the memory of a send, which has the same length.
pub(crate) fn read(cx: &mut Services, hold: &Hold, bytes: &mut [u8]) -> Result<()> {
    let bytes = Span { address: bytes.as_mut_ptr() as usize, length: bytes.len() };
    // SAFETY: the request is held, and the bytes are borrowed mutably.
    unsafe { copy_now(cx, (cx.requests[hold].layout, 0), bytes, Direction::Get) }
}

/// Copies between `bytes` and a layout that is scattered or on a GPU. A GPU's copy goes through a
/// staging buffer, since it is much quicker with pinned memory.
///
/// # Safety
/// Both sides are alive, and no reference to the destination is in use.
unsafe fn copy_now(
    cx: &mut Services,
    (layout, offset): (Layout, usize),
    bytes: Span,
    direction: Direction,
) -> Result<()> {
    let (runs, bytes) = (layout.resolve()?, Runs::heap(bytes));
    let job = |inside, outside, length| {
        let (destination, source) =
            if direction == Direction::Put { (inside, outside) } else { (outside, inside) };
        CopyJob { destination, source, length }
    };
    if runs.class.is_host() {
        // SAFETY: by this function's contract.
        unsafe { job((&*runs, offset), (&bytes, 0), bytes.len()).on_host() };
        return Ok(());
    }
    let (copier, buffer) = (copier(cx, runs.class.memory_type)?, staging_buffer(cx, runs.class)?);
    let (staged, copier) = (buffer.runs(usize::MAX), &mut cx.interfaces[copier]);
    for start in (0..bytes.len()).step_by(staged.len()) {
        let length = staged.len().min(bytes.len() - start);
        let on_cpu = job((&staged, 0), (&bytes, start), length);
        let on_device =
            job((&*runs, offset + start), (&staged, 0), length).for_device(&copier.domain);
        // SAFETY: by this function's contract, and the buffer is ours alone.
        unsafe {
            if direction == Direction::Put {
                on_cpu.on_host();
            }
            on_device.finish(copier.get()?)?;
            if direction == Direction::Get {
                on_cpu.on_host();
            }
        }
    }
    Ok(())
}
