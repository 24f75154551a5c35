//! An interface's ready connections, and which of them are polled.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use uct::ConnectionId;
use uct::plugin::Events;

use super::channel::{Channel, Parking};
use super::doorbell::Doorbell;

/// A ring gives its pages back after one to two of these with no long message. Faulting them in
/// again takes far less than that.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

struct Member {
    channel: Channel,
    parked: bool,
    /// The length of the shortest message that has found no room since room was last reported.
    refused: Option<usize>,
}

/// Channels by connection index. A poll costs nothing for an idle channel: that is parked, and its
/// peer rings the doorbell to have it polled again.
#[derive(Default)]
pub struct Channels {
    members: Vec<Option<Box<Member>>>,
    /// The members that are not parked.
    polled: Vec<usize>,
    /// The members whose `refused` is set.
    blocked: Vec<usize>,
    /// When idle pages are next freed, on the monotonic clock.
    next_sweep: Duration,
}

impl Channels {
    /// Adds a channel at an index that is free.
    pub fn insert(&mut self, index: usize, channel: Channel) {
        if self.members.len() <= index {
            self.members.resize_with(index + 1, || None);
        }
        self.members[index] = Some(Box::new(Member { channel, parked: false, refused: None }));
        self.polled.push(index);
    }

    /// Takes a channel out.
    pub fn remove(&mut self, index: usize) -> Option<Channel> {
        let member = self.members.get_mut(index)?.take()?;
        self.polled.retain(|&other| other != index);
        self.blocked.retain(|&other| other != index);
        Some(member.channel)
    }

    #[inline]
    fn member(&mut self, index: usize) -> Option<&mut Member> {
        self.members.get_mut(index)?.as_deref_mut()
    }

    /// The channel at `index`.
    #[inline]
    pub fn get(&mut self, index: usize) -> Option<&mut Channel> {
        self.member(index).map(|member| &mut member.channel)
    }

    /// Has a channel polled again.
    pub fn unpark(&mut self, index: usize) {
        if self.member(index).is_some_and(|member| std::mem::take(&mut member.parked)) {
            self.polled.push(index);
        }
    }

    /// Notes that a message of `length` bytes found no room.
    #[cold]
    pub fn note_refusal(&mut self, index: usize, length: usize) {
        let Some(member) = self.member(index) else { return };
        let shortest = member.refused.map_or(length, |other| other.min(length));
        if member.refused.replace(shortest).is_none() {
            self.blocked.push(index);
        }
    }

    /// Unparks the channels whose peers have rung `doorbell`.
    #[cold]
    pub fn answer(&mut self, doorbell: &Doorbell) {
        for bit in doorbell.answer() {
            for index in (bit..self.members.len()).step_by(Doorbell::BITS) {
                if self.member(index).is_some_and(|it| it.parked && it.channel.was_called()) {
                    self.unpark(index);
                }
            }
        }
    }

    /// Delivers what has arrived. Stops at a channel that has had its last message, and gives its index.
    #[inline(always)]
    pub fn deliver(&mut self, events: &mut Events<'_>) -> Option<usize> {
        match self.polled[..] {
            [] => None,
            // With no loop around it, the compiler keeps all of this in registers.
            [index] => self.deliver_one(index, events),
            _ => self.deliver_all(events),
        }
    }

    #[inline(always)]
    fn deliver_one(&mut self, index: usize, events: &mut Events<'_>) -> Option<usize> {
        let is_open = self.get(index)?.deliver(ConnectionId(index as u32), events);
        (!is_open).then_some(index)
    }

    #[inline(never)]
    fn deliver_all(&mut self, events: &mut Events<'_>) -> Option<usize> {
        (0..self.polled.len()).find_map(|at| self.deliver_one(self.polled[at], events))
    }

    /// Parks the channels on which nothing has arrived since the last call.
    pub fn park_idle(&mut self) {
        self.park(Channel::was_idle);
    }

    /// Parks the channels that are `chosen`, and says how far the one that came least far has come.
    #[cold]
    fn park(&mut self, mut chosen: impl FnMut(&mut Channel) -> bool) -> Parking {
        let mut least = Parking::Done;
        self.polled.retain(|&index| {
            let Some(member) = &mut self.members[index] else { return false };
            let channel = &mut member.channel;
            let parking = if chosen(channel) { channel.park() } else { Parking::Refused };
            least = least.min(parking);
            member.parked = parking == Parking::Done;
            !member.parked
        });
        self.sweep_if_due();
        least
    }

    fn sweep_if_due(&mut self) {
        // The coarse clock is read with no system call.
        let now = clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default();
        if self.next_sweep <= now {
            self.next_sweep = now + SWEEP_EVERY;
            self.members.iter_mut().flatten().for_each(|member| member.channel.free_idle_pages());
        }
    }

    /// Asks every peer for word of its next message, and of room where that is lacking. It refuses
    /// if either has come already; room is reported once for each refusal.
    pub fn prepare_to_sleep(&mut self) -> Parking {
        let parking = self.park(|_| true);
        let blocked = self.blocked.len();
        self.blocked.retain(|&index| {
            self.members[index].as_mut().is_some_and(|member| {
                member.refused = member.refused.filter(|&length| member.channel.await_room(length));
                member.refused.is_some()
            })
        });
        if self.blocked.len() == blocked { parking } else { Parking::Refused }
    }
}
