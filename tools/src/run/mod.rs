//! `ucxide run`: a command whose programs get Ucxide in the place of UCX's libucp.

mod environment;
mod library;
mod mark;
mod mca;
mod mpich;
mod nixl;
mod open_mpi;
mod process;
mod signals;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueHint;

use crate::terminal;
use environment::Environment;
use library::Library;
use mark::Mark;
use process::{Process, StartError};
use signals::Blocked;

/// What `env` and `timeout` exit with when they fail themselves, and not their command.
const OWN_FAILURE: u8 = 125;

const UNUSED: &str = "\
no process on this host used Ucxide. Likely causes:
  - the command uses no UCX, or ended before it started UCX, or ran only on other hosts
  - its MPI was built without UCX, or a setting chose another transport
  - UCX is linked into it statically
  - LD_PRELOAD was replaced or lost on the way, as it is through sudo or into a container";

/// The arguments of `ucxide run`.
#[derive(clap::Args)]
pub struct Options {
    /// The library to preload, in place of the one that is installed with this program
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// The program and its arguments, which no shell reads
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> ExitCode {
    launch(options).unwrap_or_else(|error| {
        terminal::complain(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(OWN_FAILURE, StartError::exit_status))
    })
}

fn launch(Options { library, command }: &Options) -> Result<ExitCode> {
    let mut environment = Environment::inherited();
    Library::find(library.as_deref())?.preload(&mut environment)?;

    // Blocked first, so that no signal ends this process while the mark's file exists.
    let signals = Blocked::new();
    let mark = Mark::new(&mut environment)
        .inspect_err(|error| terminal::complain(format_args!("{error:#}")))
        .ok();
    nixl::configure(&mut environment);
    mpich::configure(&mut environment, command);
    // Last, since it lists the variables that other hosts need.
    open_mpi::configure(&mut environment, command);

    let status = Process::start(command, &environment, &signals)?.wait(&signals)?;
    if mark.is_some_and(|mark| !mark.finish()) {
        terminal::complain(UNUSED);
    }
    Ok(process::end_like(status))
}
