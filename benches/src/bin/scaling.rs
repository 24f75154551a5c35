//! What a job costs as it grows: `scaling [RANKS]...`, over the transports that `UCX_TLS` allows.
//!
//! It starts each job's ranks on this host, as copies of itself.

use std::io::{Read, Write, stdin, stdout};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context as _, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use ucxide::job::{Group, Heap};
use ucxide::{Address, Context, Endpoint, Memory};
use ucxide_benches::Spread;

const JOBS: usize = 3;
/// Longer than a connection takes to give its buffers back.
const IDLE: Duration = Duration::from_secs(3);

/// One job's figures, in this order. Memory is in KiB, and is the median rank's.
const COLUMNS: [&str; 9] = [
    "Set-up, ms",
    "Connecting all, ms",
    "Barrier, us",
    "Ping-pong, us",
    "Over a lone pair's",
    "Descriptors",
    "Fresh, KiB",
    "Busy, KiB",
    "Idle again, KiB",
];
/// The columns from here on grow with each peer.
const PER_PEER: usize = 5;

fn main() -> Result<()> {
    if env::var_os("UCX_JOB_RANK").is_some() {
        return rank();
    }
    let sizes = env::args().skip(1).map(|size| size.parse().ok().filter(|&size| size > 1));
    let sizes: Vec<usize> =
        sizes.collect::<Option<_>>().context("usage: scaling [RANKS, from 2]...")?;
    let mut output = stdout();
    writeln!(
        output,
        "Descriptors and memory are a rank's, with the cost of each peer more in brackets.\n"
    )?;
    writeln!(output, "| Ranks | {} |\n|--:|{}", COLUMNS.join(" | "), "--:|".repeat(COLUMNS.len()))?;
    let mut before = (1, job(1)?);
    for size in if sizes.is_empty() { vec![2, 8, 64] } else { sizes } {
        let figures = medians(&(0..JOBS).map(|_| job(size)).collect::<Result<Vec<_>>>()?);
        let cell = |(column, figure): (usize, &f64)| match column {
            3 | 4 => format!("{figure:.2}"),
            ..PER_PEER => format!("{figure:.0}"),
            _ => {
                let each = (figure - before.1[column]) / (size as f64 - before.0 as f64);
                format!("{figure:.0} ({each:.1})")
            }
        };
        let cells: Vec<_> = figures.iter().enumerate().map(cell).collect();
        writeln!(output, "| {size} | {} |", cells.join(" | "))?;
        before = (size, figures);
    }
    Ok(())
}

fn medians(rows: &[Vec<f64>]) -> Vec<f64> {
    (0..COLUMNS.len())
        .map(|column| Spread::of(rows.iter().map(|row| row[column])).median())
        .collect()
}

fn job(size: usize) -> Result<Vec<f64>> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe()?);
        command.env("UCX_JOB_RANK", rank.to_string()).env("UCX_JOB_SIZE", size.to_string());
        command.env("UCX_JOB_ADDRESS", &address).env("UCX_NET_DEVICES", "lo");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    };
    let mut ranks = (0..size).map(start).collect::<Result<Vec<_>, _>>()?;
    // All start together, once all are loaded.
    for rank in &mut ranks {
        rank.stdout.as_mut().context("no pipe")?.read_exact(&mut [0])?;
    }
    ranks.iter_mut().for_each(|rank| drop(rank.stdin.take()));
    let mut rows = Vec::new();
    for rank in ranks {
        let output = rank.wait_with_output()?;
        ensure!(output.status.success(), "a rank ended with {}", output.status);
        let words = str::from_utf8(&output.stdout)?.split_whitespace();
        rows.push(words.map(str::parse).collect::<Result<Vec<f64>, _>>()?);
    }
    let mut figures = medians(&rows);
    figures[0] = rows.iter().map(|row| row[0]).fold(0.0, f64::max);
    figures[3..PER_PEER].copy_from_slice(&rows[0][3..PER_PEER]);
    Ok(figures)
}

