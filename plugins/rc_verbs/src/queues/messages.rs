//! A connection's messages: their flow control, and their move to another queue pair if one fails.
//!
//! Each message's immediate data holds two counts that wrap: its own sequence number, and how many
//! messages its sender has taken so far, which is the peer's credit. An empty message carries the
//! credit alone, and needs none itself.
//!
//! A message is kept until the peer's NIC has acknowledged it. On a new queue pair those that are kept
//! are sent again, and the receiver drops the ones that it has had.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, ptr};

use ibverbs_sys::{ibv_access_flags, ibv_send_flags as Flags, ibv_send_wr, ibv_sge, ibv_wr_opcode};
use ucs::volatile::VolatileSlice;
use uct::{Posted, Result};

use super::{Counts, SendBuffers, WorkId};
use crate::verbs::{Capacity, QueuePair};

/// 8 KiB of payload and a cache line of header. Peers must agree on it.
pub const MAX_MESSAGE: usize = 8192 + 64;

const DEPTH: usize = 256;
const MOST_INLINE: usize = 128;

/// One message in this many asks for a completion, which stands for those before it.
const SIGNAL_PERIOD: usize = 64;

/// A connected queue pair for messages.
pub struct MessageQueuePair {
    pub queue: Arc<QueuePair>,
    pub port: u8,
    /// How many the connection has had, this one included.
    pub generation: u32,
    /// The messages that the peer may send ahead of this worker, and the other way round.
    pub own_window: u16,
    pub peer_window: u16,
}

/// A message that is not known to have arrived.
#[derive(Clone, Copy)]
struct Sent {
    length: u16,
    /// Absent if it went inline.
    buffer: Option<u16>,
}

/// What a message that has arrived turns out to be.
#[derive(PartialEq, Eq)]
pub enum Arrival {
    /// The next one for the caller.
    Next,
    /// Credit alone, or a message that came before.
    Nothing,
    /// A later one than the next.
    Early,
}

/// The queue pair in use.
struct Current {
    pair: MessageQueuePair,
    id: WorkId,
    /// The oldest first, which has the place `first_place` in the send queue.
    posted: VecDeque<Sent>,
    first_place: u16,
    /// How many of those have a send buffer.
    buffers_held: usize,
    /// By place, the bytes of the inline messages.
    inline: Box<[[u8; MOST_INLINE]; DEPTH]>,
    /// How many messages have gone since the last signalled one, and at how many the next is.
    unsignalled: usize,
    signal_period: usize,
    /// Whether the peer's end is known to be connected.
    is_ready: bool,
}

#[derive(Default)]
pub struct MessageQueue {
    current: Option<Current>,
    /// Whether a new message may be posted: the queue pair is ready, and none waits to be sent again.
    is_open: bool,
    resends: VecDeque<Vec<u8>>,
    /// Counts of messages: sent, and taken by the peer; taken here, and told to the peer.
    sent: u16,
    credited: u16,
    taken: u16,
    told: u16,
    /// How many queue pairs have been given up since one last carried a message.
    pub failures: u32,
}

impl MessageQueue {
    pub const CAPACITY: Capacity = Capacity {
        depth: DEPTH,
        entries: 1,
        inline: MOST_INLINE,
        receives: 0,
        rights: ibv_access_flags(0),
    };

    #[inline]
    pub fn queue_pair(&self) -> Option<&MessageQueuePair> {
        self.current.as_ref().map(|current| &current.pair)
    }

