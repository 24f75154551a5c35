//! The accesses of one connection between one pair of ports.
//!
//! A NIC acknowledges a write that is still on its bus, but a PCIe read cannot pass the writes before
//! it. So a put ends only once a read of one byte, its *flush*, has followed it. For a GPU's memory that
//! is one of the put's own bytes. For host memory it is a byte that the peer keeps for this, and while
//! one such flush is under way, later puts share the next. A lone put so pays no more round trips than
//! its write alone would.
//!
//! A rail outlives its queue pairs. When one stops, the shares that it has not finished wait for the
//! next, or are taken to another rail.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use ibverbs_sys::{
    ibv_access_flags, ibv_send_flags as Flags, ibv_send_wr, ibv_sge,
    ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE},
};
use uct::{Error, ErrorKind, Result};

use super::bounce::Bounce;
use super::gpu_flush::GpuFlush;
use super::requests::{self, Cursor, Entries, Local};
use super::short_puts::{ShortPut, ShortPuts};
use super::{BounceBuffers, Counts, Operation, Pending, Purpose, QueuePairInfo, Share, WorkId};
use crate::fabric::PortPair;
use crate::host::Host;
use crate::verbs::{Adapter, Capacity, CompletionQueue, Limits, QueuePair};

const DEPTH: usize = 128;
const MOST_INLINE: usize = 64;

/// The requests posted by one call.
const CHAIN: usize = 32;

/// A flush is not held back behind more bytes than this, which would delay its put noticeably.
const MOST_UNFLUSHED: u64 = 64 << 10;

/// A connected queue pair for a rail.
pub struct RailQueuePair {
    pub queue: QueuePair,
    pub target: QueuePairInfo,
    /// A byte of this side's that flushes are read into.
    pub sink: ibv_sge,
}

/// What a rail works with, apart from its own state.
pub struct RailContext<'a> {
    pub host: &'a Host,
    pub pending: &'a mut Pending,
    pub counts: &'a mut Counts,
    /// These three are of the rail's port. The last is how many more requests may be posted there.
    pub completions: &'a Arc<CompletionQueue>,
    pub bounce: &'a mut BounceBuffers,
    pub room: &'a mut usize,
}

/// A share or a flush that is in the send queue.
struct Posted {
    /// Absent for a flush of host memory.
    share: Option<Share>,
    bounce: Option<Bounce>,
    /// The place after its last request so far.
    end: u16,
}

/// The queue pair in use.
struct Current {
    pair: RailQueuePair,
    id: WorkId,
    limits: Limits,
    posted: VecDeque<Posted>,
    short_puts: ShortPuts,
    /// The places of the oldest request that is not known to be complete, and of the next.
    first_place: u16,
    next_place: u16,
    /// What is left of the last of `posted`, if that has more requests.
    cursor: Option<Cursor>,
    /// How many flushes are posted, whether a write awaits another, and the bytes since the last.
    flushes: usize,
    is_flush_owed: bool,
    unflushed_bytes: u64,
    gpu_flush: Option<GpuFlush>,
    has_answered: bool,
    /// Room for a chain, which means nothing between calls.
    chain: Box<([ibv_send_wr; CHAIN], [Entries; CHAIN])>,
}

// SAFETY: the pointers in the chain are used only during the call that sets them.
unsafe impl Send for Current {}

pub struct Rail {
    pub pair: PortPair,
    /// Whether its first queue pair has been asked for.
    pub is_requested: bool,
    pub carries_atomics: bool,
    current: Option<Current>,
    pub waiting: VecDeque<Share>,
    /// Writes to host memory that are acknowledged, and await a flush.
    unflushed: Vec<Share>,
    /// Reads into a GPU that are complete, and await theirs.
    landed: Vec<Share>,
}

impl Rail {
    pub fn new(pair: PortPair) -> Self {
        Self {
            pair,
            is_requested: false,
            carries_atomics: false,
            current: None,
            waiting: VecDeque::new(),
            unflushed: Vec::new(),
            landed: Vec::new(),
        }
    }

