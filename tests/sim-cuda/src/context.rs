//! Contexts, and each thread's stack of current ones.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use crate::device::Card;
use crate::driver::{self, Driver, Handle};
use crate::entry::{Out, call};
use crate::status::*;
use crate::work::queue::Mark;
use crate::work::stream::Streams;

pub(crate) const SYNC_MEMOPS: u32 = 0x80;
const ALL_FLAGS: u32 = 0xff;

pub(crate) struct Context {
    pub(crate) handle: Handle,
    pub(crate) card: Card,
    pub(crate) flags: u32,
    /// The contexts whose memory this one's kernels may touch.
    pub(crate) peers: Vec<Handle>,
    pub(crate) streams: Streams,
    /// How often a primary context is retained.
    references: usize,
    /// Unlike the handle, it is new each time that a primary context is made.
    id: u64,
}

impl Context {
    fn new(handle: Handle, card: Card, flags: u32) -> Result<Self> {
        let streams = Streams::new(handle)?;
        let id = driver::new_handle() as u64;
        Ok(Self { handle, card, flags, peers: Vec::new(), streams, references: 0, id })
    }
}

thread_local! {
    // Never dropped, so that calls from other thread-locals' destructors and from `atexit` work.
    static STACK: ManuallyDrop<RefCell<Vec<Handle>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

fn with_stack<T>(action: impl FnOnce(&mut Vec<Handle>) -> T) -> T {
    STACK.with(|stack| action(&mut stack.borrow_mut()))
}

pub(crate) fn top() -> Option<Handle> {
    with_stack(|stack| stack.last().copied())
}

/// A primary context keeps its handle through a release and a new retain.
fn primary(card: Card) -> Handle {
    0x1000 + 16 * Handle::from(card.0)
}

impl Driver {
    /// A context that exists and has suffered no fault.
    pub(crate) fn context(&mut self, handle: Handle) -> Result<&mut Context> {
        let context = self.contexts.get_mut(&handle).ok_or(CONTEXT_IS_DESTROYED)?;
        context.streams.health()?;
        Ok(context)
    }

    /// The calling thread's context.
    pub(crate) fn current(&mut self) -> Result<&mut Context> {
        self.context(top().ok_or(INVALID_CONTEXT)?)
    }
}

/// Waits for all the work that a context has been given so far.
pub(crate) fn synchronize(handle: Handle) -> Result {
    let marks = driver::lock().context(handle)?.streams.marks();
    marks.iter().try_for_each(Mark::wait)
}

/// As [`synchronize`] for the thread's context, but no capture in it survives that.
fn synchronize_explicitly() -> Result {
    let handle = top().ok_or(INVALID_CONTEXT)?;
    driver::lock().forbid_context_wait(handle)?;
    synchronize(handle)
}

/// Lets a context's work finish, then frees everything that it owns, unless it is retained.
fn destroy(handle: Handle) {
    // A context with a fault is destroyed all the same: that is how one recovers.
    synchronize(handle).ok();
    let mut driver = driver::lock();
    if driver.contexts.get(&handle).is_some_and(|context| context.references == 0) {
        driver.contexts.remove(&handle);
        driver.streams.retain(|_, stream| stream.context != handle);
        driver.events.retain(|_, event| event.context != handle);
        driver.modules.retain(|_, module| module.context != handle);
        driver.space.remove_context(handle);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) -> Status {
    call("cuDevicePrimaryCtxRetain", || {
        let card = Card::from_ordinal(device)?;
        let handle = primary(card);
        context.set(handle)?;
        let mut driver = driver::lock();
        let mut context = match driver.contexts.remove(&handle) {
            Some(context) => context,
            None => Context::new(handle, card, 0)?,
        };
        context.references += 1 + driver.reset_references.remove(&handle).unwrap_or(0);
        driver.contexts.insert(handle, context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Status {
    call("cuDevicePrimaryCtxRelease", || {
        let handle = primary(Card::from_ordinal(device)?);
        let mut driver = driver::lock();
        if let Some(references @ 1..) = driver.reset_references.get_mut(&handle) {
            *references -= 1;
            return Ok(());
        }
        let context = driver.contexts.get_mut(&handle).ok_or(INVALID_CONTEXT)?;
        context.references = context.references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if context.references == 0 {
            drop(driver);
            destroy(handle);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease(device: c_int) -> Status {
    cuDevicePrimaryCtxRelease_v2(device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: c_int) -> Status {
    call("cuDevicePrimaryCtxReset", || {
        let handle = primary(Card::from_ordinal(device)?);
        let mut driver = driver::lock();
        if let Some(context) = driver.contexts.get_mut(&handle) {
            let references = std::mem::take(&mut context.references);
            driver.reset_references.insert(handle, references);
            drop(driver);
            destroy(handle);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetId(handle: Handle, id: Out<u64>) -> Status {
    call("cuCtxGetId", || {
        let handle = if handle == 0 { top().ok_or(INVALID_CONTEXT)? } else { handle };
        id.set(driver::lock().contexts.get(&handle).ok_or(CONTEXT_IS_DESTROYED)?.id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    device: c_int,
    flags: Out<u32>,
    active: Out<c_int>,
) -> Status {
    call("cuDevicePrimaryCtxGetState", || {
        let driver = driver::lock();
        let context = driver.contexts.get(&primary(Card::from_ordinal(device)?));
        flags.set(context.map_or(0, |context| context.flags))?;
        active.set(context.is_some().into())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: c_int) -> Status {
    call("cuCtxCreate", || {
        require(flags <= ALL_FLAGS, INVALID_VALUE)?;
        let handle = driver::new_handle();
        let created = Context::new(handle, Card::from_ordinal(device)?, flags)?;
        context.set(handle)?;
        driver::lock().contexts.insert(handle, created);
        with_stack(|stack| stack.push(handle));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(handle: Handle) -> Status {
    call("cuCtxDestroy", || {
        require(handle != 0, INVALID_VALUE)?;
        let card = driver::lock().contexts.get(&handle).ok_or(INVALID_CONTEXT)?.card;
        require(handle != primary(card), INVALID_CONTEXT)?;
        destroy(handle);
        with_stack(|stack| stack.pop_if(|top| *top == handle));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    call("cuCtxGetCurrent", || context.set(top().unwrap_or(0)))
}

/// A primary context can be made current while it is inactive; only its use then fails.
fn check_bindable(handle: Handle) -> Result {
    let is_primary = crate::settings::get().visible.iter().any(|&card| primary(card) == handle);
    require(is_primary || driver::lock().contexts.contains_key(&handle), INVALID_CONTEXT)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(handle: Handle) -> Status {
    call("cuCtxSetCurrent", || {
        let replacement = (handle != 0).then_some(handle);
        replacement.map(check_bindable).transpose()?;
        with_stack(|stack| {
            stack.pop();
            stack.extend(replacement);
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(handle: Handle) -> Status {
    call("cuCtxPushCurrent", || {
        require(handle != 0, INVALID_VALUE)?;
        check_bindable(handle)?;
        with_stack(|stack| stack.push(handle));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
    call("cuCtxPopCurrent", || {
        context.set_if_wanted(with_stack(Vec::pop).ok_or(INVALID_CONTEXT)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<c_int>) -> Status {
    call("cuCtxGetDevice", || {
        device.set(driver::lock().current()?.card.ordinal().ok_or(INVALID_DEVICE)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    call("cuCtxSynchronize", synchronize_explicitly)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetFlags(flags: Out<u32>) -> Status {
    call("cuCtxGetFlags", || flags.set(driver::lock().current()?.flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetFlags(flags: u32) -> Status {
    call("cuCtxSetFlags", || {
        require(flags <= ALL_FLAGS, INVALID_VALUE)?;
        let turned_on = flags & !driver::lock().current()?.flags;
        if turned_on & SYNC_MEMOPS != 0 {
            synchronize_explicitly()?;
        }
        driver::lock().current()?.flags = flags;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) -> Status {
    call("cuCtxEnablePeerAccess", || {
        require(flags == 0, INVALID_VALUE)?;
        let mut driver = driver::lock();
        let peer_card = driver.contexts.get(&peer).ok_or(INVALID_CONTEXT)?.card;
        let context = driver.current()?;
        require(context.handle != peer, INVALID_CONTEXT)?;
        require(context.card != peer_card, PEER_ACCESS_UNSUPPORTED)?;
        require(!context.peers.contains(&peer), PEER_ACCESS_ALREADY_ENABLED)?;
        context.peers.push(peer);
        Ok(())
    })
}
