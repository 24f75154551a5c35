//! The host lines' program: the same logic on UCP's C API and on Ucxide's public API.
//!
//! A perftest sends one unchanged buffer, which flatters a copy that stays in one core's cache. Here
//! the sender writes every message, and the receiver reads and checks it. The command line is the
//! part of `ucx_perftest`'s that the comparison uses.

mod contents;
mod control;
mod instructions;
mod library;
mod ours;
mod theirs;
mod ucp;
mod workloads;

use std::ffi::OsString;
use std::fs;
use std::io::{Write, stdout};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Parser, ValueEnum};
use ucxide::Buffer;

use self::control::Control;
use self::library::Library;
use self::ours::Ucxide;
use self::theirs::Ucx;
use self::ucp::Ucp;
use self::workloads::Side;
use crate::machine;

/// What starts each line of results: the cost of a message, and its size.
pub const RESULT: &str = "cost,";

#[derive(Args)]
pub struct Options {
    /// Run on this libucp.so.0, and not on Ucxide
    #[arg(long, value_name = "PATH")]
    libucp: Option<PathBuf>,
    /// The CPU to run on
    #[arg(short)]
    cpu: Option<usize>,
    /// The port on loopback at which the two sides meet
    #[arg(short, default_value_t = 13337)]
    port: u16,
    /// A file with a name and the flags of a test on each line. All use the first's kind of buffer
    #[arg(short)]
    batch: PathBuf,
    /// Play both sides of the test at this line, for callgrind
    #[arg(long)]
    counted: Option<usize>,
    /// For the client, the server's address
    server: Option<IpAddr>,
}

#[derive(Parser)]
struct Test {
    #[arg(short = 't')]
    workload: Workload,
    #[arg(short, value_parser = ["host"])]
    memory: Option<String>,
    #[arg(short)]
    size: usize,
    #[arg(short = 'n')]
    count: usize,
    #[arg(short)]
    warm_up: usize,
    /// Use buffers from the heap, and not the library's own
    #[arg(long, value_parser = ["heap"])]
    alloc: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Workload {
    TagLat,
    TagP99,
    AmLat,
    TagBw,
    Window,
    Put,
    Get,
    Overlap,
    OverlapTwo,
    Beside,
    SendInstructions,
    RecvInstructions,
    PutInstructions,
}

pub fn run(options: &Options) -> Result<()> {
    options.cpu.map(machine::pin).transpose()?;
    let batch = fs::read_to_string(&options.batch)?;
    let tests = batch.lines().map(|line| Test::try_parse_from(line.split_whitespace()));
    let tests: Vec<Test> = tests.collect::<Result<_, _>>()?;
    let on_heap = tests.first().context("the batch has no test")?.alloc.is_some();
    match options.libucp.as_deref().map(Ucp::load).transpose()? {
        Some(ucp) => run_on(|| Ucx::new(ucp, on_heap), options, &tests),
        None if on_heap => run_on(Ucxide::<Vec<u8>>::new, options, &tests),
        None => run_on(Ucxide::<Buffer>::new, options, &tests),
    }
}

fn run_on<L: Library>(
    open: impl Fn() -> Result<L>,
    options: &Options,
    tests: &[Test],
) -> Result<()> {
    if let Some(line) = options.counted {
        let test = tests.get(line).context("no such line")?;
        return instructions::play(
            open()?,
            open()?,
            test.size,
            matches!(test.workload, Workload::PutInstructions),
        );
    }
    let (control, mut library) = (Control::open(options.server, options.port)?, open()?);
    control.tell(&library.address()?)?;
    library.connect(&control.hear(&library)?)?;
    let is_client = options.server.is_some();
    for (line, &Test { workload, size, count, warm_up, .. }) in tests.iter().enumerate() {
        let side = Side { library: &library, control: &control, is_client, size, count, warm_up };
        let counted = |function| match is_client {
            true => instructions::count(function, &options.for_counting(line)),
            false => Ok(0.0),
        };
        let cost = match workload {
            Workload::TagLat => side.latency(),
            Workload::TagP99 => side.tail_latency(),
            Workload::AmLat => side.active_latency(),
            Workload::TagBw => side.stream(),
            Workload::Window => side.window(),
            Workload::Put => side.one_sided(true),
            Workload::Get => side.one_sided(false),
            Workload::Overlap => side.overlap(1),
            Workload::OverlapTwo => side.overlap(2),
            Workload::Beside => side.beside(),
            Workload::SendInstructions => counted(instructions::SENDING),
            Workload::RecvInstructions => counted(instructions::RECEIVING),
            Workload::PutInstructions => counted(instructions::PUTTING),
        }?;
        control.meet(&library)?;
        writeln!(stdout(), "{RESULT}{cost},{size}")?;
    }
    // The other side may go at any moment, and closing would wait for it.
    std::mem::forget(library);
    Ok(())
}

impl Options {
    /// The arguments that play the test at `line` in one process.
    fn for_counting(&self, line: usize) -> Vec<OsString> {
        let library = self.libucp.iter().flat_map(|path| ["--libucp".into(), path.into()]);
        let own = ["traffic".into(), format!("--counted={line}").into(), "-b".into()];
        own.into_iter().chain([self.batch.clone().into()]).chain(library).collect()
    }
}