fn rank() -> Result<()> {
    writeln!(stdout())?;
    stdin().read_to_end(&mut Vec::new())?;

    let start = Instant::now();
    let context = Context::new()?;
    let group = Group::join(&context)?;
    let heap = Heap::new(&group, Memory::HOST, 1 << 20)?;
    let set_up = start.elapsed().as_secs_f64() * 1e3;

    const BARRIERS: u32 = 200;
    group.barrier()?;
    let start = Instant::now();
    (0..BARRIERS).try_for_each(|_| group.barrier())?;
    let barrier = (start.elapsed() / BARRIERS).as_secs_f64() * 1e6;

    let start = Instant::now();
    heap.bases()?;
    group.barrier()?;
    let connecting = start.elapsed().as_secs_f64() * 1e3;
    let (descriptors, fresh) = (fs::read_dir("/proc/self/fd")?.count(), resident()?);

    group.barrier()?;
    let busy = traffic(&group)?;
    thread::sleep(IDLE);
    let idle = resident()?;

    let [time, ratio] = ping_pong(&context, &group)?;
    group.barrier()?;
    Ok(writeln!(
        stdout(),
        "{set_up} {connecting} {barrier} {time} {ratio} {descriptors} {fresh} {busy} {idle}"
    )?)
}

/// Sends each peer enough long and short messages to fill a connection's buffers. Gives the most
/// memory that was seen.
fn traffic(group: &Group) -> Result<f64> {
    let (rank, size, mut most) = (group.rank(), group.size(), resident()?);
    let (message, mut room) = (vec![1; 4096], vec![0; 4096]);
    let lengths = || [4096; 64].into_iter().chain([8; 256]);
    for step in 1..size {
        let (to, from) =
            (group.endpoint((rank + step) % size)?, group.endpoint((rank + size - step) % size)?);
        lengths().try_for_each(|length| to.send(1, &message[..length]))?;
        lengths().try_for_each(|_| from.recv(1, &mut room).map(drop))?;
        group.barrier()?;
        most = most.max(resident()?);
    }
    Ok(most)
}

/// The one-way time of 8 bytes between ranks 0 and 1, and its ratio to that between two workers of
/// theirs with no other peers. The other ranks go on to wait in a barrier.
fn ping_pong(context: &Context, group: &Group) -> Result<[f64; 2]> {
    const TURNS: usize = 41;
    const TRIPS: u32 = 10_000;
    let (rank, lone) = (group.rank(), context.worker()?);
    let addresses = group.allgather(&lone.address().to_bytes())?;
    if rank > 1 || group.size() == 1 {
        return Ok([0.0; 2]);
    }
    let allowed = sched_getaffinity(None)?;
    let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).nth(rank);
    let mut cores = CpuSet::new();
    cores.set(core.context("the ping-pong needs two cores")?);
    sched_setaffinity(None, &cores)?;

    let time = |peer: &Endpoint| -> Result<f64> {
        let (start, mut word) = (Instant::now(), [0; 8]);
        for trip in 0..2 * TRIPS {
            if trip as usize % 2 == rank {
                peer.send(2, &word)?
            } else {
                peer.recv(2, &mut word).map(drop)?
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(2 * TRIPS))
    };
    let (crowded, alone) =
        (group.endpoint(1 - rank)?, lone.connect(&Address::from_bytes(&addresses[1 - rank])?)?);
    let (mut times, mut ratios) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        let (crowded, alone) = (time(crowded)?, time(&alone)?);
        times.push(crowded);
        ratios.push(crowded / alone);
    }
    Ok([times, ratios].map(|figures| Spread::of(figures).median()))
}

/// The resident KiB of this process, without those of its program files. Pages that it shares with
/// a peer count in full on both sides.
fn resident() -> Result<f64> {
    ucxide_benches::resident(&["RssAnon", "RssShmem"])
}
