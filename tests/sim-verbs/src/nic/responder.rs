//! What the far NIC does with a request. It runs on the requester's thread, under the far
//! process's lock, so that process may be stopped.

use super::receive_queue::{Arrival, Entry};
use super::send_queue::{Operation, Request};
use crate::abi::*;
use crate::shared::lock::{Interrupted, Locked};
use crate::shared::posted_writes::{Write, lane};
use crate::shared::process::{Located, QueuePairContext};
use crate::shared::span::{Span, Spans, total};

pub(crate) enum Reply {
    Ack,
    /// An acknowledgement with the word that an atomic found.
    AtomicAck(u64),
    /// With the code of the responder's RNR timer.
    ReceiverNotReady(u8),
    /// With the requester's completion status.
    Nak(u32),
    Silence,
}

pub(crate) struct Message<'a> {
    pub request: &'a Request,
    /// The requester's bytes, or the place for those of a read.
    pub local: &'a Spans,
    pub psn: u64,
    pub next_psn: u64,
    pub mtu: u64,
    /// How many reads and atomics the responder may have to hold at once.
    pub resources_needed: u64,
    pub hops: u64,
}

pub(crate) struct Responder<'a> {
    pub locked: &'a Locked<'a>,
    pub context: &'a QueuePairContext,
    pub message: &'a Message<'a>,
}

type Outcome = Result<Reply, Interrupted>;

