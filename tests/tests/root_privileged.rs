//! A program that runs with more rights than its caller takes no orders from that caller.
//!
//! Each test installs a copy of this program, and has an unprivileged user start the same test in it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use rustix::fs::{XattrFlags, setxattr};
use tempfile::TempDir;
use ucxide::job::Group;
use ucxide::{Context, Memory, Settings};

/// The copy belongs to a user of no importance, so it gives its caller nothing that matters.
const OWNER: u32 = 65_532;
const CALLER: u32 = 65_533;
/// Set in the copy's environment.
const IN_COPY: &str = "UCXIDE_TEST_IN_COPY";

#[derive(Clone, Copy, Debug)]
enum Privilege {
    SetUserId,
    SetGroupId,
    FileCapability,
}

/// A prefix that belongs to root, with the program in `bin`, and the caller's own folder `home`.
/// Its `system` stands in for `/etc`.
struct Installation(TempDir);

impl Installation {
    fn new(privilege: Privilege) -> Self {
        let installation = Self(tempfile::tempdir_in("/tmp").unwrap());
        set_mode(installation.0.path(), 0o755);
        let program = installation.place("bin/program");
        // If this process wrote the copy, another test's child could inherit it open for writing.
        copy(&env::current_exe().unwrap(), &program);
        match privilege {
            Privilege::SetUserId => {
                chown(&program, Some(OWNER), None).unwrap();
                set_mode(&program, 0o4755);
            }
            Privilege::SetGroupId => {
                chown(&program, None, Some(OWNER)).unwrap();
                set_mode(&program, 0o2755);
            }
            Privilege::FileCapability => {
                // Revision 2 of the format, in effect at once, with CAP_NET_BIND_SERVICE alone.
                let value = [0x0200_0001_u32, 1 << 10, 0, 0, 0].map(u32::to_le_bytes).concat();
                set_mode(&program, 0o755);
                setxattr(&program, "security.capability", &value, XattrFlags::empty()).unwrap();
            }
        }
        installation.place("system/ucx");
        installation.place("home/file");
        chown(installation.path("home"), Some(CALLER), None).unwrap();
        set_mode(&installation.path("home"), 0o777);
        installation
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The path for a new file, whose folders exist.
    fn place(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        let folder = path.parent().unwrap();
        if !folder.exists() {
            fs::create_dir_all(folder).unwrap();
            let made = folder.ancestors().take_while(|folder| *folder != self.0.path());
            made.filter(|folder| !folder.ends_with("home")).for_each(|made| set_mode(made, 0o755));
        }
        path
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.place(name), text).unwrap();
        set_mode(&self.path(name), 0o644);
    }

    /// Puts the CUDA module into `folder`.
    fn add_module(&self, folder: &str) {
        let command = PathBuf::from(env::var_os("UCXIDE_BIN").unwrap());
        let module = self.place(&format!("{folder}/libuct_cuda.so"));
        copy(&command.with_file_name("../lib/ucxide/libuct_cuda.so"), &module);
        set_mode(&module, 0o755);
    }

