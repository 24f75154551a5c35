//! The command line.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use rustix::thread::CpuSet;

use super::parameters::Parameters;

/// The flags of `ucx_perftest`'s UCP tests, and a few of our own.
#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// The server to connect to. Without it, be the server
    pub(super) host: Option<String>,

    /// The server's TCP port. A server takes 0 to mean any, and prints which
    #[arg(short = 'p', default_value_t = 13337)]
    pub(super) port: u16,

    /// Reach the server, or listen, by IPv6
    #[arg(short = '6')]
    pub(super) ipv6: bool,

    /// Listen only on this address
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<IpAddr>,

    /// Send to this process itself, with no server
    #[arg(short = 'l', conflicts_with = "host")]
    pub(super) loopback: bool,

    /// Run on these CPUs; with -T, each thread on one of them
    #[arg(short = 'c', value_name = "CPUS", value_delimiter = ',', action = clap::ArgAction::Set, value_parser = cpu)]
    pub(super) cpus: Vec<usize>,

    /// Run a test for each line of this file: a name, then flags. Several files run every combination
    #[arg(short = 'b', value_name = "FILE")]
    pub(super) batch_files: Vec<PathBuf>,

    /// Print only the final figures, not a row each second
    #[arg(short = 'f')]
    pub(super) final_only: bool,

    /// Print CSV
    #[arg(short = 'v')]
    pub(super) csv: bool,

    /// The percentile of latency to print. Bandwidth tests sample it over runs of up to 256 messages
    #[arg(short = 'R', value_name = "RANK", default_value_t = 50.0, value_parser = rank)]
    pub(super) rank: f64,

    #[command(flatten, next_help_heading = "The test")]
    pub(super) parameters: Parameters,
}

impl Options {
    pub(super) fn listening_address(&self) -> SocketAddr {
        let all: IpAddr =
            if self.ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        SocketAddr::new(self.bind.unwrap_or(all), self.port)
    }
}

fn cpu(text: &str) -> Result<usize, String> {
    let cpu = text.parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
    cpu.ok_or_else(|| format!("expected the number of a CPU, below {}", CpuSet::MAX_CPU))
}

fn rank(text: &str) -> Result<f64, &'static str> {
    let rank = text.parse().ok().filter(|rank| (0.0..=100.0).contains(rank));
    rank.ok_or("expected a percentile from 0 to 100")
}
