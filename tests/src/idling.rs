//! Telling a process that sleeps from one that spins.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::machine;

/// How long one measurement lasts.
pub fn window() -> Duration {
    machine::time(Duration::from_millis(300))
}

/// The CPU time of this process, less that of simulated NICs, whose work a card would do.
fn cpu_time() -> Duration {
    let of_nic = |thread: fs::DirEntry| {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        read("comm").filter(|name| name.trim() == "sim-verbs")?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    let nics = fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(of_nic).sum();
    let whole: Duration = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap();
    whole.saturating_sub(Duration::from_nanos(nics))
}

/// Repeats `wait`, which lasts a [`window`], until the process takes under `most` of a core during
/// it, and gives that share. Work that is left from before may spoil some windows; spinning spoils all.
#[track_caller]
pub fn come_to_rest(most: f64, mut wait: impl FnMut()) -> f64 {
    let mut shares = Vec::new();
    for _ in 0..30 {
        let (before, start) = (cpu_time(), Instant::now());
        wait();
        let share = cpu_time().saturating_sub(before).div_duration_f64(start.elapsed());
        if share < most {
            return share;
        }
        shares.push(share);
    }
    panic!("it never came to rest, and took these shares of a core: {shares:.3?}");
}

/// As [`come_to_rest`], while another thread is in `wait`, which only `wake` ends.
#[track_caller]
pub fn rest_during(most: f64, wait: impl FnOnce() + Send, wake: impl FnOnce()) -> f64 {
    thread::scope(|scope| {
        let waiter = scope.spawn(wait);
        let share = come_to_rest(most, || thread::sleep(window()));
        assert!(!waiter.is_finished(), "the wait ended before it was woken");
        wake();
        share
    })
}
