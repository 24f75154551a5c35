//! The application posts a receive, or claims a message to choose its buffer later.

use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::limits::out_of_memory;
use ucp_proto::matching::{Filter, Tags};
use ucp_proto::message::{Body, Queue, Unexpected};
use ucs::error::Result;

use super::{delivery, sequence, unreceived};
use crate::memory::{Gate, Layout};
use crate::request::{Hold, Mode, RequestId, Stage};
use crate::worker::movement::gates;
use crate::worker::state::{Inbox, Peers, Resume, Services};

/// The most bytes that are kept for the next claimed message.
const LONGEST_SPARE: usize = 16 << 10;

#[inline(always)]
fn filter(tags: Tags, from: Option<&PeerRef>) -> Filter {
    Filter { tags, origin: from.map(|endpoint| endpoint.key.into()) }
}

/// Checks that there is room for another of the application's requests.
#[inline(always)]
pub(crate) fn admit(cx: &mut Services, inbox: &mut Inbox) -> Result<()> {
    if cx.requests.has_room() { Ok(()) } else { make_room(cx, inbox) }
}

#[cold]
fn make_room(cx: &mut Services, inbox: &mut Inbox) -> Result<()> {
    cx.requests.make_room()?;
    let has_room = inbox.tagged.reserve_receive() && inbox.active.reserve_receive();
    has_room.then_some(()).ok_or_else(|| out_of_memory("another request"))
}

/// What a receive or a claim asks for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// Tagged or active messages.
    pub queue: Queue,
    /// Their tags.
    pub tags: Tags,
    /// Their sender, or `None` for any.
    pub from: Option<&'a PeerRef>,
}

impl Wanted<'_> {
    /// Posts a receive into `data`, or a claim, if that takes no more than to queue it.
    #[inline(always)]
    pub(crate) fn post_now(
        self,
        cx: &mut Services,
        peers: &Peers,
        inbox: &mut Inbox,
        data: Option<(Layout, Gate)>,
    ) -> Option<RequestId> {
        let (layout, gate) = data.unwrap_or((Layout::EMPTY, None));
        let matcher = inbox.matcher(self.queue);
        let is_plain = layout.is_host()
            && gate.is_none()
            && cx.requests.has_room()
            && !matcher.has_messages()
            && self.from.is_none_or(|endpoint| peers.get(endpoint.key).is_some());
        if !is_plain {
            return None;
        }
        let (hold, request) =
            cx.requests.open(layout, if data.is_some() { Mode::Ready } else { Mode::Claim });
        let id = hold.id();
        request.tags = self.tags;
        request.stage = Stage::Posted(self.queue, matcher.post(filter(self.tags, self.from), hold));
        Some(id)
    }

    /// Gives a receive or a claim the oldest queued message that it accepts, or else posts it.
    pub(crate) fn match_or_post(
        self,
        cx: &mut Services,
        peers: &mut Peers,
        inbox: &mut Inbox,
        data: Option<(Layout, Gate)>,
    ) -> Result<RequestId> {
        let Self { queue, tags, from } = self;
        admit(cx, inbox)?;
        let hold = gates::new_request(
            cx,
            data.unwrap_or((Layout::EMPTY, None)),
            PeerKey::default(),
            Resume::Receive,
        )?;
        let (id, request) = (hold.id(), &mut cx.requests[&hold]);
        request.tags = tags;
        if data.is_none() {
            request.mode = Mode::Claim;
        }
        let Some(message) = inbox.matcher(queue).take_message(filter(tags, from)) else {
            match from.map(|endpoint| peers.behind(endpoint)) {
                Some(Err(error)) => cx.requests.release_with(hold, Err(error)),
                _ => {
                    request.stage =
                        Stage::Posted(queue, inbox.matcher(queue).post(filter(tags, from), hold))
                }
            }
            return Ok(id);
        };
        // The bytes of an announcement have gone with its endpoint, which knows why.
        if let Some(closed) =
            from.and_then(PeerRef::closed).filter(|_| data.is_some() && message.send().is_some())
        {
            request.fail(closed.error.clone());
        }
        let mut conn = peers.connection(message.origin);
        unreceived::on_matched(cx, &mut inbox.leftovers, conn.as_deref_mut(), &message);
        sequence::deliver_in_order(cx, inbox, conn, hold, queue, message);
        Ok(id)
    }

    pub(crate) fn peek(self, inbox: &mut Inbox) -> Option<&Unexpected> {
        inbox.matcher(self.queue).peek_message(filter(self.tags, self.from))
    }

    /// Takes the oldest queued message that it accepts.
    pub(crate) fn claim(
        self,
        cx: &mut Services,
        peers: &mut Peers,
        inbox: &mut Inbox,
    ) -> Option<Box<Unexpected>> {
        let message = inbox.matcher(self.queue).take_message(filter(self.tags, self.from))?;
        let conn = peers.connection(message.origin);
        let is_connected = conn.is_some();
        match cx.conventions.claims_are_not_receives {
            true => unreceived::release(cx, &mut inbox.leftovers, conn, &message),
            false => unreceived::on_matched(cx, &mut inbox.leftovers, conn, &message),
        }
        sequence::on_claimed(cx, inbox, is_connected, (self.queue, self.tags), &message);
        Some(Box::new(message))
    }
}

/// Makes the request for [`receive_claimed`].
pub(crate) fn request_for_claimed(cx: &mut Services, data: (Layout, Gate)) -> Result<Hold> {
    gates::new_request(cx, data, PeerKey::default(), Resume::Receive)
}

pub(crate) fn receive_claimed(
    cx: &mut Services,
    peers: &mut Peers,
    hold: Hold,
    message: Unexpected,
) {
    cx.requests[&hold].tags = message.tag.into();
    if cx.conventions.claims_are_not_receives {
        unreceived::tell_of_match(cx, peers.connection(message.origin), &message);
    }
    sequence::watch_for_loss(cx, hold.id(), &message);
    delivery::deliver(cx, peers.connection(message.origin), hold, message);
}

/// Ends a claim whose payload was not received. False says that its sender may have to be told.
#[inline]
pub(crate) fn drop_claimed(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    message: Box<Unexpected>,
) -> bool {
    match &message.body {
        Body::Eager { bytes, .. } if bytes.capacity() <= LONGEST_SPARE => {
            inbox.spare = Some(message)
        }
        _ => {
            delivery::discard(cx, peers.connection(message.origin), &message, None);
            return false;
        }
    }
    true
}
