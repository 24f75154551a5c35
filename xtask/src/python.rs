//! The Python package's tests, which run on its wheel in a fresh environment, and its benchmark.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Error, Result};

use crate::stage::Stage;
use crate::suite::run;
use crate::tally::Tally;
use crate::wheel::{self, Contents};
use crate::workspace::{Artifact, Workspace, compile, product, stdout_of};
use crate::{build, clients, packages, prerequisites};

/// The name that selects these tests.
pub const GROUP: &str = "python";
pub const TESTS: &str = "bindings/python/tests";
/// The Rust program whose calls the benchmark compares Python's with.
pub const BASELINE: &str = "python_baseline";

/// Pytest and what it needs on any Python from 3.10.
const PYTEST: &str = "pytest==9.2.0 exceptiongroup==1.3.2 iniconfig==2.3.1 packaging==26.4 \
    pluggy==1.7.0 pygments==2.21.1 tomli==2.5.0 typing_extensions==4.16.0";
const NUMPY: &str = "numpy==2.2.6 ml_dtypes==0.7.0";
const UCXX: &str = "ucxx-cu12==0.52.0";

/// A folder with pytest, for `PYTHONPATH`.
pub fn pytest(workspace: &Workspace, python: &Path) -> Result<PathBuf, String> {
    packages::folder(workspace, "pytest", PYTEST, |folder| packages::pip(python, folder, PYTEST))
}

/// Runs the tests on the clients' Python or, if `is_long`, on the oldest that the package supports.
pub fn run_all(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    artifacts: &[Artifact],
    is_long: bool,
) -> Result<()> {
    let (python, libraries) = match prepare(workspace, is_long) {
        Ok(prepared) => prepared,
        Err(reason) => {
            tally.skipped(GROUP, 1, &reason);
            return Ok(());
        }
    };
    let environment = Environment::new(&python, &libraries)?;
    let contents = Contents {
        extension: product(artifacts, wheel::TARGET)?,
        prefix: stage.program().ancestors().nth(2).context("the stage has no prefix")?,
        profile: build::TEST,
    };
    environment
        .install(&python, &contents.pack(workspace, Command::new(&python), &environment.0)?)?;

    let pytest = |suite: &str| environment.pytest(&workspace.root.join(TESTS).join(suite));
    run(tally, "python/host", &mut stage.on_loopback(pytest("host")))?;
    let mut simulated = stage.with_simulated_driver(pytest("simulated"))?;
    // The wheel must find its own modules.
    run(tally, "python/simulated", simulated.env_remove("UCX_PLUGIN_PATH"))?;

    let listed = stdout_of(pytest("gpu").arg("--collect-only"))?;
    let count = listed.lines().filter(|line| line.contains("::")).count();
    let elsewhere =
        "they need PyTorch, CuPy and JAX: use `run-tests --python` of `cargo xtask bundle`";
    let reason = prerequisites::real_gpu().err().unwrap_or(elsewhere.into());
    tally.excused("python/gpu", count, &reason);
    Ok(())
}

/// An interpreter, and the folders of the libraries that the tests use.
fn prepare(workspace: &Workspace, is_oldest: bool) -> Result<(PathBuf, [PathBuf; 2]), String> {
    let (python, name) = if is_oldest {
        let prefix = packages::conda(workspace, "python-3.10", "python=3.10 pip")?;
        (prefix.join("bin/python"), "numpy-3.10")
    } else {
        (clients::python(workspace)?, "numpy")
    };
    let numpy = packages::folder(workspace, name, NUMPY, |to| packages::pip(&python, to, NUMPY))?;
    let libraries = [numpy, pytest(workspace, &python)?];
    Ok((python, libraries))
}

/// A virtual environment outside the checkout, which is removed with this.
struct Environment(PathBuf);

impl Environment {
    fn new(python: &Path, libraries: &[PathBuf]) -> Result<Self> {
        let made = stdout_of(Command::new("mktemp").args(["-d", "-t", "ucxide-python.XXXXXX"]))?;
        let environment = Self(made.trim_end().into());
        packages::run(
            Command::new(python).args(["-m", "venv", "--without-pip"]).arg(&environment.0),
        )?;
        let ask = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
        let site = PathBuf::from(stdout_of(environment.python().args(["-c", ask]))?);
        let lines: String = libraries.iter().map(|it| format!("{}\n", it.display())).collect();
        fs::write(site.join("test-libraries.pth"), lines)?;
        Ok(environment)
    }

    /// Uses the pip of `python`.
    fn install(&self, python: &Path, wheel: &Path) -> Result<()> {
        let mut pip = Command::new(python);
        pip.args(["-m", "pip", "--python"]).arg(self.0.join("bin/python"));
        packages::run(pip.args(["install", "--no-index"]).arg(wheel))
    }

    fn python(&self) -> Command {
        let mut python = Command::new(self.0.join("bin/python"));
        python.current_dir(&self.0).env_remove("PYTHONPATH").env_remove("PYTHONDONTWRITEBYTECODE");
        python
    }

    fn pytest(&self, tests: &Path) -> Command {
        let mut pytest = self.python();
        pytest.args(["-m", "pytest", "--basetemp"]).arg(self.0.join("tmp")).arg(tests);
        pytest
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// Builds the package for a benchmark. It gives a folder for `PYTHONPATH`, and the Rust program to compare with.
pub fn for_benchmarks(workspace: &Workspace) -> Result<(PathBuf, PathBuf)> {
    let packages = format!("--package {} --package ucxide-benches", wheel::PACKAGE);
    let built = compile(
        &mut workspace.cargo(&format!("build --release {packages} --lib --bin {BASELINE}")),
    )?;
    let package = workspace.fresh_directory("python-bench")?;
    wheel::lay_out_package(workspace, product(&built, wheel::TARGET)?, &package)?;
    Ok((package, product(&built, BASELINE)?.to_owned()))
}

/// The command for `cargo xtask bench --python`, if `arguments` ask for that.
pub fn benchmark(workspace: &Workspace, arguments: &[OsString]) -> Result<Option<Command>> {
    if !arguments.iter().any(|argument| argument == "--python") {
        return Ok(None);
    }
    let (package, baseline) = for_benchmarks(workspace)?;
    let python = clients::python(workspace).map_err(Error::msg)?;
    let ucxx = packages::folder(workspace, "ucxx", UCXX, |folder| {
        packages::run(Command::new(&python).args(["-m", "venv"]).arg(folder))?;
        packages::run(Command::new(folder.join("bin/pip")).args(["install", UCXX]))
    });
    let mut command = Command::new(workspace.root.join("tests/clients/isolated"));
    // Both contenders run on the same interpreter and NumPy.
    command.arg(ucxx.map_err(Error::msg)?.join("bin/python"));
    command.arg(workspace.root.join("benches/clients/compare_python.py"));
    command.arg("--baseline").arg(baseline);
    command.env("PYTHONPATH", package).env("PYTHONDONTWRITEBYTECODE", "1");
    command.args(arguments.iter().filter(|argument| *argument != "--python"));
    Ok(Some(command))
}
