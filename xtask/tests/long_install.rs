//! The ways in that compile Ucxide afresh. Those by git take the last commit, not the working tree.

mod user;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use user::{checkout, installed, text};

fn url() -> String {
    format!("file://{}", checkout().display())
}

/// Shared by these tests. It starts empty, since `cargo install` would take what it built from an
/// earlier commit to be up to date.
static TARGET: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    if target.exists() {
        fs::remove_dir_all(&target).unwrap();
    }
    target
});

/// Cargo in `folder`, set to build as quickly as it can.
fn cargo(folder: &Path, arguments: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.env("CARGO_TARGET_DIR", &*TARGET).env("CARGO_INCREMENTAL", "0");
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo.current_dir(folder).args(arguments.split(' '));
    cargo
}

fn cargo_install(root: &Path, flags: &[&str]) -> PathBuf {
    let mut cargo = cargo(root, "install --debug ucxide-cli --root . --git");
    text(cargo.arg(url()).args(flags));
    root.join("bin/ucxide")
}

/// A variable that `cargo xtask test` sets.
fn staged(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run cargo xtask test --long"))
}

#[test]
#[ignore = "compiles for minutes: run cargo xtask test --long"]
fn cargo_install_gives_a_program_whose_demo_runs() {
    let root = tempfile::tempdir().unwrap();
    let demo = text(&mut installed(&cargo_install(root.path(), &[]), "demo"));
    assert!(demo.contains("checked every byte of all 4 pairs"), "{demo}");
}

#[test]
#[ignore = "compiles for minutes: run cargo xtask test --long"]
fn cargo_install_links_cuda_in_with_the_documented_override() {
    const OVERRIDE: &str = "target.x86_64-unknown-linux-gnu.cuda.rustc-link-lib=[]";
    assert!(fs::read_to_string(checkout().join("docs/install.md")).unwrap().contains(OVERRIDE));
    let root = tempfile::tempdir().unwrap();
    let for_this_machine = OVERRIDE.replace("x86_64", env::consts::ARCH);
    let program =
        cargo_install(root.path(), &["--features", "cuda", "--config", &for_this_machine]);

    // It must start with no driver, and use one that it finds.
    text(&mut installed(&program, "demo --size 1m"));
    let mut demo = installed(&program, "demo --size 1m");
    let demo = text(demo.env("LD_LIBRARY_PATH", staged("UCXIDE_SIM_CUDA")));
    assert!(demo.lines().any(|line| line.starts_with("cuda") && line.ends_with("MiB/s")), "{demo}");
}

#[test]
#[ignore = "compiles for minutes: run cargo xtask test --long"]
fn a_new_crate_can_install_the_library_and_run_the_readme_example() {
    let home = tempfile::tempdir().unwrap();
    let package = home.path().join("newcomer");
    text(&mut cargo(home.path(), "new --vcs none newcomer"));
    text(cargo(&package, "add ucxide --git").arg(url()));
    let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
    let (_, rest) = readme.split_once("```rust,no_run\n").unwrap();
    fs::write(package.join("src/main.rs"), rest.split_once("```").unwrap().0).unwrap();
    text(&mut cargo(&package, "build"));

    let program = TARGET.join("debug/newcomer");
    let exchange = |variables: &[(&str, String)]| {
        let start = |arguments: &str| {
            let mut command = installed(&program, arguments);
            command.envs(variables.iter().cloned());
            command
        };
        let mut receiver = start("").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(receiver.stdout.take().unwrap()).lines().map(Result::unwrap);
        text(&mut start(lines.next().unwrap().rsplit(' ').next().unwrap()));
        assert!(receiver.wait().unwrap().success());
        lines.next().unwrap()
    };
    let alone = exchange(&[]);
    assert!(alone.starts_with("67108864 bytes came into host"), "{alone}");
    let with_gpu = exchange(&[
        ("UCX_PLUGIN_PATH", staged("UCX_PLUGIN_PATH")),
        ("LD_LIBRARY_PATH", staged("UCXIDE_SIM_CUDA")),
    ]);
    assert!(with_gpu.starts_with("67108864 bytes came into cuda"), "{with_gpu}");
}

#[test]
#[ignore = "compiles for minutes: run cargo xtask test --long"]
fn pip_installs_the_python_package_from_the_repository() {
    const EXCHANGE: &str = "import ucxide
worker = ucxide.Context().worker()
worker.connect(worker.address).send(1, b'hello')
print(worker.recv_vec(1, 5)[0])";
    let home = tempfile::tempdir().unwrap();
    text(Command::new("python3").args(["-m", "venv"]).arg(home.path()));
    let mut pip = Command::new(home.path().join("bin/pip"));
    pip.envs(cargo(home.path(), "").get_envs().filter_map(|(name, value)| Some((name, value?))));
    text(pip.args(["install", "--config-settings", "profile=dev", &format!("git+{}", url())]));

    assert_eq!(text(installed(&home.path().join("bin/python"), "-c").arg(EXCHANGE)), "b'hello'\n");
    let settings = text(&mut installed(&home.path().join("bin/ucxide"), "info -c"));
    assert!(settings.contains("\nUCX_CUDA_"), "{settings}");
}

#[test]
#[ignore = "compiles for minutes: run cargo xtask test --long"]
fn every_crate_builds_from_the_package_that_users_install() {
    // Cargo serves the packages to each other as a registry in the target directory, and trusts what
    // it once unpacked from there. Under a name used before, it would verify an earlier run's code.
    let target = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let arguments = "package --workspace --exclude ucxide-tests --allow-dirty --target-dir";
    text(cargo(checkout(), arguments).arg(target.path()));
}
