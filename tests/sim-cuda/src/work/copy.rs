//! Copies and fills, and the rules for when their calls return.

use super::stream;
use crate::context::SYNC_MEMOPS;
use crate::driver::{self, Driver, Handle};
use crate::entry::call;
use crate::memory::access::{Access, Engine, Spans};
use crate::memory::space::Kind;
use crate::status::*;

/// A blocking upload of pageable memory returns early only if it fits in the driver's own buffer.
const STAGING_SIZE: usize = 1 << 20;

/// Which ends of a copy the name of its function declares to be device pointers.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Inferred,
    Upload,
    Download,
    OnDevice,
}

/// One end of an operation, checked at the time of the call.
#[derive(Clone, Copy)]
struct End {
    context: Handle,
    /// The context of device memory, if that is another.
    other_owner: Option<Handle>,
    address: usize,
    length: usize,
    access: Access,
    pageable: bool,
    /// Pageable or pinned.
    host: bool,
    managed: bool,
    pool: bool,
    /// `SYNC_MEMOPS` is set on the context.
    context_syncs: bool,
    /// It is set on the allocation, which is not another context's.
    allocation_syncs: bool,
}

impl End {
    fn new(
        driver: &mut Driver,
        context: Handle,
        address: usize,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        let context_syncs = driver.context(context)?.flags & SYNC_MEMOPS != 0;
        let region = driver.space.find(address);
        let owner = region.filter(|it| matches!(it.kind, Kind::Device)).and_then(|it| it.context);
        let other_owner = owner.filter(|&owner| owner != context);
        let end = Self {
            context,
            other_owner,
            address,
            length,
            access,
            pageable: region.is_none() && driver.space.reservation(address).is_none(),
            host: region.is_none_or(|region| region.kind.is_host()),
            managed: region.is_some_and(|region| matches!(region.kind, Kind::Managed)),
            pool: region.is_some_and(|region| matches!(region.kind, Kind::Pool)),
            context_syncs,
            allocation_syncs: other_owner.is_none() && region.is_some_and(|it| it.sync_memops),
        };
        end.spans(driver).map_err(|_| INVALID_VALUE)?;
        Ok(end)
    }

    /// Looked up again when the operation runs, so that memory freed meanwhile is a fault.
    fn spans(&self, driver: &Driver) -> Result<Spans> {
        if self.pageable {
            // SAFETY: the caller of the copy lends this memory, and it is used only until that
            // call returns: a pageable end is either captured or waited for.
            return unsafe { Spans::pageable(self.address, self.length) };
        }
        driver.reach(self.context, Engine::Copy, self.address, self.length, self.access)
    }

    fn spans_now(&self) -> Result<Spans> {
        self.spans(&driver::lock())
    }
}

/// `stream` is `None` for the functions without `Async`, which use the null stream.
fn copy(
    direction: Direction,
    destination: usize,
    source: usize,
    length: usize,
    stream: Option<Handle>,
) -> Result {
    let (blocking, stream) = (stream.is_none(), stream.unwrap_or(0));
    let mut driver = driver::lock();
    let context = driver.stream_context(stream)?;
    if length == 0 {
        return Ok(());
    }
    let to = End::new(&mut driver, context, destination, length, Access::Write)?;
    let from = End::new(&mut driver, context, source, length, Access::Read)?;
    drop(driver);
    let fits = match direction {
        Direction::Inferred => true,
        Direction::Upload => !to.pageable && (from.host || from.managed),
        Direction::Download => !from.pageable && (to.host || to.managed),
        Direction::OnDevice => !to.pageable && !from.pageable,
    };
    require(fits, INVALID_VALUE)?;

    let staged = from.pageable && length <= STAGING_SIZE;
    let waits = if blocking {
        let visible =
            [to, from].iter().any(|end| end.managed || (end.allocation_syncs && !end.pool));
        visible || to.context_syncs || to.host || (from.host && !staged)
    } else {
        to.pageable || (to.host && from.host)
    };
    let mut captured = None;
    if from.pageable && !waits {
        if blocking {
            stream::synchronize(stream)?;
        }
        captured = Some(Spans::from(from.spans_now()?.to_vec()));
    }
    let action = move || {
        let source = captured.map_or_else(|| from.spans_now(), Ok)?;
        to.spans_now().map(|destination| destination.copy_from(&source))
    };
    let mut driver = driver::lock();
    let mark = driver.submit(stream, Box::new(action))?;
    for owner in [to, from].iter().filter_map(|end| end.other_owner) {
        driver.contexts.entry(owner).and_modify(|owner| owner.streams.add_visit(mark.clone()));
    }
    drop(driver);
    if waits { mark.wait() } else { Ok(()) }
}

fn fill(address: usize, value: u8, length: usize, stream: Option<Handle>) -> Result {
    let (blocking, stream) = (stream.is_none(), stream.unwrap_or(0));
    let mut driver = driver::lock();
    let context = driver.stream_context(stream)?;
    if length == 0 {
        return Ok(());
    }
    let to = End::new(&mut driver, context, address, length, Access::Write)?;
    require(!to.pageable, INVALID_VALUE)?;
    let action = move || to.spans_now().map(|destination| destination.fill(value));
    let mark = driver.submit(stream, Box::new(action))?;
    drop(driver);
    let syncs = to.context_syncs || to.allocation_syncs;
    if blocking && (to.host || to.managed || syncs) { mark.wait() } else { Ok(()) }
}

macro_rules! copies {
    ($($direction:ident: $blocking:ident, $asynchronous:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $blocking(to: usize, from: usize, length: usize) -> Status {
            call(stringify!($blocking), || copy(Direction::$direction, to, from, length, None))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $asynchronous(
            to: usize,
            from: usize,
            length: usize,
            stream: Handle,
        ) -> Status {
            call(stringify!($asynchronous), || {
                copy(Direction::$direction, to, from, length, Some(stream))
            })
        }
    )*};
}

copies! {
    Inferred: cuMemcpy, cuMemcpyAsync;
    Upload: cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2;
    Download: cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2;
    OnDevice: cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2;
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(address: usize, value: u8, length: usize) -> Status {
    call("cuMemsetD8", || fill(address, value, length, None))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: usize, value: u8, length: usize, stream: Handle) -> Status {
    call("cuMemsetD8Async", || fill(address, value, length, Some(stream)))
}
