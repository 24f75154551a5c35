//! A connection's messages: their flow control, and their move to another queue pair if one fails.
//!
//! Each message's immediate data holds two counts that wrap: its own sequence number, and how many
//! messages its sender has taken so far, which is the peer's credit. An empty message carries the
//! credit alone, and needs none itself.
//!
//! A message is kept until the peer's NIC has acknowledged it. On a new queue pair those that are kept
//! are sent again, and the receiver drops the ones that it has had.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;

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
    inline: [u8; MOST_INLINE],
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
    /// By place. Those from `first_place` to before `next_place` are in the send queue.
    posted: Box<[Sent; DEPTH]>,
    first_place: u16,
    next_place: u16,
    /// How many of those have a send buffer.
    buffers_held: usize,
    /// The place of the next message that is to be signalled, and the distance to the one after it.
    signal_place: u16,
    signal_period: u16,
    /// The longest message that goes inline, and the most that may be posted. The last place in the
    /// send queue is kept for [`MessageQueue::seal`].
    most_inline: usize,
    most_posted: u16,
    /// Whether the peer's end is known to be connected.
    is_ready: bool,
    /// The request that is filled in for each message.
    request: ibv_send_wr,
}

// SAFETY: the pointers in the request are used only during the call that sets them.
unsafe impl Send for Current {}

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
        let Capacity { depth, inline, .. } = pair.queue.capacity;
        // A full send queue must hold a signalled request, or it would never drain.
        let signal_period = SIGNAL_PERIOD.min(depth / 2) as u16;
        self.current = Some(Current {
            pair,
            id,
            posted: Box::new([Sent { length: 0, buffer: None, inline: [0; MOST_INLINE] }; DEPTH]),
            first_place: 0,
            next_place: 0,
            buffers_held: 0,
            signal_place: signal_period - 1,
            signal_period,
            most_inline: inline.min(MOST_INLINE),
            most_posted: depth as u16 - 1,
            is_ready: false,
            request: ibv_send_wr {
                opcode: ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
                ..Default::default()
            },
        });
    }

    /// Notes that the peer can receive. [`MessageQueue::catch_up`] is to follow.
    pub fn ready(&mut self) {
        self.current.iter_mut().for_each(|current| current.is_ready = true);
        self.is_open = self.is_ready() && self.resends.is_empty();
    }

    /// Stops the queue pair, and keeps its messages for the next. `buffers` are those of its port.
    pub fn detach(&mut self, buffers: &mut SendBuffers) {
        let Some(current) = self.current.take() else { return };
        current.pair.queue.halt();
        self.is_open = false;
        for age in (0..current.in_flight()).rev() {
            let Sent { length, buffer, inline } =
                &current.posted[slot(current.first_place.wrapping_add(age))];
            if let length @ 1.. = usize::from(*length) {
                let bytes =
                    buffer.map_or_else(|| &inline[..length], |it| buffers.contents(it, length));
                self.resends.push_front(bytes.to_vec());
                self.sent = self.sent.wrapping_sub(1);
            }
            buffers.release(*buffer);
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
        let (buffer, entry, flags) = if length <= current.most_inline {
            let addr =
                current.posted[slot(current.next_place)].inline.as_mut_ptr().expose_provenance()
                    as u64;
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
        match self.current.as_ref().is_some_and(|current| current.has_unsignalled()) {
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
        while current.first_place != place.wrapping_add(1) {
            let buffer = current.posted[slot(current.first_place)].buffer;
            current.buffers_held -= usize::from(buffer.is_some());
            current.first_place = current.first_place.wrapping_add(1);
            buffers.release(buffer);
        }
        self.failures = 0;
    }

    /// Whether all that was sent is known to have arrived.
    pub fn is_settled(&self) -> bool {
        self.resends.is_empty()
            && self.current.as_ref().is_none_or(|current| current.in_flight() == 0)
    }
}

#[inline(always)]
fn slot(place: u16) -> usize {
    usize::from(place) % DEPTH
}

impl Current {
    #[inline(always)]
    fn in_flight(&self) -> u16 {
        self.next_place.wrapping_sub(self.first_place)
    }

    #[inline(always)]
    fn has_room(&self, buffers: &SendBuffers) -> bool {
        self.in_flight() < self.most_posted && buffers.room > 0
    }

    /// Whether the last message that was posted asks for no completion.
    fn has_unsignalled(&self) -> bool {
        self.signal_place.wrapping_sub(self.next_place) != self.signal_period - 1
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
        let place = self.next_place;
        if place == self.signal_place || buffers.is_low() || flags == Flags::IBV_SEND_SIGNALED {
            flags |= Flags::IBV_SEND_SIGNALED;
            self.signal_place = place.wrapping_add(self.signal_period);
            counts.signalled += 1;
        }
        // Noted first: a failure ends the connection, and `detach` then gives the buffer back.
        let sent = &mut self.posted[slot(place)];
        (sent.length, sent.buffer, self.next_place) =
            (entry.length as u16, buffer, place.wrapping_add(1));
        buffers.room -= 1;
        let request = &mut self.request;
        // To some devices an entry of length 0 means 2 GiB.
        (request.sg_list, request.num_sge) = (&raw mut entry, (entry.length > 0).into());
        (request.wr_id, request.send_flags) = (self.id.at(place), flags.0);
        request.__bindgen_anon_1.imm_data = immediate;
        // SAFETY: inline bytes are copied by the call, and a send buffer is held until it has gone.
        unsafe { self.pair.queue.post(std::slice::from_mut(request)) }
    }
}
