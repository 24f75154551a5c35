//! Starting the runtime, and the probe.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ucs::settings::Settings;
use uct::{ErrorKind, Registry, conformance};

use crate::fixture::{alone, open};

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn both_components_conform() {
    for name in ["hip_copy", "hip_ipc"] {
        conformance::run(&Registry::linked(), name, &Settings::empty()).assert_success();
    }
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn the_probe_reads_each_property_from_its_place() {
    let devices = open("hip_copy", &[]).devices().unwrap();
    let places = devices.iter().map(|device| format!("{} {}", device.name, device.pci.unwrap()));
    assert_eq!(Vec::from_iter(places), ["hip0 0000:1a:00.0", "hip1 0000:1b:00.0"]);
    let expected = "name: Simulated HIP device\narchitecture: gfx90a:sramecc+:xnack-\n\
        warp size: 64\nmultiprocessors: 104\nmemory: 8192 MiB\nalignment: 256 B\nintegrated: no";
    assert_eq!(devices[1].details, expected);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_name_of_any_bytes_with_no_end_is_shown_on_one_line() {
    let name = [&b"MI\xff\n"[..], &[b'x'; 300]].concat();
    alone(&[("SIM_HIP_NAME", OsStr::from_bytes(&name))], || {
        let details = open("hip_copy", &[]).devices().unwrap().remove(0).details;
        let expected = format!("name: MI\u{fffd}\u{fffd}{}", "x".repeat(252));
        assert_eq!(details.lines().next(), Some(&*expected));
    });
}

fn assert_no_device(reason: &str) {
    let error = open("hip_copy", &[]).devices().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    assert!(error.to_string().contains(reason), "{error}");
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_machine_with_no_device_gives_its_reason() {
    alone(&[("SIM_CUDA_DEVICES", "0".as_ref())], || assert_no_device("hipErrorNoDevice"));
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_runtime_that_is_too_old_gives_its_reason() {
    alone(&[("SIM_HIP_ROCM", "4".as_ref())], || assert_no_device("ROCm 4 is too old"));
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn settings_go_by_our_name_and_by_that_of_ucx() {
    let devices = |values| open("hip_copy", values).devices().unwrap().remove(0).name;
    assert_eq!(devices(&[("ROCM_COPY_DEVICES", "1")]), "hip1");
    assert_eq!(devices(&[("ROCM_COPY_DEVICES", "1"), ("HIP_COPY_DEVICES", "0")]), "hip0");
    let settings = Registry::linked().component("hip_copy").unwrap().settings();
    let declared = |name| settings.iter().any(|setting| setting.name == name);
    assert!(declared("UCX_HIP_COPY_DMABUF") && declared("UCX_HIP_COPY_KERNEL"));
}
