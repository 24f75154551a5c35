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
    address: usize,
    length: usize,
    access: Access,
    pageable: bool,
    /// Pageable or pinned.
    host: bool,
    managed: bool,
    sync_memops: bool,
}

impl End {
    fn new(
        driver: &mut Driver,
        context: Handle,
        address: usize,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        let everywhere = driver.context(context)?.flags & SYNC_MEMOPS != 0;
        let region = driver.space.find(address);
        let end = Self {
            context,
            address,
            length,
            access,
            pageable: region.is_none() && driver.space.reservation(address).is_none(),
            host: region.is_none_or(|region| region.kind.is_host()),
            managed: region.is_some_and(|region| matches!(region.kind, Kind::Managed)),
            sync_memops: everywhere || region.is_some_and(|region| region.sync_memops),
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
        let visible = [to, from].iter().any(|end| end.managed || end.sync_memops);
        visible || to.host || (from.host && !staged)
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
    let mark = driver::lock().submit(stream, Box::new(action))?;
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
    if blocking && (to.host || to.managed || to.sync_memops) { mark.wait() } else { Ok(()) }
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
