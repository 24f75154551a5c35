//! Runs `ucxide perftest` as a server and a client on loopback.

use std::io::{BufRead as _, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const WATCHDOG: Duration = Duration::from_secs(180);

pub const HEADER: &str =
    "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr";

/// A running `ucxide perftest`, which is killed when dropped.
pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Process {
    /// Starts it with `transports` as `UCX_TLS`.
    pub fn start(transports: &str, flags: &str) -> Self {
        let program = std::env::var_os("UCXIDE_BIN");
        let mut child = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_ucxide").into()))
            .arg("perftest")
            .args(flags.split_whitespace())
            .envs([("UCX_TLS", transports), ("UCX_NET_DEVICES", "lo")])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Starts a server, and gives its port.
    pub fn serve(transports: &str) -> (Self, u16) {
        let mut server = Self::start(transports, "--bind 127.0.0.1 -p 0");
        let line = server.line();
        match line.strip_prefix("Waiting for connection on 127.0.0.1:") {
            Some(port) => (server, port.trim().parse().unwrap()),
            None => panic!("the server printed {line:?}: {:?}", server.end()),
        }
    }

    /// The next line of its output.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn end(mut self) -> Ended {
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            if start.elapsed() > WATCHDOG {
                self.child.kill().unwrap();
                panic!("perftest hangs after printing {:?}", text(&mut self.output));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ended {
            code: self.child.wait().unwrap().code(),
            output: text(&mut self.output),
            errors: text(self.child.stderr.take().unwrap()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn text(mut pipe: impl Read) -> String {
    let mut text = String::new();
    pipe.read_to_string(&mut text).unwrap();
    text
}

/// Runs a client with `flags` against a server with none, and gives what the client printed.
pub fn run(transports: &str, flags: &str) -> String {
    let (server, port) = Process::serve(transports);
    let client = Process::start(transports, &format!("127.0.0.1 -p {port} {flags}")).end();
    assert!(client.code == Some(0), "{flags} over {transports}: {}", client.errors);
    let server = server.end();
    assert!(server.code == Some(0), "{flags} over {transports}: {}", server.errors);
    client.output
}

/// The figures that `-f -v` printed.
pub fn figures(output: &str) -> Vec<f64> {
    let [HEADER, row] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    let figures: Vec<f64> = row.split(',').map(|field| field.parse().unwrap()).collect();
    assert!(figures.len() == 8 && figures.iter().all(|figure| figure.is_finite()), "{row}");
    figures
}

/// Runs a few iterations, and checks that they were reported.
pub fn run_briefly(transports: &str, flags: &str) {
    assert_eq!(figures(&run(transports, &format!("-n 40 -w 3 -f -v {flags}")))[0], 40.0, "{flags}");
}
