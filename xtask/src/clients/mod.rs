//! Unmodified clients of libucp, such as MPI and NIXL, run on Ucxide by `ucxide run`.

pub mod bench;
mod catalogue;
mod install;

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use self::catalogue::{Client, RC_VERBS, When};
pub use self::install::{prepare_beside, python};
use crate::stage::Stage;
use crate::tally::Tally;
use crate::workspace::{Workspace, stdout_of};
use crate::{prerequisites, rdma};

/// The name that selects these runs.
pub const GROUP: &str = "clients";

/// How many of its last lines a client shows when it has failed.
const SHOWN_LINES: usize = 150;

/// Runs the clients that have `word` in their name, either the `long` ones or the others. Says
/// whether there is any.
pub fn run_all(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    word: &str,
    long: bool,
) -> Result<bool> {
    let mut clients = named(word);
    clients.retain(|(_, client)| !long || client.when == When::Long);
    for (name, client) in &clients {
        let excuse = match client.when {
            When::Long if !long => Err("it runs under `cargo xtask test --long`".into()),
            When::OnRealGpu => prerequisites::real_gpu(),
            _ => Ok(()),
        };
        if let Err(reason) = excuse {
            tally.excused(name, 1, &reason);
        } else if let Err(reason) = prepare(workspace, client) {
            tally.skipped(name, 1, &reason);
        } else {
            println!("\n== {name}");
            tally.judged(name, passes(workspace, stage, client)?);
        }
    }
    Ok(!clients.is_empty())
}

/// Whether any client has `word` in its name.
pub fn has(word: &str) -> bool {
    !named(word).is_empty()
}

fn named(word: &str) -> Vec<(String, Client)> {
    let name = |client: &Client| format!("{GROUP}/{} over {}", client.name, client.transport);
    let clients = catalogue::all().into_iter().map(|client| (name(&client), client));
    clients.filter(|(name, _)| name.contains(word)).collect()
}

fn prepare(workspace: &Workspace, client: &Client) -> Result<(), String> {
    match client.transport {
        RC_VERBS => rdma::prepare(),
        _ => prerequisites::network_namespaces(),
    }?;
    client.needs.iter().try_for_each(|package| package.provide(workspace))
}

fn passes(workspace: &Workspace, stage: &Stage, client: &Client) -> Result<bool> {
    if let Some(build) = &client.build {
        fs::create_dir_all(workspace.target.join(GROUP))?;
        if let Err(error) = stdout_of(&mut command(workspace, build)) {
            println!("{error:#}");
            return Ok(false);
        }
    }
    let line = format!("tests/clients/over {} {}", client.transport, client.command);
    let mut run = match client.transport {
        RC_VERBS => rdma::in_guest(&workspace.root, &stage.isolated(command(workspace, &line))),
        _ => stage.isolated(command(workspace, &format!("tests/clients/isolated {line}"))),
    };
    if client.when == When::Long {
        run.env("UCXIDE_TEST_TIMEOUT", "3600");
    }

    let began = Instant::now();
    let output = run.output().context("cannot run a client")?;
    let printed = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    let missing = client.prints.iter().find(|text| !printed.contains(*text));
    let passed = output.status.success() && missing.is_none();
    // The last line tells what Ucxide carried.
    let (lines, shown) = (Vec::from_iter(printed.lines()), if passed { 1 } else { SHOWN_LINES });
    println!("{}", lines[lines.len().saturating_sub(shown)..].join("\n"));
    println!("it ended with {} after {:.1?}", output.status, began.elapsed());
    if let Some(text) = missing {
        println!("it should have printed {text:?}");
    }
    if !passed {
        println!("to run it again: {run:?}");
    }
    Ok(passed)
}

/// The command for a line of the catalogue.
fn command(workspace: &Workspace, line: &str) -> Command {
    let target = workspace.target.to_string_lossy();
    let mut words = line.split_whitespace().map(|word| word.replace("{target}", &target));
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(&workspace.root);
    command
}
