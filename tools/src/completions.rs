//! `ucxide completions`: a script for a shell.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use crate::terminal;

/// The arguments of `ucxide completions`.
#[derive(clap::Args)]
pub struct Options {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(Options { shell }: Options, program: &Command) -> Result<()> {
    // The generator would offer hidden subcommands too.
    let offered = program.get_subcommands().filter(|command| !command.is_hide_set());
    let mut program =
        Command::new("ucxide").version(env!("CARGO_PKG_VERSION")).subcommands(offered);
    // It also panics if a write fails, so it gets no pipe to write to.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "ucxide", &mut script);
    terminal::print(String::from_utf8(script)?.trim_end())
}
