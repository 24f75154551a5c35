//! A GPU vendor, and how its components come by their runtime.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use ucs::memory::{MemoryKind, MemoryType};
use uct::{Cost, Device, Result};

use crate::Settings;
use crate::driver::Driver;
use crate::runtime::{Options, Runtime};

/// All that sets one vendor's components apart from another's.
pub trait Vendor: Send + Sync + 'static {
    /// The name of its [`crate::CopyDomain`].
    const COPY_NAME: &str;
    /// The name of its [`crate::IpcDomain`].
    const IPC_NAME: &str;
    /// The memory that its driver owns.
    const MEMORY_TYPE: MemoryType;
    /// The kinds that its driver allocates.
    const KINDS: &[MemoryKind];
    /// Whether its driver has [`crate::driver::Work::gather`].
    const GATHERS: bool;
    /// Whether its driver has [`crate::driver::Memory::sync_memops_of`].
    const SYNCS_MEMOPS: bool;
    /// Its settings, from [`crate::settings!`].
    const SETTINGS: Settings;
    /// What its operations take.
    const COSTS: Costs;

    /// The driver, if the process has loaded it by now. This is cheap, and starts nothing.
    fn loaded() -> Option<&'static dyn Driver>;

    /// Loads the driver and initialises it, or says why that cannot be done.
    fn start() -> Result<&'static dyn Driver>;
}

/// What a vendor's operations take on typical hardware.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// One copy within a device.
    pub device_copy: Cost,
    /// One copy between a device and pinned memory, in the slower direction.
    pub host_copy: Cost,
    /// Pinning host memory and releasing it again.
    pub pin: Cost,
    /// Mapping another process's allocation.
    pub import: Cost,
    /// The seconds lost whenever two processes take turns at a device's compute engine.
    pub turn: f64,
}

/// A runtime that starts on first use. All domains of a vendor that have equal options share it.
pub(crate) struct LazyRuntime<V> {
    options: Options,
    started: OnceLock<Arc<Runtime>>,
    vendor: PhantomData<V>,
}

impl<V: Vendor> LazyRuntime<V> {
    pub fn new(options: Options) -> Self {
        Self { options, started: OnceLock::new(), vendor: PhantomData }
    }

    pub fn get(&self) -> Result<&Runtime> {
        match self.started.get() {
            Some(runtime) => Ok(runtime),
            None => self.start().map(|runtime| &**self.started.get_or_init(|| runtime)),
        }
    }

    /// The devices that may be used, as shown to users.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let runtime = self.get()?;
        let describe = |ordinal| {
            let properties = runtime.properties(ordinal)?;
            let mut device = Device::new(format!("{}{ordinal}", V::MEMORY_TYPE));
            device.pci = properties.pci.known();
            device.details = properties.details();
            Ok(device)
        };
        runtime.ordinals().map(describe).collect()
    }

    fn start(&self) -> Result<Arc<Runtime>> {
        static RUNNING: Mutex<Vec<(MemoryType, Options, Weak<Runtime>)>> = Mutex::new(Vec::new());

        // A driver starts threads of its own here, for a context, for a stream and for its first
        // callback. Each inherits the mask of the thread that made the call.
        let driver = ucs::signals::blocked(V::start)?;
        let mut running = RUNNING.lock();
        running.retain(|(.., runtime)| runtime.strong_count() > 0);
        let shared = (running.iter())
            .filter(|(owner, options, _)| *owner == V::MEMORY_TYPE && *options == self.options)
            .filter_map(|(.., runtime)| runtime.upgrade())
            .find(|runtime| !runtime.has_reset_device());
        if let Some(runtime) = shared {
            return Ok(runtime);
        }
        let runtime = Arc::new(Runtime::new(driver, self.options.clone())?);
        running.push((V::MEMORY_TYPE, self.options.clone(), Arc::downgrade(&runtime)));
        Ok(runtime)
    }
}
