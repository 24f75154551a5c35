//! Keeps transfers behind the application's synchronous copies and fills.
//!
//! `cuMemcpy`, `cuMemset` and their HIP twins put their work in the default stream, and may return
//! before it has run. A driver's `SYNC_MEMOPS` switch makes them wait, so that from then on a
//! transfer need wait for nothing. Only what was queued before the switch needs a marker, once.
//! Where there is no switch, each transfer needs one.

use parking_lot::Mutex;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind};
use uct::Result;

use super::marker::{Marker, writers};
use crate::Vendor;
use crate::driver::{CaptureStatus, ContextHandle, Driver, Entered, Stream, SyncMemops, released};
use crate::runtime::Runtime;
use crate::vendor::LazyRuntime;

/// Who allocated some memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// We did just now, so nobody has queued a copy of it.
    Library,
    Application,
}

/// What a domain knows of the application's copies.
#[derive(Default)]
pub(super) struct Memops(Mutex<State>);

#[derive(Default)]
struct State {
    /// The contexts whose switch is on, and whose earlier work has ended or is among `earlier`.
    switched: Vec<usize>,
    /// The work that was queued before a switch, until it has ended.
    earlier: Vec<Marker>,
}

impl Memops {
    /// Turns on the switches for newly met memory, and gives the flags that tell its users what is
    /// left to do. It makes no context unless there is work to wait for.
    pub fn meet<V: Vendor>(
        &self,
        driver: &dyn Driver,
        runtime: &LazyRuntime<V>,
        memory: &MemoryInfo,
        origin: Origin,
    ) -> MemoryFlags {
        let by_allocation = driver.sync_memops_of(memory);
        // The calls wait for their work if it touches host memory.
        if memory.kind == MemoryKind::PINNED || (by_allocation && origin == Origin::Library) {
            return MemoryFlags::empty();
        }
        let unordered = MemoryFlags::QUEUED_COPIES | MemoryFlags::ASYNC_MEMOPS;
        if !V::SYNCS_MEMOPS {
            return unordered;
        }
        let mut state = self.0.lock();
        let mut meet_in = |context: &ContextHandle| -> Result<bool> {
            let _entered = Entered::new(driver, context)?;
            let by_context = state.switch(driver, runtime, context)?;
            if by_allocation && !by_context {
                state.mark_earlier_work(driver, runtime, context)?;
            }
            Ok(by_allocation || by_context)
        };
        let owner = driver.owner(memory);
        let primary = (owner.is_none() && driver.is_active(memory.device))
            .then(|| driver.retain_context(memory.device).ok())
            .flatten();
        let mut synchronous = owner.iter().chain(&primary).all(|own| meet_in(own) == Ok(true));
        if let Some(current) = driver.current_context() {
            // A context that cannot be used copies nothing either.
            synchronous &= meet_in(&current) != Ok(false);
        }
        if primary.is_some() {
            // SAFETY: the reference was taken above, and a marker holds one of its own.
            released(unsafe { driver.release_context(memory.device) });
        }
        if synchronous { MemoryFlags::QUEUED_COPIES } else { unordered }
    }

    /// The markers behind which an operation on `memory` sees all copies whose calls have returned.
    pub fn markers<V: Vendor>(
        &self,
        runtime: &LazyRuntime<V>,
        memory: &MemoryInfo,
    ) -> Result<Vec<Marker>> {
        if !memory.flags.contains(MemoryFlags::QUEUED_COPIES) {
            return Ok(Vec::new());
        }
        let started = runtime.get()?;
        let driver = started.driver();
        if memory.flags.contains(MemoryFlags::ASYNC_MEMOPS) {
            return unfinished_work(started, memory);
        }
        let mut state = self.0.lock();
        // The thread may be in a context that is new to us, or whose flags were set anew.
        let mut has_switch = true;
        if let Some(current) = driver.current_context() {
            has_switch = state.switch(driver, runtime, &current)?;
        }
        // Such memory has no switch of its own, and can be met before its device has a context.
        if [MemoryKind::VMM, MemoryKind::POOL].contains(&memory.kind) {
            let primary = started.device(memory.device)?.context();
            if !state.switched.contains(&primary.handle().raw()) {
                has_switch &=
                    primary.run(|driver| state.switch(driver, runtime, primary.handle()))?;
            }
            if !has_switch {
                drop(state);
                return unfinished_work(started, memory);
            }
        }
        state.earlier.retain(|marker| marker.completion.poll().is_pending());
        Ok(state.earlier.clone())
    }
}

impl State {
    /// Turns on the switch of `context`, which is current, and says whether it has one.
    fn switch<V: Vendor>(
        &mut self,
        driver: &dyn Driver,
        runtime: &LazyRuntime<V>,
        context: &ContextHandle,
    ) -> Result<bool> {
        match driver.sync_memops() {
            SyncMemops::Unsupported => return Ok(false),
            SyncMemops::WasOn if self.switched.contains(&context.raw()) => return Ok(true),
            SyncMemops::WasOn | SyncMemops::TurnedOn => {}
        }
        self.switched.retain(|&known| known != context.raw());
        self.mark_earlier_work(driver, runtime, context)?;
        self.switched.push(context.raw());
        Ok(true)
    }

    fn mark_earlier_work<V: Vendor>(
        &mut self,
        driver: &dyn Driver,
        runtime: &LazyRuntime<V>,
        context: &ContextHandle,
    ) -> Result<()> {
        self.earlier.retain(|marker| marker.completion.poll().is_pending());
        if !is_quiet(driver, context)? {
            let marker = Marker::in_stream(runtime.get()?, context, &Stream::LEGACY)?;
            self.earlier.push(Marker { in_order: false, ..marker });
        }
        Ok(())
    }
}

/// A marker in each default stream that has work and may be copying `memory`.
fn unfinished_work(runtime: &Runtime, memory: &MemoryInfo) -> Result<Vec<Marker>> {
    let mut markers = Vec::new();
    for context in writers(runtime, memory)? {
        if !is_quiet(runtime.driver(), &context)? {
            markers.push(Marker::in_stream(runtime, &context, &Stream::LEGACY)?);
        }
    }
    Ok(markers)
}

/// Whether the default stream of `context` is known to have no work.
fn is_quiet(driver: &dyn Driver, context: &ContextHandle) -> Result<bool> {
    let _entered = Entered::new(driver, context)?;
    Ok(driver.capture_status(&Stream::LEGACY)? == CaptureStatus::None
        && driver.is_idle(&Stream::LEGACY)?)
}
