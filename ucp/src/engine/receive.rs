//! Receiving a message: pairing it with its receive, in whichever order the two come.

use ucs::volatile::VolatileSlice;
use uct::Flow;

use super::arrival::{Body, OfferedRun, name};
use super::intake::{Take, taken};
use super::limits::{MAX_LENGTH, out_of_memory};
use super::ops::cancelled;
use super::sequence::Sequence;
use super::{Arrival, Engine, OpId, PeerKey, PeerRef, Report, Stage};
use crate::matching::{Filter, Matcher, Tags};
use crate::memory::{Gate, Layout};
use crate::protocols::ProtocolId;
use crate::wire::{Channel, Frame, Header, Kind, Reader, Remote, copy_of, cut_short, heads};
use crate::{Error, ErrorKind, Result};

/// The longest header of an active message.
pub(crate) const MAX_HEADER: usize = 8 << 10;

/// One of the worker's two spaces of tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Queue {
    Tagged,
    Active,
}

impl Queue {
    /// Where a message on `channel` waits, if it is one that waits for a receive.
    pub(super) fn of(channel: Channel) -> Self {
        if channel == Channel::Active { Self::Active } else { Self::Tagged }
    }
}

#[inline(always)]
pub(super) fn filter(tags: Tags, endpoint: Option<PeerKey>) -> Filter {
    Filter { tags, origin: endpoint.map(Into::into) }
}

#[cold]
fn truncated(report: &Report, room: usize) -> Error {
    let Report { word, length, sender, .. } = report;
    Error::new(
        ErrorKind::Truncated,
        format!(
            "the message {word:#x} from worker {sender} has {length} bytes, and the buffer holds {room}"
        ),
    )
}

impl Engine {
    #[inline]
    pub(super) fn matcher(&mut self, queue: Queue) -> &mut Matcher<OpId, Arrival> {
        match queue {
            Queue::Tagged => &mut self.tagged,
            Queue::Active => &mut self.active,
        }
    }

    /// Posts a receive. With no `data` it claims the message instead.
    #[inline(always)]
    pub fn receive(
        &mut self,
        queue: Queue,
        tags: Tags,
        from: Option<&PeerRef>,
        data: Option<(Layout, Gate)>,
    ) -> Result<OpId> {
        self.admit_op()?;
        let (layout, gate) = data.unwrap_or((Layout::EMPTY, None));
        let filter = filter(tags, from.map(|it| it.key));
        let matcher = match queue {
            Queue::Tagged => &mut self.tagged,
            Queue::Active => &mut self.active,
        };
        if layout.host_span().is_some()
            && gate.is_none()
            && !matcher.has_messages()
            && from.is_none_or(|handle| self.peers.get(handle.key).is_some())
        {
            let (id, op) = self.ops.open(layout);
            (op.claims, op.is_plain, op.tags) = (data.is_none(), data.is_some(), tags);
            op.stage = Stage::Posted(queue, matcher.post(filter, id));
            return Ok(id);
        }
        let op = self.new_op(layout, gate, Self::resume_receive)?;
        (self.ops[op].claims, self.ops[op].tags) = (data.is_none(), tags);
        self.match_or_post(op, queue, tags, from);
        Ok(op)
    }

    #[inline(never)]
    fn match_or_post(&mut self, op: OpId, queue: Queue, tags: Tags, from: Option<&PeerRef>) {
        let filter = filter(tags, from.map(|it| it.key));
        if self.matcher(queue).has_messages() && self.match_queued(op, queue, filter, from) {
            return;
        }
        if let Some(Err(error)) = from.map(|handle| self.peers.live(handle)) {
            self.release_with(op, Err(error));
        } else {
            self.ops[op].stage = Stage::Posted(queue, self.matcher(queue).post(filter, op));
        }
    }

    /// Gives a new receive the oldest queued message that it accepts, if there is one.
    fn match_queued(
        &mut self,
        op: OpId,
        queue: Queue,
        filter: Filter,
        from: Option<&PeerRef>,
    ) -> bool {
        let Some(arrival) = self.matcher(queue).take_message(filter) else { return false };
        // The bytes of an announcement have gone with its endpoint, whose fate says why.
        let fate = from.and_then(PeerRef::fate);
        if let Some(fate) = fate.filter(|_| arrival.payload().is_none() && !self.ops[op].claims) {
            self.ops.blame(op, fate.error.clone());
        }
        self.left_queue(&arrival);
        self.on_matched(op, queue, &arrival);
        self.deliver(op, arrival);
        self.finish_call();
        true
    }

