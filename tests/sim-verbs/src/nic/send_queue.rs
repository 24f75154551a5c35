//! A send queue: requests from their post until a completion at or after them is polled.

use std::slice;

use libc::{EINVAL, ENOMEM};

use super::limits::{MAX_INLINE, MAX_SGE, MAX_WR};
use crate::abi::*;
use crate::{Result, require};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Operation {
    #[default]
    Send,
    Write,
    Read,
    CompareSwap {
        compare: u64,
        swap: u64,
    },
    FetchAdd(u64),
}

impl Operation {
    /// Whether the responder returns data.
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }

    pub fn is_atomic(self) -> bool {
        self.fetches() && self != Self::Read
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Request {
    pub id: u64,
    pub operation: Operation,
    pub flags: u32,
    pub immediate: Option<u32>,
    pub iova: u64,
    pub key: u32,
    pub length: u64,
    /// The process's Lamport clock at the post.
    pub hops: u64,
    /// The reads, up to this request, that were not polled or fenced off at its post.
    pub reads_in_flight: u64,
    reads_posted: u64,
    entries: usize,
}

impl Request {
    /// # Safety
    /// The member of the union that the opcode names is initialised.
    pub unsafe fn decode(request: &ibv_send_wr) -> Result<Self> {
        // SAFETY: by this function's contract.
        let (operation, iova, key) = unsafe {
            let (rdma, atomic) = (|| request.wr.rdma, || request.wr.atomic);
            match request.opcode {
                IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => (Operation::Send, 0, 0),
                IBV_WR_RDMA_WRITE => (Operation::Write, rdma().remote_addr, rdma().rkey),
                IBV_WR_RDMA_READ => (Operation::Read, rdma().remote_addr, rdma().rkey),
                IBV_WR_ATOMIC_CMP_AND_SWP => {
                    let ibv_atomic { remote_addr, compare_add: compare, swap, rkey } = atomic();
                    (Operation::CompareSwap { compare, swap }, remote_addr, rkey)
                }
                IBV_WR_ATOMIC_FETCH_AND_ADD => {
                    (Operation::FetchAdd(atomic().compare_add), atomic().remote_addr, atomic().rkey)
                }
                _ => return Err(EINVAL),
            }
        };
        let immediate = (request.opcode == IBV_WR_SEND_WITH_IMM).then_some(request.imm_data);
        let (id, flags) = (request.wr_id, request.send_flags);
        Ok(Self { id, operation, flags, immediate, iova, key, ..Default::default() })
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// Where a request's local bytes are.
pub(crate) enum Payload<'a> {
    Inline(&'a [u8]),
    Registered(&'a [ibv_sge]),
}

pub(crate) struct SendQueue {
    requests: Box<[Request]>,
    entries: Box<[ibv_sge]>,
    inline: Box<[u8]>,
    max_entries: usize,
    max_inline: usize,
    posted: u64,
    finished: u64,
    retired: u64,
    reads_posted: u64,
    /// How many of them are polled, or lie before a fence.
    reads_settled: u64,
}

impl SendQueue {
    pub fn new(cap: &ibv_qp_cap) -> Result<Self> {
        require(cap.max_send_wr <= MAX_WR && cap.max_send_sge <= MAX_SGE, EINVAL)?;
        require(cap.max_inline_data <= MAX_INLINE, EINVAL)?;
        let [depth, max_entries, max_inline] =
            [cap.max_send_wr, cap.max_send_sge, cap.max_inline_data].map(|limit| limit as usize);
        Ok(Self {
            requests: vec![Request::default(); depth].into(),
            entries: vec![ibv_sge::default(); depth * max_entries].into(),
            inline: vec![0; depth * max_inline].into(),
            max_entries,
            max_inline,
            posted: 0,
            finished: 0,
            retired: 0,
            reads_posted: 0,
            reads_settled: 0,
        })
    }

    fn place(&self, sequence: u64) -> usize {
        sequence as usize % self.requests.len()
    }

    /// # Safety
    /// If the request is inline, `list` names readable memory.
    pub unsafe fn push(&mut self, mut request: Request, list: &[ibv_sge]) -> Result<&Request> {
        require(self.posted - self.retired < self.requests.len() as u64, ENOMEM)?;
        require(list.len() <= self.max_entries, ENOMEM)?;
        let place = self.place(self.posted);
        request.length = list.iter().map(|entry| u64::from(entry.length)).sum();
        // The provider leaves empty entries out.
        let list = list.iter().filter(|entry| entry.length > 0);
        if request.has(IBV_SEND_INLINE) {
            require(!request.operation.fetches(), EINVAL)?;
            require(request.length <= self.max_inline as u64, ENOMEM)?;
            let mut at = place * self.max_inline;
            for entry in list {
                // SAFETY: by this function's contract.
                let bytes =
                    unsafe { slice::from_raw_parts(entry.addr as _, entry.length as usize) };
                self.inline[at..][..bytes.len()].copy_from_slice(bytes);
                at += bytes.len();
            }
        } else {
            for entry in list {
                self.entries[place * self.max_entries + request.entries] = *entry;
                request.entries += 1;
            }
        }
        if request.has(IBV_SEND_FENCE) {
            self.reads_settled = self.reads_posted;
        }
        self.reads_posted += u64::from(request.operation == Operation::Read);
        request.reads_posted = self.reads_posted;
        request.reads_in_flight = self.reads_posted - self.reads_settled;
        self.requests[place] = request;
        self.posted += 1;
        Ok(&self.requests[place])
    }

    /// The oldest request that is not finished.
    pub fn head(&self) -> Option<(&Request, Payload<'_>)> {
        let place = (self.finished < self.posted).then(|| self.place(self.finished))?;
        let request = &self.requests[place];
        let payload = if request.has(IBV_SEND_INLINE) {
            Payload::Inline(&self.inline[place * self.max_inline..][..request.length as usize])
        } else {
            Payload::Registered(&self.entries[place * self.max_entries..][..request.entries])
        };
        Some((request, payload))
    }

    /// Finishes the head, and returns it with its sequence number.
    pub fn finish(&mut self) -> Option<(Request, u64)> {
        let request = *self.head()?.0;
        self.finished += 1;
        Some((request, self.finished - 1))
    }

    /// Frees the places of a request and of all before it.
    pub fn retire(&mut self, sequence: u64) {
        self.retired = sequence + 1;
        self.reads_settled =
            self.reads_settled.max(self.requests[self.place(sequence)].reads_posted);
    }

    pub fn clear(&mut self) {
        (self.finished, self.retired) = (self.posted, self.posted);
        self.reads_settled = self.reads_posted;
    }
}
