//! Choosing by measurement between the two paths that heap memory can take on one host.
//!
//! The kernel can copy it once, or both sides can copy it through the message lane. Either is up to
//! four times as fast as the other, depending on the processor, on how far apart the two cores are, and
//! on whether the sender is computing. So a receiver times runs of messages, keeps to the faster path,
//! and now and then gives the other one run.

use std::time::Duration;

/// Shorter messages are announced only when their sender lacks credit.
const SHORTEST: usize = 16 << 10;
/// Lengths are told apart by powers of four, up to 4 MiB.
const CLASSES: usize = 5;
/// A run has at least this many bytes, and this many messages' worth.
const RUN_BYTES: usize = 2 << 20;
const RUN_MESSAGES: usize = 4;
/// The leader's runs between two of its rival's. They double for as long as it stays ahead.
const FEWEST_RUNS: u32 = 4;
const MOST_RUNS: u32 = 256;
/// The share of the leader's time below which its rival takes over.
const MARGIN: f64 = 0.9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Path {
    #[default]
    Kernel,
    MessageLane,
}

impl Path {
    fn other(self) -> Self {
        if self == Self::Kernel { Self::MessageLane } else { Self::Kernel }
    }
}

/// A transfer that is being timed.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub path: Path,
    message_length: usize,
    started: Duration,
}

/// The standings for one class of lengths. A pace is seconds for each byte.
#[derive(Clone, Copy, Default)]
struct Standings {
    leader: Path,
    is_rivals_turn: bool,
    /// The leader's last two paces. The better counts, since any run can be interrupted.
    paces: Option<[f64; 2]>,
    rivals_pace: Option<f64>,
    /// The leader's runs since its rival's, and how many times it has stayed ahead.
    runs: u32,
    wins: u32,
    /// The run so far.
    bytes: usize,
    time: Duration,
}

/// One connection's measurements.
#[derive(Default)]
pub struct Race {
    classes: [Standings; CLASSES],
    /// The transfers under path by each path, and when the latest ended.
    running: [usize; 2],
    latest_end: Duration,
}

fn class_of(length: usize) -> usize {
    ((length / SHORTEST).ilog(4) as usize).min(CLASSES - 1)
}

impl Race {
    /// Picks the path for a message of `length` bytes, unless it is too short to be timed.
    pub fn enter(&mut self, length: usize, now: impl FnOnce() -> Duration) -> Option<Entry> {
        let path =
            self.classes[class_of(Some(length).filter(|&length| length >= SHORTEST)?)].path();
        Some(self.add(Entry { path, message_length: length, started: now() }))
    }

    /// Counts another transfer that moves a part of an entry's message.
    pub fn add(&mut self, entry: Entry) -> Entry {
        self.running[entry.path as usize] += 1;
        entry
    }

    /// Notes that a transfer has moved `length` bytes.
    pub fn finish(&mut self, entry: Entry, length: usize, now: Duration) {
        // Transfers overlap, so each is charged only with the time since the one before it ended.
        let start = entry.started.max(std::mem::replace(&mut self.latest_end, now));
        self.running[entry.path as usize] -= 1;
        let standings = &mut self.classes[class_of(entry.message_length)];
        if entry.path == standings.path() && self.running[entry.path.other() as usize] == 0 {
            standings.bytes += length;
            standings.time += now.saturating_sub(start);
            if standings.bytes >= RUN_BYTES.max(RUN_MESSAGES * entry.message_length) {
                standings.end_run();
            }
        }
    }
}

impl Standings {
    fn path(&self) -> Path {
        if self.is_rivals_turn { self.leader.other() } else { self.leader }
    }

    fn end_run(&mut self) {
        let pace =
            std::mem::take(&mut self.time).as_secs_f64() / std::mem::take(&mut self.bytes) as f64;
        let [before, latest] = self.paces.unwrap_or([pace; 2]);
        if !std::mem::take(&mut self.is_rivals_turn) {
            self.paces = Some([latest, pace]);
            self.runs += 1;
            let has_slowed = self.rivals_pace.is_some_and(|rivals| 2.0 * rivals < latest.min(pace));
            self.is_rivals_turn = has_slowed || self.runs >= FEWEST_RUNS << self.wins;
        } else if pace < MARGIN * before.min(latest) {
            let (paces, rivals_pace) = (Some([pace; 2]), Some(before.min(latest)));
            *self = Self { leader: self.leader.other(), paces, rivals_pace, ..Self::default() };
        } else {
            (self.rivals_pace, self.runs) = (Some(pace), 0);
            self.wins = (self.wins + 1).min((MOST_RUNS / FEWEST_RUNS).ilog2());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Streams messages of 1 MiB, eight at a time, and gives the share that took the message lane.
    fn share(race: &mut Race, now: &mut Duration, microseconds: [u64; 2], messages: usize) -> f64 {
        let (mut running, mut by_lane) = (VecDeque::new(), 0);
        for number in 0..messages + 8 {
            if let Some(entry) = running.pop_front_if(|_| number >= 8) {
                let Entry { path, .. } = entry;
                *now += Duration::from_micros(microseconds[path as usize]);
                race.finish(entry, 1 << 20, *now);
                by_lane += usize::from(path == Path::MessageLane);
            }
            running.extend((number < messages).then(|| race.enter(1 << 20, || *now).unwrap()));
        }
        by_lane as f64 / messages as f64
    }

    #[test]
    fn nearly_all_messages_take_the_faster_way_also_when_that_changes() {
        let (race, now) = (&mut Race::default(), &mut Duration::default());
        assert_eq!(share(race, now, [100, 50], 16), 0.0);
        assert!(share(race, now, [100, 50], 5000) > 0.95);
        // The sender has begun to compute, which is noticed at once.
        assert!(share(race, now, [100, 900], 500) < 0.15);
        assert!(share(race, now, [100, 900], 5000) < 0.03);
        share(race, now, [100, 50], 1100);
        assert!(share(race, now, [100, 50], 5000) > 0.95);
    }

    #[test]
    fn the_kernel_keeps_its_lead_over_a_way_that_is_barely_faster() {
        let (race, now) = (&mut Race::default(), &mut Duration::default());
        assert!(share(race, now, [100, 95], 5000) < 0.05);
    }
}
