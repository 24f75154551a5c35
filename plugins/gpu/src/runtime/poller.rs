//! Tells a sleeping worker that the application's work has ended, with no help from the device.
//!
//! A callback would need a stream that waits for that work. Such a wait blocks its hardware queue,
//! and so the copies and kernels of all other streams that share the queue. A thread polls instead.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uct::{Error, ErrorKind, Result};

use super::completion::WeakCompletion;
use super::{Background, Completion};
use crate::driver::Callback;

/// The pause between polls is this fraction of the time waited so far, within the two bounds.
const PAUSE_DIVISOR: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// A thread that starts on first need. The sender is dropped first, which ends it.
#[derive(Default)]
pub(super) struct Poller(Mutex<Option<(Sender<Watch>, Background)>>);

struct Watch {
    completion: WeakCompletion,
    since: Instant,
    callback: Callback,
}

impl Poller {
    /// Runs `callback` once `completion` has ended or has been dropped.
    pub fn watch(&self, completion: &Completion, callback: Callback) -> Result<()> {
        let mut running = self.0.lock();
        let (sender, _) = match &mut *running {
            Some(running) => running,
            None => {
                let (sender, receiver) = mpsc::channel();
                running
                    .insert((sender, Background::spawn("ucxide-gpu-poll", move || run(&receiver))?))
            }
        };
        (sender.send(Watch { completion: completion.downgrade(), since: Instant::now(), callback }))
            .map_err(|_| Error::new(ErrorKind::Failed, "the thread that polls the GPU has ended"))
    }
}

fn run(arrivals: &Receiver<Watch>) {
    let mut watches: Vec<Watch> = Vec::new();
    loop {
        let arrival = match watches.last() {
            None => arrivals.recv().map_err(RecvTimeoutError::from),
            Some(newest) => arrivals.recv_timeout(
                (newest.since.elapsed() / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            ),
        };
        match arrival {
            Err(RecvTimeoutError::Disconnected) => return,
            arrival => watches.extend(arrival.into_iter().chain(arrivals.try_iter())),
        }
        let has_ended = |watch: &mut Watch| {
            watch.completion.upgrade().is_none_or(|work| work.poll().is_ready())
        };
        watches.extract_if(.., has_ended).for_each(|watch| (watch.callback)());
    }
}
