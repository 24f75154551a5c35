//! What each GPU vendor's software calls things, outside the plugin ABI.

use std::env;

use ucxide::{Memory, MemoryType};

use crate::partner::Override;

pub struct Vendor {
    memory_type: MemoryType,
    /// The variables that list the GPUs which a process sees. The first that is set counts.
    visibility: &'static [&'static str],
    /// Ucxide's settings that hold ordinals, with the values that name none.
    ordinal_settings: [(&'static str, &'static str); 2],
    pub kernel_module: &'static str,
    /// How the file name of its library starts.
    pub library: &'static str,
}

const VENDORS: &[Vendor] = &[
    Vendor {
        memory_type: MemoryType::CUDA,
        visibility: &["CUDA_VISIBLE_DEVICES"],
        ordinal_settings: [
            ("UCX_CUDA_COPY_DEVICES", "all"),
            ("UCX_CUDA_COPY_DEFAULT_DEVICE", "auto"),
        ],
        kernel_module: "nvidia",
        library: "libcuda.so",
    },
    Vendor {
        memory_type: MemoryType::HIP,
        visibility: &["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
        ordinal_settings: [
            ("UCX_HIP_COPY_DEVICES", "all"),
            ("UCX_HIP_COPY_DEFAULT_DEVICE", "auto"),
        ],
        kernel_module: "amdgpu",
        library: "libamdhip64.so",
    },
];

impl Vendor {
    pub fn of(memory: Memory) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.memory_type == memory.memory_type())
    }

    /// The entry for this process's `gpu` in a list of visible devices. If the user has given such a
    /// list, ordinals count its entries, which can be indices or UUIDs.
    pub fn selector(&self, gpu: Memory) -> String {
        let ordinal = gpu.device().unwrap_or(0);
        let mut lists = self.visibility.iter().filter_map(|name| env::var(name).ok());
        let list = lists.find(|list| !list.is_empty());
        let entry = list.as_deref().and_then(|list| list.split(',').nth(ordinal as usize));
        entry.map_or(ordinal.to_string(), |entry| entry.trim().to_owned())
    }

    /// The variables of a process that sees only the GPU of `selector`, as ordinal 0.
    pub fn showing_only(&self, selector: &str) -> Vec<Override> {
        let visibility = self.visibility.iter().map(|&name| (name, selector));
        visibility.chain(self.ordinal_settings).map(|(name, value)| (name, value.into())).collect()
    }
}
