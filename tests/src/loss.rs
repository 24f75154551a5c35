//! Loses a peer while requests are in every phase, and times how long they take to end.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use ucxide::{
    Access, Address, Atomic, Buffer, Context, ErrorKind, Memory, Owned, RemoteKey, Request, Result,
    Settings,
};

use crate::{Job, Rank, network, pattern};

const LENGTH: usize = 3 << 20;
const MOVING: u64 = 1;
const UNMATCHED: u64 = 2;
const AGAIN: u64 = 3;

/// How a peer is lost.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is killed.
    Kill,
    /// It is frozen, and thawed once all has failed.
    Freeze,
    /// It is on another host, and a firewall cuts it off until all has failed. This needs root.
    Cut,
}

/// One trial for a pair, of which rank 0 loses rank 1.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// Whether rank 0 sleeps in its waits, or polls.
    pub sleeps: bool,
    /// The memory of all transfers.
    pub memory: Memory,
    /// The time from the fault within which every request must have ended.
    pub within: Duration,
}

impl Loss {
    /// A trial that polls and one that sleeps, which between them use both host memories.
    pub fn both_ways(within: Duration) -> [Self; 2] {
        [(false, Memory::HEAP), (true, Memory::HOST)].map(|(sleeps, memory)| Self {
            sleeps,
            memory,
            within,
        })
    }

    /// Runs the trial in the processes of `pair`.
    #[track_caller]
    pub fn run(&self, pair: Job, fault: Fault) {
        match fault {
            Fault::Kill => pair.run(|rank| self.play(rank, || rank.kill(1), None)),
            Fault::Freeze => {
                pair.run(|rank| self.play(rank, || rank.freeze(1), Some(&|| rank.thaw(1))))
            }
            Fault::Cut => network::apart(pair).run(|rank| {
                network::join(rank);
                rank.connect();
                self.play(rank, network::cut, Some(&network::mend));
            }),
        }
    }

    /// Plays this rank's part. Rank 0 calls `fault` in mid-traffic. If the peer lives, `mend` undoes
    /// that once all has failed, and the two must then connect again.
    fn play(&self, rank: &Rank, fault: impl Fn() + Sync, mend: Option<&dyn Fn()>) {
        if rank.index() == 1 {
            return self.serve(rank);
        }
        let (endpoint, key) = (rank.endpoint(), RemoteKey::from_bytes(&rank.hear(1)).unwrap());
        let address = Address::from_bytes(&rank.hear(1)).unwrap();
        let announced = endpoint.start_send(UNMATCHED, self.buffer(rank));
        let synchronous = endpoint.start_send_sync(UNMATCHED, vec![1]);
        let (receive, read) =
            (endpoint.start_recv(UNMATCHED, vec![0]), endpoint.start_read(vec![0]));
        let (active, flush) = (endpoint.start_recv_active(1), endpoint.start_flush());

        let rounds = AtomicUsize::new(0);
        let taken = thread::scope(|scope| {
            let strike = scope.spawn(|| {
                while rounds.load(Relaxed) < 2 {
                    thread::sleep(Duration::from_millis(3));
                }
                let struck = Instant::now();
                fault();
                struck
            });
            let mut result = Ok(());
            while result.is_ok() {
                result = self.round(rank, &key);
                rounds.fetch_add(1, Relaxed);
            }
            let ends = [
                result,
                self.finish(announced).map(drop),
                self.finish(synchronous).map(drop),
                self.finish(receive).map(drop),
                self.finish(read).map(drop),
                self.finish(active).map(drop),
                self.finish(flush),
                self.finish(endpoint.start_close()),
            ];
            let ended = Instant::now();
            for error in ends.map(Result::unwrap_err) {
                assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
            }
            let struck = strike.join().unwrap();
            ended.checked_duration_since(struck).expect("the peer was lost before the fault")
        });
        let manner = if self.sleeps { "sleeping" } else { "polling" };
        rank.record(&format!("{manner}, every request ended {taken:.1?} after the fault"));
        assert!(taken < self.within);

        self.dial_in_vain(&address);
        if let Some(mend) = mend {
            mend();
            rank.barrier();
            rank.worker().connect(&address).unwrap().send(AGAIN, &self.buffer(rank)).unwrap();
        }
    }

    fn buffer(&self, rank: &Rank) -> Buffer {
        pattern::buffer(rank.context(), self.memory, 1, LENGTH)
    }

    fn finish<B: Owned, O: ucxide::Output<B>>(&self, mut request: Request<B, O>) -> Result<O> {
        while !self.sleeps && !request.test() {
            thread::yield_now();
        }
        Ok(request.wait()?)
    }

    /// Keeps long transfers moving both ways.
    fn round(&self, rank: &Rank, key: &RemoteKey) -> Result<()> {
        let endpoint = rank.endpoint();
        let sink = || rank.context().allocate(self.memory, LENGTH).unwrap();
        let (source, put_source, sink, get_sink) =
            (self.buffer(rank), self.buffer(rank), sink(), sink());
        let (send, receive) =
            (endpoint.start_send(MOVING, source), endpoint.start_recv(MOVING, sink));
        let (put, get) = (endpoint.start_put(put_source, key), endpoint.start_get(get_sink, key));
        let atomic = endpoint.start_fetch_atomic(Atomic::Add(0u64), key);
        let ends = [
            self.finish(send).map(drop),
            self.finish(receive).map(|(buffer, _)| pattern::check_buffer(1, &buffer)),
            self.finish(put).map(drop),
            self.finish(get).map(|buffer| pattern::check_buffer(1, &buffer)),
            self.finish(atomic).map(drop),
        ];
        ends.into_iter().collect()
    }

    fn dial_in_vain(&self, address: &Address) {
        let mut settings = Settings::load().unwrap();
        settings.set("UCX_CONNECT_TIMEOUT", "100ms");
        let worker = Context::with_settings(&settings).unwrap().worker().unwrap();
        let dialled =
            worker.connect(address).and_then(|endpoint| self.finish(endpoint.start_flush()));
        assert_eq!(dialled.unwrap_err().kind(), ErrorKind::Unreachable);
    }

    fn serve(&self, rank: &Rank) {
        let region = rank.context().register(self.buffer(rank), Access::ReadWrite).unwrap();
        rank.tell(0, &region.key().to_bytes());
        rank.tell(0, &rank.worker().address().to_bytes());
        let round = || -> Result<()> {
            let sink = rank.context().allocate(self.memory, LENGTH).unwrap();
            let receive = rank.endpoint().start_recv(MOVING, sink);
            rank.endpoint().send(MOVING, &self.buffer(rank))?;
            pattern::check_buffer(1, &receive.wait()?.0);
            Ok(())
        };
        while round().is_ok() {}
        rank.barrier();
        pattern::check(1, &rank.worker().start_recv(AGAIN, vec![0; LENGTH]).wait().unwrap().0);
    }
}
