//! An open device behind its lock, and the thread that does its work between calls.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use super::attachment::{Attachment, errno};
use super::device::Device;
use crate::hosts::Host;
use crate::shared::mapping::Word;
use crate::{Result, misuse};

/// How often posted writes are looked at while there are any.
const TICK: Duration = Duration::from_millis(10);
/// A requester may die between its work and the doorbell, so no sleep is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// How many forks lie between this process and the one that first opened a device.
static FORKS: Word = Word::zero();

fn count_forks() {
    static WATCHING: Word = Word::zero();
    extern "C" fn in_child() {
        FORKS.add(1);
    }
    if WATCHING.replace(0, 1) {
        // SAFETY: the handler only changes an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

pub(crate) struct Context {
    pub attachment: Arc<Attachment>,
    device: Mutex<Device>,
    arrivals_seen: Word,
    closing: Word,
    forks: u64,
}

impl Context {
    pub fn open(host: &Host, device: usize) -> Result<(Arc<Self>, JoinHandle<()>)> {
        count_forks();
        let attachment = Arc::new(Attachment::new(host, device)?);
        let context = Arc::new(Self {
            device: Mutex::new(Device::new(&attachment)?),
            attachment,
            arrivals_seen: Word::zero(),
            closing: Word::zero(),
            forks: FORKS.get(),
        });
        let served = Arc::clone(&context);
        let thread = thread::Builder::new().name("sim-verbs".into()).spawn(move || served.serve());
        Ok((context, thread.map_err(errno)?))
    }

    /// Makes the thread end.
    pub fn close(&self) {
        self.closing.set(true);
        self.attachment.doorbell().ring();
    }

    pub fn lock(&self) -> MutexGuard<'_, Device> {
        if self.forks != FORKS.get() {
            misuse("a child of fork used a device that its parent opened");
        }
        self.device.lock().unwrap()
    }

    /// Whether requesters have done something that the device has not taken in.
    pub fn is_behind(&self) -> bool {
        self.attachment.doorbell().arrivals.get() != self.arrivals_seen.get()
    }

    /// Gives a thread that has just read an event of `object` ample time to acknowledge it.
    pub fn lock_once_acknowledged(&self, object: usize) -> MutexGuard<'_, Device> {
        let start = std::time::Instant::now();
        loop {
            let device = self.lock();
            if device.completions.is_acknowledged(object) || start.elapsed().as_secs() >= 30 {
                return device;
            }
            drop(device);
            std::thread::yield_now();
        }
    }

    pub fn lock_caught_up(&self) -> MutexGuard<'_, Device> {
        let mut device = self.lock();
        let arrivals = self.attachment.doorbell().arrivals.get();
        device.catch_up();
        self.arrivals_seen.set(arrivals);
        device
    }

    fn serve(&self) {
        // SAFETY: zeros are a valid set, and it outlives the calls. A card takes no signals.
        unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
        }
        let (doorbell, writes) =
            (self.attachment.doorbell(), &self.attachment.process.posted_writes);
        loop {
            let rings = doorbell.rings();
            if self.closing.is_set() {
                return;
            }
            let due = self.lock_caught_up().retransmit();
            if writes.any_overdue() {
                self.attachment.quiesce(|_| false);
            }
            doorbell.idle.set(true);
            let mut sleep = LONGEST_SLEEP;
            if writes.any() {
                doorbell.idle.clear();
                sleep = TICK;
            }
            let until_due = due.map(|due| due.saturating_duration_since(Instant::now()));
            doorbell.wait(rings, until_due.map_or(sleep, |time| time.min(sleep)));
        }
    }
}
