//! The `ucxide` command.

use clap::Parser;

/// Moves bytes between processes, in host or GPU memory, over the fastest path that joins them.
#[derive(Parser)]
#[command(name = "ucxide", version)]
struct Cli {}

fn main() -> anyhow::Result<()> {
    let Cli {} = Cli::parse();
    Ok(())
}
