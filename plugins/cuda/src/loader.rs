//! Finds the driver's library: by loading it, or by noticing that the application has.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libloading::os::unix::Library;
use uct::{Error, ErrorKind, Result};

use crate::api::Cuda;

const LIBRARY: &str = "libcuda.so.1";

/// Never dropped, so the library is never unloaded.
static CUDA: OnceLock<Cuda> = OnceLock::new();

/// The driver, if the process has loaded it by now.
pub fn loaded() -> Option<&'static Cuda> {
    /// What [`objects_loaded`] said before the latest search that found nothing.
    static MISSED_AT: AtomicU64 = AtomicU64::new(0);

    if let Some(cuda) = CUDA.get() {
        return Some(cuda);
    }
    // A search that fails walks the file system, and would fail again until more has been loaded.
    let objects = objects_loaded();
    if MISSED_AT.load(Relaxed) == objects {
        return None;
    }
    open(libc::RTLD_NOLOAD).inspect_err(|_| MISSED_AT.store(objects, Relaxed)).ok()
}

/// Loads and initialises the driver.
pub fn start() -> Result<&'static Cuda> {
    let cuda = CUDA.get().map_or_else(|| open(0), Ok)?;
    // SAFETY: it may be called at any time, and again.
    unsafe { cuda.cuInit(0) }.map_err(|failure| {
        let reason = format!("the NVIDIA driver did not start: {}", Error::from(failure));
        Error::new(ErrorKind::NoDevice, reason)
    })?;
    Ok(cuda)
}

fn open(flags: c_int) -> Result<&'static Cuda> {
    let absent = |cause: libloading::Error| {
        Error::new(ErrorKind::NoDevice, format!("no usable NVIDIA driver is installed: {cause}"))
    };
    // SAFETY: the library of this name is NVIDIA's driver, which is harmless to load and whose
    // functions have the declared types.
    let cuda = unsafe {
        Library::open(Some(LIBRARY), libc::RTLD_NOW | flags).and_then(|library| Cuda::bind(library))
    };
    cuda.map(|cuda| CUDA.get_or_init(|| cuda)).map_err(absent)
}

/// How many objects the dynamic linker has ever loaded, the program included. It never falls.
fn objects_loaded() -> u64 {
    unsafe extern "C" fn read(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the linker passes a valid entry, and the pointer that it was given below.
        unsafe { *count.cast::<u64>() = (*info).dlpi_adds };
        1
    }
    let mut count = 0_u64;
    // SAFETY: the callback only writes `count`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut count).cast()) };
    // No count is 0, which `MISSED_AT` starts at.
    count + 1
}
