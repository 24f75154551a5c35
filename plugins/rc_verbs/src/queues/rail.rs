//! The accesses of one connection between one pair of ports.
//!
//! A rail outlives its queue pairs. When the target refuses a request, both ends stop: the requests
//! before it have been carried out and those after it have not, so those wait for the next one.
//!
//! The target's end can also stop unseen. A read whose answer is slow is asked for again, and that
//! copy may come after the read has ended and its key has gone. The target refuses it, in an answer
//! that the initiator takes for stale, and later requests meet silence.

use std::collections::VecDeque;
use std::mem;

use ibverbs_sys::{
    ibv_access_flags, ibv_send_flags as Flags, ibv_send_wr,
    ibv_send_wr__bindgen_ty_2__bindgen_ty_1 as Rdma,
    ibv_send_wr__bindgen_ty_2__bindgen_ty_2 as Atomic, ibv_wr_opcode::*,
};
use smallvec::SmallVec;
use uct::Result;

use super::counts::Counts;
use super::flushes::Flushes;
use super::plan::{Request, Verb};
use super::station::RemoteWord;
use super::{FlushWords, Station, WorkId};
use crate::fabric::Pairing;
use crate::verbs::{Adapter, Limits, QueuePair, Shape};

const DEPTH: usize = 128;

/// The requests posted by one call.
const CHAIN: usize = 32;

/// A connected queue pair for a rail.
pub struct Track {
    pub queue: QueuePair,
    pub serial: u64,
    pub words: FlushWords,
}

pub struct Rail {
    pub pairing: Pairing,
    /// Absent while the agent makes one.
    pub track: Option<Track>,
    pub waiting: VecDeque<Request>,
    /// With their slots in the station, and the place of the first.
    posted: VecDeque<(Request, u16)>,
    first_place: u16,
    flushes: Flushes,
    /// Whether a request has ended on this track.
    has_answered: bool,
    /// Whether it has had a track before, on which writes may have been left unflushed.
    pub was_derailed: bool,
}

impl Rail {
    pub fn new(pairing: Pairing) -> Self {
        Self {
            pairing,
            track: None,
            waiting: VecDeque::new(),
            posted: VecDeque::new(),
            first_place: 0,
            flushes: Flushes::default(),
            has_answered: false,
            was_derailed: false,
        }
    }

    pub fn shape(adapter: &Adapter) -> Shape {
        let entries = Limits::WIDEST.within(adapter).entries;
        Shape { depth: DEPTH, entries, inline: 64, rights: ibv_access_flags(0) }
    }

    /// Posts what waits, as far as there is room. False if it is the station that lacks room, which
    /// no completion of this rail's own need bring.
    pub fn pump(&mut self, station: &mut Station, counts: &mut Counts) -> Result<bool> {
        let Some(depth) = self.track.as_ref().map(|track| track.queue.shape.depth) else {
            return Ok(true);
        };
        loop {
            let start = self.posted.len();
            while self.posted.len() < depth.min(start + CHAIN)
                && self.has_next()
                && let Some(slot) = station.free_slots.pop()
            {
                let request = self.take_next();
                self.posted.push_back((request, slot));
            }
            let count = self.posted.len() - start;
            if count == 0 {
                return Ok(start == depth || !self.has_next());
            }
            let track = self.track.as_ref().expect("it had one above");
            let mut chain = SmallVec::<[ibv_send_wr; 4]>::with_capacity(count);
            for (index, (request, slot)) in (start..).zip(self.posted.range_mut(start..)) {
                let mut work = describe(request, *slot, station, track);
                work.wr_id =
                    WorkId::new(track.serial, self.first_place.wrapping_add(index as u16)).0;
                if request.last || index + 1 == start + count {
                    work.send_flags |= Flags::IBV_SEND_SIGNALED.0;
                    counts.signalled += 1;
                }
                chain.push(work);
            }
            counts.posts += 1;
            counts.requests += count as u64;
            // SAFETY: the lists stay where they are during the call. The caller of the access lends
            // the memory until it ends, and before that the request completes or the track is dropped.
            unsafe { track.queue.post(&mut chain) }?;
        }
    }

    /// Whether there is a request to post now.
    fn has_next(&mut self) -> bool {
        while let Some(flush) = self.waiting.pop_front_if(|next| next.verb == Verb::FlushHost) {
            self.flushes.hold(flush);
        }
        !self.waiting.is_empty() || self.flushes.is_due(None)
    }

