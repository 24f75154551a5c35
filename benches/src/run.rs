//! One run of a perftest: a server and a client, pinned, on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::cases::Figure;

/// How long a server gets to start listening.
const START: Duration = Duration::from_secs(20);

/// A program that takes `ucx_perftest`'s command line.
pub struct Perftest {
    pub program: PathBuf,
    pub subcommand: Option<&'static str>,
    /// For the server and the client.
    pub cpus: [usize; 2],
}

/// Ends the server, should its client fail.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Perftest {
    pub fn measure(&self, transports: &str, flags: &str, figure: Figure) -> Result<f64> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let command = |cpu: usize| {
            let mut command = Command::new(&self.program);
            command.args(self.subcommand).args(["-p", &port.to_string(), "-c", &cpu.to_string()]);
            for (name, _) in
                std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UCX_"))
            {
                command.env_remove(name);
            }
            command.env("UCX_TLS", transports).env("UCX_NET_DEVICES", "lo").stdin(Stdio::null());
            command
        };
        let server = command(self.cpus[0]).stdout(Stdio::null()).spawn();
        let mut server =
            Server(server.with_context(|| format!("cannot start {}", self.program.display()))?);

        let start = Instant::now();
        loop {
            std::thread::sleep(Duration::from_millis(30));
            let client = command(self.cpus[1])
                .arg("127.0.0.1")
                .args(flags.split(' '))
                .args(["-f", "-v"])
                .output()?;
            let text = [client.stdout, client.stderr]
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                .concat();
            if let Some(value) = read(&text, figure).filter(|_| client.status.success()) {
                return Ok(value);
            }
            if !text.contains("refused")
                || start.elapsed() > START
                || server.0.try_wait()?.is_some()
            {
                bail!("{} {flags} failed:\n{text}", self.program.display());
            }
        }
    }
}

/// Reads the overall figure from the row that `-f -v` prints.
fn read(output: &str, figure: Figure) -> Option<f64> {
    let numbers = |line: &str| {
        line.split(',').map(|field| field.trim().parse().ok()).collect::<Option<Vec<f64>>>()
    };
    let [_, _, _, latency, _, bandwidth, _, rate] = output.lines().rev().find_map(numbers)?[..]
    else {
        return None;
    };
    Some(match figure {
        Figure::Latency => latency,
        Figure::Bandwidth => bandwidth,
        Figure::Rate => rate / 1e6,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overall_columns_are_read_from_among_other_lines() {
        let output =
            "iterations,50.0_percentile_lat\n100,1.0,2.0,3.0,4.0,5.0,6000000,7000000\na warning\n";
        let figures =
            [Figure::Latency, Figure::Bandwidth, Figure::Rate].map(|figure| read(output, figure));
        assert_eq!(figures, [Some(3.0), Some(5.0), Some(7.0)]);
        assert_eq!(read("connect() failed", Figure::Rate), None);
    }
}
