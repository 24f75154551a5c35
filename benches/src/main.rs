//! Runs UCX and Ucxide in turns, on the same work, and prints how they compare.

mod cases;
mod distance;
mod limits;
mod machine;
mod perftest;
mod plot;
mod rounds;
mod sweep;
mod table;
mod traffic;
mod tuning;

use std::env;
use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use cases::Group;
use distance::Distance;
use machine::Machine;
use perftest::{LIBUCP, Perftest};

/// Compares Ucxide with UCX. Nothing else should be running.
#[derive(Parser)]
#[command(args_override_self = true, args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    part: Option<Part>,
    /// UCX's ucx_perftest, in a folder beside its libraries. `cargo xtask bench` finds or installs one
    #[arg(long, value_name = "PATH", default_value = "ucx_perftest")]
    ucx: PathBuf,
    /// The ucxide program, for the GPU and RDMA lines [default: the one beside this]
    #[arg(long, value_name = "PATH")]
    ucxide: Option<PathBuf>,
    /// Run the GPU lines instead of the host lines
    #[arg(long)]
    gpu: bool,
    /// Run the rc_verbs lines instead, between these two ports
    #[arg(long, value_name = "PORT,PORT", conflicts_with = "gpu")]
    rdma: Option<String>,
    /// Over rc_verbs, count the instructions of an operation in place of timing it
    #[arg(long, requires = "rdma")]
    instructions: bool,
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

#[derive(Subcommand)]
enum Part {
    /// Be one side of a host line. The comparison starts these itself
    #[command(hide = true)]
    Traffic(traffic::Options),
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
    let Options {
        part,
        ucx,
        ucxide,
        gpu,
        rdma,
        instructions,
        rounds,
        untuned,
        distance,
        sweep,
        forced,
        words,
    } = Options::parse();
    if let Some(Part::Traffic(options)) = part {
        return traffic::run(&options);
    }
    let (group, devices) = match rdma.as_deref() {
        Some(ports) => (
            if instructions { Group::RdmaInstructions } else { Group::Rdma },
            ports.split_once(',').context("--rdma takes two ports, as in rxe0:1,rxe1:1")?,
        ),
        None => (if gpu { Group::Gpu } else { Group::Host }, ("lo", "lo")),
    };
    let (this, libraries) = (env::current_exe()?, ucx.with_file_name("../lib"));
    let is_traffic = matches!(group, Group::Host | Group::RdmaInstructions);
    let program = |program, subcommand: &[&OsStr], libraries| Perftest {
        program,
        subcommand: subcommand.iter().map(Into::into).collect(),
        format: if is_traffic { &[] } else { &["-f", "-v"] },
        libraries,
        devices: <[&str; 2]>::from(devices).map(String::from),
        // Callgrind is slow in an emulated guest.
        slowdown: if instructions { 6 } else { 1 },
    };
    let (ucx, ours) = if is_traffic {
        let libucp = libraries.join(LIBUCP);
        ensure!(
            libucp.exists(),
            "there is no {}: name a ucx_perftest with --ucx",
            libucp.display()
        );
        let on_ucx = ["traffic".as_ref(), "--libucp".as_ref(), libucp.as_os_str()];
        (program(this.clone(), &on_ucx, Some(libraries)), program(this, &on_ucx[..1], None))
    } else {
        let ucxide = ucxide.unwrap_or(this.with_file_name("ucxide"));
        (program(ucx, &[], Some(libraries)), program(ucxide, &["perftest".as_ref()], None))
    };
    let bench = Bench {
        machine: Machine::find()?,
        ucx,
        ours,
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