    /// The request that [`Rail::has_next`] has found.
    fn take_next(&mut self) -> Request {
        if self.flushes.is_due(self.waiting.front()) {
            return self.flushes.release();
        }
        let request = self.waiting.pop_front().expect("a request waits");
        self.flushes.count(&request);
        request
    }

    /// The flush requests that are done along with a [`Verb::FlushHost`] that has just succeeded.
    pub fn flushed(&mut self) -> impl Iterator<Item = Request> {
        self.flushes.completed()
    }

    /// How many posted requests come before the one at `place`.
    pub fn before(&self, place: u16) -> usize {
        place.wrapping_sub(self.first_place).into()
    }

    /// Takes the oldest posted request, with the word that it has fetched if it is an atomic.
    pub fn retire(&mut self, station: &mut Station) -> (Request, u64) {
        let (request, slot) = self.posted.pop_front().expect("a completion is of a posted request");
        self.first_place = self.first_place.wrapping_add(1);
        self.has_answered = true;
        station.free_slots.push(slot);
        (request, station.word(slot))
    }

    /// Whether a track that has fallen silent is worth replacing: it has worked, and doing what is
    /// posted a second time would change none of the target's memory.
    pub fn may_repeat(&self) -> bool {
        let reads =
            |verb| matches!(verb, Verb::Read | Verb::ReadByte | Verb::FlushHere | Verb::FlushHost);
        self.has_answered && self.posted.iter().all(|(request, _)| reads(request.verb))
    }

    /// Destroys the queue pair, and returns its serial. What was posted waits again.
    pub fn derail(&mut self, station: &mut Station) -> Option<u64> {
        let serial = self.track.take()?.serial;
        (self.has_answered, self.was_derailed) = (false, true);
        // These go behind the posted requests, among which their writes may be.
        for flush in mem::take(&mut self.flushes).into_requests().into_iter().rev() {
            self.waiting.push_front(flush);
        }
        for (request, slot) in self.posted.drain(..).rev() {
            station.free_slots.push(slot);
            self.waiting.push_front(request);
        }
        station.gather();
        Some(serial)
    }
}

/// The work request for `request`, which points into it.
fn describe(request: &mut Request, slot: u16, station: &Station, track: &Track) -> ibv_send_wr {
    let mut work = ibv_send_wr::default();
    work.wr.rdma = Rdma { remote_addr: request.remote, rkey: request.remote_key };
    let mut fetch_into_slot = |length| {
        request.entries = SmallVec::from_buf([station.word_entry(slot, length)]);
    };
    let at = |word: RemoteWord| Rdma { remote_addr: word.address.get(), rkey: word.key.get() };
    work.opcode = match request.verb {
        Verb::WriteFromHost if request.length as usize <= track.queue.shape.inline => {
            work.send_flags = Flags::IBV_SEND_INLINE.0;
            IBV_WR_RDMA_WRITE
        }
        Verb::Write | Verb::WriteFromHost => IBV_WR_RDMA_WRITE,
        Verb::Read => IBV_WR_RDMA_READ,
        Verb::Atomic(atomic) => {
            fetch_into_slot(size_of::<u64>());
            let (opcode, compare_add, swap) = match atomic.compare {
                true => (IBV_WR_ATOMIC_CMP_AND_SWP, atomic.expected, atomic.operand),
                false => (IBV_WR_ATOMIC_FETCH_AND_ADD, atomic.operand, 0),
            };
            work.wr.atomic =
                Atomic { remote_addr: request.remote, compare_add, swap, rkey: request.remote_key };
            opcode
        }
        Verb::FlushHost => {
            fetch_into_slot(1);
            work.wr.rdma = at(track.words.zero);
            IBV_WR_RDMA_READ
        }
        Verb::ReadByte => {
            fetch_into_slot(1);
            IBV_WR_RDMA_READ
        }
        Verb::FlushHere => {
            work.wr.rdma = at(track.words.sink);
            work.send_flags = Flags::IBV_SEND_FENCE.0;
            IBV_WR_RDMA_WRITE
        }
    };
    (work.sg_list, work.num_sge) = (request.entries.as_mut_ptr(), request.entries.len() as i32);
    work
}