    pub fn capacity(adapter: &Adapter) -> Capacity {
        let entries = Limits::of(adapter).entries;
        Capacity {
            depth: DEPTH,
            entries,
            inline: MOST_INLINE,
            receives: 0,
            rights: ibv_access_flags(0),
        }
    }

    #[inline]
    pub fn is_connected(&self) -> bool {
        self.current.is_some()
    }

    /// Whether `id` is that of a request on one of its queue pairs.
    #[inline]
    pub fn has_posted(&self, id: WorkId) -> bool {
        self.current
            .as_ref()
            .is_some_and(|current| current.id == id.queue().for_purpose(Purpose::Access))
    }

    /// Whether a request has ended well on its queue pair.
    pub fn has_answered(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.has_answered)
    }

    /// The shares in its send queue.
    pub fn posted(&self) -> impl Iterator<Item = Share> {
        self.current.iter().flat_map(|current| &current.posted).filter_map(|posted| posted.share)
    }

    /// Starts to use a queue pair, when there is none.
    pub fn attach(&mut self, pair: RailQueuePair, id: WorkId) {
        self.current = Some(Current {
            limits: Limits::of(pair.queue.adapter()),
            pair,
            id,
            posted: VecDeque::with_capacity(DEPTH),
            short_puts: ShortPuts::default(),
            first_place: 0,
            next_place: 0,
            cursor: None,
            flushes: 0,
            is_flush_owed: !self.unflushed.is_empty(),
            unflushed_bytes: 0,
            gpu_flush: None,
            has_answered: false,
            chain: Box::default(),
        });
    }

    /// Makes accesses of its short puts, so that they are among the posted shares or await a flush.
    pub fn expand_short_puts(&mut self, pending: &mut Pending) {
        let Some(Current { short_puts, posted, first_place, .. }) = &mut self.current else {
            return;
        };
        let (acknowledged, others) = short_puts.take(*first_place, pending);
        self.unflushed.extend(acknowledged);
        posted.extend(others.into_iter().map(|(place, share)| Posted {
            share: Some(share),
            bounce: None,
            end: place.wrapping_add(1),
        }));
        posted.make_contiguous().sort_by_key(|posted| posted.end.wrapping_sub(*first_place));
    }

    /// Destroys the queue pair. What was posted waits again.
    pub fn detach(&mut self, cx: &mut RailContext<'_>) {
        self.expand_short_puts(cx.pending);
        let Some(mut current) = self.current.take() else { return };
        let flushing =
            current.gpu_flush.as_mut().map(|flush| mem::take(&mut flush.batch)).unwrap_or_default();
        *cx.room += current.in_flight() + usize::from(!flushing.is_empty());
        self.landed.extend(flushing);
        for Posted { share, bounce, .. } in current.posted.drain(..).rev() {
            share.into_iter().for_each(|share| self.waiting.push_front(share));
            bounce.into_iter().for_each(|bounce| cx.bounce.release(bounce));
        }
    }

    /// Takes the shares of a rail with no queue pair. Only the NIC that moved bytes can flush them, so
    /// those that await a flush are to be done again. An atomic must not be, and counts as done.
    pub fn take_shares(&mut self, pending: &mut Pending) -> Vec<Share> {
        let is_atomic = |share: &mut Share| {
            matches!(pending.accesses[share.access].operation, Operation::Atomic(_))
        };
        let atomics: Vec<Share> = self.unflushed.extract_if(.., is_atomic).collect();
        atomics.into_iter().for_each(|share| pending.finish(share));
        self.unflushed
            .drain(..)
            .chain(self.landed.drain(..))
            .chain(self.waiting.drain(..))
            .collect()
    }

    /// Posts what waits, as far as there is room. False says that it is the port that lacks room, which
    /// no completion of this rail's own need bring.
    #[inline]
    pub fn post(&mut self, cx: &mut RailContext<'_>) -> Result<bool> {
        let Some(current) = &mut self.current else { return Ok(true) };
        let is_flushed =
            self.landed.is_empty() || current.flush_gpu(cx, self.pair.local, &mut self.landed)?;
        while current.has_next(&self.waiting) {
            let (free, mut count) = (current.pair.queue.capacity.depth - current.in_flight(), 0);
            while count < free.min(CHAIN).min(*cx.room)
                && current.describe(cx, self.pair, &mut self.waiting, count)
            {
                count += 1;
            }
            if count == 0 {
                return Ok(is_flushed && (free == 0 || !current.has_next(&self.waiting)));
            }
            current.post_chain(cx, count)?;
        }
        Ok(is_flushed)
    }

    /// Posts `put` if it fits inline, nothing waits, and there is room for it and a flush. It says whether
    /// it did.
    #[inline(always)]
    pub fn post_short(&mut self, cx: &mut RailContext<'_>, put: ShortPut) -> Result<bool> {
        let Some(current) = self.current.as_mut().filter(|_| self.waiting.is_empty()) else {
            return Ok(false);
        };
        let Capacity { depth, inline, .. } = current.pair.queue.capacity;
        if put.run.length > inline as u64
            || current.cursor.is_some()
            || current.in_flight() + 2 > depth
            || *cx.room < 2
        {
            return Ok(false);
        }
        let (request, place) = (&mut current.chain.0[0], current.next_place);
        let entry = ibv_sge { addr: put.run.local, length: put.run.length as u32, lkey: 0 };
        requests::single(
            IBV_WR_RDMA_WRITE,
            entry,
            (put.run.remote, put.key.key.get()),
            request,
            &mut current.chain.1[0],
        );
        (request.wr_id, request.send_flags) = (current.id.at(place), Flags::IBV_SEND_INLINE.0);
        current.short_puts.push(place, put);
        (current.next_place, current.is_flush_owed) = (place.wrapping_add(1), true);
        if current.flushes == 0 {
            current.describe_flush(1);
            return current.post_chain(cx, 2).map(|()| true);
        }
        // It needs no completion of its own, since that of the flush under way brings the next.
        *cx.room -= 1;
        (cx.counts.posts, cx.counts.requests) = (cx.counts.posts + 1, cx.counts.requests + 1);
        // SAFETY: the bytes are copied by the call.
        unsafe { current.pair.queue.post(&mut current.chain.0[..1]) }.map(|()| true)
    }

    /// Takes the completion of the request at `place`, which stands for those before it.
    #[inline]
    pub fn completed(&mut self, cx: &mut RailContext<'_>, place: u16) {
        self.retire_before(cx, place.wrapping_add(1));
    }

    /// Notes that the requests before `place` have been carried out.
    pub fn retire_before(&mut self, cx: &mut RailContext<'_>, place: u16) {
        let Some(current) = &mut self.current else { return };
        let first = mem::replace(&mut current.first_place, place);
        let count = place.wrapping_sub(first);
        *cx.room += usize::from(count);
        current.has_answered |= count > 0;
        while current.posted.len() > usize::from(current.cursor.is_some())
            && let Some(posted) =
                current.posted.pop_front_if(|posted| posted.end.wrapping_sub(first) <= count)
        {
            let Some(share) = posted.share else {
                current.flushes -= 1;
                current.short_puts.flushed(posted.end, cx.pending);
                self.unflushed.drain(..).for_each(|share| cx.pending.finish(share));
                continue;
            };
            let access = &cx.pending.accesses[share.access];
            if let Some(bounce) = posted.bounce {
                if access.operation != Operation::Put {
                    // SAFETY: the access is pending, and the buffer was taken for this share.
                    unsafe { requests::copy(share, &access.runs, bounce.pointer(), false) };
                }
                cx.bounce.release(bounce);
            }
            match access.writes() {
                true if !access.is_remote_on_gpu => self.unflushed.push(share),
                false if access.local_gpu().is_some() => self.landed.push(share),
                _ => cx.pending.finish(share),
            }
        }
    }

    /// Takes the completion of a flush of this side's GPU.
    pub fn gpu_flushed(&mut self, cx: &mut RailContext<'_>) {
        let Some(flush) = self.current.as_mut().and_then(|current| current.gpu_flush.as_mut())
        else {
            return;
        };
        *cx.room += 1;
        flush.batch.drain(..).for_each(|share| cx.pending.finish(share));
    }
}

