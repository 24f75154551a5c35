//! The pinned lists that the gather kernel reads.
//!
//! They are allocated together, when the kernel is loaded: pinning or freeing memory may wait for
//! the application's kernels.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use uct::{Piece, Result};

use crate::runtime::{Buffer, Completion, Context};

/// The entries of one list, and so of one launch.
const ENTRIES: usize = 16 << 10;
const BYTES: usize = ENTRIES * size_of::<Piece>();

pub(super) struct Lists {
    state: Mutex<State>,
    returned: Condvar,
    _memory: Buffer,
}

/// The addresses of the lists that nobody holds.
struct State {
    /// The most recently used last, since that is likeliest to be in the CPU's cache.
    idle: Vec<usize>,
    /// With the end of the launch that reads each, the oldest first.
    in_flight: VecDeque<(usize, Completion)>,
}

/// The use of one list, which no kernel is reading when it begins.
pub(super) struct List<'a> {
    lists: &'a Lists,
    address: usize,
    launch: Option<Completion>,
}

impl Lists {
    pub fn allocate(context: &Arc<Context>, count: usize) -> Result<Self> {
        let memory = Buffer::pinned(context, count * BYTES)?;
        let idle = (0..count).map(|index| memory.span().address + index * BYTES).collect();
        let state = Mutex::new(State { idle, in_flight: VecDeque::new() });
        Ok(Self { state, returned: Condvar::new(), _memory: memory })
    }

    /// Takes a list. If all are in flight, this waits for the oldest launch.
    pub fn take(&self) -> List<'_> {
        let mut state = self.state.lock();
        let address = loop {
            let ended = state.in_flight.pop_front_if(|(_, launch)| launch.poll().is_ready());
            if let Some(address) = ended.map(|(address, _)| address).or_else(|| state.idle.pop()) {
                break address;
            }
            match state.in_flight.front().map(|(_, launch)| launch.clone()) {
                // A failure is for the launch's owner to report, and frees the list all the same.
                Some(oldest) => drop(MutexGuard::unlocked(&mut state, || oldest.wait())),
                None => self.returned.wait(&mut state),
            }
        };
        List { lists: self, address, launch: None }
    }

    /// Blocks until no launch reads a list.
    pub fn drain(&mut self) {
        for (_, launch) in &self.state.get_mut().in_flight {
            // Work that has failed reads nothing either.
            let _ = launch.wait();
        }
    }
}

impl Drop for Lists {
    fn drop(&mut self) {
        self.drain();
    }
}

impl List<'_> {
    /// Where the list is, for the CPU and the device alike.
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn entries(&mut self) -> &mut [Piece] {
        // SAFETY: the list is ours, idle, aligned and initialised host memory of this length.
        unsafe { slice::from_raw_parts_mut(self.address as *mut Piece, ENTRIES) }
    }

    /// Gives it back, to be used again once `launch` has ended.
    pub fn read_until(mut self, launch: Completion) {
        self.launch = Some(launch);
    }
}

impl Drop for List<'_> {
    fn drop(&mut self) {
        let mut state = self.lists.state.lock();
        match self.launch.take() {
            Some(launch) => state.in_flight.push_back((self.address, launch)),
            None => state.idle.push(self.address),
        }
        self.lists.returned.notify_all();
    }
}
