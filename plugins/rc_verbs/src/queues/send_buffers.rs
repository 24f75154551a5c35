//! The room that a port has for the messages of all its connections.

use std::slice;
use std::sync::Arc;

use ibverbs_sys::{ibv_access_flags as Flags, ibv_sge};
use uct::Result;

use super::{Budget, MAX_MESSAGE};
use crate::verbs::{Adapter, Pinned};

pub struct SendBuffers {
    memory: Pinned,
    free: Vec<u16>,
    /// How many more messages may be posted. The last message of a connection may overdraw it.
    pub room: isize,
    /// With no more than this of either, every message is signalled.
    low_room: isize,
    low_buffers: usize,
}

impl SendBuffers {
    pub fn new(adapter: &Arc<Adapter>, budget: Budget) -> Result<Self> {
        Ok(Self {
            memory: Pinned::new(adapter, budget.send_buffers * MAX_MESSAGE, Flags(0))?,
            free: (0..budget.send_buffers as u16).collect(),
            room: budget.messages as isize,
            low_room: budget.messages as isize / 2,
            low_buffers: (budget.send_buffers - 1) / 2,
        })
    }

    /// A free buffer of [`MAX_MESSAGE`] bytes, of which `length` are named to the device. A
    /// connection that has `held` as many as are free gets none, so a stalled peer leaves some to the others.
    #[inline]
    pub fn take(&mut self, length: usize, held: usize) -> Option<(u16, ibv_sge)> {
        let has_share = held < self.free.len();
        let buffer = self.free.pop_if(|_| has_share)?;
        Some((buffer, self.memory.entry(usize::from(buffer) * MAX_MESSAGE, length)))
    }

    /// The first `length` bytes of a buffer that was taken and filled.
    pub fn contents(&self, buffer: u16, length: usize) -> &[u8] {
        assert!(length <= MAX_MESSAGE);
        // SAFETY: the bytes are within the pages, and the device only reads them.
        unsafe {
            slice::from_raw_parts(self.memory.pointer(usize::from(buffer) * MAX_MESSAGE), length)
        }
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
        self.room <= self.low_room || self.free.len() <= self.low_buffers
    }
}
