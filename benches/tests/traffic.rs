//! Each workload of the host lines runs to its end on Ucxide, with every message checked.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};

const TESTS: [(&str, usize); 11] = [
    ("tag_lat", 1),
    ("tag_p99", 8),
    ("am_lat", 8),
    ("tag_bw", 8),
    ("tag_bw", 300_000),
    ("window", 100),
    ("put", 70_000),
    ("get", 70_000),
    ("overlap", 300_000),
    ("overlap_two", 8),
    ("beside", 1 << 20),
];

#[test]
fn every_workload_gives_a_time_with_either_kind_of_buffer() {
    for (transports, buffers) in [("sm", ""), ("tcp", "--alloc heap")] {
        let batch = tempfile::NamedTempFile::new().unwrap();
        let line = |(test, size)| format!("test -t {test} -s {size} -n 3 -w 1 {buffers}\n");
        fs::write(&batch, TESTS.map(line).concat()).unwrap();
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let side = || {
            let mut command = Command::new(env!("CARGO_BIN_EXE_compare"));
            command.env("UCX_TLS", transports).env("UCX_NET_DEVICES", "lo");
            command.args(["traffic", "-p", &free.port().to_string(), "-b"]).arg(batch.path());
            command
        };
        let (mut server, start) = (side().spawn().unwrap(), Instant::now());
        let client = loop {
            let client = side().arg("127.0.0.1").output().unwrap();
            let is_early = String::from_utf8_lossy(&client.stderr).contains("refused");
            if !is_early || start.elapsed() > Duration::from_secs(60) {
                break client;
            }
        };
        if !client.status.success() {
            server.kill().unwrap();
        }
        assert!(server.wait().unwrap().success(), "{}", client.stderr.escape_ascii());

        let output = String::from_utf8(client.stdout).unwrap();
        let times = output.lines().map(|line| line.split(',').nth(1).unwrap().parse().unwrap());
        assert_eq!(times.filter(|&time: &f64| time > 0.0).count(), TESTS.len(), "{output}");
    }
}