    pub(super) fn resume_receive(&mut self, op: OpId) {
        if let Some(arrival) = self.ops[op].arrival.take() {
            self.unpark(self.peers.twin(arrival.origin), op);
            self.deliver(op, *arrival);
        }
    }

    /// Deals with the commonest frame of all, a whole tagged message for the oldest receive, in as few
    /// steps as possible. It gives `None`, having changed nothing, if anything is out of the ordinary.
    #[inline(always)]
    pub(super) fn land_at_once(
        &mut self,
        key: PeerKey,
        message: VolatileSlice<'_>,
    ) -> Option<Flow> {
        let (header, payload) = message.split_first_chunk::<{ size_of::<Header>() }>()?;
        let words @ [_, tag]: [u64; 2] = zerocopy::transmute!(header);
        let origin = self.peers.twin(key);
        if words != Header::eager(Channel::Tagged, tag, 0, payload.len()).words()
            || self.sequences.is_busy(origin, Sequence::Messages(Queue::Tagged, tag))
        {
            return None;
        }
        let session = self.peers.session(key)?;
        let id = self.tagged.first_receive(tag, origin.into())?;
        let (op, length) = (&mut self.ops[id], payload.len());
        if !op.is_plain
            || length > op.layout.len()
            || !session.flow.pass(Channel::Tagged.charge(length))
        {
            return None;
        }
        // SAFETY: a plain receive's layout is one run of host memory, and the payload fits.
        unsafe { payload.copy_to(op.layout.start() as *mut u8) };
        op.report = Report { word: tag, length, sender: session.id, protocol: ProtocolId::EAGER };
        session.liveness.heard = true;
        session.tally.received(ProtocolId::EAGER, 1, length);
        self.tagged.drop_first_receive();
        if !op.end_quietly() {
            self.release(id);
        }
        Some(self.appetite(Channel::Tagged, Some(id)))
    }

    #[inline(always)]
    pub(super) fn on_eager(
        &mut self,
        key: PeerKey,
        frame: &Header,
        whole: VolatileSlice<'_>,
    ) -> Result<Flow> {
        let (channel, tag, origin) = (frame.channel()?, frame.word, self.peers.twin(key));
        let (session, charge) = (self.peers.open(key)?, channel.charge(whole.len()));
        let (header, payload) = whole.split_at(frame.extra.into()).ok_or_else(cut_short)?;
        let (header, sender, length) = (copy_of::<64>(header), session.id, payload.len());
        let mut header = Reader(&header);
        let cookie = if channel == Channel::Synchronous { header.value()? } else { 0 };
        check_header(channel, header.0)?;
        session.flow.admit(charge)?;
        session.tally.received(ProtocolId::EAGER, 1, length);

        let op = self.find_receive(key, channel, tag, header.0, length, true)?;
        if let Some(op) = op
            && self.ops[op].takes_bytes()
        {
            if let Channel::Tagged | Channel::Synchronous = channel {
                self.follow_sequence(op, origin, tag);
            }
            let report = Report { word: tag, length, sender, protocol: ProtocolId::EAGER };
            self.land(op, key, report, payload);
            self.matched_eager(key, charge, cookie);
        } else {
            let body = Body::Eager { channel, header: frame.extra, bytes: copy_of(whole) };
            self.arrive(channel, op, Arrival { sender, tag, origin, body })?;
        }
        Ok(self.appetite(channel, op))
    }

    pub(super) fn on_announce(
        &mut self,
        key: PeerKey,
        frame: &Header,
        mut body: Reader<'_>,
    ) -> Result<Flow> {
        let heads::Announce { offer, header_length } = body.value()?;
        let (header, source) = (body.bytes(header_length)?, Remote::read(body)?);
        let (channel, tag, session) = (frame.channel()?, frame.word, self.peers.open(key)?);
        check_header(channel, header)?;
        let (sender, length) = (session.id, source.list.len());
        if length > MAX_LENGTH {
            return Err(Error::violation("it announced a message of more than 1 TiB"));
        }
        let body = Body::announced(channel, offer, header, source);
        session.flow.admit_announcement(body.weight())?;
        let op = self.find_receive(key, channel, tag, header, length, false)?;
        self.arrive(channel, op, Arrival { sender, tag, origin: self.peers.twin(key), body })?;
        Ok(self.appetite(channel, op))
    }

