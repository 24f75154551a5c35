//! The CUDA driver as an application calls it, with no help from the code under test.

mod memory;
pub mod simulator;
mod stream;
pub mod trial;

use std::sync::LazyLock;

use libloading::Library;

pub use memory::{Allocation, CHUNK, Kind};
pub use stream::{Stall, Stream};

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: loading the driver is harmless.
    unsafe { Library::new("libcuda.so.1") }.expect("a CUDA driver is on the library path")
});

/// Calls a function whose arguments are all integers or pointers, which the caller keeps valid.
fn raw(name: &str, arguments: &[usize]) -> usize {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
    let [a, b, c, d, e] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: such arguments travel in registers, where a function ignores those it does not take.
    unsafe { DRIVER.get::<Function>(name.as_bytes()).unwrap()(a, b, c, d, e) }
}

/// Makes a call that must succeed.
fn call(name: &str, arguments: &[usize]) {
    assert_eq!(raw(name, arguments) as u32, 0, "{name}");
}

/// Makes a call whose first argument is an output, and gives that.
fn get(name: &str, arguments: &[usize]) -> usize {
    let mut output = 0_usize;
    call(name, &[&[&raw mut output as usize], arguments].concat());
    output
}

/// A `CUcontext`, which is never destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverContext(usize);

impl DriverContext {
    /// Starts the driver, and makes a device's primary context current.
    pub fn primary(device: u32) -> Self {
        call("cuInit", &[0]);
        let context = Self(get("cuDevicePrimaryCtxRetain", &[device as usize]));
        context.enter();
        context
    }

    /// Starts the driver, and makes a new context of device 0 current.
    pub fn create() -> Self {
        call("cuInit", &[0]);
        Self(get("cuCtxCreate_v2", &[0, 0]))
    }

    /// This thread's context.
    pub fn current() -> Option<Self> {
        Some(get("cuCtxGetCurrent", &[])).filter(|&context| context != 0).map(Self)
    }

    /// Makes it this thread's context.
    pub fn enter(self) {
        call("cuCtxSetCurrent", &[self.0]);
    }

    /// Runs `work` in this context, and restores the thread's own.
    fn run<T>(self, work: impl FnOnce() -> T) -> T {
        call("cuCtxPushCurrent_v2", &[self.0]);
        let result = work();
        get("cuCtxPopCurrent_v2", &[]);
        result
    }
}

/// Whether anything in this process has loaded the driver. Asking does not load it.
pub fn is_loaded() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("/libcuda.so")
}

/// The free and the total bytes of the current context's device.
pub fn memory_info() -> (usize, usize) {
    let mut total = 0_usize;
    (get("cuMemGetInfo_v2", &[&raw mut total as usize]), total)
}
