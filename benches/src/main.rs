//! Runs UCX's perftest and Ucxide's in turns, on the same work, and prints how they compare.

mod cases;
mod distance;
mod limits;
mod machine;
mod perftest;
mod plot;
mod rounds;
mod sweep;
mod table;
mod tuning;

use std::env;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use cases::Group;
use distance::Distance;
use machine::Machine;
use perftest::Perftest;

/// Compares Ucxide with UCX. Nothing else should be running.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    /// UCX's ucx_perftest. `cargo xtask bench` finds or installs one
    #[arg(long, value_name = "PATH", default_value = "ucx_perftest")]
    ucx: PathBuf,
    /// The ucxide program [default: the one beside this]
    #[arg(long, value_name = "PATH")]
    ucxide: Option<PathBuf>,
    /// Run the GPU lines instead of the host lines
    #[arg(long)]
    gpu: bool,
    /// Run the rc_verbs lines instead, between these two ports
    #[arg(long, value_name = "PORT,PORT", conflicts_with = "gpu")]
    rdma: Option<String>,
    /// The least number of runs of each program. A noisy line of the table gets up to five times more
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Do not look for UCX's best settings
    #[arg(long)]
    untuned: bool,
    /// Keep only the runs that had the two CPUs this far apart. Virtual ones move
    #[arg(long)]
    distance: Option<Distance>,
    /// In place of the table, measure every power of two up to 256 MiB, and draw that into this file
    #[arg(long, value_name = "SVG")]
    sweep: Option<PathBuf>,
    /// In a sweep, also force each protocol, to see how good Ucxide's choice is
    #[arg(long, requires = "sweep")]
    forced: bool,
    /// Run only the lines of these names, or with these in their names
    words: Vec<String>,
}

/// The two programs, and how they are run.
struct Bench {
    machine: Machine,
    ucx: Perftest,
    ours: Perftest,
    rounds: usize,
    tune: bool,
    distance: Option<Distance>,
}

impl Bench {
    /// The result of a `run` that counts.
    fn keep<T>(&self, run: impl Fn() -> Result<T>) -> Result<T> {
        match self.distance {
            Some(distance) => distance.keep(|| Distance::now(&self.machine), run),
            None => run(),
        }
    }
}

fn main() -> Result<()> {
    let Options { ucx, ucxide, gpu, rdma, rounds, untuned, distance, sweep, forced, words } =
        Options::parse();
    let (group, devices) = match rdma.as_deref() {
        Some(ports) => (
            Group::Rdma,
            ports.split_once(',').context("--rdma takes two ports, as in rxe0:1,rxe1:1")?,
        ),
        None => (if gpu { Group::Gpu } else { Group::Host }, ("lo", "lo")),
    };
    let perftest = |program, subcommand| Perftest {
        program,
        subcommand,
        devices: <[&str; 2]>::from(devices).map(String::from),
    };
    let beside = env::current_exe()?.with_file_name("ucxide");
    let bench = Bench {
        machine: Machine::find()?,
        ucx: perftest(ucx, None),
        ours: perftest(ucxide.unwrap_or(beside), Some("perftest")),
        rounds: rounds.into(),
        tune: !untuned,
        distance,
    };
    let version = bench.ucx.ucx_version().unwrap_or_else(|| "of unknown version".into());
    writeln!(stdout(), "{}; UCX {version}\n", bench.machine.describe())?;
    match sweep {
        None => table::print(&bench, &named(cases::lines(group), |case| &case.name, &words)?),
        Some(svg) => {
            let curves = named(sweep::curves(group), |curve| &curve.name, &words)?;
            sweep::print(&bench, &curves, forced, &svg)
        }
    }
}

/// The lines that one of `words` names or, failing that, is a part of. No words choose all.
fn named<T>(mut lines: Vec<T>, name: fn(&T) -> &String, words: &[String]) -> Result<Vec<T>> {
    let (whole, parts): (Vec<&String>, Vec<&String>) =
        words.iter().partition(|word| lines.iter().any(|line| name(line) == *word));
    let is_chosen =
        |name: &String| whole.contains(&name) || parts.iter().any(|it| name.contains(*it));
    lines.retain(|line| words.is_empty() || is_chosen(name(line)));
    ensure!(!lines.is_empty(), "no line has such a name");
    Ok(lines)
}
