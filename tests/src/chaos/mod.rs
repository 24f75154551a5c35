//! Kills peers at random points of mixed, checked traffic, and sees that the survivor is unharmed.
//!
//! Rank 0 survives, with one worker and a thread for each living victim. Rank 1 only starts victims,
//! each as soon as another has died. A victim connects and plays rounds with the survivor until, at
//! a point that its seed fixes, a timer of its own sends it `SIGKILL`.

mod duel;
mod plan;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use ucxide::{ErrorKind, Memory};

use crate::model::Dice;
use crate::usage::Usage;
use crate::{Job, Rank, machine};
use duel::{Duel, Score};

/// The active message with which a victim gives its seed.
const HELLO: u32 = u32::MAX;
/// The most whole rounds that a victim lives through.
const MOST_ROUNDS: usize = 6;

/// A run.
#[derive(Clone, Debug)]
pub struct Chaos {
    /// The memories to mix. The last is started before a victim connects.
    pub memories: Vec<Memory>,
    /// The most bytes in one operation.
    pub longest: usize,
    /// How many victims there are, unless `UCXIDE_TEST_KILLS` says.
    pub kills: usize,
    /// How many live at once.
    pub at_once: usize,
    /// The device whose memory to watch.
    pub gauge: Option<Gauge>,
}

/// How to read a device's memory.
#[derive(Clone, Copy, Debug)]
pub struct Gauge {
    /// What the reading counts.
    pub unit: &'static str,
    /// Reads it. No victim is alive then, but a driver may still be clearing up after one.
    pub read: fn() -> usize,
    /// How much it may grow, or `None` if others use the device too.
    pub slack: Option<usize>,
    /// Whether a vendor's driver is loaded, whose own caches take host memory and descriptors.
    pub real_driver: bool,
}

impl Chaos {
    /// A run on heap and library memory.
    pub fn on_host(kills: usize) -> Self {
        let (memories, longest) = (vec![Memory::HEAP, Memory::HOST], machine::size(2 << 20));
        Self { memories, longest, kills, at_once: 3, gauge: None }
    }

    /// Sets up the pair that [`Chaos::play`] needs. With no keepalive, only a death ends a wait.
    pub fn job(&self, pair: Job) -> Job {
        let limit = Duration::from_secs(60 + self.kills() as u64);
        pair.unconnected().set("UCX_KEEPALIVE_INTERVAL", "inf").limit(limit)
    }

    /// Plays this process's part.
    pub fn play(&self, rank: &Rank) {
        match (rank.orders(), rank.index()) {
            (Some(orders), _) => self.fall(rank, &orders),
            (None, 0) => self.survive(rank),
            (None, _) => self.send_victims(rank),
        }
    }

    /// Whether the number of kills comes from the environment.
    pub fn runs_alone() -> bool {
        machine::read::<usize>("UCXIDE_TEST_KILLS").is_some()
    }

    fn kills(&self) -> usize {
        machine::read("UCXIDE_TEST_KILLS").unwrap_or(machine::count(self.kills))
    }

    /// The first fifth of the victims fills the survivor's pools, and the rest must add nothing.
    fn send_victims(&self, rank: &Rank) {
        let (address, start) = (String::from_utf8(rank.hear(0)).unwrap(), Instant::now());
        let seconds = machine::read("UCXIDE_TEST_KILL_SECONDS").unwrap_or(u64::MAX);
        let seed: u64 = machine::read("UCXIDE_TEST_SEED").unwrap_or(1);
        let started = AtomicUsize::new(0);
        for total in [self.kills().div_ceil(5), self.kills()] {
            let next =
                |count| (count < total && start.elapsed().as_secs() < seconds).then_some(count + 1);
            let send = || {
                while let Ok(number) = started.fetch_update(Relaxed, Relaxed, next) {
                    rank.sacrifice(&format!("{} {address}", seed << 32 | number as u64));
                }
            };
            thread::scope(|scope| (0..self.at_once).for_each(|_| drop(scope.spawn(send))));
            rank.tell(
                0,
                format!("{} kills in {:.1?}", started.load(Relaxed), start.elapsed()).as_bytes(),
            );
            rank.hear(0);
        }
    }

