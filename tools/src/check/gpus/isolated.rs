//! A pair of GPUs between two processes that each see only their own.
//!
//! A driver reads once which GPUs to show, so this process cannot be either of the two. It starts
//! the first, which starts the second and writes its findings or its error on its standard input.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use ucxide::{Memory, Settings};

use super::pair::{self, Findings, Pair};
use super::vendor::Vendor;
use crate::check::exchange::Exchange;
use crate::check::report::Outcome;
use crate::inventory::{Gpu, Inventory};
use crate::partner::{self, Override};

/// The hidden subcommand that runs [`lead`].
pub const ROLE: &str = "check-gpu-pair";

/// What the first process is told.
#[derive(clap::Args)]
pub struct Options {
    /// The PCI address of the GPU that it should see, or nothing
    pci: String,
    /// The type of that GPU
    ours: Memory,
    /// The type of the second process's GPU
    theirs: Memory,
    /// What selects that GPU, in its vendor's list of visible devices
    selector: String,
}

pub fn check(pair: Pair<'_>, local: &Override) -> Outcome {
    let [Some(ours), Some(theirs)] = [pair.first, pair.second].map(|gpu| Vendor::of(gpu.memory))
    else {
        return Outcome::Skipped("no way is known to hide this vendor's GPUs".into());
    };
    let run = || -> Result<Findings> {
        let (mut socket, its_end) = UnixStream::pair().context("cannot make a socket")?;
        let mut process =
            Command::new(std::env::current_exe().context("cannot find this program")?)
                .args([ROLE, "--", &pci_of(pair.first)])
                .args([pair.first, pair.second].map(|gpu| gpu.memory.memory_type().to_string()))
                .arg(theirs.selector(pair.second.memory))
                .envs(ours.showing_only(&ours.selector(pair.first.memory)))
                // This process has warned of unused variables already.
                .envs([local.clone(), ("UCX_WARN_UNUSED_ENV_VARS", "n".into())])
                .stdin(OwnedFd::from(its_end))
                .spawn()
                .context("cannot start a process")?;
        let mut report = String::new();
        let (read, status) = (socket.read_to_string(&mut report), process.wait()?);
        read.context("cannot read the first process's report")?;
        match Findings::parse(&report) {
            Some(findings) if status.success() => Ok(findings),
            None if !report.is_empty() => bail!(report),
            _ => bail!("the first process died ({status})"),
        }
    };
    run().map_or_else(|error| Outcome::Failed(format!("{error:#}")), |found| pair.outcome(&found))
}

/// Is the first process.
pub fn lead(options: &Options) -> Result<ExitCode> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    ensure!(socket.peer_addr().is_ok(), "only `ucxide check` runs this");
    let (report, status) = match find(options) {
        Ok(findings) => (findings.to_string(), ExitCode::SUCCESS),
        Err(error) => (format!("{error:#}"), ExitCode::FAILURE),
    };
    (&socket).write_all(report.as_bytes())?;
    Ok(status)
}

fn find(Options { pci, ours, theirs, selector }: &Options) -> Result<Findings> {
    // Otherwise a driver that ignored its variable would pass every pair on its first GPU.
    let inventory = Inventory::take(&Settings::load()?)?;
    let gpus = inventory.gpus();
    let seen = gpus.iter().filter(|gpu| gpu.memory.memory_type() == ours.memory_type());
    let seen: Vec<String> = seen.map(pci_of).collect();
    ensure!(
        seen == [pci.as_str()],
        "a process that should see only the GPU at {pci} sees {seen:?}"
    );

    let vendor = Vendor::of(*theirs).with_context(|| format!("{theirs} GPUs cannot be hidden"))?;
    partner::lead(crate::check::ROLE, &vendor.showing_only(selector), |link| {
        pair::run(link, &mut Exchange::new(link), ours.on_device(0), theirs.on_device(0))
    })
}

fn pci_of(gpu: &Gpu) -> String {
    gpu.device.pci.map(|pci| pci.to_string()).unwrap_or_default()
}
