//! Markers: points in the application's streams, and which stream a default handle means.

use std::sync::Arc;

use ucs::memory::MemoryInfo;
use uct::{Error, ErrorKind, Precedent, Result};

use crate::driver::{
    CaptureStatus, ContextHandle, Driver, Entered, Event, Priority, Stream, released,
};
use crate::runtime::{Completion, Device, Runtime};

/// The end of all that was in a stream or an event of the application at one moment.
#[derive(Clone)]
pub(super) struct Marker {
    /// The device that the completion belongs to.
    pub device: Arc<Device>,
    pub completion: Completion,
    /// It was put in that device's legacy stream for one operation. Such markers end in the order
    /// of their operations.
    pub in_order: bool,
}

impl Marker {
    /// The markers for `precedent`, ahead of an operation on `memory`, or else on host memory.
    ///
    /// # Safety
    /// The handle is valid during this call.
    pub unsafe fn all_for(
        runtime: &Runtime,
        precedent: Precedent,
        memory: Option<&MemoryInfo>,
    ) -> Result<Vec<Self>> {
        let stream = match precedent {
            // SAFETY: the handle is valid during this call, and is not kept.
            Precedent::Stream(raw) => unsafe { Stream::new(raw) },
            Precedent::Event(raw) => {
                // Any device can wait for any event, so this is one that is in use anyway.
                let device = Arc::clone(match memory {
                    Some(memory) => runtime.device(memory.device)?,
                    None => device_in_use(runtime)?,
                });
                // SAFETY: as for a stream.
                let completion = device.follow(&unsafe { Event::new(raw) })?;
                return Ok(vec![Self { device, completion, in_order: false }]);
            }
        };
        let contexts = match memory {
            _ if !stream.is_default() => vec![runtime.driver().context_of(&stream)?],
            Some(memory) => writers(runtime, memory)?,
            None => vec![sole_context(runtime)?],
        };
        contexts.iter().map(|context| Self::in_stream(runtime, context, &stream)).collect()
    }

    /// A marker in a stream of `context`.
    pub fn in_stream(runtime: &Runtime, context: &ContextHandle, stream: &Stream) -> Result<Self> {
        let driver = runtime.driver();
        // An event can be recorded only in a stream of its own context.
        let _entered = Entered::new(driver, context)?;
        let ordinal = driver.current_device();
        let ordinal = ordinal.ok_or_else(|| invalid("the stream belongs to no device"))?;
        // The application may use a device that the settings keep us from.
        let device = Arc::clone(runtime.device(ordinal).or_else(|_| runtime.any_device())?);
        // Older HIP runtimes know the legacy stream only by the null handle.
        let stream = if stream.is_legacy() { &Stream::LEGACY } else { stream };

        let status = driver.capture_status(stream)?;
        let is_ours = device.context().handle() == context;
        let in_order = status == CaptureStatus::None && stream.is_legacy() && is_ours;
        let mark = |stream: &Stream| {
            if is_ours {
                return Completion::record(device.context(), stream);
            }
            // The application may destroy its context and any event in it, so a stream of ours
            // takes over.
            let mut completion = None;
            driver.with_event(stream, &mut |event| {
                device.follow(event).map(|followed| completion = Some(followed))
            })?;
            Ok(completion.expect("the event was followed"))
        };
        let completion = match status {
            CaptureStatus::None => mark(stream),
            CaptureStatus::Active => Err(invalid(
                "the stream is capturing a graph, so its work does not run now: follow the stream \
                 that launches the graph instead",
            )),
            CaptureStatus::Implicit => {
                // The work of a blocking stream comes after the legacy stream's, without using it.
                let behind = driver.create_stream(true, Priority::Lowest)?;
                let completion = mark(&behind);
                // SAFETY: the stream is ours, and is not used again.
                released(unsafe { driver.destroy_stream(&behind) });
                completion
            }
        }?;
        Ok(Self { device, completion, in_order })
    }
}

/// The contexts whose default streams may hold the application's work on `memory`: the memory's own,
/// and the calling thread's, whose kernels and copies can reach another's memory.
pub(super) fn writers(runtime: &Runtime, memory: &MemoryInfo) -> Result<Vec<ContextHandle>> {
    let driver = runtime.driver();
    let own = driver.owner(memory).map_or_else(|| primary(runtime, memory.device), Ok)?;
    let other = other_context(driver, Some(&own));
    Ok([own].into_iter().chain(other).collect())
}

/// The calling thread's context, unless that is `own` or has been destroyed.
pub(super) fn other_context(
    driver: &dyn Driver,
    own: Option<&ContextHandle>,
) -> Option<ContextHandle> {
    let current = driver.current_context()?;
    (Some(&current) != own && driver.current_device().is_some()).then_some(current)
}

/// The context that a default stream must mean if the memory is on no device.
fn sole_context(runtime: &Runtime) -> Result<ContextHandle> {
    let driver = runtime.driver();
    if let Some(current) = driver.current_context() {
        return Ok(current);
    }
    let active: Vec<u32> = runtime.ordinals().filter(|&one| driver.is_active(one)).collect();
    match active[..] {
        [only] => primary(runtime, only),
        [] if runtime.ordinals().count() == 1 => {
            primary(runtime, runtime.any_device()?.context().ordinal())
        }
        _ => Err(invalid(
            "it is not clear which GPU's default stream is meant, since the buffer is on no GPU and \
             the calling thread has chosen none: set the thread's device, or name an event",
        )),
    }
}

fn device_in_use(runtime: &Runtime) -> Result<&Arc<Device>> {
    let driver = runtime.driver();
    match runtime.ordinals().find(|&one| driver.is_active(one)) {
        Some(active) if driver.current_context().is_none() => runtime.device(active),
        _ => runtime.any_device(),
    }
}

fn primary(runtime: &Runtime, ordinal: u32) -> Result<ContextHandle> {
    // SAFETY: the runtime keeps the context, and every user of the handle borrows the runtime.
    Ok(unsafe { ContextHandle::new(runtime.device(ordinal)?.context().handle().raw()) })
}

fn invalid(reason: &str) -> Error {
    Error::new(ErrorKind::Invalid, reason)
}
