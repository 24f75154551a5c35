//! Installing the clients: Debian's on the system, and the others in the target directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use crate::prerequisites::{provide, silent, succeeds};
use crate::workspace::Workspace;
use crate::{jobs, packages, ucx};

const MPI4PY: &str = "4.1.2";

#[derive(Clone, Copy)]
pub enum Package {
    /// `ucx-conda`
    Ucx,
    /// `open-mpi`: Open MPI 5 with OpenSHMEM, and the Python that runs every client written in it.
    OpenMpi,
    /// `mpi4py-source`, which has the tests.
    Mpi4pySource,
    /// `mpich`
    Mpich,
    /// `nixl`, for `PYTHONPATH`. It lacks PyTorch, which host memory does not need.
    Nixl,
    /// `mooncake` and `mooncake-cuda`, for `PYTHONPATH`. Only benchmarks use them.
    Mooncake,
    MooncakeCuda,
    /// `cupy`, for `PYTHONPATH`.
    Cupy,
    /// Debian's Open MPI 4.1.
    SystemMpi,
    Netpipe,
}

impl Package {
    /// Installs the package unless that has been done, or says why it cannot be.
    pub fn provide(self, workspace: &Workspace) -> Result<(), String> {
        let wheels = |name, wheels| {
            let python = python(workspace)?;
            packages::folder(workspace, name, wheels, |to| packages::pip(&python, to, wheels))
        };
        match self {
            Self::Ucx => ucx::prefix(workspace).map(drop),
            Self::OpenMpi => python(workspace).map(drop),
            Self::Mpi4pySource => mpi4py_source(workspace).map(drop),
            Self::Mpich => with_ucx(workspace, "mpich", "mpich=5.0.2").map(drop),
            Self::Nixl => wheels("nixl", "nixl-cu13==1.5.2").map(drop),
            Self::Mooncake => {
                wheels("mooncake", "mooncake-transfer-engine-non-cuda==0.3.13.post1").map(drop)
            }
            Self::MooncakeCuda => {
                wheels("mooncake-cuda", "mooncake-transfer-engine-cuda13==0.3.14").map(drop)
            }
            // The build for CUDA 12 runs on the drivers of 13 too.
            Self::Cupy => wheels("cupy", "cupy-cuda12x==14.2.0 cuda-pathfinder==1.10.2").map(drop),
            Self::SystemMpi => jobs::prepare(),
            Self::Netpipe => {
                provide("NetPIPE", "netpipe-openmpi", || succeeds(silent("which NPopenmpi")))
            }
        }
    }
}

/// Installs what the clients need on any machine, while `others` installs Debian's packages.
pub fn prepare_beside(
    workspace: &Workspace,
    others: impl FnOnce() -> Result<(), String>,
) -> Result<(), String> {
    use Package::{Mpi4pySource, Mpich, Netpipe, Nixl, Ucx};
    let downloads = [Ucx, Mpi4pySource, Mpich, Nixl];
    thread::scope(|scope| {
        let downloading = scope.spawn(|| downloads.iter().try_for_each(|it| it.provide(workspace)));
        let debian = others().and(Netpipe.provide(workspace));
        debian.and(downloading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// The Python of [`Package::OpenMpi`].
pub fn python(workspace: &Workspace) -> Result<PathBuf, String> {
    let packages = format!("openmpi=5.0.11 mpi4py={MPI4PY} python=3.12 numpy=2.5 pip setuptools");
    Ok(with_ucx(workspace, "open-mpi", &packages)?.join("bin/python"))
}

fn with_ucx(workspace: &Workspace, name: &str, packages: &str) -> Result<PathBuf, String> {
    packages::conda(workspace, name, &format!("ucx={}.0 {packages}", ucx::VERSION))
}

fn mpi4py_source(workspace: &Workspace) -> Result<PathBuf, String> {
    let (python, package) = (python(workspace)?, format!("mpi4py=={MPI4PY}"));
    packages::folder(workspace, "mpi4py-source", &package, |folder| {
        fs::create_dir(folder)?;
        // pip runs the package to learn its name. In isolation it would first download build tools.
        let download = "-m pip download --no-deps --no-binary=mpi4py --no-build-isolation";
        let mut pip = Command::new(python);
        packages::run(pip.current_dir(folder).args(download.split(' ')).arg(&package))?;
        let (mut tar, archive) = (Command::new("tar"), format!("mpi4py-{MPI4PY}.tar.gz"));
        packages::run(tar.current_dir(folder).args(["--strip-components=1", "-xf", &archive]))
    })
}