impl Responder<'_> {
    pub fn respond(&self) -> Outcome {
        let (context, message, request) = (self.context, self.message, self.message.request);
        if message.psn != context.expected_psn.get() {
            return Ok(Reply::Silence);
        }
        let mtu = context.mtu.get();
        let wrong_packets = message.mtu != mtu && request.length > message.mtu.min(mtu);
        let misaligned = request.operation.is_atomic() && !request.iova.is_multiple_of(8);
        if wrong_packets
            || misaligned
            || message.resources_needed > context.responder_resources.get()
        {
            return self.refuse(IBV_WC_REM_INV_REQ_ERR);
        }
        let right = match request.operation {
            Operation::Send => return self.receive(),
            Operation::Write => IBV_ACCESS_REMOTE_WRITE,
            Operation::Read => IBV_ACCESS_REMOTE_READ,
            _ => IBV_ACCESS_REMOTE_ATOMIC,
        };
        if context.rights.get() as u32 & right == 0 {
            return self.refuse(IBV_WC_REM_ACCESS_ERR);
        }
        // An empty access touches no memory, so its key is not checked and it flushes nothing.
        if request.length == 0 {
            return self.acknowledge();
        }
        let (process, domain) = (self.locked.process, context.domain.get());
        let Some(target) = process.locate(domain, request.key, request.iova, request.length, right)
        else {
            return self.refuse(IBV_WC_REM_ACCESS_ERR);
        };
        match request.operation {
            Operation::CompareSwap { compare, swap } => {
                self.update(target, |old| (old == compare).then_some(swap))
            }
            Operation::FetchAdd(amount) => {
                self.update(target, |old| Some(old.wrapping_add(amount)))
            }
            Operation::Read => self.read(target, message.local).and_then(|()| self.acknowledge()),
            _ => self.write(target, message.local).map(|()| Reply::Ack),
        }
    }

    fn lane(&self, gpu: bool) -> u64 {
        lane(self.context.device.get() as usize, gpu)
    }

    fn acknowledge(&self) -> Outcome {
        self.locked.store(&self.context.expected_psn, self.message.next_psn).map(|()| Reply::Ack)
    }

    fn refuse(&self, status: u32) -> Outcome {
        self.locked.store(&self.context.fault, status.into()).map(|()| Reply::Nak(status))
    }

    fn read(&self, source: Located, into: &[Span]) -> Result<(), Interrupted> {
        self.locked.process.posted_writes.land(self.locked, self.lane(source.gpu))?;
        self.locked.read(into, &[source.span])
    }

    fn write(&self, target: Located, source: &Spans) -> Result<(), Interrupted> {
        let (lane, queue_pair) = (self.lane(target.gpu), self.context.number.get());
        let write = Write { target: target.span, lane, queue_pair, key: target.key };
        let advance = (&self.context.expected_psn, self.message.next_psn);
        self.locked.process.posted_writes.post(self.locked, write, source, Some(advance))
    }

    fn update(&self, target: Located, change: impl Fn(u64) -> Option<u64>) -> Outcome {
        let mut old = 0u64;
        self.read(target, &[Span::of_mut(&mut old)])?;
        match change(old) {
            Some(new) => self.write(target, &Spans::new().and(&[Span::of(&new)]))?,
            None => _ = self.acknowledge()?,
        }
        Ok(Reply::AtomicAck(old))
    }

    fn receive(&self) -> Outcome {
        let Self { locked, context, message } = *self;
        let (process, request) = (locked.process, message.request);
        let ring = process.receive_rings.at(context.receive_queue.get());
        let sequence = ring.filled.get();
        if sequence >= ring.posted.get() {
            return Ok(Reply::ReceiverNotReady(context.rnr_timer.get() as u8));
        }
        let length = ring.entry_bytes.get();
        let place = Span {
            address: ring.address.get() + sequence % ring.depth.get().max(1) * length,
            length,
        };
        let mut entry = Entry::default();
        locked.read(&[Span { length, ..Span::of_mut(&mut entry) }], &[place])?;

        let writes = &process.posted_writes;
        let earlier = writes.lanes(|write| write.queue_pair.get() == context.number.get());
        writes.land(locked, earlier & self.lane(false))?;

        let mut arrival = Arrival {
            queue_pair: context.handle.get(),
            status: IBV_WC_SUCCESS.into(),
            length: request.length,
            immediate: request.immediate.map_or(0, |data| 1 << 32 | u64::from(data)),
            solicited: request.has(IBV_SEND_SOLICITED).into(),
            hops: message.hops,
        };
        let (local, remote, word, value, reply) = match self.scatter(&entry, ring.domain.get()) {
            Ok(buffers) => (
                message.local.clone(),
                buffers,
                &context.expected_psn,
                message.next_psn,
                Reply::Ack,
            ),
            Err(status) => {
                arrival.status = status.into();
                let nak = if status == IBV_WC_LOC_LEN_ERR {
                    IBV_WC_REM_INV_REQ_ERR
                } else {
                    IBV_WC_REM_OP_ERR
                };
                // The receive's completion tells its owner, so no event is due.
                (
                    Spans::new(),
                    Spans::new(),
                    &context.fault,
                    IBV_WC_REM_OP_ERR.into(),
                    Reply::Nak(nak),
                )
            }
        };
        let (filled, result) =
            (sequence + 1, Span { address: place.address, ..Span::of(&arrival) });
        locked.write(
            &local.and(&[Span::of(&arrival), Span::of(&value), Span::of(&filled)]),
            &remote.and(&[result, locked.field(word), locked.field(&ring.filled)]),
        )?;
        Ok(reply)
    }

    /// Where the message goes, or the status with which the receive fails.
    fn scatter(&self, entry: &Entry, domain: u64) -> Result<Spans, u32> {
        let (mut buffers, length) = (Spans::new(), self.message.request.length);
        for part in entry.scatter.iter().take(entry.count as usize) {
            let used = (length - total(&buffers)).min(part.length.into()) as u32;
            if used > 0 {
                let part = ibv_sge { length: used, ..*part };
                let found = self.locked.process.locate_entry(domain, &part, IBV_ACCESS_LOCAL_WRITE);
                buffers.push(found.ok_or(IBV_WC_LOC_PROT_ERR)?.span);
            }
        }
        if total(&buffers) == length { Ok(buffers) } else { Err(IBV_WC_LOC_LEN_ERR) }
    }
}
