//! Both components keep the contracts of a plugin.

use ucs::settings::Settings;
use uct::Registry;
use uct::conformance;
use uct_cuda as _;

fn conforms(component: &str, values: &[(&str, &str)]) {
    let mut settings = Settings::empty();
    for (name, value) in values {
        settings.set(name, value);
    }
    let report = conformance::run(&Registry::linked(), component, &settings);
    report.assert_success();
    // Without a device no case applies, and that too counts as success.
    assert!(report.passed() > 0, "{report}");
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn cuda_copy_conforms() {
    conforms("cuda_copy", &[]);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn cuda_copy_conforms_with_one_stream_and_no_kernel() {
    conforms("cuda_copy", &[("CUDA_COPY_MAX_STREAMS", "1"), ("CUDA_COPY_KERNEL", "no")]);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn cuda_ipc_conforms() {
    conforms("cuda_ipc", &[]);
}
