//! An application's own contexts, streams and memory, made with no help from the code under test.
//!
//! They are named as in CUDA, and are HIP's if the GPU under test is AMD's.

mod capture;
mod kernel;
mod memory;
mod stream;
pub mod trial;

use driver::{call, get, is_hip};

pub use capture::Capture;
pub use driver::simulator;
pub use kernel::LongKernel;
pub use memory::{Allocation, CHUNK, Kind};
pub use stream::{DefaultStream, Stall, Stream};
pub use test_driver as driver;

/// Of the names that CUDA and HIP have for one function, that of the GPU under test.
fn either(cuda: &'static str, hip: &'static str) -> &'static str {
    if is_hip() { hip } else { cuda }
}

/// Queues a copy between any two kinds of memory.
fn copy(destination: usize, source: usize, length: usize, stream: usize) {
    const BY_ADDRESS: usize = 4;
    match is_hip() {
        true => call("hipMemcpyAsync", &[destination, source, length, BY_ADDRESS, stream]),
        false => call("cuMemcpyAsync", &[destination, source, length, stream]),
    }
}

fn synchronize(stream: usize) {
    call(either("cuStreamSynchronize", "hipStreamSynchronize"), &[stream]);
}

/// A `CUcontext`, which is never destroyed. With HIP it is the ordinal of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverContext(usize);

impl DriverContext {
    /// Starts the driver, and makes a device's primary context current.
    pub fn primary(device: u32) -> Self {
        call(either("cuInit", "hipInit"), &[0]);
        let device = device as usize;
        let context =
            Self(if is_hip() { device } else { get("cuDevicePrimaryCtxRetain", &[device]) });
        context.enter();
        context
    }

    /// Starts the driver, and makes a new CUDA context of device 0 current.
    pub fn create() -> Self {
        call("cuInit", &[0]);
        Self(get("cuCtxCreate_v2", &[0, 0]))
    }

    /// This thread's context.
    pub fn current() -> Option<Self> {
        let context = get(either("cuCtxGetCurrent", "hipGetDevice"), &[]);
        (is_hip() || context != 0).then_some(Self(context))
    }

    /// Makes it this thread's context.
    pub fn enter(self) {
        call(either("cuCtxSetCurrent", "hipSetDevice"), &[self.0]);
    }

    /// Runs `work` in this context, and restores the thread's own.
    fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let own = Self::current().unwrap_or(Self(0));
        self.enter();
        let result = work();
        own.enter();
        result
    }
}

/// Whether anything in this process has loaded CUDA's driver. Asking does not load it.
pub fn is_loaded() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("/libcuda.so")
}

/// The free and the total bytes of the current CUDA context's device.
pub fn memory_info() -> (usize, usize) {
    let mut total = 0_usize;
    (get("cuMemGetInfo_v2", &[&raw mut total as usize]), total)
}