    fn fall(&self, rank: &Rank, orders: &str) -> ! {
        let (seed, address) = orders.split_once(' ').unwrap();
        let seed: u64 = seed.parse().unwrap();
        let mut dice = Dice(!seed);
        let (last, delay) = (dice.below(MOST_ROUNDS + 2), dice.below(200) << dice.below(6));
        let doom = |stage| {
            if stage == last {
                thread::spawn(move || {
                    thread::sleep(Duration::from_micros(delay as u64));
                    kill_process(getpid(), Signal::KILL).unwrap();
                });
            }
        };
        let _started = rank.context().allocate(*self.memories.last().unwrap(), 1).unwrap();
        let worker = rank.worker();
        doom(0);
        let endpoint = worker.connect(&address.parse().unwrap()).unwrap();
        endpoint.send_active(HELLO, &seed.to_le_bytes(), &[]).unwrap();
        let mut score = Score::default();
        let mut duel = Duel::new(self, rank.context(), endpoint, (seed, true), &mut score);
        for stage in 1.. {
            doom(stage);
            duel.round().unwrap();
        }
        unreachable!()
    }

    fn survive(&self, rank: &Rank) {
        // Each size of small buffer keeps a slab once it has been used.
        (6..20).for_each(|power| drop(rank.context().allocate(Memory::HOST, 1 << power).unwrap()));
        drop(rank.context().allocate(*self.memories.last().unwrap(), 1).unwrap());
        rank.tell(1, rank.worker().address().to_string().as_bytes());

        let mut score = Score::default();
        let mut phase = || {
            let over = AtomicBool::new(false);
            let kills = thread::scope(|scope| {
                let threads: Vec<_> =
                    (0..self.at_once).map(|_| scope.spawn(|| self.serve(rank, &over))).collect();
                let kills = String::from_utf8(rank.passive_hear(1)).unwrap();
                over.store(true, Relaxed);
                threads.into_iter().for_each(|thread| score.add(thread.join().unwrap()));
                kills
            });
            let reading = (self.settled_device(), Usage::now());
            rank.record(&format!(
                "after {kills}: {:?}{}",
                reading.1,
                self.gauge.map_or(String::new(), |gauge| format!(", {} {}", reading.0, gauge.unit))
            ));
            rank.tell(1, &[]);
            reading
        };
        let ((device_before, before), (_, after)) = (phase(), phase());
        rank.record(&score.to_string());
        assert!(score.succeeded > 0 && score.failed > 0, "the victims did not die in mid-traffic");

        // Pools and tables keep the size of their busiest moment, which may come at any time.
        let real_driver = self.gauge.is_some_and(|gauge| gauge.real_driver);
        let (kib, handles) = if real_driver { (32 << 10, 64) } else { (1 << 10, 16) };
        rank.until(|| real_driver || Usage::now().sockets <= before.sockets);
        assert!(after.descriptors <= before.descriptors + handles, "descriptors leak");
        assert!(after.shared_mappings <= before.shared_mappings + handles, "mappings leak");
        assert!(after.heap_kib <= before.heap_kib + kib, "the heap grows");
        assert!(
            real_driver || after.resident_kib <= before.resident_kib + (64 << 10),
            "memory grows"
        );
        if let Some(Gauge { slack: Some(slack), read, .. }) = self.gauge {
            rank.until(|| real_driver || read() <= device_before + slack);
            assert!(read() <= device_before + slack, "device memory leaks");
        }
    }

    /// The gauge's reading, once it has stood still for a while.
    fn settled_device(&self) -> usize {
        let pause = if self.gauge.is_some_and(|gauge| gauge.real_driver) { 700 } else { 200 };
        let read = || self.gauge.map_or(0, |gauge| (gauge.read)());
        let mut reading = read();
        for _ in 0..4 {
            thread::sleep(Duration::from_millis(pause));
            if std::mem::replace(&mut reading, read()) == reading {
                break;
            }
        }
        reading
    }

    /// Plays with one victim after another, until the last has died.
    fn serve(&self, rank: &Rank, over: &AtomicBool) -> Score {
        let mut score = Score::default();
        loop {
            let mut hello = rank.worker().start_recv_active(HELLO);
            while !hello.wait_for(Duration::from_millis(50)) && !over.load(Relaxed) {}
            hello.cancel();
            let Ok(hello) = hello.wait() else { break };
            let seed = u64::from_le_bytes(hello.header().try_into().unwrap());
            let mut duel =
                Duel::new(self, rank.context(), hello.reply(), (seed, false), &mut score);
            let error = std::iter::repeat_with(|| duel.round()).find_map(Result::err).unwrap();
            // A victim that died before its hello was read has no endpoint to tell how it ended.
            let unknown = error.to_string().ends_with("is not connected");
            assert!(error.kind() == ErrorKind::PeerLost || unknown, "victim {seed}: {error:?}");
            duel.clear_up();
        }
        score.check_returned();
        score
    }
}
