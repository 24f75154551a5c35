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
}

impl Driver {
    /// The point that an event last captured.
    pub(super) fn recorded(&self, event: Handle) -> Result<Option<Mark>> {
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
        driver.events.insert(handle, Event { context, recorded: None });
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
        let recorded = Some(driver.submit(stream, Box::new(|| Ok(())))?);
        driver.events.insert(event, Event { context, recorded });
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
