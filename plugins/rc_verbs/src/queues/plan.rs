//! Cuts an access into shares for its rails, and those into work requests.

use ibverbs_sys::ibv_sge;
use smallvec::SmallVec;
use uct::{Direction, Piece, RemoteAtomic};

use crate::verbs::Limits;

/// A rail is worth a share of this many bytes.
const LEAST_SHARE: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Write,
    /// A write from host memory, which the CPU may copy into the request.
    WriteFromHost,
    Read,
    Atomic(RemoteAtomic),
    /// Reads a byte that the peer keeps for this in host memory. A NIC acknowledges a write that is
    /// still on its bus, but a PCIe read cannot pass the writes before it. So when this completes,
    /// they are in host memory.
    FlushHost,
    /// Reads one byte and drops it. That shows that the key lives. It also flushes writes to the peer's
    /// GPU, which lies elsewhere on the bus than its host memory.
    ReadByte,
    /// Flushes this side's GPU: once the reads before it have landed, it has the NIC read one of their
    /// bytes, by writing that to the peer's sink.
    FlushHere,
}

/// One work request: a run of the peer's memory, and the local runs that make it up.
#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub remote: u64,
    pub remote_key: u32,
    pub entries: SmallVec<[ibv_sge; 1]>,
    pub length: u32,
    /// The index of its access in the connection.
    pub access: usize,
    /// Whether it is the last of its access on its rail.
    pub last: bool,
}

impl Request {
    /// Gives it the keys of another rail.
    pub fn divert(&mut self, mould: &Mould) {
        self.remote_key = mould.remote_key;
        self.entries.iter_mut().for_each(|entry| entry.lkey = mould.local_key);
    }
}

/// A run of bytes, on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub local: u64,
    pub remote: u64,
    pub length: u64,
}

impl Run {
    pub fn of(piece: &Piece, direction: Direction) -> Self {
        let Piece { destination, source, length } = *piece;
        match direction {
            Direction::Put => Self { local: source, remote: destination, length },
            Direction::Get => Self { local: destination, remote: source, length },
        }
    }

    /// Splits off at most `most` bytes from the front.
    fn take(&mut self, most: u64) -> Self {
        let front = Self { length: self.length.min(most), ..*self };
        self.local += front.length;
        self.remote += front.length;
        self.length -= front.length;
        front
    }
}

/// Deals `runs` out to at most `rails` rails, in shares of equal length. Gives each part with the
/// index of its rail, which only rises.
pub fn stripe(
    runs: impl Iterator<Item = Run> + Clone,
    rails: usize,
    mut give: impl FnMut(usize, Run),
) {
    let total = runs.clone().fold(0u64, |total, run| total.saturating_add(run.length));
    let share = total.div_ceil((total / LEAST_SHARE).clamp(1, rails as u64));
    let (mut rail, mut room) = (0, share);
    for mut run in runs {
        while run.length > 0 {
            if room == 0 {
                (rail, room) = (rail + 1, share);
            }
            let part = run.take(room);
            room -= part.length;
            give(rail, part);
        }
    }
}

/// Ends a share's requests with a flush of the last memory that they touch.
pub fn append_flush(requests: &mut Vec<Request>, flush: Verb) {
    if let Some(last) = requests.last() {
        let entries =
            last.entries.iter().take(1).map(|&entry| ibv_sge { length: 1, ..entry }).collect();
        requests.push(Request { verb: flush, entries, length: 1, ..*last });
    }
}

/// What the requests of one share have in common.
#[derive(Clone, Copy)]
pub struct Mould {
    pub verb: Verb,
    pub local_key: u32,
    pub remote_key: u32,
    pub access: usize,
}

impl Mould {
    /// A request with no local runs yet.
    pub fn request(&self, remote: u64) -> Request {
        let Self { verb, remote_key, access, .. } = *self;
        Request {
            verb,
            remote,
            remote_key,
            entries: SmallVec::new(),
            length: 0,
            access,
            last: false,
        }
    }

    /// Adds `run` to a share's requests. What continues the last one at the peer is gathered into it.
    pub fn append(&self, requests: &mut Vec<Request>, mut run: Run, limits: Limits) {
        while run.length > 0 {
            let continues = |last: &Request| {
                last.remote + u64::from(last.length) == run.remote
                    && last.length < limits.length
                    && last.entries.len() < limits.entries
            };
            if !requests.last().is_some_and(continues) {
                requests.push(self.request(run.remote));
            }
            let request = requests.last_mut().expect("there is one, or one was just added");
            let part = run.take((limits.length - request.length).into());
            request.length += part.length as u32;
            match request.entries.last_mut() {
                Some(entry) if entry.addr + u64::from(entry.length) == part.local => {
                    entry.length += part.length as u32;
                }
                _ => request.entries.push(ibv_sge {
                    addr: part.local,
                    length: part.length as u32,
                    lkey: self.local_key,
                }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn bytes(runs: &[Run]) -> Vec<(u64, u64)> {
        runs.iter()
            .flat_map(|run| (0..run.length).map(|at| (run.local + at, run.remote + at)))
            .collect()
    }

    fn shares(length: u64, rails: usize) -> Vec<(usize, u64)> {
        let mut parts = Vec::new();
        let whole = [Run { local: 0, remote: 0, length }];
        stripe(whole.into_iter(), rails, |rail, part| parts.push((rail, part.length)));
        parts
    }

    #[test]
    fn only_long_accesses_are_striped_and_their_shares_are_equal() {
        assert_eq!(shares(65_535, 4), [(0, 65_535)]);
        assert_eq!(shares(65_537, 4), [(0, 32_769), (1, 32_768)]);
        assert_eq!(shares(6 << 30, 3), [(0, 2 << 30), (1, 2 << 30), (2, 2 << 30)]);
    }

    proptest! {
        #[test]
        fn requests_keep_their_limits_and_move_exactly_the_runs(
            steps in vec((0..2u64, 0..2u64, 1..40u64), 1..30), most_entries in 1..5usize, longest in 1..100u32,
        ) {
            let (mut local, mut remote) = (1000, 9000);
            let runs: Vec<Run> = steps.into_iter().map(|(local_gap, remote_gap, length)| {
                let run = Run { local: local + local_gap, remote: remote + remote_gap, length };
                (local, remote) = (run.local + length, run.remote + length);
                run
            }).collect();
            let mould = Mould { verb: Verb::Read, local_key: 1, remote_key: 2, access: 0 };
            let limits = Limits { entries: most_entries, length: longest };
            let (mut requests, mut moved) = (Vec::new(), Vec::new());
            runs.iter().for_each(|&run| mould.append(&mut requests, run, limits));
            for request in &requests {
                prop_assert!(request.length <= longest && request.entries.len() <= most_entries);
                let mut remote = request.remote;
                for entry in &request.entries {
                    moved.push(Run { local: entry.addr, remote, length: entry.length.into() });
                    remote += u64::from(entry.length);
                }
            }
            prop_assert_eq!(bytes(&moved), bytes(&runs));
        }
    }
}
