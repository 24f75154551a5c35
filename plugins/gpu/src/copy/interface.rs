//! One worker's copies.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;

use uct::plugin::{DeviceCopy, Events, Interface};
use uct::{CopyFlags, Piece, Posted, Precedent, Result, Token};

use super::gather;
use super::lane::Lane;
use super::route::Route;
use super::signal::{Signal, Watched};
use crate::Vendor;
use crate::driver::{Event, Stream, released};
use crate::runtime::{Completion, Device, Runtime};
use crate::vendor::LazyRuntime;

/// The interface of a [`crate::CopyDomain`]. It touches no driver before its first operation.
pub struct CopyInterface<V> {
    lanes: Vec<Lane>,
    /// The application's work that is being followed. It ends in any order.
    followed: Vec<(Token, Arc<Device>, Watched)>,
    signal: Signal,
    kernel_allowed: bool,
    runtime: Arc<LazyRuntime<V>>,
}

impl<V: Vendor> CopyInterface<V> {
    pub(super) fn new(runtime: Arc<LazyRuntime<V>>, kernel_allowed: bool) -> Result<Self> {
        let signal = Signal::new()?;
        Ok(Self { lanes: Vec::new(), followed: Vec::new(), signal, kernel_allowed, runtime })
    }
}

impl<V: Vendor> Interface for CopyInterface<V> {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.signal.descriptor())
    }

    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        if signalled {
            self.signal.clear();
        }
        for lane in &mut self.lanes {
            lane.progress(events);
        }
        self.followed.retain(|(token, _, work)| match work.completion.poll() {
            Poll::Ready(outcome) => {
                events.completed(*token, outcome);
                false
            }
            Poll::Pending => true,
        });
        Ok(())
    }

    fn arm(&mut self) -> bool {
        self.lanes.iter_mut().all(|lane| lane.arm(&self.signal))
            && self.followed.iter_mut().all(|(_, device, work)| work.arm(device, &self.signal))
    }

    fn device_copy(&mut self) -> Option<&mut dyn DeviceCopy> {
        Some(self)
    }
}

// SAFETY: a token is reported only after its completion, or after a failure that has drained the
// stream, and dropping a lane waits for what it has started.
unsafe impl<V: Vendor> DeviceCopy for CopyInterface<V> {
    unsafe fn copy(
        &mut self,
        ordinal: u32,
        pieces: &[Piece],
        flags: CopyFlags,
        token: Token,
    ) -> Result<Posted> {
        if pieces.is_empty() {
            return Ok(Posted::Done);
        }
        let device = self.runtime.get()?.device(ordinal)?;
        let route = Route::of(flags);
        let kernel = self.kernel_allowed
            && flags.contains(CopyFlags::KERNEL)
            && (route == Route::Within || device.properties().kernels_reach_host);

        if flags.contains(CopyFlags::WAIT) {
            let lease = device.streams().acquire()?;
            // SAFETY: the pieces are valid during this call, which waits for them.
            unsafe { gather::enqueue(device, &lease, route, pieces, kernel)? };
            return lease.wait().map(|()| Posted::Done);
        }

        let known = self.lanes.iter().position(|lane| lane.serves(ordinal, route));
        let index = known.unwrap_or_else(|| {
            self.lanes.push(Lane::new(Arc::clone(device), route));
            self.lanes.len() - 1
        });
        // SAFETY: the caller's contract is the lane's.
        unsafe { self.lanes[index].post(pieces, kernel, token) };
        Ok(Posted::Pending)
    }

    unsafe fn follow(&mut self, precedent: Precedent, token: Token) -> Result<Posted> {
        let runtime = self.runtime.get()?;
        let (device, completion) = match precedent {
            // SAFETY: the handle is valid during this call, and is not kept.
            Precedent::Stream(raw) => follow_stream(runtime, &unsafe { Stream::new(raw) })?,
            Precedent::Event(raw) => {
                let device = runtime.any_device()?;
                // SAFETY: the handle is valid during this call, and is not kept.
                (device, device.follow(&unsafe { Event::new(raw) })?)
            }
        };
        self.followed.push((token, Arc::clone(device), Watched::new(completion)));
        Ok(Posted::Pending)
    }
}

fn follow_stream<'a>(
    runtime: &'a Runtime,
    stream: &Stream,
) -> Result<(&'a Arc<Device>, Completion)> {
    let driver = runtime.driver();
    let (event, ordinal) = match driver.current_device() {
        Some(_) => driver.capture(stream)?,
        // A default stream means nothing without a context.
        None => runtime.any_device()?.context().run(|driver| driver.capture(stream))?,
    };
    let followed = runtime.device(ordinal).and_then(|device| Ok((device, device.follow(&event)?)));
    // SAFETY: the event is ours, and is not used again.
    released(unsafe { driver.destroy_event(&event) });
    followed
}
