//! The clients: how each is built and run, and what it must print.
//!
//! Command lines run in the workspace's root. White space separates their words, and `{target}`
//! stands for the target directory.

use super::install::Package::{self, *};

pub const RC_VERBS: &str = "rc_verbs";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Always,
    Long,
    OnRealGpu,
}

pub struct Client {
    pub name: &'static str,
    pub transport: &'static str,
    pub when: When,
    pub needs: &'static [Package],
    pub build: Option<String>,
    pub command: String,
    pub prints: &'static [&'static str],
}

const TWO_RANKS: &str = "-n 2 --host localhost:2 --bind-to none";
const PYTHON: &str = "{target}/open-mpi/bin/python";
const PASSED: &[&str] = &["all checks passed"];

/// What is left out of mpi4py's suite. On UCX 1.22 itself, Open MPI refuses to make an
/// intercommunicator from groups, `spawn` wants more than two slots, `ulfm` fails to revoke, and
/// `util_sync` hangs. `util_dtlib` takes a long time to send nothing.
const MPI4PY_EXCLUDED: &str =
    "-x TestIntercommCreateFromGroups -e spawn -e ulfm -e util_sync -e util_dtlib";
/// Its results on UCX 1.22, over both transports. The lines of the ranks mix, but not within these.
const MPI4PY_RESULTS: &[&str] = &["Ran 1955 tests", "(skipped=90)"];
/// Over tcp the accumulates take longest, and those with requests repeat the others.
const MPI4PY_PART: &str = "-i p2p -i rma -i win -x test_rma_nb.*Accumulate";
const MPI4PY_PART_RESULTS: &[&str] = &["Ran 323 tests"];

pub fn all() -> Vec<Client> {
    let mut clients = vec![
        mpi4py("shm", MPI4PY_EXCLUDED, MPI4PY_RESULTS),
        Client { name: "part of mpi4py", ..mpi4py("tcp", MPI4PY_PART, MPI4PY_PART_RESULTS) },
        Client { when: When::Long, ..mpi4py("tcp", MPI4PY_EXCLUDED, MPI4PY_RESULTS) },
        ucx_examples("ucp_hello_world", "shm", "HelloWorld"),
        ucx_examples("ucp_hello_world", "tcp", "HelloWorld"),
        ucx_examples("ucp_client_server", "tcp", "ClientServer"),
    ];
    for transport in ["shm", "tcp"] {
        clients.extend([netpipe, system_mpi, mpich, openshmem, nixl].map(|it| it(transport)));
    }
    clients.extend([on_soft_roce(), cupy()]);
    clients
}

impl Client {
    fn new(
        name: &'static str,
        transport: &'static str,
        needs: &'static [Package],
        command: String,
    ) -> Self {
        Self { name, transport, when: When::Always, needs, build: None, command, prints: &[] }
    }
}

fn under_open_mpi(command: &str) -> String {
    format!("{{target}}/open-mpi/bin/mpirun {TWO_RANKS} --mca pml ucx --mca osc ucx {command}")
}

/// Compiles `source` to `program` among the clients' own.
fn compile(compiler: &str, source: &str, program: &str) -> String {
    format!("{compiler} -O1 -g {source} -o {{target}}/clients/{program}")
}

fn mpi4py(transport: &'static str, tests: &str, prints: &'static [&'static str]) -> Client {
    let suite = format!("{PYTHON} {{target}}/mpi4py-source/test/main.py -v --no-builddir {tests}");
    Client { prints, ..Client::new("mpi4py", transport, &[Mpi4pySource], under_open_mpi(&suite)) }
}

fn cupy() -> Client {
    let tests = format!("env PYTHONPATH={{target}}/cupy {PYTHON} tests/clients/cupy_arrays.py -v");
    Client { when: When::OnRealGpu, ..Client::new("cupy", "shm", &[Cupy], under_open_mpi(&tests)) }
}

fn netpipe(transport: &'static str) -> Client {
    let command = format!("mpirun {TWO_RANKS} NPopenmpi -i -n 20 -u 8388608 -o /dev/null");
    let prints = &["6291457 bytes", "Integrity check passed"];
    Client { prints, ..Client::new("netpipe", transport, &[SystemMpi, Netpipe], command) }
}

/// No setting here asks for UCX, so `ucxide run` has to.
fn system_mpi(transport: &'static str) -> Client {
    let command = format!("mpirun {TWO_RANKS} {{target}}/clients/on-open-mpi");
    let build = Some(compile("mpicc", "tests/clients/mpi.c", "on-open-mpi"));
    Client { build, prints: PASSED, ..Client::new("open-mpi", transport, &[SystemMpi], command) }
}

/// Each rank has one end of the guest's link.
fn on_soft_roce() -> Client {
    let rank = |end| format!("-n 1 env UCX_NET_DEVICES=rxe{end}:1 {{target}}/clients/on-open-mpi");
    // The guest emulates every instruction of the components that Open MPI would try and drop.
    let options = "--oversubscribe --bind-to none --mca btl self --mca pml ucx --mca osc ucx";
    Client {
        command: format!("mpirun {options} {} : {}", rank(0), rank(1)),
        ..system_mpi(RC_VERBS)
    }
}

fn mpich(transport: &'static str) -> Client {
    let compiler = "{target}/mpich/bin/mpicc -cc=cc -Wl,-rpath,{target}/mpich/lib";
    let command = "{target}/mpich/bin/mpiexec -n 2 {target}/clients/on-mpich".into();
    let build = Some(compile(compiler, "tests/clients/mpi.c", "on-mpich"));
    Client { build, prints: PASSED, ..Client::new("mpich", transport, &[Mpich], command) }
}

fn openshmem(transport: &'static str) -> Client {
    let compiler = "env OSHMEM_CC=cc {target}/open-mpi/bin/oshcc";
    let mapped = if transport == "shm" { "mapped" } else { "" };
    let command =
        format!("{{target}}/open-mpi/bin/oshrun {TWO_RANKS} {{target}}/clients/shmem {mapped}");
    let build = Some(compile(compiler, "tests/clients/shmem.c", "shmem"));
    Client { build, prints: PASSED, ..Client::new("openshmem", transport, &[OpenMpi], command) }
}

fn nixl(transport: &'static str) -> Client {
    let variables = "NIXL_LOG_LEVEL=WARN PYTHONPATH={target}/nixl";
    let command = format!("env {variables} {PYTHON} tests/clients/nixl_lists.py -v");
    Client::new("nixl", transport, &[Nixl], command)
}

/// They are built as a user of UCX would build them.
fn ucx_examples(name: &'static str, transport: &'static str, tests: &str) -> Client {
    let ucx = "{target}/ucx-conda";
    let flags = format!("-I{ucx}/include -L{ucx}/lib -Wl,-rpath,{ucx}/lib -lucp -lucs");
    let source = format!("{ucx}/share/ucx/examples/{name}.c {flags}");
    let command = format!(
        "env EXAMPLES={{target}}/clients {PYTHON} tests/clients/ucx_examples.py -v {tests}"
    );
    let build = Some(compile("cc", &source, name));
    Client { build, ..Client::new(name, transport, &[Ucx, OpenMpi], command) }
}
