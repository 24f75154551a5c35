//! What a worker asks of the service thread.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    /// Only its regular ticks.
    None,
    /// Nothing now, but to go on looking for a while, so that the next request needs no system call.
    Linger,
    /// To stand by, and finish the transfers under way if the application stops making progress.
    FinishTransfers,
    /// To stand by, and go back to the descriptor when the worker is no longer busy.
    StandBy,
    /// To sleep on the descriptor, and make progress whenever that is readable.
    WatchDescriptor,
}

impl Duty {
    const ALL: [Self; 5] =
        [Self::None, Self::Linger, Self::FinishTransfers, Self::StandBy, Self::WatchDescriptor];

    /// Whether the service thread looks at the worker in each standby period.
    pub fn is_periodic(self) -> bool {
        matches!(self, Self::Linger | Self::FinishTransfers | Self::StandBy)
    }
}

/// The holder of the worker's lock sets it, and the service thread reads it without the lock. It
/// publishes nothing else, so it needs no ordering.
#[derive(Default)]
pub(super) struct SharedDuty(AtomicU32);

impl SharedDuty {
    pub fn get(&self) -> Duty {
        Duty::ALL[self.0.load(Relaxed) as usize]
    }

    pub fn replace(&self, duty: Duty) -> Duty {
        Duty::ALL[self.0.swap(duty as u32, Relaxed) as usize]
    }

    /// The one change that needs no lock. It loses to a new request, or that request sees it.
    pub fn stop_lingering(&self) {
        let _ = self.0.compare_exchange(Duty::Linger as u32, Duty::None as u32, Relaxed, Relaxed);
    }
}
