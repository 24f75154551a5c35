//! How large a device's pools may grow, from what the device is.

use super::Options;
use crate::driver::Properties;

/// Up, down and within: the smallest device can copy all three ways at once.
const ROUTES: usize = 3;

/// A list of the gather kernel is 384 KiB of pinned memory, so the lists take about a thousandth of
/// what the device has. An integrated device loses that memory to them.
const MEMORY_PER_LIST: usize = 384 << 20;

/// The limits of one device's pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sizes {
    /// Streams for copies, and as many again that are kept for waits, and for callbacks.
    pub streams: usize,
    /// Lists of the gather kernel in flight. Past that, a launch waits for the oldest.
    pub lists: usize,
}

impl Sizes {
    pub fn new(device: &Properties, options: &Options) -> Self {
        // Copies within a device run on its multiprocessors, so more streams would only queue.
        let useful = (device.multiprocessors as usize).max(ROUTES);
        Self {
            streams: options.max_streams.get().min(useful),
            // With two, one is filled while the other is read.
            lists: (device.memory / MEMORY_PER_LIST).clamp(2, 32),
        }
    }
}
