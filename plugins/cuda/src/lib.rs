//! The CUDA module: the components `cuda_copy` and `cuda_ipc`.
//!
//! Their logic is in `ucxide-gpu`. This crate binds `libcuda.so.1`, which it opens at run time, so
//! neither building it nor loading it needs CUDA.

mod api;
mod devices;
mod loader;
mod memory;
mod sharing;
mod status;
mod vmm;
mod work;

use ucs::memory::{MemoryKind, MemoryType};
use uct::{Cost, Result};
use uct_gpu::driver::Driver;
use uct_gpu::{CopyDomain, Costs, IpcDomain, Settings, Vendor};

struct Nvidia;

impl Vendor for Nvidia {
    const COPY_NAME: &str = "cuda_copy";
    const IPC_NAME: &str = "cuda_ipc";
    const MEMORY_TYPE: MemoryType = MemoryType::CUDA;
    const KINDS: &[MemoryKind] = &[
        MemoryKind::PLAIN,
        MemoryKind::PINNED,
        MemoryKind::MANAGED,
        MemoryKind::POOL,
        MemoryKind::VMM,
    ];
    const GATHERS: bool = true;
    const SYNCS_MEMOPS: bool = true;
    const SETTINGS: Settings = uct_gpu::settings!("CUDA");
    // Those of a Hopper card on PCIe 5.
    const COSTS: Costs = Costs {
        device_copy: Cost::new(10.0, 1400.0),
        host_copy: Cost::new(6.5, 48.0),
        pin: Cost::new(80.0, 16.0),
        import: Cost::new(175.0, f64::INFINITY),
        turn: 150e-6,
    };

    fn loaded() -> Option<&'static dyn Driver> {
        Some(loader::loaded()?)
    }

    fn start() -> Result<&'static dyn Driver> {
        Ok(loader::start()?)
    }
}

// SAFETY: the domains of `ucxide-gpu` keep the rules, given a driver that keeps its traits'.
uct::module!(unsafe "cuda": CopyDomain<Nvidia>, IpcDomain<Nvidia>);