impl Current {
    #[inline]
    fn in_flight(&self) -> usize {
        self.next_place.wrapping_sub(self.first_place).into()
    }

    #[inline]
    fn has_next(&self, waiting: &VecDeque<Share>) -> bool {
        self.cursor.is_some() || !waiting.is_empty() || self.is_flush_due(0)
    }

    /// Whether a flush should be posted now, ahead of a share of `length` bytes.
    #[inline]
    fn is_flush_due(&self, length: u64) -> bool {
        self.is_flush_owed && (self.flushes == 0 || self.unflushed_bytes + length > MOST_UNFLUSHED)
    }

    /// Fills in request number `index` of the chain. False says that there is none to post now.
    #[inline]
    fn describe(
        &mut self,
        cx: &mut RailContext<'_>,
        ports: PortPair,
        waiting: &mut VecDeque<Share>,
        index: usize,
    ) -> bool {
        while self.cursor.is_none() {
            let next = waiting.front().copied();
            if self.is_flush_due(next.map_or(0, |share| share.length)) {
                self.describe_flush(index);
                return true;
            }
            let Some(share) = next else { return false };
            match self.begin(cx, ports, share) {
                Ok(true) => {}
                Ok(false) => return false,
                Err(cause) => cx.pending.fail(share, cause),
            }
            waiting.pop_front();
        }
        self.describe_share(cx.pending, index);
        true
    }

