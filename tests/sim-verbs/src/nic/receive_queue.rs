//! A receive queue, shared or not. Requesters fill its entries from their own processes.

use std::sync::Arc;

use super::attachment::Attachment;
use super::limits::{MAX_SGE, MAX_WR};
use crate::abi::*;
use crate::shared::mapping::Word;
use crate::shared::process::ReceiveRing;
use crate::shared::span::Span;
use crate::{Result, require};

/// What a requester writes at the start of the entry that it fills.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Arrival {
    /// The handle of the queue pair that received it.
    pub queue_pair: u64,
    pub status: u64,
    pub length: u64,
    /// The immediate data, with bit 32 set if there is any.
    pub immediate: u64,
    pub solicited: u64,
    pub hops: u64,
}

/// An entry of the ring. Only as many scatter entries are stored as the queue allows.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Entry {
    arrival: Arrival,
    id: u64,
    pub count: u64,
    pub scatter: [ibv_sge; MAX_SGE as usize],
}

const ID: usize = std::mem::offset_of!(Entry, id) / 8;
const SCATTER: usize = std::mem::offset_of!(Entry, scatter) / 8;

pub(crate) struct ReceiveQueue {
    attachment: Arc<Attachment>,
    pub ticket: u64,
    pub domain: u64,
    words: Box<[Word]>,
    depth: u64,
    entry_words: usize,
    posted: u64,
    collected: u64,
    /// Requests whose completions are not yet polled.
    outstanding: u64,
}

impl ReceiveQueue {
    pub fn new(
        attachment: &Arc<Attachment>,
        domain: u64,
        depth: u32,
        entries: u32,
    ) -> Result<Self> {
        require(depth <= MAX_WR && entries <= MAX_SGE, libc::EINVAL)?;
        let entry_words = SCATTER + 2 * entries as usize;
        let queue = Self {
            ticket: attachment.process.receive_rings.claim()?,
            attachment: Arc::clone(attachment),
            domain,
            words: (0..depth as usize * entry_words).map(|_| Word::zero()).collect(),
            depth: depth.into(),
            entry_words,
            posted: 0,
            collected: 0,
            outstanding: 0,
        };
        let ring = queue.ring();
        ring.domain.set(domain);
        ring.address.set(Span::of(&*queue.words).address);
        ring.depth.set(depth);
        ring.entry_bytes.set(entry_words as u64 * 8);
        ring.posted.clear();
        ring.filled.clear();
        Ok(queue)
    }

    fn ring(&self) -> &ReceiveRing {
        self.attachment.process.receive_rings.at(self.ticket)
    }

    fn entry(&self, sequence: u64) -> &[Word] {
        &self.words[(sequence % self.depth) as usize * self.entry_words..][..self.entry_words]
    }

    pub fn post(&mut self, id: u64, scatter: &[ibv_sge]) -> Result {
        require(self.outstanding < self.depth, libc::ENOMEM)?;
        require(SCATTER + 2 * scatter.len() <= self.entry_words, libc::EINVAL)?;
        let entry = self.entry(self.posted);
        entry[ID].set(id);
        entry[ID + 1].set(scatter.len() as u64);
        for (words, part) in entry[SCATTER..].chunks(2).zip(scatter) {
            // SAFETY: an `ibv_sge` is 16 bytes without padding.
            let [address, rest] = unsafe { std::mem::transmute::<ibv_sge, [u64; 2]>(*part) };
            words[0].set(address);
            words[1].set(rest);
        }
        self.outstanding += 1;
        self.posted += 1;
        self.ring().posted.set(self.posted);
        Ok(())
    }

    /// The id of the next request that has been filled, and what came.
    pub fn collect(&mut self) -> Option<(u64, Arrival)> {
        if self.collected == self.posted || self.collected >= self.ring().filled.get() {
            return None;
        }
        let entry = self.entry(self.collected);
        let [queue_pair, status, length, immediate, solicited, hops, id] =
            std::array::from_fn(|index| entry[index].get());
        self.collected += 1;
        Some((id, Arrival { queue_pair, status, length, immediate, solicited, hops }))
    }

    /// Takes back the next request, once no requester can reach the queue and all is collected.
    pub fn withdraw(&mut self) -> Option<u64> {
        (self.collected < self.posted).then(|| {
            self.collected += 1;
            self.ring().filled.set(self.collected);
            self.entry(self.collected - 1)[ID].get()
        })
    }

    /// Frees the place of one request.
    pub fn retire(&mut self) {
        self.outstanding -= 1;
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        self.attachment.process.receive_rings.release(self.ticket);
    }
}
