//! The modules that can be built, and whether each will be.

use std::path::Path;

use anyhow::{Result, bail};

use crate::rdma;

/// A plugin that is built as `libuct_NAME.so`, from the package `ucxide-NAME`, with dashes.
pub struct Module {
    pub name: &'static str,
    /// Why this machine can build it, or why it cannot.
    probe: fn() -> Result<&'static str, &'static str>,
    /// The device file that a machine with its GPUs has.
    gpu_device: Option<&'static str>,
}

pub const MODULES: &[Module] = &[
    Module {
        name: "cuda",
        gpu_device: Some("/dev/nvidiactl"),
        probe: || match std::env::consts::ARCH {
            "x86_64" | "aarch64" => Ok("it needs no toolkit, and opens the driver at run time"),
            _ => Err("NVIDIA's driver runs on x86-64 and AArch64 only"),
        },
    },
    Module {
        name: "hip",
        gpu_device: Some("/dev/kfd"),
        probe: || match std::env::consts::ARCH {
            "x86_64" | "aarch64" => Ok("it needs no ROCm, and opens the runtime at run time"),
            _ => Err("its binding covers x86-64 and AArch64 only"),
        },
    },
    Module { name: rdma::MODULE, gpu_device: None, probe: rdma::probe },
];

/// What configure.toml says of a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Auto,
    Yes,
    No,
}

impl Module {
    /// Whether to build the module, and why.
    pub fn decide(&self, wish: Wish) -> Result<(bool, String)> {
        Ok(match (wish, (self.probe)()) {
            (Wish::No, _) => (false, "configure.toml says no".into()),
            (Wish::Yes, Ok(_)) => (true, "configure.toml says yes".into()),
            (Wish::Yes, Err(reason)) => {
                bail!("configure.toml asks for {}, but {reason}", self.name)
            }
            (Wish::Auto, Ok(reason)) => (true, format!("auto: {reason}")),
            (Wish::Auto, Err(reason)) => (false, format!("auto: {reason}")),
        })
    }

    /// Whether it is for a sort of GPU that this machine may have. Under WSL, one device serves all sorts.
    pub fn has_gpu(&self) -> bool {
        self.gpu_device
            .is_some_and(|device| [device, "/dev/dxg"].iter().any(|it| Path::new(it).exists()))
    }

    pub fn package(&self) -> String {
        format!("ucxide-{}", self.name.replace('_', "-"))
    }

    /// The name of its library target.
    pub fn library(&self) -> String {
        format!("uct_{}", self.name)
    }

    pub fn file_name(&self) -> String {
        format!("libuct_{}.so", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::{Module, Wish};

    #[test]
    fn a_module_that_cannot_be_built_is_an_error_only_if_required() {
        let builds = |probe| {
            let module = Module { name: "demo", gpu_device: None, probe };
            [Wish::Auto, Wish::Yes, Wish::No].map(|wish| Some(module.decide(wish).ok()?.0))
        };
        assert_eq!(builds(|| Ok("possible")), [Some(true), Some(true), Some(false)]);
        assert_eq!(builds(|| Err("impossible")), [Some(false), None, Some(false)]);
    }
}
