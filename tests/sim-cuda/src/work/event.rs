//! Events.

use super::queue::Mark;
use crate::driver::{self, Driver, Handle};
use crate::entry::{Out, call};
use crate::status::*;

const ALL_FLAGS: u32 = 7;

pub(crate) struct Event {
    pub(crate) context: Handle,
    /// An event that was never recorded counts as complete.
    recorded: Option<Mark>,
    /// The graph capture in which it was last recorded.
    capture: Option<Handle>,
}

impl Driver {
    /// The graph capture that an event is part of, while that is under way.
    pub(super) fn capture_holding(&self, event: Handle) -> Option<Handle> {
        self.events.get(&event)?.capture.filter(|capture| self.captures.contains_key(capture))
    }

    /// The point that an event last captured.
    pub(super) fn recorded(&mut self, event: Handle) -> Result<Option<Mark>> {
        self.forbid_query(self.capture_holding(event), CAPTURED_EVENT)?;
        Ok(self.events.get(&event).ok_or(INVALID_HANDLE)?.recorded.clone())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    call("cuEventCreate", || {
        require(flags <= ALL_FLAGS, INVALID_VALUE)?;
        let mut driver = driver::lock();
        let context = driver.current()?.handle;
        let handle = driver::new_handle();
        event.set(handle)?;
        driver.events.insert(handle, Event { context, recorded: None, capture: None });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    call("cuEventDestroy", || driver::lock().events.remove(&event).map(drop).ok_or(INVALID_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    call("cuEventRecord", || {
        let mut driver = driver::lock();
        let context = driver.events.get(&event).ok_or(INVALID_HANDLE)?.context;
        require(driver.stream_context(stream)? == context, INVALID_HANDLE)?;
        let capture = driver.capture_of(stream);
        let recorded = capture.is_none().then(|| driver.submit(stream, Box::new(|| Ok(()))));
        driver.events.insert(event, Event { context, recorded: recorded.transpose()?, capture });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Status {
    call("cuEventQuery", || driver::lock().recorded(event)?.iter().try_for_each(Mark::query))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    call("cuEventSynchronize", || {
        let recorded = driver::lock().recorded(event)?;
        recorded.iter().try_for_each(Mark::wait)
    })
}
