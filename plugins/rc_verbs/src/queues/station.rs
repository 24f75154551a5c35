//! A port as one worker uses it: its completion queue, and the limits that keep it from overflowing.

use std::collections::VecDeque;
use std::sync::Arc;

use ibverbs_sys::{ibv_access_flags as Flags, ibv_sge, ibv_wc};
use rustc_hash::FxHashMap;
use uct::Result;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Depot;
use super::budget::Budget;
use crate::host::Host;
use crate::verbs::{CompletionQueue, Pinned};

/// The completions taken by one poll.
pub const BATCH: usize = 16;

const WORD: usize = size_of::<u64>();

/// A word of the transport's own, as a peer names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RemoteWord {
    pub address: U64,
    pub key: U32,
}

/// The words that peers' flushes touch. They are two, so that no peer reads what another wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FlushWords {
    /// Peers may write it, and nobody reads it.
    pub sink: RemoteWord,
    /// Peers may read it, and nobody writes it. Its ordering is never relaxed.
    pub zero: RemoteWord,
}

pub struct Station {
    pub port: u8,
    pub completions: Arc<CompletionQueue>,
    budget: Budget,
    /// Completions that were taken when no event could be reported.
    stash: VecDeque<ibv_wc>,
    /// Whether a signal was requested and has not been taken.
    armed: bool,
    /// A word for each slot, for what an atomic or a flushing read fetches.
    words: Pinned,
    pub free_slots: Vec<u16>,
    sink: Pinned,
    zero: Pinned,
    pub depot: Option<Depot>,
    /// The connections whose messages arrive here, by queue pair number.
    pub listeners: FxHashMap<u32, usize>,
}

impl Station {
    pub fn new(host: &Host, port: u8) -> Result<Self> {
        let adapter = host.adapter(port)?;
        let budget = Budget::new(&adapter, &host.options);
        Ok(Self {
            port,
            completions: CompletionQueue::new(&adapter, budget.completions())?,
            budget,
            stash: VecDeque::new(),
            armed: false,
            words: Pinned::new(&adapter, usize::from(budget.slots) * WORD, Flags(0))?,
            free_slots: (0..budget.slots).collect(),
            sink: Pinned::new(&adapter, WORD, Flags::IBV_ACCESS_REMOTE_WRITE)?,
            zero: Pinned::new(&adapter, WORD, Flags::IBV_ACCESS_REMOTE_READ)?,
            depot: None,
            listeners: FxHashMap::default(),
        })
    }

    pub fn flush_words(&self) -> FlushWords {
        let name = |word: &Pinned| RemoteWord {
            address: word.entry(0, WORD).addr.into(),
            key: word.remote_key().into(),
        };
        FlushWords { sink: name(&self.sink), zero: name(&self.zero) }
    }

    /// Names the first `length` bytes of a slot's word to the device.
    pub fn word_entry(&self, slot: u16, length: usize) -> ibv_sge {
        self.words.entry(usize::from(slot) * WORD, length)
    }

    /// What the slot's request has fetched, once it is complete.
    pub fn word(&self, slot: u16) -> u64 {
        // SAFETY: the word is aligned and within the pages.
        unsafe { self.words.pointer(usize::from(slot) * WORD).cast::<u64>().read_volatile() }
    }

    /// Whether any completion can come.
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.listeners.is_empty()
            || self.free_slots.len() < self.budget.slots.into()
            || self.has_stash()
    }

    #[inline]
    pub fn has_stash(&self) -> bool {
        !self.stash.is_empty()
    }

    /// Takes the next completions, and returns their number.
    #[inline(always)]
    pub fn poll(&mut self, batch: &mut [ibv_wc]) -> Result<usize> {
        if self.stash.is_empty() {
            return self.completions.poll(batch);
        }
        Ok(self.unstash(batch))
    }

    #[cold]
    fn unstash(&mut self, batch: &mut [ibv_wc]) -> usize {
        let count = self.stash.len().min(batch.len());
        batch.iter_mut().zip(self.stash.drain(..count)).for_each(|(place, next)| *place = next);
        count
    }

    /// Moves every completion that is ready now to the stash. A queue that has failed says so again
    /// at the next poll.
    pub fn gather(&mut self) {
        let mut batch = [ibv_wc::default(); BATCH];
        for _ in 0..self.budget.completions().div_ceil(BATCH) {
            let count = self.completions.poll(&mut batch).unwrap_or(0);
            self.stash.extend(&batch[..count]);
            if count < BATCH {
                break;
            }
        }
    }

    /// True if the queue is empty, and its descriptor will tell of the next completion.
    pub fn arm(&mut self) -> bool {
        if !self.armed {
            self.armed = self.completions.request_signal().is_ok();
            // Those that came before the request give no signal.
            self.gather();
        }
        self.armed && self.stash.is_empty()
    }

    pub fn take_signal(&mut self) {
        self.completions.take_signal();
        self.armed = false;
    }
}