    #[inline]
    fn describe_flush(&mut self, index: usize) {
        let (request, entries) = (&mut self.chain.0[index], &mut self.chain.1[index]);
        let zeros = (self.pair.target.zeros.address.get(), self.pair.target.zeros.key.get());
        requests::single(IBV_WR_RDMA_READ, self.pair.sink, zeros, request, entries);
        (request.wr_id, request.send_flags) =
            (self.id.at(self.next_place), Flags::IBV_SEND_SIGNALED.0);
        self.next_place = self.next_place.wrapping_add(1);
        self.posted.push_back(Posted { share: None, bounce: None, end: self.next_place });
        (self.flushes, self.is_flush_owed, self.unflushed_bytes) = (self.flushes + 1, false, 0);
    }

    /// Sets the cursor to `share`. False says that it needs a bounce buffer, and none is free.
    #[inline]
    fn begin(
        &mut self,
        cx: &mut RailContext<'_>,
        ports: PortPair,
        share: Share,
    ) -> Result<bool, Error> {
        let access = &cx.pending.accesses[share.access];
        // Each share of an access whose key is dead would cost a queue pair.
        access.outcome.clone()?;
        let key = access.remote_keys.iter().find(|key| key.port == ports.remote);
        let remote_key = key.expect("a share goes to a port of its key").key.get();
        let (is_put, mut bounce) = (access.operation == Operation::Put, None);
        let fits_inline = share.length <= self.pair.queue.capacity.inline as u64;
        let local = match access.local() {
            _ if is_put && fits_inline && access.local_gpu().is_none() => Local::Inline,
            Some(local) => Local::Registered {
                shift: local.iova_shift(),
                key: local.local_key(cx.host, ports.local)?,
            },
            None if access.operation == Operation::CheckKey => {
                Local::Buffer { address: self.pair.sink.addr, key: self.pair.sink.lkey }
            }
            None => {
                let Some(buffer) = cx.bounce.take(share.length as usize) else { return Ok(false) };
                if is_put {
                    // SAFETY: the access is pending, and the buffer has the share's length.
                    unsafe { requests::copy(share, &access.runs, buffer.pointer(), true) };
                }
                let ibv_sge { addr: address, lkey: key, .. } = bounce.insert(buffer).entry;
                Local::Buffer { address, key }
            }
        };
        self.cursor = Some(Cursor { rest: share, local, remote_key });
        self.posted.push_back(Posted { share: Some(share), bounce, end: self.next_place });
        self.unflushed_bytes += share.length;
        Ok(true)
    }

