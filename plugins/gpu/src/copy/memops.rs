//! Keeps transfers behind the application's synchronous copies and fills.
//!
//! `cuMemcpy`, `cuMemset` and their HIP twins put their work in the default stream, and may return
//! before it has run. A driver's `SYNC_MEMOPS` switch makes them wait, so that from then on a
//! transfer need wait for nothing. Only what was queued before the switch needs a marker, once.
//! Where there is no switch, or it is off, each transfer needs one.
//!
//! We turn on an allocation's switch, which is trusted for the calls of its own context. A context's
//! switch covers all memory, but only the application knows when it is safe to turn that on.

use parking_lot::Mutex;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind};
use uct::Result;

use super::marker::{Marker, other_context, writers};
use crate::Vendor;
use crate::driver::{CaptureStatus, ContextHandle, Driver, Entered, Stream, released};
use crate::vendor::LazyRuntime;

/// The kinds of memory for which only a context's switch works.
const NO_SWITCH: [MemoryKind; 2] = [MemoryKind::VMM, MemoryKind::POOL];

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
    /// For each context, the work that was queued before the latest switch, until it has ended.
    earlier: Vec<(usize, Marker)>,
}

impl Memops {
    /// Turns on the switch of newly met memory, and gives the flags that tell its users what is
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
            let by_context = state.is_switched(driver, runtime, context)?;
            if by_allocation && !by_context {
                state.mark_earlier_work(driver, runtime, context)?;
            }
            Ok(by_allocation || by_context)
        };
        let owner = driver.owner(memory);
        let primary = (owner.is_none() && driver.is_active(memory.device))
            .then(|| driver.retain_context(memory.device).ok())
            .flatten();
        let own = owner.as_ref().or(primary.as_ref());
        let mut synchronous = own.map_or(by_allocation, |own| meet_in(own) == Ok(true));
        if let Some(current) = other_context(driver, own) {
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
        // A transfer has no other path to fall back on here, so one failed call must not end it.
        self.mark(runtime, memory).or_else(|_| self.mark(runtime, memory))
    }

    fn mark<V: Vendor>(
        &self,
        runtime: &LazyRuntime<V>,
        memory: &MemoryInfo,
    ) -> Result<Vec<Marker>> {
        let started = runtime.get()?;
        let driver = started.driver();
        let always_async = memory.flags.contains(MemoryFlags::ASYNC_MEMOPS);
        let mut contexts = if always_async || NO_SWITCH.contains(&memory.kind) {
            writers(started, memory)?
        } else {
            // The allocation's switch suffices for its own context.
            Vec::from_iter(other_context(driver, driver.owner(memory).as_ref()))
        };
        let mut markers = Vec::new();
        if !always_async {
            // The thread may be in a context that is new to us, and any switch may be off again.
            let mut state = self.0.lock();
            contexts.retain(|context| state.is_switched(driver, runtime, context) != Ok(true));
            state.forget_ended_work();
            markers.extend(state.earlier.iter().map(|(_, marker)| marker.clone()));
        }
        for context in &contexts {
            if !is_quiet(driver, context)? {
                markers.push(Marker::in_stream(started, context, &Stream::LEGACY)?);
            }
        }
        Ok(markers)
    }
}

impl State {
    /// Whether the switch of `context` is on. The first time that it is, this marks the earlier work.
    fn is_switched<V: Vendor>(
        &mut self,
        driver: &dyn Driver,
        runtime: &LazyRuntime<V>,
        context: &ContextHandle,
    ) -> Result<bool> {
        let _entered = Entered::new(driver, context)?;
        if !driver.context_syncs_memops() {
            self.switched.retain(|&known| known != context.raw());
            return Ok(false);
        }
        if !self.switched.contains(&context.raw()) {
            self.mark_earlier_work(driver, runtime, context)?;
            self.switched.push(context.raw());
        }
        Ok(true)
    }

    fn forget_ended_work(&mut self) {
        self.earlier.retain(|(_, marker)| marker.completion.poll().is_pending());
    }

    fn mark_earlier_work<V: Vendor>(
        &mut self,
        driver: &dyn Driver,
        runtime: &LazyRuntime<V>,
        context: &ContextHandle,
    ) -> Result<()> {
        self.forget_ended_work();
        if !is_quiet(driver, context)? {
            let marker = Marker::in_stream(runtime.get()?, context, &Stream::LEGACY)?;
            // The new marker comes after the context's older one.
            self.earlier.retain(|&(marked, _)| marked != context.raw());
            self.earlier.push((context.raw(), Marker { in_order: false, ..marker }));
        }
        Ok(())
    }
}

/// Whether the default stream of `context` is known to have no work.
fn is_quiet(driver: &dyn Driver, context: &ContextHandle) -> Result<bool> {
    let _entered = Entered::new(driver, context)?;
    Ok(driver.capture_status(&Stream::LEGACY)? == CaptureStatus::None
        && driver.is_idle(&Stream::LEGACY)?)
}
