//! One run of a perftest: a server and a client, pinned, on one host.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::cases::{Figure, MIB};
use crate::{traffic, tuning};

const POLL: Duration = Duration::from_millis(40);
/// What a server gets to start listening, and what each test gets. Some settings make UCX hang.
const PATIENCE: Duration = Duration::from_secs(20);
pub const LIBUCP: &str = "libucp.so.0";
const COPY_THREAD: &str = "ucxide-copy";

/// A program that takes `ucx_perftest`'s command line.
pub struct Perftest {
    pub program: PathBuf,
    /// What comes before that command line.
    pub subcommand: Vec<OsString>,
    /// For the client, what has it print rows that [`read`] knows.
    pub format: &'static [&'static str],
    /// The folder of the UCX libraries that it runs on, if it does.
    pub libraries: Option<PathBuf>,
    /// The values of `UCX_NET_DEVICES` for the server and the client.
    pub devices: [String; 2],
    /// How many times the usual limit a test may take.
    pub slowdown: usize,
}

/// Tests that one pair of processes runs in a row.
pub struct Batch<'a> {
    pub transports: &'a str,
    pub settings: &'a str,
    /// The values of `-c` for the server and the client.
    pub cpus: [String; 2],
    /// Each test's flags.
    pub tests: &'a [String],
    pub figure: Figure,
}

pub struct Outcome {
    pub figures: Vec<f64>,
    /// The most that the two processes were seen to have.
    pub copy_threads: usize,
}

/// A process that ends with this value.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    fn copy_threads(&self) -> usize {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).into_iter().flatten();
        let names = threads.flatten().flat_map(|task| fs::read_to_string(task.path().join("comm")));
        names.filter(|name| name.trim() == COPY_THREAD).count()
    }
}

impl Perftest {
    pub fn run(&self, batch: &Batch<'_>) -> Result<Outcome> {
        let folder = tempfile::tempdir()?;
        let (tests, log) = (folder.path().join("tests"), folder.path().join("log"));
        let lines: Vec<String> =
            batch.tests.iter().map(|flags| format!("test {flags}\n")).collect();
        fs::write(&tests, lines.concat())?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let start = |side: usize, arguments: &[&str], output: File| -> Result<Process> {
            let mut command = self.command(batch, side);
            command.args(["-p", &port.to_string(), "-b"]).arg(&tests).args(arguments);
            let child = command.stdout(output.try_clone()?).stderr(output).spawn();
            child.map(Process).with_context(|| format!("cannot start {}", self.program.display()))
        };

        let (mut server, began) = (start(0, &[], File::create("/dev/null")?)?, Instant::now());
        loop {
            thread::sleep(POLL);
            let client = start(1, &[&["127.0.0.1"], self.format].concat(), File::create(&log)?)?;
            let (status, copy_threads) = watch(client, &server, batch.tests.len() * self.slowdown)?;
            let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
            let figures = read(&text, batch.figure);
            if status.success() && figures.len() == batch.tests.len() {
                return Ok(Outcome { figures, copy_threads });
            }
            let early = text.contains("refused") && server.0.try_wait()?.is_none();
            if !early || began.elapsed() > PATIENCE {
                let test = batch.tests.get(figures.len()).map_or("", String::as_str);
                bail!("{} {test} failed ({status}):\n{text}", self.program.display());
            }
        }
    }

    /// The version of the UCX libraries that this runs on, by the `ucx_info` beside it.
    pub fn ucx_version(&self) -> Option<String> {
        let program = self.libraries.as_ref()?.join("../bin/ucx_info");
        let output = self.sibling(&program).arg("-v").output().ok()?;
        let text = String::from_utf8_lossy(&output.stdout);
        Some(text.lines().next()?.rsplit(' ').next()?.to_owned())
    }

    /// Puts this UCX's own libraries first. Those of a wheel are not found otherwise, and an older UCX
    /// of the system would silently stand in.
    fn sibling(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if let Some(libraries) = self.libraries.as_ref().filter(|it| it.join(LIBUCP).exists()) {
            let mut path = libraries.clone().into_os_string();
            path.extend(
                env::var_os("LD_LIBRARY_PATH").into_iter().flat_map(|rest| [":".into(), rest]),
            );
            command.env("LD_LIBRARY_PATH", path);
        }
        command
    }

    fn command(&self, batch: &Batch<'_>, side: usize) -> Command {
        let mut command = self.sibling(&self.program);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"UCX_") {
                command.env_remove(name);
            }
        }
        command.env("UCX_TLS", batch.transports).env("UCX_NET_DEVICES", &self.devices[side]);
        command.envs(tuning::variables(batch.settings)).stdin(Stdio::null());
        command.args(&self.subcommand).args(["-c", &batch.cpus[side]]);
        command
    }
}

/// Waits for the client's end, and counts copy threads meanwhile.
fn watch(mut client: Process, server: &Process, tests: usize) -> Result<(ExitStatus, usize)> {
    let (start, patience, mut most) = (Instant::now(), PATIENCE * tests as u32, 0);
    loop {
        thread::sleep(POLL);
        if let Some(status) = client.0.try_wait()? {
            return Ok((status, most));
        }
        ensure!(start.elapsed() < patience, "a run has not ended within {patience:?}");
        most = most.max(client.copy_threads() + server.copy_threads());
    }
}

/// Reads the figure of each row: the overall one of those that `-f -v` prints, or that of `traffic`.
fn read(output: &str, figure: Figure) -> Vec<f64> {
    let row = |line: &str| {
        let fields = line.strip_prefix("test,").or(line.strip_prefix(traffic::RESULT))?;
        let fields: Option<Vec<f64>> = fields.split(',').map(|it| it.trim().parse().ok()).collect();
        let (cost, bandwidth, rate) = match fields?[..] {
            [_, _, _, latency, _, bandwidth, _, rate] => (latency, bandwidth, rate / 1e6),
            [cost, size] => (cost, size / MIB as f64 * 1e6 / cost, cost.recip()),
            _ => return None,
        };
        Some(match figure {
            Figure::Latency | Figure::Instructions => cost,
            Figure::Bandwidth => bandwidth,
            Figure::Rate => rate,
        })
    };
    output.lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overall_columns_are_read_from_among_other_lines() {
        let output = "tests,iterations\ntest, 100,1.0,2.0,3.0,4.0,5.0,6000000,7000000\na warning\n";
        let figures =
            [Figure::Latency, Figure::Bandwidth, Figure::Rate].map(|figure| read(output, figure));
        assert_eq!(figures, [[3.0], [5.0], [7.0]]);
        assert_eq!(read("connect() failed", Figure::Rate), []);
        let figures = [Figure::Latency, Figure::Bandwidth, Figure::Rate];
        assert_eq!(figures.map(|it| read("cost,4,1048576", it)), [[4.0], [250_000.0], [0.25]]);
    }
}
