//! Collective calls, up a tree of ranks and down again.
//!
//! A rank is connected to a few neighbours whatever the size of the job. Each rank watches its
//! neighbours and passes news of failure on, so that it reaches ranks that never spoke to the
//! culprit. Between calls a thread does that, so a rank that computes holds no news up.

mod links;
pub mod note;
mod shape;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ucp::{Endpoint, Error, ErrorKind, Result};
use ucs::fork::Birth;

use self::links::Links;
use self::note::{Payload, Step};
pub use self::shape::Seat;
use crate::{about, invalid};

/// How often the thread looks for news. Each look keeps the service thread from the worker for a
/// moment, which delays the peers of a passive target.
const WATCH_EVERY: Duration = Duration::from_millis(250);
/// How often a rank looks that is waiting for news.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// How much longer a rank waits than one that is nearer to the absent rank and can name it better.
pub const SLACK: Duration = Duration::from_millis(500);

pub struct Tree {
    pub seat: Seat,
    pub timeout: Duration,
    links: Arc<Mutex<Links>>,
    /// The thread ends when the sender is dropped.
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    birth: Birth,
}

impl Tree {
    pub fn new(
        seat: Seat,
        timeout: Duration,
        connect: impl Fn(usize) -> Result<Endpoint>,
    ) -> Result<Self> {
        let neighbours = seat.neighbours().map(|rank| Ok((rank, connect(rank)?)));
        let links = Arc::new(Mutex::new(Links::new(neighbours.collect::<Result<Vec<_>>>()?)));
        let (watched, (stop, stopped)) = (Arc::clone(&links), mpsc::channel());
        let watch = move || {
            while stopped.recv_timeout(WATCH_EVERY) == Err(RecvTimeoutError::Timeout) {
                // Whoever next waits hears of the failure.
                let _ = look(&watched);
            }
        };
        let thread = (seat.size > 1)
            .then(|| ucs::signals::spawn("ucxide-job", watch))
            .transpose()
            .map_err(|cause| {
                Error::new(ErrorKind::Exhausted, format!("cannot start the job's thread: {cause}"))
            })?;
        let watcher = thread.map(|thread| (stop, thread));
        Ok(Self { seat, timeout, links, watcher, birth: Birth::now() })
    }

    /// A forked child must take no lock that one of its parent's threads may have held.
    pub fn check_process(&self) -> Result<()> {
        if self.birth.inherited() {
            return Err(Error::new(ErrorKind::Forked, "the job belongs to the parent process"));
        }
        Ok(())
    }

    /// Fails if the job has failed.
    pub fn check(&self) -> Result<()> {
        self.check_process()?;
        look(&self.links)
    }

    /// The error to give for an access to `rank` that has failed with `error`.
    ///
    /// That rank may only have left because another has died. The dead one's neighbours always find it out,
    /// so this waits as long as their news can take to come, and passes it on before the caller can exit.
    #[cold]
    pub fn blame(&self, rank: usize, error: impl Into<Error>) -> Error {
        use ErrorKind::{Closed, DeadKey, PeerLost, Unreachable};
        let error = about(rank, error);
        if !matches!(error.kind(), Closed | DeadKey | PeerLost | Unreachable) {
            return error;
        }
        let deadline = Instant::now() + WATCH_EVERY * (2 * self.seat.levels() + 1);
        loop {
            match self.check() {
                Err(cause) if cause.kind() == PeerLost => return cause,
                Ok(()) if Instant::now() < deadline => std::thread::sleep(LOOK_EVERY),
                _ => return error,
            }
        }
    }

    /// Waits until every rank makes the same `call`. If any rank's `readiness` is an error, all get it.
    pub fn agree(&self, call: &str, readiness: Result<()>) -> Result<()> {
        self.collect(call, readiness.map(|()| Vec::new())).map(drop)
    }

    /// As [`Tree::agree`], and gives what each rank passes, by rank.
    pub fn gather(&self, call: &str, part: Result<&[u8]>) -> Result<Vec<Vec<u8>>> {
        let payload = self.collect(call, part.map(|bytes| note::record(self.seat.rank, bytes)))?;
        let records = note::records(&payload)?;
        if !records.iter().map(|&(rank, _)| rank).eq(0..self.seat.size) {
            return Err(note::garbled());
        }
        Ok(records.into_iter().map(|(_, bytes)| bytes.to_vec()).collect())
    }

    fn collect(&self, call: &str, part: Result<Vec<u8>>) -> Result<Payload> {
        self.check_process()?;
        let mut links = self.links.lock();
        let part = part.map_err(|error| about(self.seat.rank, error));
        self.climb(&mut links, call, part).map_err(|error| links.fail(error))?
    }

    /// The outer error fails the job. The inner one is the call's, on which all ranks agree.
    fn climb(
        &self,
        links: &mut Links,
        call: &str,
        mut parts: Result<Vec<u8>>,
    ) -> Result<Result<Payload>> {
        let Self { seat, timeout, .. } = *self;
        let (rank, depth, levels) = (seat.rank, seat.depth(), seat.levels());
        let start = Instant::now();
        let late = |absent: &str| {
            format!("rank {rank} waited {timeout:?} to {call}, for {absent} (UCX_JOB_TIMEOUT)")
        };

        for child in seat.children() {
            let below = if seat.of(child).children().is_empty() { "" } else { " or one below it" };
            let deadline = start + timeout + SLACK * (levels - depth - 1);
            let step = links.receive(child, deadline, || late(&format!("rank {child}{below}")))?;
            parts = match (parts, step.outcome) {
                _ if step.call != call => Err(invalid(format!(
                    "the ranks differ: rank {rank} asks to {call}, and rank {child} to {}",
                    step.call
                ))),
                (Ok(mut parts), Ok(theirs)) => {
                    parts.extend_from_slice(&theirs);
                    Ok(parts)
                }
                (Err(error), _) | (_, Err(error)) => Err(error),
            };
        }
        links.check()?;

        let mut outcome = parts.map(Arc::new);
        if let Some(parent) = seat.parent() {
            let deadline = start + timeout + SLACK * (levels + depth);
            links.send(Step { call: call.into(), outcome }, [parent].into_iter(), deadline);
            outcome = links.receive(parent, deadline, || late("another rank"))?.outcome;
        }
        let result = Step { call: String::new(), outcome: outcome.clone() };
        links.send(result, seat.children(), Instant::now() + timeout);
        Ok(outcome)
    }
}

/// Takes in news and passes it on. While a collective call has the links, that does so.
fn look(links: &Mutex<Links>) -> Result<()> {
    let Some(mut links) = links.try_lock() else { return Ok(()) };
    links.poll();
    links.check().map_err(|error| links.fail(error))
}

impl Drop for Tree {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.watcher.take() else { return };
        if self.birth.inherited() {
            return std::mem::forget((stop, thread));
        }
        drop(stop);
        if thread.join().is_err() {
            log::error!("the job's thread panicked");
        }
        // If it leaves because another rank has died, the neighbours must hear that instead.
        let _ = look(&self.links);
        let farewell = format!("rank {} has left the job", self.seat.rank);
        self.links.lock().fail(Error::new(ErrorKind::Closed, farewell));
    }
}