    #[inline]
    fn describe_share(&mut self, pending: &Pending, index: usize) {
        let (Some(cursor), Some(Posted { share: Some(share), end, .. })) =
            (&mut self.cursor, self.posted.back_mut())
        else {
            unreachable!("a share has been begun");
        };
        let (request, entries) = (&mut self.chain.0[index], &mut self.chain.1[index]);
        let access = &pending.accesses[share.access];
        let is_atomic = matches!(access.operation, Operation::Atomic(_));
        let is_last = if cursor.rest.length > 0 {
            cursor.next(access.operation, &access.runs, self.limits, request, entries);
            cursor.rest.length == 0 && !(access.writes() && access.is_remote_on_gpu)
        } else {
            let own_byte = (share.front(&access.runs).remote, cursor.remote_key);
            requests::single(IBV_WR_RDMA_READ, self.pair.sink, own_byte, request, entries);
            true
        };
        request.wr_id = self.id.at(self.next_place);
        self.next_place = self.next_place.wrapping_add(1);
        *end = self.next_place;
        if is_last {
            self.cursor = None;
            match access.writes() && !access.is_remote_on_gpu {
                true => self.is_flush_owed = true,
                false => request.send_flags |= Flags::IBV_SEND_SIGNALED.0,
            }
        }
        // An atomic may pass a get. If that were then refused, nothing would tell whether to repeat the atomic.
        let is_get = |share: Share| !pending.accesses[share.access].writes();
        if is_atomic && self.posted.iter().filter_map(|posted| posted.share).any(is_get) {
            request.send_flags |= Flags::IBV_SEND_FENCE.0;
        }
    }

    /// Posts the first `count` requests of the chain. The last is signalled, so that all their room returns.
    #[inline]
    fn post_chain(&mut self, cx: &mut RailContext<'_>, count: usize) -> Result<()> {
        let chain = &mut self.chain.0[..count];
        chain[count - 1].send_flags |= Flags::IBV_SEND_SIGNALED.0;
        *cx.room -= count;
        cx.counts.posts += 1;
        cx.counts.requests += count as u64;
        cx.counts.signalled +=
            chain.iter().filter(|it| it.send_flags & Flags::IBV_SEND_SIGNALED.0 != 0).count()
                as u64;
        // SAFETY: the lists stay where they are during the call. The caller of an access lends the memory
        // until it ends, and before that its requests complete or the queue pair is dropped.
        unsafe { self.pair.queue.post(chain) }
    }

    /// Posts a flush for `landed` shares, unless one is under way. False says that the port lacks room.
    #[inline(never)]
    fn flush_gpu(
        &mut self,
        cx: &mut RailContext<'_>,
        port: u8,
        landed: &mut Vec<Share>,
    ) -> Result<bool> {
        let flush = match &mut self.gpu_flush {
            Some(flush) => flush,
            place => match GpuFlush::new(
                cx.host,
                port,
                cx.completions,
                self.id.for_purpose(Purpose::GpuFlush),
            ) {
                Ok(flush) => place.insert(flush),
                Err(cause) => {
                    let cause =
                        Error::new(ErrorKind::Failed, format!("cannot flush the GPU: {cause}"));
                    landed.drain(..).for_each(|share| cx.pending.fail(share, cause.clone()));
                    return Ok(true);
                }
            },
        };
        if !flush.batch.is_empty() || *cx.room == 0 {
            return Ok(!flush.batch.is_empty());
        }
        *cx.room -= 1;
        cx.counts.posts += 1;
        cx.counts.requests += 1;
        cx.counts.signalled += 1;
        flush.post(cx.host, port, cx.pending, landed).map(|()| true)
    }
}
