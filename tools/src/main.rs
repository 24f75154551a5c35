//! The `ucxide` command.

mod check;
mod completions;
mod demo;
mod explain;
mod info;
mod inventory;
mod partner;
mod pattern;
mod perftest;
mod run;
mod terminal;
mod values;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use terminal::OutputError;

/// What clap exits with, for a command line that it refuses.
const USAGE: u8 = 2;
/// What a shell reports of a program that a closed pipe ended.
const CLOSED_PIPE: u8 = 128 + libc::SIGPIPE as u8;

/// Moves bytes between processes, in host or GPU memory, over the fastest path that joins them.
#[derive(Parser)]
#[command(name = "ucxide", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Start with `ucxide demo`. Settings are UCX_* variables: `ucxide info -cf` lists them.
The exit status is 0 for success, 1 for a failure, 2 for a mistake in the command line, and
141 if the output is a pipe that was closed.";

#[derive(Subcommand)]
enum Command {
    /// Move a file to a second process through every pair of memories
    ///
    /// The receiver checks every byte. Each pair's protocol and speed are printed, timed after a
    /// warm-up. The two processes talk only within this host.
    #[command(after_help = "Examples:
  ucxide demo
  UCX_TLS=tcp ucxide demo weights.bin")]
    Demo(demo::Options),
    /// Run a program that uses UCX, such as an MPI job or NIXL, on Ucxide
    ///
    /// It preloads Ucxide's libucp, and gives Open MPI, OpenSHMEM and MPICH the settings that make
    /// them choose it, unless you have set those. Their launchers pass these, and your UCX_*
    /// variables, to other hosts, where Ucxide must be installed at the same path. If no process
    /// on this host used the library, it says so at the end.
    ///
    /// Signals are forwarded, and the exit status is the command's. It is 125 if Ucxide
    /// cannot be preloaded, 126 if the command cannot be run, and 127 if it is not found.
    #[command(after_help = "Examples:
  ucxide run -- mpirun -n 4 ./app
  UCX_LOG_LEVEL=info ucxide run -- python3 transfer.py")]
    Run(run::Options),
    /// Show transports, devices, settings and topology
    ///
    /// The flags are those of ucx_info. With none, it shows the version and the devices.
    #[command(after_help = "Examples:
  ucxide info -d -t tcp
  ucxide info -cf")]
    Info(info::Options),
    /// Show the path that a transfer would take, and why faster ones cannot be used
    #[command(after_help = "Examples:
  ucxide explain -m heap
  ucxide explain --op put -m cuda,host --peer inter")]
    Explain(explain::Options),
    /// Measure latency and bandwidth, with the command line of ucx_perftest
    ///
    /// Start a server with no host, then a client with the server's host and a test. The client
    /// sends the test's parameters, and prints the figures. Latency is half a round trip, and a MB
    /// is 2^20 bytes.
    #[command(after_help = "Examples:
  ucxide perftest                                   # on the host called node1
  ucxide perftest node1 -t tag_bw -s 1m -n 1000     # on any host")]
    Perftest(perftest::Options),
    /// Test every operation on this machine, or between two hosts
    ///
    /// Each transport that has a device first runs the conformance kit. Two processes on this host
    /// then run every operation over each transport that carries messages, for every pair of
    /// memories. Last comes every ordered pair of GPUs, with its path and speed, between processes
    /// that see all GPUs and between processes that see one each. UCX_TLS and CUDA_VISIBLE_DEVICES
    /// narrow the test. Absent hardware is skipped, and any failure gives status 1.
    ///
    /// To test two hosts, run it with --listen on one, and with that one's name on the other. Every
    /// operation then runs from each side, in host memory and on each GPU: first with your
    /// settings, then over each RDMA port alone. Each line shows its path and its speed. The
    /// listener serves one caller and ends. With UCX_JOB_SECRET set, the caller needs the same.
    #[command(after_help = "Examples:
  ucxide check > report.txt
  ucxide check --listen    # on the host called node1
  ucxide check node1       # on another host
  ucxide check --module libuct_mine.so")]
    Check(check::Options),
    /// Print a tab-completion script for a shell
    #[command(after_help = "Examples:
  source <(ucxide completions bash)
  ucxide completions fish > ~/.config/fish/completions/ucxide.fish")]
    Completions(completions::Options),
    #[command(name = demo::ROLE, hide = true)]
    DemoReceiver,
    #[command(name = check::ROLE, hide = true)]
    CheckPeer,
    #[command(name = check::ISOLATED_ROLE, hide = true)]
    CheckGpuPair(check::IsolatedOptions),
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        if let Some(OutputError(cause)) = error.downcast_ref()
            && cause.kind() == io::ErrorKind::BrokenPipe
        {
            return ExitCode::from(CLOSED_PIPE);
        }
        terminal::complain(format_args!("{error:#}"));
        if error.is::<perftest::UsageError>() { ExitCode::from(USAGE) } else { ExitCode::FAILURE }
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo(options) => demo::run(options)?,
        Command::Run(options) => return Ok(run::run(&options)),
        Command::Info(options) => info::run(options)?,
        Command::Explain(options) => explain::run(options)?,
        Command::Perftest(options) => perftest::run(options)?,
        Command::Check(options) => check::run(options)?,
        Command::Completions(options) => completions::run(options, &Cli::command())?,
        Command::DemoReceiver => return partner::follow(demo::receive),
        Command::CheckPeer => return partner::follow(check::follow),
        Command::CheckGpuPair(options) => return check::lead_isolated(&options),
    }
    Ok(ExitCode::SUCCESS)
}
