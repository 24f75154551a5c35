//! The queue pair that carries a connection's messages, and its flow control.
//!
//! Each message's immediate data is the count of messages that its sender has taken so far, which
//! is the peer's credit. An empty message carries that alone, and needs no credit itself.

use std::collections::VecDeque;

use ibverbs_sys::{ibv_access_flags, ibv_send_flags as Flags, ibv_send_wr, ibv_sge, ibv_wr_opcode};
use uct::{Posted, Result};

use super::counts::Counts;
use super::{Depot, WorkId};
use crate::verbs::{QueuePair, Shape};

/// One message in this many asks for a completion, which stands for those before it.
const SIGNAL_PERIOD: u32 = 64;

pub struct Messenger {
    pub queue: QueuePair,
    pub port: u8,
    serial: u64,
    /// The send buffers of the messages not yet known to have arrived, and the place of the first.
    posted: VecDeque<Option<u16>>,
    first_place: u16,
    unsignalled: u32,
    /// Wrapping counts of messages: sent, and taken by the peer; taken here, and told to the peer.
    sent: u32,
    credited: u32,
    taken: u32,
    told: u32,
    peer_window: u32,
}

impl Messenger {
    pub const SHAPE: Shape =
        Shape { depth: 256, entries: 2, inline: 128, rights: ibv_access_flags(0) };

    pub fn new(queue: QueuePair, port: u8, serial: u64, peer_window: u32) -> Self {
        Self {
            queue,
            port,
            serial,
            posted: VecDeque::with_capacity(Self::SHAPE.depth),
            first_place: 0,
            unsignalled: 0,
            sent: 0,
            credited: 0,
            taken: 0,
            told: 0,
            peer_window,
        }
    }

    /// Sends a message that is not empty. Whatever makes it `Busy` ends with a completion.
    #[inline]
    pub fn send(
        &mut self,
        depot: &mut Depot,
        counts: &mut Counts,
        header: &[u8],
        payload: &[u8],
    ) -> Result<Posted> {
        if self.sent.wrapping_sub(self.credited) >= self.peer_window || !self.has_room(depot) {
            return Ok(Posted::Busy);
        }
        if header.len() + payload.len() <= self.queue.shape.inline {
            let mut entries = [header, payload].map(|part| ibv_sge {
                addr: part.as_ptr().expose_provenance() as u64,
                length: part.len() as u32,
                lkey: 0,
            });
            // To some devices an entry of length 0 means 2 GiB.
            let used = usize::from(header.is_empty())..2 - usize::from(payload.is_empty());
            self.post(depot, counts, &mut entries[used], None, Flags::IBV_SEND_INLINE)?;
        } else {
            let Some((buffer, entry)) = depot.pack(header, payload) else {
                return Ok(Posted::Busy);
            };
            self.post(depot, counts, &mut [entry], Some(buffer), Flags(0))?;
            counts.copied += 1;
        }
        self.sent = self.sent.wrapping_add(1);
        counts.messages += 1;
        Ok(Posted::Done)
    }

    /// Notes the arrival of a message, which is the caller's unless it is empty.
    #[inline]
    pub fn arrived(&mut self, immediate: u32, length: usize) {
        self.credited = u32::from_be(immediate);
        self.taken = self.taken.wrapping_add((length > 0).into());
    }

    /// Sends credit if half the peer's window is due. False if that must wait for room.
    #[inline]
    pub fn pay(&mut self, depot: &mut Depot, counts: &mut Counts) -> Result<bool> {
        if self.taken.wrapping_sub(self.told) < depot.window / 2 {
            return Ok(true);
        }
        if !self.has_room(depot) {
            return Ok(false);
        }
        counts.credits += 1;
        self.post(depot, counts, &mut [], None, Flags(0)).map(|()| true)
    }

    /// Sees to it that a completion will tell when all that was sent has arrived.
    pub fn seal(&mut self, depot: &mut Depot, counts: &mut Counts) -> Result<()> {
        if self.unsignalled == 0 {
            return Ok(());
        }
        counts.credits += 1;
        self.post(depot, counts, &mut [], None, Flags::IBV_SEND_SIGNALED)
    }

    /// The message at `place` has arrived, and so have those before it.
    pub fn completed(&mut self, depot: &mut Depot, place: u16) {
        let count = usize::from(place.wrapping_sub(self.first_place)) + 1;
        self.posted.drain(..count).for_each(|buffer| depot.release(buffer));
        self.first_place = place.wrapping_add(1);
    }

    pub fn is_settled(&self) -> bool {
        self.posted.is_empty()
    }

    /// Stops the queue pair, and gives back what its messages hold.
    pub fn halt(&mut self, depot: &mut Depot) {
        self.queue.halt();
        self.posted.drain(..).for_each(|buffer| depot.release(buffer));
    }

    /// The last place in the send queue is kept for [`Messenger::seal`].
    #[inline]
    fn has_room(&self, depot: &Depot) -> bool {
        self.posted.len() + 1 < self.queue.shape.depth && depot.room > 0
    }

    #[inline]
    fn post(
        &mut self,
        depot: &mut Depot,
        counts: &mut Counts,
        entries: &mut [ibv_sge],
        buffer: Option<u16>,
        mut flags: Flags,
    ) -> Result<()> {
        // A full send queue must hold a signalled request, or it would never drain.
        let period = SIGNAL_PERIOD.min(self.queue.shape.depth as u32 / 2);
        if self.unsignalled + 1 >= period || depot.is_low() {
            flags |= Flags::IBV_SEND_SIGNALED;
        }
        let signalled = (flags & Flags::IBV_SEND_SIGNALED).0 != 0;
        let place = self.first_place.wrapping_add(self.posted.len() as u16);
        let mut request = ibv_send_wr {
            wr_id: WorkId::new(self.serial, place).0,
            sg_list: entries.as_mut_ptr(),
            num_sge: entries.len() as i32,
            opcode: ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
            send_flags: flags.0,
            ..Default::default()
        };
        request.__bindgen_anon_1.imm_data = self.taken.to_be();
        // Noted first: a failure ends the connection, and `halt` then gives the buffer back.
        self.posted.push_back(buffer);
        depot.room -= 1;
        self.unsignalled = if signalled { 0 } else { self.unsignalled + 1 };
        self.told = self.taken;
        counts.posts += 1;
        counts.requests += 1;
        counts.signalled += u64::from(signalled);
        // SAFETY: inline bytes are copied by the call, and a send buffer is held until it has gone.
        unsafe { self.queue.post(std::slice::from_mut(&mut request)) }
    }
}