    /// Whether `id` is that of a request on the queue pair in use.
    #[inline]
    pub fn has_posted(&self, id: WorkId) -> bool {
        self.current.as_ref().is_some_and(|current| current.id == id.queue())
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.is_ready)
    }

    /// Starts to use a queue pair, when there is none. Nothing is sent before [`MessageQueue::ready`].
    pub fn attach(&mut self, pair: MessageQueuePair, id: WorkId) {
        if pair.generation > 1 {
            // The latest credit may have been lost.
            self.told = self.taken.wrapping_sub(pair.own_window);
        }
        self.current = Some(Current {
            id,
            posted: VecDeque::with_capacity(DEPTH),
            first_place: 0,
            buffers_held: 0,
            inline: vec![[0; MOST_INLINE]; DEPTH].try_into().expect("it has that length"),
            unsignalled: 0,
            // A full send queue must hold a signalled request, or it would never drain.
            signal_period: SIGNAL_PERIOD.min(pair.queue.capacity.depth / 2),
            is_ready: false,
            pair,
        });
    }

    /// Notes that the peer can receive. [`MessageQueue::catch_up`] is to follow.
    pub fn ready(&mut self) {
        self.current.iter_mut().for_each(|current| current.is_ready = true);
        self.is_open = self.is_ready() && self.resends.is_empty();
    }

    /// Stops the queue pair, and keeps its messages for the next. `buffers` are those of its port.
    pub fn detach(&mut self, buffers: &mut SendBuffers) {
        let Some(Current { pair, posted, first_place, inline, .. }) = self.current.take() else {
            return;
        };
        pair.queue.halt();
        self.is_open = false;
        for (index, &Sent { length, buffer }) in posted.iter().enumerate().rev() {
            let (length, place) = (usize::from(length), usize::from(first_place) + index);
            if length > 0 {
                let bytes = buffer.map_or_else(
                    || &inline[place % DEPTH][..length],
                    |it| buffers.contents(it, length),
                );
                self.resends.push_front(bytes.to_vec());
                self.sent = self.sent.wrapping_sub(1);
            }
            buffers.release(buffer);
        }
    }

    /// Sends a message of 1 to [`MAX_MESSAGE`] bytes. Whatever makes it `Busy` ends with a completion
    /// or a notice.
    #[inline(always)]
    pub fn send(
        &mut self,
        buffers: &mut SendBuffers,
        counts: &mut Counts,
        header: &[u8],
        payload: VolatileSlice<'_>,
    ) -> Result<Posted> {
        if self.is_open {
            self.post_message(buffers, counts, header, payload)
        } else {
            Ok(Posted::Busy)
        }
    }

    #[inline(always)]
    fn post_message(
        &mut self,
        buffers: &mut SendBuffers,
        counts: &mut Counts,
        header: &[u8],
        payload: VolatileSlice<'_>,
    ) -> Result<Posted> {
        let (length, immediate) = (header.len() + payload.len(), self.immediate());
        // While messages are sent again, the peer may have taken more than have been sent.
        let ahead = i32::from(self.sent.wrapping_sub(self.credited) as i16);
        let has_room =
            |it: &&mut Current| ahead < it.pair.peer_window.into() && it.has_room(buffers);
        let Some(current) = self.current.as_mut().filter(has_room) else { return Ok(Posted::Busy) };
        let (buffer, entry, flags) =
            if length <= current.pair.queue.capacity.inline.min(MOST_INLINE) {
                let addr = current.inline[usize::from(current.next_place()) % DEPTH]
                    .as_mut_ptr()
                    .expose_provenance() as u64;
                (None, ibv_sge { addr, length: length as u32, lkey: 0 }, Flags::IBV_SEND_INLINE)
            } else {
                assert!(length <= MAX_MESSAGE);
                let Some((buffer, entry)) = buffers.take(length, current.buffers_held) else {
                    return self.seal(buffers, counts).map(|()| Posted::Busy);
                };
                current.buffers_held += 1;
                counts.copied += 1;
                (Some(buffer), entry, Flags(0))
            };
        // SAFETY: the entry has room for both parts, and no other message uses it.
        unsafe {
            let start = ptr::with_exposed_provenance_mut::<u8>(entry.addr as usize);
            ptr::copy_nonoverlapping(header.as_ptr(), start, header.len());
            payload.copy_to(start.add(header.len()));
        }
        (self.sent, self.told) = (self.sent.wrapping_add(1), self.taken);
        counts.messages += 1;
        current.post(buffers, counts, (entry, buffer), immediate, flags).map(|()| Posted::Done)
    }

    #[inline(always)]
    fn immediate(&self) -> u32 {
        (u32::from(self.sent) << 16 | u32::from(self.taken)).to_be()
    }

    /// Notes the arrival of a message of `length` bytes.
    #[inline]
    pub fn arrived(&mut self, immediate: u32, length: usize) -> Arrival {
        let immediate = u32::from_be(immediate);
        let (sequence, credit) = ((immediate >> 16) as u16, immediate as u16);
        // One from an earlier queue pair may be overtaken.
        if credit.wrapping_sub(self.credited) as i16 > 0 {
            self.credited = credit;
        }
        match sequence.wrapping_sub(self.taken) as i16 {
            _ if length == 0 => Arrival::Nothing,
            0 => {
                (self.taken, self.failures) = (self.taken.wrapping_add(1), 0);
                Arrival::Next
            }
            ..0 => Arrival::Nothing,
            1.. => Arrival::Early,
        }
    }

    /// Whether [`MessageQueue::catch_up`] may have something to post.
    #[inline]
    pub fn is_behind(&self) -> bool {
        !self.is_open || self.owes_credit()
    }

    #[inline]
    fn owes_credit(&self) -> bool {
        self.queue_pair()
            .is_some_and(|pair| self.taken.wrapping_sub(self.told) >= pair.own_window / 2)
    }

    /// Posts what is to be sent again, and credit if half the peer's window is due. False says that
    /// some of that waits for room.
    #[inline(never)]
    pub fn catch_up(&mut self, buffers: &mut SendBuffers, counts: &mut Counts) -> Result<bool> {
        if !self.is_ready() {
            return Ok(true);
        }
        while let Some(message) = self.resends.pop_front() {
            if self.post_message(buffers, counts, &[], message.as_slice().into())? == Posted::Busy {
                self.resends.push_front(message);
                break;
            }
        }
        self.is_open = self.resends.is_empty();
        if self.owes_credit()
            && self.current.as_ref().is_some_and(|current| current.has_room(buffers))
        {
            self.post_credit(buffers, counts, Flags(0))?;
        }
        Ok(!self.is_behind())
    }

    /// Sees to it that a completion will tell when all that was posted has arrived.
    pub fn seal(&mut self, buffers: &mut SendBuffers, counts: &mut Counts) -> Result<()> {
        match self.current.as_ref().is_some_and(|current| current.unsignalled > 0) {
            true => self.post_credit(buffers, counts, Flags::IBV_SEND_SIGNALED),
            false => Ok(()),
        }
    }

    fn post_credit(
        &mut self,
        buffers: &mut SendBuffers,
        counts: &mut Counts,
        flags: Flags,
    ) -> Result<()> {
        let immediate = self.immediate();
        let Some(current) = &mut self.current else { return Ok(()) };
        self.told = self.taken;
        counts.credits += 1;
        current.post(buffers, counts, (ibv_sge::default(), None), immediate, flags)
    }

    /// The message at `place` has arrived, and so have those before it.
    pub fn completed(&mut self, buffers: &mut SendBuffers, place: u16) {
        let Some(current) = &mut self.current else { return };
        let count =
            place.wrapping_sub(mem::replace(&mut current.first_place, place.wrapping_add(1)));
        for Sent { buffer, .. } in current.posted.drain(..=usize::from(count)) {
            current.buffers_held -= usize::from(buffer.is_some());
            buffers.release(buffer);
        }
        self.failures = 0;
    }

    /// Whether all that was sent is known to have arrived.
    pub fn is_settled(&self) -> bool {
        self.resends.is_empty()
            && self.current.as_ref().is_none_or(|current| current.posted.is_empty())
    }
}