    /// As [`Engine::on_announce`], for the short form.
    #[inline(always)]
    pub(super) fn on_announce_run(
        &mut self,
        key: PeerKey,
        frame: &Header,
        body: Reader<'_>,
    ) -> Result<Flow> {
        let (run, channel, tag) = (OfferedRun::read(frame, body)?, frame.channel()?, frame.word);
        let (session, body) = (self.peers.open(key)?, Body::Plain(Queue::of(channel), run));
        let sender = session.id;
        session.flow.admit_announcement(body.weight())?;
        let op = self.find_receive(key, channel, tag, &[], run.span.length, false)?;
        self.arrive(channel, op, Arrival { sender, tag, origin: self.peers.twin(key), body })?;
        Ok(self.appetite(channel, op))
    }

    /// The operation that a new message goes to, if there is one yet.
    #[inline(always)]
    fn find_receive(
        &mut self,
        key: PeerKey,
        channel: Channel,
        tag: u64,
        header: &[u8],
        length: usize,
        eager: bool,
    ) -> Result<Option<OpId>> {
        let origin = self.peers.twin(key).into();
        Ok(match channel {
            Channel::Tagged | Channel::Synchronous => {
                self.tagged.take_receive(tag, origin, |_| true)
            }
            Channel::Active => self.active.take_receive(tag, origin, |_| true),
            Channel::Put => Some(self.open_put(key, header, length, eager.then_some(tag))?),
            Channel::Reply => {
                let awaited = &mut self.peers.open(key)?.awaited;
                let asked = awaited.get(&tag).is_some_and(|&op| {
                    self.ops[op].awaits_reply && self.ops[op].layout.len() == length
                });
                Some(
                    asked
                        .then(|| awaited.remove(&tag))
                        .flatten()
                        .ok_or_else(|| Error::violation("a reply that was not asked for"))?,
                )
            }
            Channel::Stream | Channel::Knock => None,
        })
    }

    /// After the last posted receive is served, further messages had better stay in the transport
    /// until the application has posted more: in the queue here they would be copied again.
    #[inline(always)]
    pub(super) fn appetite(&self, channel: Channel, served: Option<OpId>) -> Flow {
        match (channel, served) {
            (Channel::Tagged | Channel::Synchronous, Some(_)) if !self.tagged.has_receives() => {
                Flow::Enough
            }
            (Channel::Active, Some(_)) if !self.active.has_receives() => Flow::Enough,
            _ => Flow::More,
        }
    }

    #[inline(never)]
    fn arrive(&mut self, channel: Channel, op: Option<OpId>, arrival: Arrival) -> Result<()> {
        match (op, channel) {
            (Some(op), _) => {
                self.left_queue(&arrival);
                if let (Channel::Put, Some(error)) = (channel, self.ops[op].error.clone()) {
                    self.discard(&arrival, Some(&error));
                    self.release(op);
                } else {
                    if !matches!(channel, Channel::Put | Channel::Reply) {
                        self.on_matched(op, Queue::of(channel), &arrival);
                    }
                    self.deliver(op, arrival);
                }
            }
            (None, _) if self.closing => self.turn_away(arrival),
            (None, Channel::Knock) => {
                self.left_queue(&arrival);
                self.discard(&arrival, None);
                self.on_knock(arrival.tag, self.endpoint_at(arrival.origin, arrival.sender));
            }
            (None, Channel::Stream) => self.on_stream_data(arrival),
            (None, _) => {
                let queue = Queue::of(channel);
                if !self.matcher(queue).reserve() {
                    return Err(out_of_memory("the peer's unreceived messages"));
                }
                self.matcher(queue).store(arrival);
            }
        }
        Ok(())
    }

    /// Accounts for a message that no longer waits for a receive.
    pub(super) fn left_queue(&mut self, arrival: &Arrival) {
        let key = self.peers.twin(arrival.origin);
        let eager_charge = match &arrival.body {
            Body::Eager { channel, bytes, .. } => Some(channel.charge(bytes.len())),
            _ => None,
        };
        match (self.peers.session(key), eager_charge) {
            (Some(_), Some(charge)) => self.matched_eager(key, charge, arrival.cookie()),
            (Some(session), None) => session.flow.free_announcement(arrival.body.weight()),
            (None, charge) => self.leftovers.release(key, charge.unwrap_or(arrival.body.weight())),
        }
    }

