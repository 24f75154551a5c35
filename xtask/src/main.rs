//! `cargo xtask`: builds, runs, tests and installs Ucxide.

mod build;
mod bundle;
mod clients;
mod configure;
mod dist;
mod examples;
mod hip;
mod install;
mod jobs;
mod libucp;
mod licences;
mod long;
mod made_up_hosts;
mod modules;
mod packages;
mod prerequisites;
mod python;
mod rdma;
mod stage;
mod suite;
mod tally;
mod test;
mod ucx;
mod valgrind;
mod wheel;
mod workspace;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::{PathBufValueParser, TypedValueParser};

use workspace::Workspace;

/// Builds, runs, tests and installs Ucxide.
#[derive(Debug, PartialEq, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build `ucxide`, and the modules that configure.toml asks for, in target/release
    Build,
    /// Build, then run `ucxide` with these arguments. `run demo` builds only what it needs, quickly
    Run(PassedOn),
    /// Build, then install the program, its modules and the rest
    Install {
        /// The folder to install under, such as ~/.local
        #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(expand_home))]
        prefix: PathBuf,
        #[command(flatten)]
        profile: Profile,
    },
    /// Make a tarball of an installation and the Python wheel in target/dist, and print the
    /// tarball's path
    Dist(Profile),
    /// Make only the wheel, and print its path
    Wheel(Profile),
    /// As root, install what rc_verbs, MPI and the tests need, from Debian, conda-forge and PyPI
    Prepare,
    /// Run every test but the long ones
    Test {
        /// Run only the suites with this in their name, or with --long the tests
        word: Option<String>,
        /// Run the tests that take minutes or gibibytes. The word valgrind runs the host suites
        /// under that, and soft_roce all that runs on RDMA
        #[arg(long)]
        long: bool,
    },
    /// Build, find or install UCX, and compare; with --mpi, under Open MPI. --lists compares with NIXL
    /// and Mooncake, and --python measures the Python package. `bench --help` lists the arguments
    Bench(PassedOn),
    /// Make target/bundle, which runs the GPU tests on a machine without Rust
    Bundle,
}

#[derive(Debug, PartialEq, clap::Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Debug, PartialEq, clap::Args)]
struct Profile {
    /// Cargo's profile; test takes the files that the tests built
    #[arg(long = "profile", default_value = build::RELEASE)]
    name: String,
}

/// Shells leave the tilde of `--prefix=~/opt` as it is.
fn expand_home(path: PathBuf) -> Result<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Ok(env::home_dir().context("cannot find the home directory")?.join(rest)),
        Err(_) => Ok(path),
    }
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    let workspace = &Workspace::find()?;
    match task {
        Task::Build => drop(build::build(workspace)?),
        Task::Run(PassedOn { arguments }) => {
            let program = match arguments.first() {
                Some(command) if command == "demo" => build::for_demo(workspace)?,
                _ => build::build(workspace)?.program,
            };
            return become_program(Command::new(program).args(arguments));
        }
        Task::Install { prefix, profile } => {
            install::install(workspace, &profile.name, &prefix)?;
            eprintln!("installed {}", prefix.join("bin/ucxide").display());
        }
        Task::Dist(profile) => println!("{}", dist::dist(workspace, &profile.name)?.display()),
        Task::Wheel(profile) => println!("{}", wheel::wheel(workspace, &profile.name)?.display()),
        Task::Prepare => {
            let debian = || rdma::prepare().and(jobs::prepare());
            clients::prepare_beside(workspace, debian).map_err(anyhow::Error::msg)?;
        }
        Task::Test { word, long } => {
            let word = &word.unwrap_or_default();
            let tally =
                if long { long::long(workspace, word) } else { test::test(workspace, word) }?;
            println!("\n{tally}");
            if !tally.has_passed() {
                return Ok(ExitCode::FAILURE);
            }
        }
        Task::Bench(PassedOn { arguments }) => {
            if let Some(mut benchmark) = python::benchmark(workspace, &arguments)? {
                return become_program(&mut benchmark);
            }
            let program = build::build(workspace)?.program;
            if let Some(mut client) = clients::bench::comparison(workspace, &program, &arguments)? {
                return become_program(&mut client);
            }
            let arguments = ucx::complete(workspace, &arguments)?;
            return become_program(Command::new(build::comparison(workspace)?).args(arguments));
        }
        Task::Bundle => bundle::bundle(workspace)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns only if the program cannot be run.
fn become_program(command: &mut Command) -> Result<ExitCode> {
    let error = command.exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Task, clap::Error> {
        Task::try_parse_from(line.split(' '))
    }

    #[test]
    fn a_tilde_means_the_home_directory_and_an_empty_prefix_is_refused() {
        let (prefix, name) = (env::home_dir().unwrap().join("opt"), "release".into());
        let expected = Task::Install { prefix, profile: Profile { name } };
        assert_eq!(parse("xtask install --prefix=~/opt").unwrap(), expected);
        assert_eq!(parse("xtask install --prefix=").unwrap_err().exit_code(), 2);
    }

    #[test]
    fn run_and_bench_pass_every_argument_on() {
        for words in ["--help", "-h", "--gpu -s 8", "perftest -l -t tag_bw --help"] {
            let passed = || PassedOn { arguments: words.split(' ').map(Into::into).collect() };
            assert_eq!(parse(&format!("xtask run {words}")).unwrap(), Task::Run(passed()));
            assert_eq!(parse(&format!("xtask bench {words}")).unwrap(), Task::Bench(passed()));
        }
    }
}
