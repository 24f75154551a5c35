//! `cargo xtask`: builds, runs, tests and installs Ucxide.

mod build;
mod bundle;
mod configure;
mod dist;
mod examples;
mod flags;
mod install;
mod jobs;
mod licences;
mod long;
mod modules;
mod prerequisites;
mod rdma;
mod suite;
mod tally;
mod test;
mod ucx;
mod valgrind;
mod workspace;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use flags::Flags;
use workspace::Workspace;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  build        build `ucxide`, and the modules that configure.toml asks for, in target/release
  run ARGS...  build, then run `ucxide ARGS...`
  install --prefix DIR [--profile NAME]
               build, then install the program, its modules and the rest under DIR
  dist [--profile NAME]
               make a tarball of such an installation in target/dist, and print its path;
               the profile is cargo's, and `test` takes what the tests built
  package ARGS run `cargo package --workspace ARGS` on the crates that are published, and print
               the folder of their packages
  prepare      as root, install the Debian packages that rc_verbs, MPI and their tests need
  test [WORD]  run every test but the long ones, or the suites with WORD in their name
  test --long [WORD]
               run the tests that take minutes or gibibytes, or those with WORD in their name;
               valgrind runs the host suites under that, and soft_roce all that runs on RDMA
  bench ARGS   build, find or install UCX, and compare; `bench --help` lists the arguments
  bundle       make target/bundle, which runs the GPU tests on a machine without Rust";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    match dispatch(&arguments) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Returns only if the program cannot be run.
fn become_program(program: &Path, arguments: &[OsString]) -> Result<ExitCode> {
    let error = Command::new(program).args(arguments).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

fn dispatch(arguments: &[OsString]) -> Result<ExitCode> {
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    match words.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        ["run", ..] => {
            let program = build::build(&Workspace::find()?)?.program;
            return become_program(&program, &arguments[1..]);
        }
        ["bench", ..] => {
            let workspace = Workspace::find()?;
            build::build(&workspace)?;
            let arguments = ucx::complete(&workspace, &arguments[1..])?;
            return become_program(&build::comparison(&workspace)?, &arguments);
        }
        [] | ["help"] | [.., "-h" | "--help"] => println!("{USAGE}"),
        ["build"] => drop(build::build(&Workspace::find()?)?),
        ["install", ..] => {
            let Flags { prefix, profile } = Flags::parse(&arguments[1..])?;
            let prefix = prefix.context("install needs a place, as in --prefix ~/.local")?;
            install::install(&Workspace::find()?, &profile, &prefix)?;
            eprintln!("installed {}", prefix.join("bin/ucxide").display());
        }
        ["dist", ..] => {
            let Flags { prefix, profile } = Flags::parse(&arguments[1..])?;
            ensure!(prefix.is_none(), "dist takes no prefix: the tarball works anywhere");
            println!("{}", dist::dist(&Workspace::find()?, &profile)?.display());
        }
        ["package", ..] => {
            println!("{}", dist::package(&Workspace::find()?, &arguments[1..])?.display());
        }
        ["prepare"] => rdma::prepare().and(jobs::prepare()).map_err(anyhow::Error::msg)?,
        ["test"] => return test::test(&Workspace::find()?, ""),
        ["test", "--long"] => return long::long(&Workspace::find()?, ""),
        ["test", "--long", word] => return long::long(&Workspace::find()?, word),
        ["test", word] if !word.starts_with('-') => return test::test(&Workspace::find()?, word),
        ["bundle"] => bundle::bundle(&Workspace::find()?)?,
        _ => bail!("`{}` is not a command\n\n{USAGE}", words.join(" ")),
    }
    Ok(ExitCode::SUCCESS)
}
