//! The module on AMD's own runtime, with or without a GPU.

use std::ffi::c_int;
use std::path::Path;

use libloading::Library;
use ucs::settings::Settings;
use uct::{ErrorKind, Registry, conformance};

#[test]
#[ignore = "needs a HIP runtime: run cargo xtask test"]
fn the_real_runtime_has_every_function_and_conforms_or_reports_no_device() {
    let (registry, settings) = (Registry::linked(), Settings::empty());
    let domain = registry.component("hip_copy").unwrap().open(&settings).unwrap();
    match domain.devices() {
        Ok(_) => ["hip_copy", "hip_ipc"]
            .map(|name| conformance::run(&registry, name, &settings))
            .iter()
            .for_each(conformance::Report::assert_success),
        Err(error) => {
            // This reason is given only once every required function has been resolved.
            let reason = "found no AMD GPU: hipGetDeviceCount failed: hipErrorNoDevice";
            assert!(error.to_string().contains(reason), "{error}");
            assert_eq!(error.kind(), ErrorKind::NoDevice);
        }
    }
    assert_eq!(domain.allocation_id(&raw const settings as usize), None);

    // The one other function that we cannot do without has a name for each generation.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let path = maps.split_whitespace().find(|word| word.contains("/libamdhip64.so")).unwrap();
    // SAFETY: the library is loaded already, and neither symbol is called.
    unsafe {
        let runtime = Library::new(Path::new(path)).unwrap();
        let name = match path.contains("/libamdhip64.so.5") {
            true => "hipGetDeviceProperties",
            false => "hipGetDevicePropertiesR0600",
        };
        runtime.get::<*const c_int>(name.as_bytes()).unwrap();
        // These are found through the runtime, although they are ROCr's.
        for name in ["hsa_amd_pointer_info", "hsa_agent_get_info"] {
            runtime.get::<*const c_int>(name.as_bytes()).unwrap();
        }
    }
}

/// The architectures are those in `UCXIDE_TEST_GFX`, or else one that every ROCm knows.
#[test]
#[ignore = "needs a HIP runtime: run cargo xtask test"]
fn the_real_compiler_builds_the_gather_kernel() {
    const EM_AMDGPU: u16 = 224;
    let architectures = std::env::var("UCXIDE_TEST_GFX");
    for architecture in architectures.as_deref().unwrap_or("gfx90a:sramecc+:xnack-").split(',') {
        let code = uct_hip::compile_gather(architecture).unwrap();
        assert!(code.starts_with(b"\x7fELF") && code[18..20] == EM_AMDGPU.to_le_bytes());
        // The target, and the descriptor by which the runtime finds the kernel.
        for text in [format!("amdgcn-amd-amdhsa--{architecture}"), "gather.kd".into()] {
            assert!(code.windows(text.len()).any(|bytes| bytes == text.as_bytes()), "{text}");
        }
    }
    let refusal = uct_hip::compile_gather("gfx1").unwrap_err().to_string();
    assert!(refusal.contains("does not know gfx1"), "{refusal}");
}
