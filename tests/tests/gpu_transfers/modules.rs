//! Processes that lack the GPU module, or have no use for it.

use std::process::Command;
use std::{env, fs, thread};

use ucxide::{Context, Error, ErrorKind, Memory, MemoryType, Settings};
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::cuda::{self, Allocation, DriverContext, Kind};
use ucxide_tests::{Job, pattern};

use crate::{LONG, over_each, pair};

#[track_caller]
fn assert_names(error: Error, causes: &[&str]) {
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(causes.iter().all(|cause| error.to_string().contains(cause)), "{error}");
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_device_pointer_without_its_module_gives_an_error_that_names_the_cause() {
    const FOLDER: &str = "UCXIDE_TEST_MODULE_FOLDER";
    let Ok(folder) = env::var(FOLDER) else {
        // Modules are also found beside the program, so a copy of it runs in an empty folder.
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("program");
        // A file that this process wrote could still be open in a child that another test forked.
        assert!(
            Command::new("cp")
                .arg(env::current_exe().unwrap())
                .arg(&copy)
                .status()
                .unwrap()
                .success()
        );
        let mut command = Command::new(copy);
        command.args([thread::current().name().unwrap(), "--exact", "--include-ignored"]);
        let output = command.env(FOLDER, folder.path()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{}: {report}", output.status);
    };
    DriverContext::primary(0);
    let allocation = Allocation::new(Kind::Device, LONG);
    let refusals = |settings: &Settings, causes: &[&str]| {
        let context = Context::with_settings(settings).unwrap();
        for foreign in [allocation.foreign(), allocation.foreign().memory_type(MemoryType::CUDA)] {
            // SAFETY: no buffer comes of it.
            assert_names(unsafe { context.adopt(foreign) }.unwrap_err(), causes);
        }
        assert_names(context.allocate(Memory::CUDA, 1).unwrap_err(), causes);
    };
    refusals(&Settings::empty(), &[&folder, "UCX_PLUGIN_PATH"]);

    fs::write(format!("{folder}/libuct_cuda.so"), "half a download").unwrap();
    refusals(&Settings::empty(), &["module cuda", "not a readable shared library"]);
    refusals(
        Settings::load().unwrap().set("UCX_MODULES", "^cuda"),
        &["module cuda", "UCX_MODULES"],
    );
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn gpu_memory_that_the_transports_leave_out_gives_an_error_that_names_the_setting() {
    Job::pair().once().run(|rank| {
        DriverContext::primary(0);
        let adopt = || Allocation::new(Kind::Device, LONG).adopt(rank.context());
        let (endpoint, causes) = (rank.endpoint(), ["cuda_copy", "UCX_TLS"]);
        assert_names(endpoint.send(0, &adopt()).unwrap_err(), &causes);
        assert_names(endpoint.recv(0, &mut adopt()).unwrap_err(), &causes);
        let (region, key) = expose(rank, adopt());
        assert_names(endpoint.put(&region, &key).unwrap_err(), &causes);
        for length in [8, LONG] {
            assert_names(endpoint.put(&vec![1; length], &key).unwrap_err(), &causes);
            assert_names(endpoint.get(&mut vec![1; length], &key).unwrap_err(), &causes);
        }
        rank.barrier();
        carry(rank, 0, 1, &mut zeros(rank, Memory::HOST, LONG));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_process_with_only_host_memory_loads_no_driver_though_its_peer_uses_a_gpu() {
    over_each(pair(true), |rank| {
        for host in [Memory::HEAP, Memory::HOST] {
            for length in [8, 4 * LONG] {
                let memory = [host, Memory::CUDA][rank.index()];
                let mut buffer = zeros(rank, memory, length);
                carry(rank, 0, 1, &mut buffer);
                carry(rank, 1, 2, &mut buffer);

                let (region, key) = expose(rank, buffer);
                for (actor, seed) in [(0, 3), (1, 4)] {
                    if rank.index() == actor {
                        region.write(0, &pattern::bytes(seed, length)).unwrap();
                        rank.endpoint().put(&region, &key).unwrap();
                        region.write(0, &vec![0; length]).unwrap();
                        rank.endpoint().get(&mut region.clone(), &key).unwrap();
                    }
                    rank.barrier();
                    pattern::check(seed, &contents(&region));
                    rank.barrier();
                }
            }
        }
        assert_eq!(cuda::is_loaded(), rank.index() == 1);
    });
}
