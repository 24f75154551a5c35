//! The HIP module, for AMD GPUs: the components `hip_copy` and `hip_ipc`.
//!
//! Their logic is in `ucxide-gpu`. This crate binds `libamdhip64` of ROCm 5, 6 or 7, which it opens
//! at run time, so neither building it nor loading it needs ROCm.

mod api;
mod arena;
mod compiler;
mod devices;
mod generation;
mod loader;
mod memory;
mod sharing;
mod status;
mod targets;
mod work;

use ucs::memory::{MemoryKind, MemoryType};
use uct::{Cost, Result};
use uct_gpu::driver::Driver;
use uct_gpu::{CopyDomain, Costs, IpcDomain, Settings, Vendor};

/// The gather kernel's code object for an architecture, as the module would load it. This needs no
/// GPU, and is for tests.
#[doc(hidden)]
pub fn compile_gather(architecture: &str) -> Result<Vec<u8>> {
    Ok(loader::load()?.gather_code(architecture)?.to_vec())
}

struct Amd;

impl Vendor for Amd {
    const COPY_NAME: &str = "hip_copy";
    const IPC_NAME: &str = "hip_ipc";
    const MEMORY_TYPE: MemoryType = MemoryType::HIP;
    const KINDS: &[MemoryKind] = &[MemoryKind::PLAIN, MemoryKind::PINNED, MemoryKind::MANAGED];
    const GATHERS: bool = true;
    // HIP's switch holds for a copy only if both sides have it, and we never meet the other side.
    const SYNCS_MEMOPS: bool = false;
    const SETTINGS: Settings = uct_gpu::settings!("HIP", "ROCM");
    // Estimates for a data-centre card on PCIe 4, not measurements.
    const COSTS: Costs = Costs {
        device_copy: Cost::new(10.0, 600.0),
        host_copy: Cost::new(10.0, 24.0),
        pin: Cost::new(100.0, 10.0),
        import: Cost::new(200.0, f64::INFINITY),
        // The hardware runs the queues of several processes side by side.
        turn: 0.0,
    };

    fn loaded() -> Option<&'static dyn Driver> {
        Some(loader::loaded()?)
    }

    fn start() -> Result<&'static dyn Driver> {
        Ok(loader::start()?)
    }
}

// SAFETY: the domains of `ucxide-gpu` keep the rules, given a driver that keeps its traits'.
uct::module!(unsafe "hip": CopyDomain<Amd>, IpcDomain<Amd>);
