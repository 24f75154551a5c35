//! Telling quickly that an address is plain host memory. UCX hooks the allocators for that; here
//! nothing is hooked, so in the end the GPU modules are asked.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ucs::linker::objects_loaded;
use uct::Domain;

use crate::host_ranges::HostRanges;

/// Stands for the count of libraries once one of them is a GPU driver.
const AWAKE: u64 = u64::MAX;

pub struct Detection {
    detectors: Vec<Arc<Domain>>,
    host_ranges: HostRanges,
    /// How many libraries the process had loaded when none was a GPU driver.
    dormant_at: AtomicU64,
    /// The [`moment`] just before that was last seen to hold.
    confirmed_in: AtomicU64,
}

impl Detection {
    pub fn new(detectors: Vec<Arc<Domain>>) -> Self {
        let (dormant_at, confirmed_in) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
        Self { detectors, host_ranges: HostRanges::of_this_process(), dormant_at, confirmed_in }
    }

    /// Whether no GPU driver knows `address`.
    #[inline(always)]
    pub fn is_plain_host(&self, address: usize) -> bool {
        self.is_surely_host(address) || !self.is_claimed(address)
    }

    /// Whether that is known without asking a driver.
    #[inline(always)]
    pub fn is_surely_host(&self, address: usize) -> bool {
        self.detectors.is_empty() || self.host_ranges.contains(address) || self.has_no_driver()
    }

    /// Asking the dynamic linker takes a lock, which costs a short message a third of its time. Its
    /// answer holds for the rest of a moment, in which no driver can be loaded, start and allocate.
    #[inline(always)]
    fn has_no_driver(&self) -> bool {
        let dormant_at = self.dormant_at.load(Relaxed);
        dormant_at != AWAKE
            && (self.confirmed_in.load(Acquire) == moment() || self.confirm(dormant_at))
    }

    #[cold]
    fn confirm(&self, dormant_at: u64) -> bool {
        let (now, objects) = (moment(), objects_loaded());
        if objects != dormant_at {
            let are_dormant = self.detectors.iter().all(|detector| detector.is_dormant());
            self.dormant_at.fetch_max(if are_dormant { objects } else { AWAKE }, Relaxed);
            if !are_dormant {
                return false;
            }
        }
        self.confirmed_in.store(now, Release);
        true
    }

    #[inline(never)]
    fn is_claimed(&self, address: usize) -> bool {
        self.detectors.iter().any(|detector| detector.allocation_id(address).is_some())
    }
}

/// A number that changes every 10 microseconds or so. Starting a GPU driver takes a thousand of those.
#[inline(always)]
fn moment() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the time stamp counter.
    return unsafe { std::arch::x86_64::_rdtsc() } >> 15;
    #[cfg(not(target_arch = "x86_64"))]
    {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        (time.tv_sec as u64) << 20 | time.tv_nsec as u64 >> 13
    }
}
