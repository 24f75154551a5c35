//! The examples, as tests. Each checks what it receives, and then prints one line.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::stage::Stage;
use crate::tally::Tally;
use crate::workspace::{Artifact, product};

/// The name that selects these runs.
pub const GROUP: &str = "examples";

pub struct Example {
    pub name: &'static str,
    /// What it prints with host memory alone, if it runs so.
    pub on_host: Option<&'static str>,
    /// What it prints with a CUDA driver, if it uses one.
    pub on_gpu: Option<&'static str>,
}

pub const EXAMPLES: &[Example] = &[
    Example { name: "hello", on_host: Some("the peer answered: hello to you too"), on_gpu: None },
    Example {
        name: "tokio_server",
        on_host: Some("served 9 requests from 3 clients, and cut 1 off"),
        on_gpu: None,
    },
    Example {
        name: "shuffle",
        on_host: Some("shuffled 800000 rows among 4 processes, one of them restarted"),
        on_gpu: None,
    },
    Example {
        name: "broadcast",
        on_host: Some("3 workers have version 2 of the weights in host memory"),
        on_gpu: Some("3 workers have version 2 of the weights in cuda memory"),
    },
    Example {
        name: "kv_cache",
        on_host: Some("request 17: 40 pages arrived in host memory"),
        on_gpu: Some("request 17: 40 pages arrived in cuda memory"),
    },
    Example {
        name: "cudarc",
        on_host: None,
        on_gpu: Some("1048576 weights arrived in cuda memory"),
    },
    Example {
        name: "jacobi",
        on_host: Some("200 steps by a job of 1 equal those of one process"),
        on_gpu: None,
    },
    Example {
        name: "peer_store",
        on_host: None,
        on_gpu: Some("in a job of 1, each rank read the 1048576 words that a kernel stored"),
    },
];

/// Runs each example with host memory alone, on the simulated driver, or both.
pub fn run_all(tally: &mut Tally, stage: &Stage, artifacts: &[Artifact]) -> Result<()> {
    for example in EXAMPLES {
        let program = product(artifacts, example.name)?;
        let mut on_host = stage.on_loopback(command(program));
        on_host.env("UCX_MODULES", "^*");
        let on_gpu = stage.with_simulated_driver(command(program))?;
        let runs =
            [("", on_host, example.on_host), (" on the simulated driver", on_gpu, example.on_gpu)];
        for (place, mut command, expected) in runs {
            let Some(expected) = expected else { continue };
            let name = format!("{GROUP}/{}{place}", example.name);
            println!("\n== {name}");
            tally.judged(&name, prints(&mut command, expected)?);
        }
    }
    Ok(())
}

/// The command that runs an example, and ends it with its second process if it hangs.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.arg("300").arg(program).stdin(Stdio::null()).stderr(Stdio::inherit());
    command
}

/// Whether the example succeeds and prints `expected`.
pub fn prints(command: &mut Command, expected: &str) -> Result<bool> {
    let output = command.output().context("cannot run timeout")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    print!("{printed}");
    let passed = output.status.success() && printed.trim_end() == expected;
    if !passed {
        println!("it ended with {}, and should succeed and print: {expected}", output.status);
    }
    Ok(passed)
}
