//! A job of 64 ranks.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ucxide::Memory;
use ucxide::job::{Group, Heap};
use ucxide_tests::pattern;

use crate::fixture::{LAUNCHED, Port, launched};

const RANKS: usize = 64;

#[test]
fn sixty_four_ranks_complete_an_all_to_all_and_then_cost_little() {
    if let Some((_, group)) = launched() {
        idle_peers_cost_little(group);
        return all_to_all(group);
    }
    let (port, test) = (Port::reserve(), thread::current().name().unwrap().to_owned());
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&test, "--exact", "--nocapture"]).stdout(Stdio::null());
        command.env(LAUNCHED, "environment").env("UCX_TLS", "self,sm");
        command.env("UCX_JOB_ADDRESS", &port.address).env("UCX_JOB_TIMEOUT", "3m");
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", RANKS.to_string()).spawn().unwrap()
    };
    let ranks: Vec<_> = (0..RANKS).map(start).collect();
    let ends: Vec<_> = ranks.into_iter().map(|mut rank| rank.wait().unwrap()).collect();
    assert!(ends.iter().all(|end| end.success()), "{ends:?}");
}

fn all_to_all(group: &Group) {
    const PART: usize = 20_000;
    let (rank, heap) = (group.rank(), Heap::new(group, Memory::HOST, RANKS * PART).unwrap());
    let array = heap.allocate::<u8>(RANKS * PART).unwrap();
    let seed = |from, to| (from * RANKS + to) as u64;
    for peer in (0..RANKS).map(|step| (rank + step) % RANKS) {
        group.put(&pattern::bytes(seed(rank, peer), PART), array.at(rank * PART), peer).unwrap();
    }
    group.barrier().unwrap();
    for (peer, part) in array.to_vec().unwrap().chunks(PART).enumerate() {
        pattern::check(seed(peer, rank), part);
    }
}

/// The last rank starts with one connection, and swaps a burst of messages with every other.
fn idle_peers_cost_little(group: &Group) {
    const BURST: usize = 64;
    let last = RANKS - 1;
    let (message, mut room) = (pattern::bytes(1, 4096), vec![0; 4096]);
    let mut burst = |peer: usize| {
        let endpoint = group.endpoint(peer).unwrap();
        (0..BURST).for_each(|_| endpoint.send(1, &message).unwrap());
        for _ in 0..BURST {
            endpoint.recv(1, &mut room).unwrap();
            pattern::check(1, &room);
        }
    };
    if group.rank() == last {
        let (before, sockets) = (resident(), descriptors());
        assert!(sockets < 40, "{sockets} descriptors before any peer was used");
        for peer in 0..last {
            group.endpoint(peer).unwrap().send(2, b"").unwrap();
            burst(peer);
        }
        assert!(descriptors() - sockets <= RANKS + 4);
        let deadline = Instant::now() + Duration::from_secs(60);
        while resident().saturating_sub(before) > 62 * (64 << 10) {
            assert!(Instant::now() < deadline, "{} bytes a peer", (resident() - before) / 62);
            thread::sleep(Duration::from_millis(100));
        }
    } else {
        let mut call = group.worker().start_recv(2, Vec::new());
        assert!(call.wait_for(Duration::from_secs(120)));
        burst(last);
    }
    group.barrier().unwrap();
    // A ring works as before once its pages have gone.
    if [0, last].contains(&group.rank()) {
        burst(last - group.rank());
    }
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// The resident bytes of this process, private and shared, without those of its program files.
fn resident() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    (kibibytes("RssAnon:") + kibibytes("RssShmem:")) << 10
}
