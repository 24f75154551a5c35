//! Puts a list of pieces into a stream: by the gather kernel where that pays, else one by one.

mod kernel;
mod lists;
mod loader;
mod trial;

use uct::{Piece, Result};

use self::loader::Loader;
use super::route::Route;
use crate::runtime::{Completion, Device, Lease};

/// Gets a device's kernel ready for later copies. The first call blocks for a few seconds at most.
pub(super) fn prepare(device: &Device) {
    let loader = device.state(Loader::default);
    loader.start(device);
    loader.wait();
}

/// Queues `pieces`, of which `kernel` says that a kernel can address them. If the last thing queued
/// has a completion already, this gives it. After a failure none of the pieces is in flight.
///
/// # Safety
/// Both sides of each piece are valid, and as `kernel` says, until the stream's work is done.
pub(super) unsafe fn enqueue(
    device: &Device,
    lease: &Lease<'_>,
    route: Route,
    pieces: &[Piece],
    kernel: bool,
) -> Result<Option<Completion>> {
    let loader = (kernel && route.repays_launch(pieces)).then(|| device.state(Loader::default));
    let gather = loader.as_deref().and_then(Loader::kernel);
    let queued = device.context().run(|driver| {
        // SAFETY: by this function's contract.
        let end =
            gather.map_or(Ok(None), |gather| unsafe { gather.launch(lease, route, pieces) })?;
        if end.is_some() {
            return Ok(end);
        }
        for piece in pieces.iter().filter(|piece| gather.is_none() || !route.is_small(piece)) {
            // SAFETY: by this function's contract.
            unsafe { driver.copy(lease.stream(), *piece)? };
        }
        Ok(None)
    });
    // These copies go first, since a driver that is loading code may hold other calls up.
    loader.inspect(|loader| loader.start(device));
    queued.inspect_err(|_| drop(lease.drain()))
}
