//! Registered buffers for the accesses of a port whose own memory is not registered.

use std::ptr;
use std::sync::Arc;

use ibverbs_sys::{ibv_access_flags as Flags, ibv_sge};
use uct::Result;

use super::Budget;
use crate::verbs::{Adapter, Pinned};

/// There is a buffer of this length for each request that may be posted, and a few longer ones.
const SHORT: usize = 64;

/// A buffer that has been taken.
pub struct Bounce {
    pub entry: ibv_sge,
    index: u16,
}

impl Bounce {
    #[inline]
    pub fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.entry.addr as usize)
    }
}

pub struct BounceBuffers {
    /// The short buffers, and then the long ones.
    memory: Pinned,
    long_start: usize,
    /// The free short buffers, and the free long ones.
    free: [Vec<u16>; 2],
}

impl BounceBuffers {
    pub const LONGEST: usize = 16 << 10;

    pub fn new(adapter: &Arc<Adapter>, budget: Budget) -> Result<Self> {
        let (short, long) = (budget.requests, (budget.send_buffers / 4).max(1));
        let long_start = short * SHORT;
        Ok(Self {
            memory: Pinned::new(adapter, long_start + long * Self::LONGEST, Flags(0))?,
            long_start,
            free: [short, long].map(|count| (0..count as u16).collect()),
        })
    }

    /// A buffer of `length` bytes, which is at most [`BounceBuffers::LONGEST`], if one is free.
    #[inline]
    pub fn take(&mut self, length: usize) -> Option<Bounce> {
        assert!(length <= Self::LONGEST);
        let (start, size) =
            if length > SHORT { (self.long_start, Self::LONGEST) } else { (0, SHORT) };
        let index = self.free[usize::from(length > SHORT)].pop()?;
        Some(Bounce { entry: self.memory.entry(start + usize::from(index) * size, length), index })
    }

    #[inline]
    pub fn release(&mut self, bounce: Bounce) {
        self.free[usize::from(bounce.entry.length as usize > SHORT)].push(bounce.index);
    }
}
