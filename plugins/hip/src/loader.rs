//! Finds the runtime's library: by loading it, or by noticing that the application has.

use std::ffi::c_int;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Once, OnceLock};

use libloading::os::unix::Library;
use parking_lot::Mutex;
use uct::{Error, ErrorKind, Result};
use uct_gpu::driver::{LazyLibrary, Memory, Stream, exit};

use crate::api::Api;
use crate::generation::Generation;

/// The newest first. Some Python wheels carry a copy with no version in its name.
const LIBRARIES: [&str; 4] =
    ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"];
/// The loader's own search, then AMD's default place, which installers may leave out of that.
const FOLDERS: [&str; 2] = ["", "/opt/rocm/lib"];
/// Each names a path from which the library loads code or data, or to which it writes.
const PATH_VARIABLES: [&str; 3] = ["HSA_TOOLS_LIB", "ROCP_TOOL_LIBRARIES", "AMD_LOG_LEVEL_FILE"];

static HIP: LazyLibrary<Hip> = LazyLibrary::new(open);

/// The loaded runtime.
pub struct Hip {
    api: Api,
    version: OnceLock<c_int>,
    /// Streams that were given up while they had work.
    pub retired: Mutex<Vec<Stream>>,
}

impl Deref for Hip {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Hip {
    pub fn generation(&self) -> Result<Generation> {
        Generation::of(self.version()?).map_err(|major| {
            Error::new(
                ErrorKind::NoDevice,
                format!("ROCm {major} is too old: 5 or later is needed"),
            )
        })
    }

    fn version(&self) -> Result<c_int> {
        if let Some(&known) = self.version.get() {
            return Ok(known);
        }
        let mut version = 0;
        // SAFETY: the output is valid.
        unsafe { self.hipRuntimeGetVersion(&mut version)? };
        Ok(*self.version.get_or_init(|| version))
    }
}

/// The runtime, if the process has loaded it by now.
pub fn loaded() -> Option<&'static Hip> {
    HIP.loaded().inspect(|hip| on_first_use(hip))
}

fn on_first_use(hip: &Hip) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // Any query starts the runtime and its threads, if the application has only loaded it.
        let _ = ucs::signals::blocked(|| hip.allocation_id(1));
        exit::register_handler();
    });
}

/// Loads the runtime.
pub fn load() -> Result<&'static Hip> {
    ucs::privilege::check_driver_variables(&PATH_VARIABLES)
        .map_err(|reason| Error::new(ErrorKind::NoDevice, reason))?;
    HIP.load()
}

/// Loads and initialises the runtime.
pub fn start() -> Result<&'static Hip> {
    let hip = load()?;
    let no_device = |failure| {
        let reason = format!("the HIP runtime found no AMD GPU: {}", Error::from(failure));
        Error::new(ErrorKind::NoDevice, reason)
    };
    // Without a device, only the count says so plainly.
    // SAFETY: the output is valid, and both may be called at any time, and again.
    unsafe { hip.hipGetDeviceCount(&mut 0).and_then(|()| hip.hipInit(0)) }.map_err(no_device)?;
    hip.generation()?;
    on_first_use(hip);
    Ok(hip)
}

fn open(flags: c_int) -> Result<Hip> {
    let mut refusal = None;
    for path in FOLDERS.iter().flat_map(|folder| LIBRARIES.map(|name| Path::new(folder).join(name)))
    {
        // SAFETY: a library of this name is AMD's runtime, which is harmless to load and whose
        // functions have the declared types.
        match unsafe { Library::open(Some(&path), flags).and_then(|library| Api::bind(library)) } {
            Ok(api) => {
                return Ok(Hip { api, version: OnceLock::new(), retired: Mutex::default() });
            }
            // A library that is there but unusable is what the user needs to hear of.
            Err(cause) => {
                let absent = format!("{}: cannot open shared object file", path.display());
                refusal =
                    refusal.or(Some(cause.to_string()).filter(|text| !text.starts_with(&absent)));
            }
        }
    }
    let cause = refusal.unwrap_or_else(|| {
        "libamdhip64.so.7, .6 and .5 are neither on the library path nor in /opt/rocm/lib".into()
    });
    Err(Error::new(ErrorKind::NoDevice, format!("no usable HIP runtime is installed: {cause}")))
}
