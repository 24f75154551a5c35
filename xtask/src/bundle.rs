//! `cargo xtask bundle`: a folder that tests a GPU on a machine without Rust.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Error, Result, ensure};

use crate::build::{LIBUCP_PLACE, RELEASE, build, comparison};
use crate::examples::EXAMPLES;
use crate::suite::Suite;
use crate::workspace::{Workspace, compile, place, product, stdout_of};
use crate::{python, wheel};

const MIB: f64 = 1024.0 * 1024.0;
const LIMIT_MIB: f64 = 64.0;
/// Each example takes 3 MiB, and the tests cover what the others do on a GPU.
const EXAMPLE: &str = "peer_store";

pub fn bundle(workspace: &Workspace) -> Result<()> {
    let built = build(workspace)?;
    ensure!(
        built.modules.iter().any(|(module, _)| module.name == "cuda"),
        "the bundle tests CUDA: set cuda = \"yes\" in configure.toml"
    );
    let arguments = "--workspace --exclude ucxide-rc-verbs --profile test --examples --test gpu_*";
    let tests = compile(&mut workspace.cargo(&format!("build {arguments}")))?;

    let bundle = workspace.fresh_directory("bundle")?;
    let mut bytes = place_stripped(&built.program, &bundle.join("bin/ucxide"))?;
    bytes += place_stripped(&built.libucp, &bundle.join(LIBUCP_PLACE))?;
    bytes += place_stripped(&comparison(workspace)?, &bundle.join("bin/compare"))?;
    for (module, library) in &built.modules {
        bytes += place_stripped(library, &bundle.join("lib/ucxide").join(module.file_name()))?;
    }
    for suite in Suite::all(workspace, &tests) {
        bytes += place_stripped(&suite.program, &bundle.join("tests").join(suite.file_name()))?;
    }
    for example in EXAMPLES.iter().filter(|example| example.name == EXAMPLE) {
        let program = bundle.join("examples").join(example.name);
        bytes += place_stripped(product(&tests, example.name)?, &program)?;
        fs::write(program.with_extension("expected"), example.on_gpu.unwrap_or_default())?;
    }
    bytes += add_python(workspace, &bundle)?;
    let script = bundle.join("run-tests");
    fs::write(&script, include_str!("run-tests.sh"))?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;

    let size = (bytes + fs::metadata(&script)?.len()) as f64 / MIB;
    let bundle = bundle.display();
    ensure!(size < LIMIT_MIB, "{bundle} holds {size:.1} MiB, over the limit of {LIMIT_MIB} MiB");
    eprintln!("made {bundle} ({size:.1} MiB): copy it to the machine and start run-tests there");
    Ok(())
}

/// Adds the wheel with its GPU tests and its benchmark, and pytest, which that machine may lack. They
/// keep their places in the checkout, by which they find each other. Returns their size.
fn add_python(workspace: &Workspace, bundle: &Path) -> Result<u64> {
    let folder = bundle.join("python");
    let build = format!("build --release --package ucxide-benches --bin {}", python::BASELINE);
    let baseline = compile(&mut workspace.cargo(&build))?;
    place_stripped(product(&baseline, python::BASELINE)?, &folder.join(python::BASELINE))?;
    wheel::of_installation(workspace, RELEASE, bundle, &folder)?;

    let mut copy = Command::new("cp");
    copy.current_dir(&workspace.root).args(["--recursive", "--parents"]);
    copy.args([python::TESTS, "examples/python", "benches/clients", "docs/python.md"]);
    stdout_of(copy.arg(&folder))?;
    let pytest = python::pytest(workspace, wheel::interpreter().as_ref()).map_err(Error::msg)?;
    stdout_of(Command::new("cp").arg("--recursive").arg(pytest).arg(folder.join("pytest")))?;

    let size = stdout_of(Command::new("du").args(["--summarize", "--bytes"]).arg(&folder))?;
    Ok(size.split('\t').next().unwrap_or_default().parse()?)
}

/// Returns the size of the copy.
fn place_stripped(from: &Path, to: &Path) -> Result<u64> {
    place(from, to)?;
    stdout_of(Command::new("strip").arg(to))?;
    Ok(fs::metadata(to)?.len())
}