    /// Has the caller run this test in `program`, from `home`, with these variables alone. Gives all
    /// that it printed.
    fn run(&self, program: &str, variables: &[(&str, &dyn AsRef<OsStr>)]) -> String {
        let script = format!(
            r#"mount --bind "$0" /etc &&
            exec setpriv --reuid {CALLER} --regid {CALLER} --clear-groups "$@""#
        );
        let output = Command::new("unshare")
            .args(["--mount", "--net", "sh", "-c", &script])
            .args([self.path("system"), self.path(program)])
            .args([thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"])
            .current_dir(self.path("home"))
            .env_clear()
            .envs([(IN_COPY, "y"), ("PATH", "/usr/bin:/bin")])
            .envs(variables.iter().map(|(name, value)| (name, value.as_ref())))
            .output()
            .unwrap();
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
        printed
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").args([from, to]).status().unwrap().success());
}

fn in_copy() -> bool {
    let in_copy = env::var_os(IN_COPY).is_some();
    // SAFETY: the call has no requirements.
    assert!(!in_copy || unsafe { libc::getauxval(libc::AT_SECURE) } == 1, "is /tmp nosuid?");
    in_copy
}

/// Makes two contexts, and prints whether that loaded the module.
fn report_module() {
    let _contexts = [Context::new().unwrap(), Context::new().unwrap()];
    let loaded = fs::read_to_string("/proc/self/maps").unwrap().contains("libuct_cuda.so");
    println!("module loaded: {loaded}");
}

#[track_caller]
fn assert_has(printed: &str, words: &str) {
    assert!(printed.contains(words), "no {words:?} in:\n{printed}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_callers_variables_are_ignored_with_one_warning() {
    if in_copy() {
        return report_module();
    }
    for privilege in [Privilege::SetUserId, Privilege::SetGroupId, Privilege::FileCapability] {
        let installation = Installation::new(privilege);
        installation.add_module("home");
        let (home, log) = (installation.path("home"), installation.path("home/log"));
        let printed = installation.run(
            "bin/program",
            &[
                ("UCX_LOG_FILE", &log),
                ("UCX_LOG_LEVEL", &"trace"),
                ("UCX_MODULE_DIR", &home),
                ("UCX_PLUGIN_PATH", &home),
            ],
        );
        assert!(!log.exists(), "{privilege:?}");
        assert_has(&printed, "module loaded: false");
        let logged: Vec<_> = printed.lines().filter(|line| line.contains("] ucxide ")).collect();
        let warnings: Vec<_> = logged.iter().filter(|line| line.contains("ignores")).collect();
        assert!(
            logged.iter().all(|line| line.contains("WARN")) && warnings.len() == 1,
            "{printed}"
        );
        assert_has(warnings[0], "UCX_LOG_FILE, UCX_LOG_LEVEL, UCX_MODULE_DIR, UCX_PLUGIN_PATH");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn files_that_the_caller_names_are_neither_obeyed_nor_quoted() {
    if in_copy() {
        return report_module();
    }
    let installation = Installation::new(Privilege::SetUserId);
    installation.add_module("home");
    let home = installation.path("home");
    installation.write("home/ucx.conf", &format!("UCX_PLUGIN_PATH={}", home.display()));
    let printed = installation.run("bin/program", &[("HOME", &home)]);
    assert_has(&printed, "module loaded: false");
    assert_has(&printed, "ignores $HOME/ucx.conf");

    // The error for a malformed file quotes its line.
    installation.write("private/ucx.conf", "for the owner alone");
    chown(installation.path("private"), Some(OWNER), None).unwrap();
    set_mode(&installation.path("private"), 0o700);
    let private = installation.path("private");
    let printed =
        installation.run("bin/program", &[("UCX_CONFIG_DIR", &private), ("HOME", &private)]);
    assert_has(&printed, "ignores UCX_CONFIG_DIR");
    assert!(!printed.contains("owner alone") && !printed.contains("$HOME"), "{printed}");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn only_folders_of_roots_are_searched_beside_the_program() {
    if in_copy() {
        return report_module();
    }
    let installation = Installation::new(Privilege::SetUserId);
    installation.add_module("lib/ucxide");
    assert_has(&installation.run("bin/program", &[]), "module loaded: true");

    let link = installation.place("home/bin/program");
    fs::hard_link(installation.path("bin/program"), link).unwrap();
    installation.add_module("home/bin");
    installation.add_module("home/lib/ucxide");
    installation.write("home/etc/ucx/ucx.conf", "UCX_LOG_LEVEL=no such level");
    let printed = installation.run("home/bin/program", &[]);
    assert_has(&printed, "module loaded: false");
    assert_has(&printed, "ignores the modules and the ucx.conf beside it");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn roots_files_and_the_programs_own_settings_count_but_not_from_the_callers_folder() {
    if in_copy() {
        let mut settings = Settings::load().unwrap();
        Context::with_settings(settings.set("SET_BY_THE_PROGRAM", "y")).unwrap();
        return report_module();
    }
    let installation = Installation::new(Privilege::SetUserId);
    let (modules, log) = (installation.path("modules"), installation.path("home/log"));
    installation.add_module("modules");
    installation.write("system/ucx/ucx.conf", &format!("UCX_MODULE_DIR={}", modules.display()));
    installation.write("etc/ucx/ucx.conf", &format!("UCX_LOG_FILE={}", log.display()));
    assert_has(&installation.run("bin/program", &[]), "module loaded: true");
    assert_has(&fs::read_to_string(&log).unwrap(), "UCX_SET_BY_THE_PROGRAM (from the program)");
    assert_eq!(log.metadata().unwrap().permissions().mode() & 0o077, 0);

    // The caller chooses the current directory.
    installation.add_module("home");
    installation.write("system/ucx/ucx.conf", "UCX_PLUGIN_PATH=/nowhere:.");
    installation.write("etc/ucx/ucx.conf", "UCX_LOG_FILE=relative.log");
    let printed = installation.run("bin/program", &[]);
    assert_has(&printed, "module loaded: false");
    assert_has(&printed, "the relative path in UCX_LOG_FILE");
    assert!(!installation.path("home/relative.log").exists());
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn no_driver_is_loaded_that_would_load_the_callers_code() {
    if in_copy() {
        return println!("{:?}", Context::new().unwrap().allocate(Memory::CUDA, 1).map(drop));
    }
    let installation = Installation::new(Privilege::FileCapability);
    installation.add_module("lib/ucxide");
    let tool = installation.path("home/tool.so");
    let printed = installation.run("bin/program", &[("CUDA_INJECTION64_PATH", &tool)]);
    assert_has(&printed, "unset CUDA_INJECTION64_PATH");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_caller_chooses_no_job() {
    if in_copy() {
        let mut settings = Settings::load().unwrap();
        let context = Context::with_settings(settings.set("JOB_TIMEOUT", "100ms")).unwrap();
        return println!("{:?}", Group::join(&context));
    }
    let installation = Installation::new(Privilege::SetGroupId);
    assert_has(&installation.run("bin/program", &[]), "Ok(Group(rank 0 of 1))");
    let torchrun: [(_, &dyn AsRef<OsStr>); 4] =
        [("RANK", &"1"), ("WORLD_SIZE", &"2"), ("LOCAL_WORLD_SIZE", &"2"), ("MASTER_PORT", &"1")];
    let by_hand: [(_, &dyn AsRef<OsStr>); 3] =
        [("UCX_JOB_RANK", &"1"), ("UCX_JOB_SIZE", &"2"), ("UCX_JOB_ADDRESS", &"127.0.0.1:7000")];
    for variables in [&torchrun[..], &by_hand] {
        assert_has(&installation.run("bin/program", variables), "takes no job from its caller");
    }

    // The caller is the same user, so being that must not be enough to get in.
    let job = "UCX_JOB_RANK=0\nUCX_JOB_SIZE=2\nUCX_JOB_ADDRESS=127.0.0.1:7000";
    installation.write("etc/ucx/ucx.conf", job);
    assert_has(&installation.run("bin/program", &[]), "needs UCX_JOB_SECRET");
}