impl Current {
    #[inline(always)]
    fn next_place(&self) -> u16 {
        self.first_place.wrapping_add(self.posted.len() as u16)
    }

    /// The last place in the send queue is kept for [`MessageQueue::seal`].
    #[inline(always)]
    fn has_room(&self, buffers: &SendBuffers) -> bool {
        self.posted.len() + 1 < self.pair.queue.capacity.depth && buffers.room > 0
    }

    #[inline(always)]
    fn post(
        &mut self,
        buffers: &mut SendBuffers,
        counts: &mut Counts,
        (mut entry, buffer): (ibv_sge, Option<u16>),
        immediate: u32,
        mut flags: Flags,
    ) -> Result<()> {
        self.unsignalled += 1;
        if self.unsignalled >= self.signal_period
            || buffers.is_low()
            || flags == Flags::IBV_SEND_SIGNALED
        {
            flags |= Flags::IBV_SEND_SIGNALED;
            self.unsignalled = 0;
            counts.signalled += 1;
        }
        let mut request = ibv_send_wr {
            wr_id: self.id.at(self.next_place()),
            sg_list: &raw mut entry,
            // To some devices an entry of length 0 means 2 GiB.
            num_sge: (entry.length > 0).into(),
            opcode: ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
            send_flags: flags.0,
            ..Default::default()
        };
        request.__bindgen_anon_1.imm_data = immediate;
        // Noted first: a failure ends the connection, and `detach` then gives the buffer back.
        self.posted.push_back(Sent { length: entry.length as u16, buffer });
        buffers.room -= 1;
        counts.posts += 1;
        counts.requests += 1;
        // SAFETY: inline bytes are copied by the call, and a send buffer is held until it has gone.
        unsafe { self.pair.queue.post(std::slice::from_mut(&mut request)) }
    }
}
