//! Finds the driver's library: by loading it, or by noticing that the application has.

use std::ffi::c_int;

use libloading::os::unix::Library;
use uct::{Error, ErrorKind, Result};
use uct_gpu::driver::LazyLibrary;

use crate::api::Cuda;

const LIBRARY: &str = "libcuda.so.1";
/// Each names a path from which the library loads code or data, or to which it writes.
const PATH_VARIABLES: [&str; 4] =
    ["CUDA_INJECTION64_PATH", "CUDA_CACHE_PATH", "CUDA_COREDUMP_FILE", "CUDA_LOG_FILE"];

static CUDA: LazyLibrary<Cuda> = LazyLibrary::new(open);

/// The driver, if the process has loaded it by now.
pub fn loaded() -> Option<&'static Cuda> {
    CUDA.loaded()
}

/// Loads and initialises the driver.
pub fn start() -> Result<&'static Cuda> {
    ucs::privilege::check_driver_variables(&PATH_VARIABLES)
        .map_err(|reason| Error::new(ErrorKind::NoDevice, reason))?;
    let cuda = CUDA.load()?;
    // SAFETY: it may be called at any time, and again.
    unsafe { cuda.cuInit(0) }.map_err(|failure| {
        let reason = format!("the NVIDIA driver did not start: {}", Error::from(failure));
        Error::new(ErrorKind::NoDevice, reason)
    })?;
    Ok(cuda)
}

fn open(flags: c_int) -> Result<Cuda> {
    // SAFETY: the library of this name is NVIDIA's driver, which is harmless to load and whose
    // functions have the declared types.
    unsafe { Library::open(Some(LIBRARY), flags).and_then(|library| Cuda::bind(library)) }.map_err(
        |cause| {
            let reason = format!("no usable NVIDIA driver is installed: {cause}");
            Error::new(ErrorKind::NoDevice, reason)
        },
    )
}
