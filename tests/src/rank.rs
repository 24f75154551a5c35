//! One process of a job.

use std::sync::OnceLock;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

use rustix::process::{Pid, Signal, kill_process};
use ucxide::{Address, Context, Endpoint, Worker};

use crate::launch::{self, Role};
use crate::link::Link;
use crate::machine;

const NAP: Duration = Duration::from_millis(1);

/// What a job's body works with: Ucxide's handles, and ways to the other ranks that avoid Ucxide.
///
/// The methods that wait advance the rank's worker, unless they say that they do not. Barriers and
/// notes share one ordered channel for each pair of ranks.
#[derive(Debug)]
pub struct Rank {
    role: Role,
    links: Vec<Option<Link>>,
    endpoints: OnceLock<Vec<Option<Endpoint>>>,
    worker: OnceLock<Worker>,
    context: OnceLock<Context>,
}

impl Rank {
    /// The whole life of a rank's process.
    pub(crate) fn live(role: Role, connected: bool, body: &dyn Fn(&Self)) -> ! {
        // Unwinding would drop handles that wait for peers, and would hide a panic on another thread.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            // SAFETY: the process ends here.
            unsafe { libc::_exit(101) }
        }));
        let rank = Self {
            links: Link::to_all(&role),
            role,
            endpoints: OnceLock::new(),
            worker: OnceLock::new(),
            context: OnceLock::new(),
        };
        if connected {
            rank.connect();
        }
        body(&rank);
        rank.barrier();
        drop(rank);
        process::exit(0)
    }

    /// This rank's number, from 0.
    pub fn index(&self) -> usize {
        self.role.rank
    }

    /// How many ranks the job has.
    pub fn count(&self) -> usize {
        self.role.ranks
    }

    /// The other rank of a pair.
    pub fn peer(&self) -> usize {
        assert_eq!(self.count(), 2, "only a rank of a pair has one peer");
        1 - self.index()
    }

    /// This rank's value of `UCX_TLS`.
    pub fn transports(&self) -> String {
        env::var("UCX_TLS").unwrap()
    }

    /// The context, made on first use.
    pub fn context(&self) -> &Context {
        self.context.get_or_init(|| Context::new().unwrap())
    }

    /// The worker, made on first use.
    pub fn worker(&self) -> &Worker {
        self.worker.get_or_init(|| self.context().worker().unwrap())
    }

    /// Connects every rank to every other, which an [unconnected](crate::Job::unconnected) job has
    /// not done. All ranks call it together.
    pub fn connect(&self) {
        let connect = |(rank, address): (usize, &Address)| {
            (rank != self.index()).then(|| self.worker().connect(address).unwrap())
        };
        let endpoints: Vec<_> =
            self.addresses(self.worker()).iter().enumerate().map(connect).collect();
        endpoints.iter().flatten().for_each(|endpoint| endpoint.flush().unwrap());
        self.endpoints.set(endpoints).expect("the ranks connect once");
        self.barrier();
    }

    /// The endpoint to the other rank of a pair.
    pub fn endpoint(&self) -> &Endpoint {
        self.endpoint_to(self.peer())
    }

    /// The endpoint to another rank.
    pub fn endpoint_to(&self, rank: usize) -> &Endpoint {
        self.endpoints.get().expect("the job is connected")[rank].as_ref().expect("another rank")
    }

    /// The address of the worker that each rank passes.
    pub fn addresses(&self, worker: &Worker) -> Vec<Address> {
        let packed = self.gather(&worker.address().to_bytes());
        packed.iter().map(|bytes| Address::from_bytes(bytes).unwrap()).collect()
    }

    /// Sends a note to another rank. It never waits.
    pub fn tell(&self, rank: usize, bytes: &[u8]) {
        self.link(rank).send(bytes);
    }

    /// Waits for the next note from another rank.
    #[track_caller]
    pub fn hear(&self, rank: usize) -> Vec<u8> {
        self.next_note(rank, self.worker.get()).expect("the other rank has ended")
    }

    /// A [`Rank::hear`] that does not call Ucxide.
    #[track_caller]
    pub fn passive_hear(&self, rank: usize) -> Vec<u8> {
        self.next_note(rank, None).expect("the other rank has ended")
    }

    /// Swaps notes with the other rank of a pair.
    #[track_caller]
    pub fn exchange(&self, bytes: &[u8]) -> Vec<u8> {
        self.tell(self.peer(), bytes);
        self.hear(self.peer())
    }

    /// The note that each rank passes, by rank.
    pub fn gather(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        self.others().for_each(|rank| self.tell(rank, bytes));
        let note = |rank| if rank == self.index() { bytes.to_vec() } else { self.hear(rank) };
        (0..self.count()).map(note).collect()
    }

    /// Waits for every rank that still lives.
    #[track_caller]
    pub fn barrier(&self) {
        self.meet(self.worker.get());
    }

    /// A [`Rank::barrier`] that does not call Ucxide.
    #[track_caller]
    pub fn passive_barrier(&self) {
        self.meet(None);
    }

    /// Waits until `condition` holds, and panics if half a minute passes first.
    #[track_caller]
    pub fn until(&self, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + machine::time(Duration::from_secs(30));
        while !condition() {
            assert!(Instant::now() < deadline, "the condition never held");
            if !self.worker.get().is_some_and(Worker::progress) {
                thread::sleep(NAP / 10);
            }
        }
    }

    /// All that this rank has logged or printed so far.
    pub fn log(&self) -> String {
        self.role.log(self.index())
    }

    /// Adds a line to the test's output, which `--nocapture` shows also if it passes.
    pub fn record(&self, figures: &str) {
        let (path, line) = (
            self.role.file(self.index(), "figures"),
            format!("{}: {figures}\n", self.transports()),
        );
        eprint!("{line}");
        fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + &line).unwrap();
    }

    /// Runs the body in one more process, alone in its job and with these [`Rank::orders`], and waits
    /// until that has been killed.
    pub fn sacrifice(&self, orders: &str) {
        launch::sacrifice(self.role.launch, orders);
    }

    /// What this process is to do, if [`Rank::sacrifice`] started it.
    pub fn orders(&self) -> Option<String> {
        env::var(launch::ORDERS).ok()
    }

    /// The process id of a rank.
    pub fn pid(&self, rank: usize) -> u32 {
        self.links[rank].as_ref().map_or_else(process::id, |link| link.pid)
    }

    /// Kills a rank, which may be this one, and waits until it is dead. The job still passes.
    pub fn kill(&self, rank: usize) {
        fs::write(self.role.file(rank, "killed"), "").unwrap();
        self.signal(rank, Signal::KILL, "ZX");
    }

    /// Freezes another rank, and waits until all its threads have stopped.
    pub fn freeze(&self, rank: usize) {
        self.signal(rank, Signal::STOP, "Tt");
    }

    /// Lets a frozen rank go on.
    pub fn thaw(&self, rank: usize) {
        kill_process(Pid::from_raw(self.pid(rank) as i32).unwrap(), Signal::CONT).unwrap();
    }

    /// Sends `signal`, and waits until each thread has gone or is in one of `states`.
    fn signal(&self, rank: usize, signal: Signal, states: &str) {
        let pid = self.pid(rank);
        kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
        let lags = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat")).unwrap_or_default();
            stat.rsplit_once(") ").is_some_and(|(_, rest)| !states.contains(&rest[..1]))
        };
        while fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.flatten().any(lags))
        {
            thread::sleep(NAP);
        }
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.count()).filter(|&rank| rank != self.index())
    }

    fn link(&self, rank: usize) -> &Link {
        self.links[rank].as_ref().expect("another rank")
    }

    #[track_caller]
    fn meet(&self, worker: Option<&Worker>) {
        const MARK: &[u8] = b"barrier";
        self.others().for_each(|rank| self.tell(rank, MARK));
        for rank in self.others() {
            let note = self.next_note(rank, worker);
            assert!(note.is_none_or(|note| note == MARK), "rank {rank} sent a note, not a barrier");
        }
    }

    /// The next note, or `None` if that rank has ended.
    fn next_note(&self, rank: usize, worker: Option<&Worker>) -> Option<Vec<u8>> {
        let mut last_work = Instant::now();
        loop {
            let timeout = match worker {
                None => Duration::from_secs(3600),
                Some(worker) if worker.progress() => {
                    last_work = Instant::now();
                    Duration::ZERO
                }
                // A peer in the midst of a series of operations should not wait a nap for each.
                Some(_) if last_work.elapsed() < NAP => {
                    thread::yield_now();
                    Duration::ZERO
                }
                Some(_) => NAP,
            };
            match self.link(rank).receive(timeout) {
                Ok(note) => return Some(note),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}
