//! Settings as UCX's users write them, in a process of their own.

#[expect(dead_code, reason = "other suites use the rest")]
mod program;

use std::fs;

use program::{json, run, text, ucxide};

#[test]
fn an_absent_device_gets_a_warning_that_lists_those_present() {
    let sysfs = tempfile::tempdir().unwrap();
    fs::create_dir_all(sysfs.path().join("class/infiniband/mlx5_0/ports/1")).unwrap();
    let warnings = |devices| {
        let mut command = ucxide("explain");
        command.env("SYSFS_PATH", sysfs.path()).env("UCX_NET_DEVICES", devices);
        let run = run(&mut command);
        assert_eq!(run.code, Some(0), "{run:?}");
        run.stderr
    };
    assert_eq!(warnings("lo,mlx5_0:1"), "");
    let warned = warnings("lo,mlx5_0:2");
    assert_eq!(warned.lines().count(), 1, "{warned}");
    for words in ["WARN", "names mlx5_0:2", "present: mlx5_0:1, ", "did you mean mlx5_0:1?"] {
        assert!(warned.contains(words), "{warned}");
    }
}

#[test]
fn an_unknown_transport_gets_one_warning_unless_it_is_avoided() {
    for (list, warnings) in [("tcp,acme", 1), ("^acme", 0), ("^tpc", 1), ("sm,^tcp", 0)] {
        let run = run(ucxide("explain").env("UCX_TLS", list));
        assert_eq!((run.code, run.stderr.lines().count()), (Some(0), warnings), "{list}: {run:?}");
    }
}

#[test]
fn the_name_of_the_log_file_can_hold_the_program_and_the_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = ucxide("explain");
    text(command.current_dir(&folder).env("UCX_LOG_FILE", "%e-%t.%u.log").env("USER", "ada"));
    let name = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().file_name();
    let shape = name.to_str().unwrap().replace(|letter: char| letter.is_ascii_digit(), "0");
    assert_eq!(shape, "ucxide-0000-00-00-00-00-00.ada.log");
}

#[test]
fn a_threshold_for_one_host_leaves_that_between_hosts_automatic() {
    let threshold = |value, peer| {
        let mut command = ucxide(&format!("explain -m heap --peer {peer}"));
        json(command.env("UCX_RNDV_THRESH", value))["choices"][1]["from"].as_u64().unwrap()
    };
    assert_eq!(threshold("intra:32kb,inter:128kb", "intra"), 32 << 10);
    assert_eq!(threshold("intra:32kb,inter:128kb", "inter"), 128 << 10);
    assert_eq!(threshold("intra:64k", "intra"), 64 << 10);
    assert_eq!(threshold("intra:64k", "inter"), threshold("auto", "inter"));
}

#[test]
fn the_settings_that_job_scripts_hold_most_often_are_declared() {
    let names = "TLS NET_DEVICES LOG_LEVEL LOG_FILE PROTO_INFO WARN_UNUSED_ENV_VARS MODULES \
        MODULE_DIR PLUGIN_PATH MEMTYPE_CACHE RCACHE_ENABLE RCACHE_MAX_REGIONS RNDV_THRESH \
        RNDV_SCHEME ZCOPY_THRESH RNDV_FRAG_SIZE MAX_RNDV_RAILS MAX_RMA_RAILS KEEPALIVE_INTERVAL \
        TCP_PORT_RANGE TCP_NODELAY TCP_SNDBUF TCP_RCVBUF IB_GID_INDEX IB_SL IB_TRAFFIC_CLASS \
        IB_GPU_DIRECT_RDMA IB_PCI_RELAXED_ORDERING RC_TIMEOUT RC_RETRY_COUNT \
        CUDA_COPY_REG_WHOLE_ALLOC CUDA_COPY_MAX_REG_RATIO CUDA_COPY_DMABUF CUDA_IPC_CACHE \
        ROCM_COPY_DMABUF";
    // Another test holds this page to the declarations of every module.
    let page = include_str!("../../docs/settings.md");
    for name in names.split(' ') {
        let own = match name.split_once('_') {
            Some(("IB" | "RC", rest)) => format!("RC_VERBS_{rest}"),
            Some(("ROCM", rest)) => format!("HIP_{rest}"),
            _ => name.to_owned(),
        };
        assert!(page.contains(&format!("| `UCX_{own}` |")), "UCX_{name}");
    }
    for rule in ["read from `UCX_RC_*`, then `UCX_IB_*`.", "read from `UCX_ROCM_*`."] {
        assert!(page.contains(rule), "{rule}");
    }
}
