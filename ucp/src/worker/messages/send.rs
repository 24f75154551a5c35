//! Sending a message: by the short send, eagerly, or by rendezvous.

use smallvec::SmallVec;
use ucp_proto::credit::Turn;
use ucp_proto::message::Envelope;
use ucp_proto::select::{Protocol, Situation};
use ucp_proto::wire::{Channel, Frame, Header};
use ucs::volatile::VolatileSlice;
use uct::{Posted, Span};
use zerocopy::IntoBytes;

use crate::memory::Layout;
use crate::request::{Hold, RequestId, Stage};
use crate::transport::{Payload, Site, send_parts};
use crate::worker::movement::local;
use crate::worker::rendezvous::send::announce;
use crate::worker::state::{Connection, Next, Outgoing, Question, Services, Step};

/// A frame's header says in 16 bits how long the message's is.
const LONGEST_EAGER_HEADER: usize = (1 << 15) - 1;

/// A message that may skip the queues: it is one run of host memory, fits one message of the
/// transport, has its credit, and has nothing ahead of it.
#[derive(Clone, Copy)]
pub(crate) struct Short<'a> {
    envelope: Envelope<'a>,
    payload: Span,
    is_volatile: bool,
}

impl<'a> Short<'a> {
    #[inline(always)]
    pub fn new(conn: &Connection, envelope: Envelope<'a>, layout: &Layout) -> Option<Self> {
        let short =
            Self { envelope, payload: layout.host_span()?, is_volatile: layout.is_volatile() };
        let length = envelope.header.len() + short.payload.length;
        let is_short = length < conn.short_below[usize::from(layout.is_exportable())]
            && conn.send_credit.affords(short.charge());
        is_short.then_some(short)
    }

    #[inline(always)]
    fn charge(self) -> usize {
        self.envelope.channel.charge(self.envelope.header.len() + self.payload.length)
    }

    #[inline(always)]
    fn frame(self) -> [u64; 2] {
        let Envelope { channel, tag, header } = self.envelope;
        Header::eager(channel, tag, header.len(), self.payload.length).words()
    }

    #[inline(always)]
    fn count(self, conn: &mut Connection) {
        conn.send_credit.spend(self.charge());
        conn.tally.sent(Protocol::Eager, 1, self.payload.length);
    }

    /// Sends it if it has no header and the transport can complete it at once, and says whether it did.
    #[inline(always)]
    pub fn complete_now(self, cx: &mut Services, conn: &mut Connection) -> bool {
        let route = conn.routes.message;
        let Some(interface) = &mut cx.interfaces[route.interface].interface else { return false };
        // SAFETY: the caller lends the payload for this call, in which the transport copies it.
        let payload =
            unsafe { VolatileSlice::new(self.payload.address as *const u8, self.payload.length) };
        let is_sent = self.envelope.header.is_empty()
            && interface.send_short(route.connection, self.frame(), payload);
        if is_sent {
            self.count(conn);
        }
        is_sent
    }

    /// Gives it to the transport, unless that has no room. If the transport holds it back, the result
    /// is a request that ends once it has gone.
    #[inline]
    pub fn post(self, cx: &mut Services, conn: &mut Connection) -> Option<Option<RequestId>> {
        let (route, token) = (conn.routes.message, cx.operations.next_token());
        let interface = cx.interfaces[route.interface].interface.as_mut()?;
        // SAFETY: as above.
        let payload = unsafe { Payload::new(self.payload, self.is_volatile) };
        let posted = send_parts(
            interface,
            route.connection,
            self.frame(),
            self.envelope.header,
            payload,
            token,
        );
        let posted = posted.ok().filter(|&posted| posted != Posted::Busy)?;
        self.count(conn);
        Some((posted == Posted::Pending).then(|| {
            let hold = cx.requests.insert(Layout::EMPTY);
            let id = hold.id();
            let step = Step::new(conn.key, hold, Next::Release);
            cx.operations.await_token(&mut cx.interfaces, Site::Connection(route), step);
            id
        }))
    }
}

/// The credit that a message takes, if it is short enough to be eager.
#[inline]
pub(crate) fn eager_charge(
    cx: &mut Services,
    conn: &Connection,
    envelope: Envelope<'_>,
    layout: &Layout,
) -> Option<usize> {
    let table = cx.selector.table(&conn.lanes, Situation::assumed(layout.class()));
    let cookie = if envelope.channel == Channel::Synchronous { size_of::<u64>() } else { 0 };
    (layout.len() < table.eager_below && envelope.header.len() <= LONGEST_EAGER_HEADER)
        .then(|| envelope.channel.charge(cookie + envelope.header.len() + layout.len()))
}

/// Whether a message is to wait for the peer to say if it gives more credit, which this then asks.
#[inline]
pub(crate) fn awaits_credit(
    cx: &mut Services,
    conn: &mut Connection,
    hold: &Hold,
    envelope: Envelope<'_>,
) -> bool {
    let layout = cx.requests[hold].layout;
    let most = envelope.channel.charge(size_of::<u64>() + envelope.header.len() + layout.len());
    let charge = conn.send_credit.may_wait(most).then(|| eager_charge(cx, conn, envelope, &layout));
    let Some(Turn::Wait(request)) = charge.flatten().map(|charge| conn.send_credit.turn(charge))
    else {
        return false;
    };
    request.into_iter().for_each(|request| conn.post(cx, request));
    true
}

/// Sends the memory of a request as a message, whose turn has come.
pub(crate) fn start(cx: &mut Services, conn: &mut Connection, hold: Hold, envelope: Envelope<'_>) {
    let layout = cx.requests[&hold].layout;
    match eager_charge(cx, conn, envelope, &layout) {
        Some(charge) if conn.send_credit.affords(charge) => eager(cx, conn, hold, envelope, charge),
        _ => announce(cx, conn, hold, envelope),
    }
}

/// Queues the payload with its header. Memory that is scattered or on a GPU is copied now.
fn eager(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    envelope: Envelope<'_>,
    charge: usize,
) {
    let (Envelope { channel, mut tag, header }, layout) = (envelope, cx.requests[&hold].layout);
    let mut body = SmallVec::from_slice(header);
    if layout.host_span().is_none() {
        body.resize(header.len() + layout.len(), 0);
        if let Err(error) = local::read(cx, &hold, &mut body[header.len()..]) {
            return cx.requests.release_with(hold, Err(error));
        }
    }
    let mut header_length = header.len();
    if let Channel::Synchronous | Channel::Put = channel {
        let cookie = conn.questions.ask(Question::Plain(cx.requests.hold(hold.id())));
        if channel == Channel::Put {
            tag = cookie;
        } else {
            body.insert_from_slice(0, cookie.as_bytes());
            header_length += size_of_val(&cookie);
        }
    }
    conn.send_credit.spend(charge);
    conn.tally.sent(Protocol::Eager, 1, layout.len());
    cx.requests[&hold].stage = Stage::Pending(conn.key, conn.pending.next_ticket());
    let frame = Frame { header: Header::eager(channel, tag, header_length, layout.len()), body };
    let (payload, step) =
        (layout.host_span().unwrap_or_default(), Step::new(conn.key, hold, Next::Release));
    // SAFETY: the step holds the request, whose memory the payload is.
    conn.enqueue(cx, unsafe { Outgoing::message(frame, payload, layout.is_volatile(), step) });
}
