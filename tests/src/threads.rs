//! This process's threads, and the signals that they block.

use std::collections::BTreeMap;
use std::fs;

use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP, c_int};

use crate::Rank;

/// The threads that are running, by id, with their names.
pub fn all() -> BTreeMap<String, String> {
    let named = |task: fs::DirEntry| {
        let name = fs::read_to_string(task.path().join("comm")).ok()?;
        Some((task.file_name().into_string().ok()?, name.trim().to_owned()))
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(named).collect()
}

/// The signals that the calling thread blocks.
pub fn own_mask() -> Vec<c_int> {
    mask("/proc/thread-self").unwrap()
}

/// Waits for a thread called `name`, and checks that all of that name block every signal but those
/// of their own faults.
#[track_caller]
pub fn assert_signals_blocked(rank: &Rank, name: &str) {
    let deliverable = [SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP];
    let expected: Vec<_> = signals().filter(|signal| !deliverable.contains(signal)).collect();
    // A thread takes its name once it runs, and by then it has its mask.
    rank.until(|| all().values().any(|found| found == name));
    for (id, _) in all().iter().filter(|(_, found)| *found == name) {
        if let Some(blocked) = mask(&format!("/proc/self/task/{id}")) {
            assert_eq!(blocked, expected, "the signals that {name} blocks");
        }
    }
}

/// Every signal but those that the C library keeps for itself.
fn signals() -> impl Iterator<Item = c_int> {
    (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// `None` if the thread has ended.
fn mask(task: &str) -> Option<Vec<c_int>> {
    let status = fs::read_to_string(format!("{task}/status")).ok()?;
    // The kernel shows no masks for a thread that is ending, and counts no threads beside it.
    if status.lines().any(|line| line == "Threads:\t0") {
        return None;
    }
    let bits = status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?;
    let bits = u64::from_str_radix(bits.trim(), 16).unwrap();
    Some(signals().filter(|signal| bits >> (signal - 1) & 1 == 1).collect())
}
