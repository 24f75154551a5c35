//! Completion queues, and the events that they and others raise.

use std::collections::{HashMap, VecDeque};
use std::os::fd::RawFd;
use std::sync::Arc;

use slab::Slab;

use super::attachment::Attachment;
use super::events::EventQueue;
use crate::abi::*;
use crate::shared::mapping::Word;
use crate::{Result, misuse, require};

/// The place in a work queue that a completion frees when it is polled.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Send { queue_pair: usize, sequence: u64 },
    Receive { queue: usize },
}

pub(crate) struct Completion {
    pub entry: ibv_wc,
    pub origin: Origin,
    pub hops: u64,
    pub solicited: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Notify {
    Never,
    Solicited,
    Always,
}

struct CompletionQueue {
    /// The address of its `ibv_cq`.
    object: usize,
    entries: VecDeque<Completion>,
    depth: usize,
    overrun: bool,
    /// Whether a poll has something to do. Polls read it without the device's lock.
    ready: Arc<Word>,
    channel: Option<RawFd>,
    notify: Notify,
}

pub(crate) struct Completions {
    attachment: Arc<Attachment>,
    queues: Slab<CompletionQueue>,
    /// Each holds addresses of `ibv_cq`s.
    channels: HashMap<RawFd, EventQueue<usize>>,
    pub async_events: EventQueue<ibv_async_event>,
    /// How many events of each object were read and not acknowledged, by its address.
    unacknowledged: HashMap<usize, u32>,
}

impl Completions {
    pub fn new(attachment: Arc<Attachment>) -> Result<Self> {
        let (channels, unacknowledged) = Default::default();
        let async_events = EventQueue::new()?;
        Ok(Self { attachment, queues: Slab::new(), channels, async_events, unacknowledged })
    }

    pub fn is_unused(&self) -> bool {
        self.queues.is_empty() && self.channels.is_empty()
    }

    pub fn create_channel(&mut self) -> Result<RawFd> {
        let channel = EventQueue::new()?;
        let descriptor = channel.descriptor();
        self.channels.insert(descriptor, channel);
        Ok(descriptor)
    }

    pub fn destroy_channel(&mut self, channel: RawFd) -> Result {
        require(self.queues.iter().all(|(_, queue)| queue.channel != Some(channel)), libc::EBUSY)?;
        self.channels.remove(&channel).map(drop).ok_or(libc::EINVAL)
    }

    pub fn create(
        &mut self,
        object: usize,
        depth: usize,
        channel: Option<RawFd>,
        ready: Arc<Word>,
    ) -> u32 {
        self.track(object);
        let entries = VecDeque::with_capacity(depth);
        let notify = Notify::Never;
        self.queues.insert(CompletionQueue {
            object,
            entries,
            depth,
            overrun: false,
            ready,
            channel,
            notify,
        }) as u32
    }

    pub fn destroy(&mut self, handle: usize) {
        let queue = self.queues.remove(handle);
        self.count_armed();
        self.forget(queue.object);
        if let Some(channel) = queue.channel.and_then(|channel| self.channels.get_mut(&channel)) {
            channel.remove(|&object| object == queue.object);
        }
    }

    /// Starts to count the events of a new object.
    pub fn track(&mut self, object: usize) {
        self.unacknowledged.insert(object, 0);
    }

    pub fn is_acknowledged(&self, object: usize) -> bool {
        self.unacknowledged.get(&object).is_none_or(|&count| count == 0)
    }

    /// Drops the unread events of an object that is being destroyed.
    pub fn forget(&mut self, object: usize) {
        if self.unacknowledged.remove(&object) != Some(0) {
            misuse("destroying an object with unacknowledged events would wait for ever");
        }
        self.async_events.remove(|event| event.element == object);
    }

    fn hand_out(&mut self, object: usize) {
        if let Some(count) = self.unacknowledged.get_mut(&object) {
            *count += 1;
        }
    }

    pub fn acknowledge(&mut self, object: usize, events: u32) {
        match self.unacknowledged.get_mut(&object) {
            Some(count) if *count >= events => *count -= events,
            _ => misuse("more events were acknowledged than were read"),
        }
    }

    pub fn next_completion_event(&mut self, channel: RawFd) -> Option<usize> {
        let object = self.channels.get_mut(&channel)?.pop()?;
        self.hand_out(object);
        Some(object)
    }

    pub fn next_async_event(&mut self) -> Option<ibv_async_event> {
        let event = self.async_events.pop()?;
        self.hand_out(event.element);
        self.attachment.process.counters.async_events_read.add(1);
        Some(event)
    }

    /// Asks for one event, for a completion that is added from now on.
    pub fn arm(&mut self, handle: usize, solicited_only: bool) {
        let queue = &mut self.queues[handle];
        let narrow = solicited_only && queue.notify != Notify::Always;
        queue.notify = if narrow { Notify::Solicited } else { Notify::Always };
        self.count_armed();
    }

    fn count_armed(&self) {
        let armed = self.queues.iter().filter(|(_, queue)| queue.notify != Notify::Never).count();
        self.attachment.doorbell().armed.set(armed as u64);
    }

    pub fn push(&mut self, handle: usize, mut completion: Completion) {
        let queue = &mut self.queues[handle];
        let failed = completion.entry.status != IBV_WC_SUCCESS;
        if failed {
            // Only these fields of a failed completion mean anything.
            let ibv_wc { wr_id, status, qp_num, .. } = completion.entry;
            completion.entry = ibv_wc { wr_id, status, qp_num, opcode: 0x7f, ..Default::default() };
        }
        let notify = match queue.notify {
            Notify::Never => false,
            Notify::Solicited => failed || completion.solicited,
            Notify::Always => true,
        };
        if queue.entries.len() < queue.depth {
            queue.entries.push_back(completion);
        } else if !std::mem::replace(&mut queue.overrun, true) {
            eprintln!(
                "simulated libibverbs: a completion queue of {} entries overran",
                queue.depth
            );
            self.async_events
                .push(ibv_async_event { element: queue.object, event_type: IBV_EVENT_CQ_ERR });
        }
        queue.ready.set(true);
        if notify {
            queue.notify = Notify::Never;
            if let Some(channel) = queue.channel.and_then(|channel| self.channels.get_mut(&channel))
            {
                channel.push(queue.object);
            }
            self.count_armed();
        }
    }

    pub fn pop(&mut self, handle: usize) -> Result<Option<Completion>> {
        let queue = &mut self.queues[handle];
        require(!queue.overrun, libc::EOVERFLOW)?;
        let completion = queue.entries.pop_front();
        queue.ready.set(!queue.entries.is_empty());
        Ok(completion)
    }

    /// Removes the completions of a queue pair, and reports each.
    pub fn purge(&mut self, handle: usize, number: u32, mut removed: impl FnMut(Origin)) {
        self.queues[handle].entries.retain(|completion| {
            let doomed = completion.entry.qp_num == number;
            if doomed {
                removed(completion.origin);
            }
            !doomed
        });
    }
}
