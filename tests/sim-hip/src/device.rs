//! Devices, their properties, and each thread's current one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;

use cubecl_hip_sys::*;

use crate::backend::*;
use crate::entry::{Result, call, export, since};

pub const ARCHITECTURE: &str = "gfx90a:sramecc+:xnack-";

thread_local! {
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

/// The backend's context for a device, which is made on first use and kept.
pub fn context(ordinal: c_int) -> Result<usize> {
    static CONTEXTS: Mutex<BTreeMap<c_int, usize>> = Mutex::new(BTreeMap::new());
    let mut contexts = CONTEXTS.lock().unwrap();
    let context = contexts.entry(ordinal).or_default();
    if *context == 0 {
        // SAFETY: the output is valid.
        unsafe { cuDevicePrimaryCtxRetain(context, ordinal)? };
    }
    Ok(*context)
}

/// Points the backend at the thread's device. A call that works on that device starts with this.
pub fn enter() -> Result {
    // SAFETY: the context is never released.
    unsafe { cuCtxSetCurrent(context(CURRENT.get())?) }
}

/// Fills the array, with no zero at its end if the text is long enough.
fn text<const N: usize>(bytes: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| bytes.get(index).map_or(0, |&byte| byte as c_char))
}

/// Fills in either release's struct, with an MI210's values. All else has bytes that no right
/// answer has.
macro_rules! describe {
    ($properties:expr, $ordinal:expr) => {{
        let name = std::env::var_os("SIM_HIP_NAME").unwrap_or("Simulated HIP device".into());
        $properties.write_bytes(0x55, 1);
        let properties = &mut *$properties;
        properties.name = text(&name.into_vec());
        properties.gcnArchName = text(ARCHITECTURE.as_bytes());
        properties.warpSize = 64;
        properties.multiProcessorCount = 104;
        properties.textureAlignment = 256;
        properties.integrated = 0;
        properties.isLargeBar = ($ordinal == 0).into();
        cuDeviceTotalMem_v2(&mut properties.totalGlobalMem, $ordinal)
    }};
}

/// Later releases keep this symbol, with the old struct, for old programs.
#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetDeviceProperties(properties: *mut c_void, ordinal: c_int) -> hipError_t {
    let properties = properties.cast::<hip_sys::hiprt::hipDeviceProp_t>();
    // SAFETY: the C caller passed room for the struct, in which any bytes are valid.
    call(|| unsafe { describe!(properties, ordinal) })
}

export! {
    fn hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, ordinal: c_int) {
        since(6)?;
        describe!(properties, ordinal)
    }

    fn hipGetDeviceCount(count: *mut c_int) {
        cuDeviceGetCount(count)
    }

    fn hipGetDevice(ordinal: *mut c_int) {
        *ordinal = CURRENT.get();
        Ok(())
    }

    fn hipSetDevice(ordinal: c_int) {
        cuDeviceGet(&mut 0, ordinal).map(|()| CURRENT.set(ordinal))
    }

    fn hipDevicePrimaryCtxGetState(device: hipDevice_t, flags: *mut c_uint, active: *mut c_int) {
        cuDevicePrimaryCtxGetState(device, flags, active)
    }

    fn hipDeviceGetPCIBusId(address: *mut c_char, room: c_int, ordinal: c_int) {
        cuDeviceGetPCIBusId(address, room, ordinal)
    }

    fn hipDeviceGetUuid(uuid: *mut hipUUID, device: hipDevice_t) {
        (*uuid).bytes = text(b"XX");
        cuDeviceGet(&mut 0, device)
    }

    fn hipDeviceCanAccessPeer(can: *mut c_int, ordinal: c_int, peer: c_int) {
        cuDeviceCanAccessPeer(can, ordinal, peer)
    }

    fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) {
        enter()?;
        cuCtxEnablePeerAccess(context(peer)?, flags)
    }
}
