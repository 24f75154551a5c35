//! The sending half of a reliable connection: it transmits requests, and retries them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attachment::Attachment;
use super::limits::{MAX_MESSAGE, MAX_SGE};
use super::responder::{Message, Reply, Responder};
use super::route::{End, Route};
use super::send_queue::{Operation, Payload, Request};
use crate::abi::*;
use crate::shared::lock::Locked;
use crate::shared::mapping::Mapping;
use crate::shared::posted_writes::{HELD_BYTES, Write, lane};
use crate::shared::process::{Located, Process, QueuePairContext};
use crate::shared::span::{Span, Spans};

pub(crate) const PSN_MASK: u64 = (1 << 24) - 1;
const RNR_FOR_EVER: u8 = 7;

#[derive(Default)]
pub(crate) struct Requester {
    /// The process that had the peer's number when the path was set.
    pub peer: Option<Arc<Mapping<Process>>>,
    pub psn: u64,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub max_rd_atomic: u8,
    /// When the request at the head is next sent, if it has to wait.
    pub resume_at: Option<Instant>,
    /// How often the route's links had gone down when it was last used.
    times_down: u64,
    head: Attempts,
}

#[derive(Default)]
struct Attempts {
    timeouts: u8,
    rnr_naks: u8,
    /// The reply that was lost after the request took effect. A duplicate gets it again.
    lost: Option<Reply>,
}

/// A queue pair's own side of the fabric.
#[derive(Clone, Copy)]
pub(crate) struct Local<'a> {
    pub attachment: &'a Attachment,
    pub context: &'a QueuePairContext,
}

impl<'a> Local<'a> {
    pub fn is_loopback(self) -> bool {
        self.context.peer_number.get() == self.context.number.get()
    }

    fn route_to(self, peer: &'a Process) -> Route<'a> {
        let fabric = &self.attachment.host.fabric.state;
        let far = End::new(fabric, peer, peer.queue_pairs.at(self.context.peer_number.get()));
        Route { fabric, ends: [End::new(fabric, &self.attachment.process, self.context), far] }
    }
}

impl Requester {
    /// Notes the state of the links, as the queue pair enters RTS.
    pub fn start(&mut self, local: Local) {
        self.times_down = self.peer.as_ref().map_or(0, |peer| local.route_to(peer).times_down());
    }

    /// Sends the request at the head. Gives its status, or sets `resume_at` if it has none yet.
    /// `scratch` has room for [`HELD_BYTES`].
    pub fn attempt(
        &mut self,
        local: Local,
        request: &Request,
        payload: Payload,
        scratch: &mut [u8],
    ) -> Option<u32> {
        let status = match Buffers::find(local, request, payload, scratch) {
            Ok(buffers) => {
                let reply = self.transmit(local, request, &buffers.spans);
                buffers.complete(local, &reply);
                self.judge(local, reply)?
            }
            Err(status) => status,
        };
        self.psn = self.psn_after(local, request);
        (self.head, self.resume_at) = Default::default();
        Some(status)
    }

    fn psn_after(&self, local: Local, request: &Request) -> u64 {
        (self.psn + request.length.div_ceil(local.context.mtu.get()).max(1)) & PSN_MASK
    }

    fn judge(&mut self, local: Local, reply: Reply) -> Option<u32> {
        let wait = match reply {
            Reply::Ack | Reply::AtomicAck(_) => return Some(IBV_WC_SUCCESS),
            Reply::Nak(status) => return Some(status),
            Reply::ReceiverNotReady(timer) => {
                local.attachment.process.counters.receiver_not_ready.add(1);
                if self.rnr_retry != RNR_FOR_EVER {
                    if self.head.rnr_naks == self.rnr_retry {
                        return Some(IBV_WC_RNR_RETRY_EXC_ERR);
                    }
                    self.head.rnr_naks += 1;
                }
                self.head.timeouts = 0;
                rnr_delay(timer)
            }
            // A time-out of zero means none.
            Reply::Silence if self.timeout == 0 => Duration::from_secs(1 << 30),
            Reply::Silence if self.head.timeouts > self.retry_count => {
                return Some(IBV_WC_RETRY_EXC_ERR);
            }
            Reply::Silence => {
                self.head.timeouts += 1;
                Duration::from_nanos(4096 << self.timeout)
            }
        };
        self.resume_at = Some(Instant::now() + wait);
        None
    }

