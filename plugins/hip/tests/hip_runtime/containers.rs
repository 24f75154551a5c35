//! IPC between processes in different namespaces.

use std::process::Command;

use test_driver::simulator::calls;
use ucs::memory::MemoryKind;
use uct::ErrorKind;

use crate::fixture::{again_within, argument, open};

/// Exports from a process that `exporter` starts to one that `importer` starts from there, and
/// checks that the memory is mapped or else that the runtime is not even asked.
fn import_across(exporter: &str, importer: &str, legacy_mode: &str, opens: bool) {
    let Some(argument) = argument() else {
        if !Command::new("unshare").args(["--net", "true"]).status().is_ok_and(|it| it.success()) {
            return eprintln!("this needs the right to make namespaces");
        }
        let mode = ("HSA_ENABLE_IPC_MODE_LEGACY", legacy_mode.as_ref());
        return again_within(exporter, "export", &[mode]);
    };
    let ipc = open("hip_ipc", &[]);
    if argument == "export" {
        let allocation = open("hip_copy", &[]).allocate(MemoryKind::PLAIN, None, 100).unwrap();
        // SAFETY: the allocation outlives the peer, and nothing else uses it.
        let key = unsafe { ipc.export(allocation.info()) }.unwrap().key;
        return again_within(
            importer,
            &Vec::from_iter(key.iter().map(u8::to_string)).join(","),
            &[],
        );
    }
    let key: Vec<u8> = argument.split(',').map(|byte| byte.parse().unwrap()).collect();
    let refusal = ipc.import(&key, None, None).err().map(|error| error.kind());
    assert_eq!(refusal, (!opens).then_some(ErrorKind::Unreachable));
    assert_eq!(calls(c"cuIpcOpenMemHandle") > 0, opens);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_legacy_handle_opens_in_another_network_namespace() {
    import_across("env", "unshare --net", "1", true);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_dmabuf_handle_opens_in_its_own_network_namespace() {
    import_across("env", "env", "0", true);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_dmabuf_handle_is_not_tried_in_another_network_namespace() {
    import_across("env", "unshare --net", "0", false);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_handle_is_not_tried_by_a_process_with_the_exporters_pid() {
    const AS_PID_1: &str = "unshare --pid --fork --kill-child";
    import_across(AS_PID_1, AS_PID_1, "1", false);
}