    #[inline(always)]
    fn matched_eager(&mut self, key: PeerKey, charge: usize, cookie: u64) {
        self.return_credit(key, charge);
        if cookie != 0 {
            self.answer_match(key, cookie);
        }
    }

    #[inline(never)]
    fn answer_match(&mut self, key: PeerKey, cookie: u64) {
        self.post(key, Frame::answer(cookie, &Ok(0)));
        // The sender waits for this, so it must not stay in a transport's batch.
        self.defer(|_| {});
    }

    #[inline(always)]
    pub(super) fn return_credit(&mut self, key: PeerKey, charge: usize) {
        if let Some(credit) = self.peers.session(key).and_then(|session| session.flow.free(charge))
        {
            self.post(key, Frame::new(Kind::Credit, credit as u64));
        }
    }

    /// Gives a receive a payload that is at hand, taking over its part.
    #[inline(always)]
    fn land(&mut self, op: OpId, peer: PeerKey, report: Report, payload: VolatileSlice<'_>) {
        let receive = &mut self.ops[op];
        receive.report = report;
        let room = receive.layout.len();
        let result = match payload.len() <= room {
            true if !receive.layout.is_host() && self.start_upload(peer, op, payload) => return,
            true => self.write_local(op, 0, payload),
            false => Err(truncated(&report, room)),
        };
        self.release_with(op, result);
    }

    /// Gives a message to its receive, taking over the receive's part.
    pub(super) fn deliver(&mut self, op: OpId, arrival: Arrival) {
        let (receive, report) = (&mut self.ops[op], arrival.report());
        (receive.stage, receive.report) = (Stage::Moving, report);
        if receive.gated && arrival.offer().is_some() {
            match self.peers.session(self.peers.twin(arrival.origin)) {
                Some(session) => session.parked.add_receive(op),
                // The message is lost, so there is nothing to wait for.
                None => receive.gated = false,
            }
        }
        if receive.gated || receive.claims {
            receive.arrival = Some(Box::new(arrival));
            if receive.claims {
                self.release(op);
            }
            return;
        }
        if report.length > receive.layout.len() {
            receive.error = Some(truncated(&report, receive.layout.len()));
        }
        if receive.error.is_some() {
            self.discard(&arrival, None);
        } else if let Some(payload) = arrival.payload() {
            return self.land(op, self.peers.twin(arrival.origin), report, payload.into());
        } else if self.queue_pickup(op, &arrival).is_some() {
            return;
        } else if let Some((offer, source)) = arrival.source() {
            let (peer, length) = (self.peers.twin(arrival.origin), report.length);
            self.take(op, Take { peer, offer, source, source_offset: 0, sink_offset: 0, length });
        }
        self.release(op);
    }

    /// Refuses a message that comes while the worker closes.
    #[cold]
    fn turn_away(&mut self, mut arrival: Arrival) {
        let error = Self::closing_error();
        if let (cookie @ 1.., Body::Eager { channel, .. }) = (arrival.cookie(), &mut arrival.body) {
            // This is its only answer.
            *channel = Channel::Tagged;
            self.post(self.peers.twin(arrival.origin), Frame::answer(cookie, &Err(error.clone())));
        }
        self.left_queue(&arrival);
        self.discard(&arrival, Some(&error));
    }

    /// Lets go of a message unread. Its sender gets `error`, if it is still waiting.
    pub fn discard(&mut self, arrival: &Arrival, error: Option<&Error>) {
        if let Some(offer) = arrival.offer() {
            self.post(
                self.peers.twin(arrival.origin),
                taken(offer, arrival.len(), ProtocolId::EAGER, error),
            );
        }
    }

    pub(super) fn on_retract(&mut self, key: PeerKey, tag: u64, retracted: u64) {
        let origin = self.peers.twin(key);
        if let Some(arrival) = self.tagged.retract(tag, origin.into(), name(origin, retracted)) {
            self.left_queue(&arrival);
            self.discard(&arrival, Some(&cancelled()));
        }
    }
}

#[inline]
fn check_header(channel: Channel, header: &[u8]) -> Result<()> {
    if channel == Channel::Active && header.len() > MAX_HEADER {
        return Err(Error::violation("an active message's header is too long"));
    }
    Ok(())
}