    fn transmit(&mut self, local: Local, request: &Request, spans: &Spans) -> Reply {
        let Some(peer) = self.peer.clone().filter(|peer| peer.is_alive()) else {
            return Reply::Silence;
        };
        let (number, mtu) = (local.context.peer_number.get(), local.context.mtu.get());
        let (context, route) = (peer.queue_pairs.at(number), local.route_to(&peer));
        let home = context.home.get();
        let reachable = || {
            let packet = if request.operation.is_atomic() { 0 } else { request.length.min(mtu) };
            context.is_connected() && context.home.get() == home && route.carries(packet)
        };
        let (down, times_down) = (route.is_down(), route.times_down());
        let in_flight =
            down && times_down != self.times_down && request.operation != Operation::Read;
        if down {
            self.times_down = times_down;
        }
        if !reachable() || down && (!in_flight || self.head.lost.is_some()) {
            return Reply::Silence;
        }
        if let Some(reply) = self.head.lost.take() {
            return reply;
        }

        let reads = request.reads_in_flight.clamp(1, self.max_rd_atomic.max(1).into());
        let message = Message {
            request,
            local: spans,
            psn: self.psn,
            next_psn: self.psn_after(local, request),
            mtu,
            resources_needed: if request.operation.fetches() { reads } else { 0 },
            hops: request.hops + u64::from(!local.is_loopback()),
        };
        let doorbell = peer.doorbells.at(context.doorbell.get());
        let reply = Locked::run(&peer, home, |locked| match reachable() {
            true => Responder { locked, context, message: &message }.respond(),
            false => Ok(Reply::Silence),
        });
        let reply = match reply {
            Some(reply) => reply,
            None if !peer.is_alive() => return Reply::Silence,
            None => {
                eprintln!("simulated libibverbs: a request met registered memory that is unmapped");
                return Reply::Nak(IBV_WC_REM_OP_ERR);
            }
        };
        match reply {
            Reply::Silence => return reply,
            Reply::ReceiverNotReady(_) => return if down { Reply::Silence } else { reply },
            Reply::Nak(_) => {
                doorbell.faults.add(1);
                doorbell.arrivals.add(1);
                doorbell.ring();
            }
            Reply::Ack | Reply::AtomicAck(_) => {
                local.attachment.process.bytes_carried[local.attachment.device].add(request.length);
                if !local.is_loopback() {
                    peer.bytes_carried[context.device.get() as usize].add(request.length);
                }
                if request.operation == Operation::Send {
                    doorbell.arrivals.add(1);
                    if doorbell.armed.is_set() {
                        doorbell.ring();
                    }
                } else if request.operation != Operation::Read {
                    doorbell.announce_posted_write();
                }
            }
        }
        if down {
            self.head.lost = Some(reply);
            return Reply::Silence;
        }
        reply
    }
}

/// The wait that an RNR timer's code stands for: 10, 20, 30, 40, 60, 80 us and so on.
fn rnr_delay(code: u8) -> Duration {
    Duration::from_micros(match code {
        0 => 655_360,
        1 => 10,
        _ => (10 + 5 * u64::from(code % 2)) << (code / 2),
    })
}

/// The local memory of a request.
struct Buffers {
    spans: Spans,
    /// The parts of a read that are for GPU memory, and that go to scratch memory first.
    held: [Located; MAX_SGE as usize],
    scratch: Span,
}

impl Buffers {
    fn find(
        local: Local,
        request: &Request,
        payload: Payload,
        scratch: &mut [u8],
    ) -> Result<Self, u32> {
        if request.length > MAX_MESSAGE.into()
            || request.operation.is_atomic() && request.length != 8
        {
            return Err(IBV_WC_LOC_LEN_ERR);
        }
        let mut buffers =
            Self { spans: Spans::new(), held: Default::default(), scratch: Span::of_mut(scratch) };
        let list = match payload {
            Payload::Inline(bytes) => {
                return Ok(Self { spans: Spans::new().and(&[Span::of(bytes)]), ..buffers });
            }
            Payload::Registered(list) => list,
        };
        let right = if request.operation.fetches() { IBV_ACCESS_LOCAL_WRITE } else { 0 };
        let (mut room, mut flush) = (buffers.scratch, false);
        let mut direct = match request.operation {
            Operation::Read => request.length.saturating_sub(HELD_BYTES),
            _ => request.length,
        };
        for (entry, held) in list.iter().zip(&mut buffers.held) {
            let found =
                local.attachment.process.locate_entry(local.context.domain.get(), entry, right);
            let found = found.ok_or(IBV_WC_LOC_PROT_ERR)?;
            let (early, late) = found.span.split_at(direct.min(found.span.length));
            direct -= early.length;
            if found.gpu {
                let stage;
                (stage, room) = room.split_at(late.length);
                buffers.spans.push(early);
                buffers.spans.push(stage);
                *held = Located { span: late, ..found };
                flush |= early.length > 0;
            } else {
                buffers.spans.push(found.span);
            }
        }
        if flush {
            local.attachment.flush_gpu_writes();
        }
        Ok(buffers)
    }

    /// Passes on what the responder returned.
    fn complete(&self, local: Local, reply: &Reply) {
        let Local { attachment, context } = local;
        let (process, mut staged) = (&*attachment.process, self.scratch);
        if let Reply::AtomicAck(old) = reply {
            Locked::run(process, attachment.home(), |locked| {
                locked.write(&[Span::of(old)], &self.spans)
            });
        }
        for held in
            self.held.iter().filter(|held| held.span.length > 0 && matches!(reply, Reply::Ack))
        {
            let bytes;
            (bytes, staged) = staged.split_at(held.span.length);
            let (lane, queue_pair) = (lane(attachment.device, true), context.number.get());
            let (write, source) = (
                Write { target: held.span, lane, queue_pair, key: held.key },
                Spans::new().and(&[bytes]),
            );
            Locked::run(process, attachment.home(), |locked| {
                process.posted_writes.post(locked, write, &source, None)
            });
            attachment.doorbell().announce_posted_write();
        }
    }
}
