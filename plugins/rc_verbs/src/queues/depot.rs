//! The buffers of a port's messages, which all its connections share.

use std::sync::Arc;
use std::{ptr, slice};

use ibverbs_sys::{ibv_access_flags as Flags, ibv_sge};
use uct::Result;

use super::WorkId;
use super::budget::{Budget, LEAST_RECEIVE_BUFFERS};
use crate::settings::Options;
use crate::verbs::{Adapter, Pinned, ReceiveQueue, memory_lock_limit};

/// 8 KiB of payload and a cache line of header. Peers must agree on it.
pub const MAX_MESSAGE: usize = 8192 + 64;

pub struct Depot {
    pub queue: Arc<ReceiveQueue>,
    /// The messages that each peer may send ahead of this worker. One peer alone so never finds the
    /// queue empty. Many may; their NICs then try again until there is room.
    pub window: u32,
    /// The receive buffers, then the send buffers.
    memory: Pinned,
    /// Receive buffers that wait to be posted again, at least `refill` at a time.
    spent: Vec<u16>,
    refill: usize,
    free: Vec<u16>,
    send_buffers: usize,
    /// What is left of `whole_room`. The last message of a connection may overdraw it.
    pub room: isize,
    /// The messages that may be posted at once, over all connections.
    whole_room: isize,
}

impl Depot {
    pub fn new(adapter: &Arc<Adapter>, options: &Options) -> Result<Self> {
        // Most of a small limit is left for other workers and for transfers.
        let affordable =
            memory_lock_limit().map_or(usize::MAX, |limit| limit as usize / 8 / MAX_MESSAGE);
        let budget = Budget::new(adapter, options);
        let receive_buffers = (budget.receives.min(affordable))
            .min(adapter.limits.max_srq_wr as usize)
            .max(LEAST_RECEIVE_BUFFERS);
        let send_buffers = receive_buffers / 4;
        let total = receive_buffers + send_buffers;
        let mut depot = Self {
            memory: Pinned::new(adapter, total * MAX_MESSAGE, Flags(0))?,
            queue: ReceiveQueue::new(adapter, receive_buffers)?,
            window: receive_buffers as u32 / 2,
            spent: (0..receive_buffers as u16).collect(),
            refill: (receive_buffers / 8).min(32),
            free: (receive_buffers as u16..total as u16).collect(),
            send_buffers,
            room: budget.messages as isize,
            whole_room: budget.messages as isize,
        };
        depot.post_spent()?;
        Ok(depot)
    }

    /// # Safety
    /// The device has completed a receive of `length` bytes into `buffer`, which is not yet recycled.
    #[inline]
    pub unsafe fn message(&self, buffer: u16, length: usize) -> &[u8] {
        // SAFETY: by this function's contract. Recycling needs the borrow to have ended.
        unsafe { slice::from_raw_parts(self.memory.pointer(offset(buffer)), length) }
    }

    /// Gives back a receive buffer whose completion has come. Posting it now would delay the
    /// caller's reply, so that is left to [`Depot::replenish`] unless messages come without a pause.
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
        let describe =
            |buffer| (WorkId::new(0, buffer).0, self.memory.entry(offset(buffer), MAX_MESSAGE));
        // SAFETY: the buffers are the depot's own, and are not read before their completions.
        unsafe { self.queue.post(self.spent.drain(..).map(describe)) }
    }

    /// Copies a message of at most [`MAX_MESSAGE`] bytes into a send buffer, if one is free.
    #[inline]
    pub fn pack(&mut self, header: &[u8], payload: &[u8]) -> Option<(u16, ibv_sge)> {
        let length = header.len() + payload.len();
        assert!(length <= MAX_MESSAGE);
        let buffer = self.free.pop()?;
        let start = self.memory.pointer(offset(buffer));
        // SAFETY: the buffer is long enough, and the device is done with it.
        unsafe {
            ptr::copy_nonoverlapping(header.as_ptr(), start, header.len());
            ptr::copy_nonoverlapping(payload.as_ptr(), start.add(header.len()), payload.len());
        }
        Some((buffer, self.memory.entry(offset(buffer), length)))
    }

    /// Gives back what a message took.
    #[inline]
    pub fn release(&mut self, buffer: Option<u16>) {
        self.room += 1;
        self.free.extend(buffer);
    }

    /// Whether every message must now be signalled. An unsignalled one holds its share until its
    /// connection sends again, which may be never, so those must not hold more than half.
    #[inline]
    pub fn is_low(&self) -> bool {
        self.room <= self.whole_room / 2 || self.free.len() < self.send_buffers / 2
    }
}

#[inline]
fn offset(buffer: u16) -> usize {
    usize::from(buffer) * MAX_MESSAGE
}
