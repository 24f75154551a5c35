//! The buffers of one receive queue, which is a port's shared one or a queue pair's own.

use std::sync::Arc;
use std::{ptr, slice};

use ibverbs_sys::{ibv_recv_wr, ibv_sge};
use uct::Result;

use super::{MAX_MESSAGE, WorkId};
use crate::host::Host;
use crate::memory::relaxed_ordering;
use crate::verbs::{Adapter, Pinned, QueuePair, SharedReceiveQueue};

/// The most buffers that one call posts.
const CHAIN: usize = 32;

/// Some receive buffers.
pub struct Slab {
    memory: Pinned,
    count: usize,
}

impl Slab {
    pub fn new(host: &Host, adapter: &Arc<Adapter>, count: usize) -> Result<Self> {
        let ordering = relaxed_ordering(&host.options, false, false);
        Ok(Self { memory: Pinned::new(adapter, count * MAX_MESSAGE, ordering)?, count })
    }
}

enum Queue {
    Shared(Arc<SharedReceiveQueue>),
    Own(Arc<QueuePair>),
}

pub struct Receives {
    queue: Queue,
    slabs: Vec<Slab>,
    buffers: Vec<ibv_sge>,
    /// The buffers that wait to be posted again, at least `refill` at a time.
    spent: Vec<u16>,
    refill: usize,
}

impl Receives {
    pub fn shared(queue: &Arc<SharedReceiveQueue>, slab: Slab) -> Result<Self> {
        Self::new(Queue::Shared(Arc::clone(queue)), slab)
    }

    pub fn own(queue: &Arc<QueuePair>, slab: Slab) -> Result<Self> {
        Self::new(Queue::Own(Arc::clone(queue)), slab)
    }

    fn new(queue: Queue, slab: Slab) -> Result<Self> {
        let refill = (slab.count / 8).min(CHAIN);
        let mut receives =
            Self { queue, slabs: Vec::new(), buffers: Vec::new(), spent: Vec::new(), refill };
        receives.add(slab).map(|()| receives)
    }

    /// Posts more buffers, for which the queue has room.
    pub fn add(&mut self, slab: Slab) -> Result<()> {
        for offset in (0..slab.count).map(|index| index * MAX_MESSAGE) {
            self.spent.push(self.buffers.len() as u16);
            self.buffers.push(slab.memory.entry(offset, MAX_MESSAGE));
        }
        self.slabs.push(slab);
        self.post_spent()
    }

    /// # Safety
    /// The device has completed a receive of `length` bytes into `buffer`, which is not yet recycled.
    #[inline]
    pub unsafe fn message(&self, buffer: u16, length: usize) -> &[u8] {
        let start = ptr::with_exposed_provenance(self.buffers[usize::from(buffer)].addr as usize);
        // SAFETY: by this function's contract. Recycling needs the borrow to have ended.
        unsafe { slice::from_raw_parts(start, length) }
    }

    /// Gives back a buffer whose completion has come. Posting it now would delay the caller's reply, so
    /// that is left to [`Receives::replenish`] unless messages come without a pause.
    #[inline]
    pub fn recycle(&mut self, buffer: u16) -> Result<()> {
        self.spent.push(buffer);
        if self.spent.len() < 2 * self.refill { Ok(()) } else { self.post_spent() }
    }

    /// Posts the spent buffers if there are enough. It is for a moment with nothing else to do.
    #[inline]
    pub fn replenish(&mut self) -> Result<()> {
        if self.spent.len() < self.refill { Ok(()) } else { self.post_spent() }
    }

    #[inline(never)]
    fn post_spent(&mut self) -> Result<()> {
        let mut chain = [ibv_recv_wr::default(); CHAIN];
        for spent in self.spent.chunks(CHAIN) {
            let buffers = self.buffers.as_mut_ptr();
            for (request, &buffer) in chain.iter_mut().zip(spent) {
                request.wr_id = WorkId::RECEIVE.at(buffer);
                (request.sg_list, request.num_sge) = (buffers.wrapping_add(buffer.into()), 1);
            }
            let chain = &mut chain[..spent.len()];
            // SAFETY: the buffers are this queue's own, and are not read before their completions.
            unsafe {
                match &self.queue {
                    Queue::Shared(queue) => queue.post(chain),
                    Queue::Own(queue) => queue.post_receives(chain),
                }
            }?;
        }
        self.spent.clear();
        Ok(())
    }
}
