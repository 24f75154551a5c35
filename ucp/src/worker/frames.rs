//! Hands each frame of an open connection to the code that deals with it.

use smallvec::SmallVec;
use ucp_proto::drain::Reason;
use ucp_proto::message::{Envelope, Unexpected};
use ucp_proto::rendezvous::ReceiveId;
use ucp_proto::wire::{Channel, Frame, Header, Kind, Reader, cut_short};
use ucs::error::{Error, Result};
use ucs::volatile::VolatileSlice;
use uct::Flow;

use super::listeners::Listeners;
use super::messages::arrival::{self, Eager};
use super::messages::assembly::{self, Assembled};
use super::messages::{delivery, streams};
use super::movement::exports;
use super::rendezvous::{pieces, receive, send, staging};
use super::rma::{grants, initiator, target};
use super::state::{Connection, Inbox, Services, Task};
use super::{closing, order};
use crate::transport::append;

/// Why a frame ends its connection.
pub(super) type Ending = (Reason, Error);

/// All that a frame can touch.
pub(super) struct Frames<'a> {
    pub cx: &'a mut Services,
    pub inbox: &'a mut Inbox,
    pub listeners: &'a mut Listeners,
    pub conn: &'a mut Connection,
}

impl Frames<'_> {
    /// Takes one message of the transport.
    #[inline(always)]
    pub fn on_message(&mut self, message: VolatileSlice<'_>) -> Result<Flow, Ending> {
        let cut_off = |error| (Reason::CutOff, error);
        let (header, body) = Header::split(message).ok_or_else(cut_short).map_err(cut_off)?;
        let assembled = match header.kind().map_err(cut_off)? {
            Kind::More => assembly::add(self.cx, self.inbox, self.conn, body),
            _ if body.len() != header.length as usize => {
                assembly::begin(self.cx, self.inbox, self.conn, header)
                    .and_then(|()| assembly::add(self.cx, self.inbox, self.conn, body))
            }
            _ => return self.on_frame(&header, body),
        };
        match assembled.map_err(cut_off)? {
            Assembled::Nothing(flow) => Ok(flow),
            Assembled::Frame(header, body) => self.on_frame(&header, body[..].into()),
        }
    }

    #[inline(never)]
    fn on_frame(&mut self, header: &Header, body: VolatileSlice<'_>) -> Result<Flow, Ending> {
        // A payload goes straight to its place. All else is parsed, and so must hold still.
        let mut copy = SmallVec::<[u8; 128]>::new();
        let handled = match header.kind() {
            Ok(Kind::Eager) => self.on_eager(header, body),
            Ok(Kind::Data) => {
                pieces::on_data(self.cx, self.conn, ReceiveId::from_wire(header.word), body)
                    .map(|()| Flow::More)
            }
            Ok(Kind::Bye) => {
                append(&mut copy, body);
                return Err(Reason::of_bye(
                    &self.conn.endpoint,
                    header,
                    Reader(&copy).outcome(header.detail),
                ));
            }
            _ => {
                append(&mut copy, body);
                self.on_control(header, Reader(&copy))
            }
        };
        handled.map_err(|error| (Reason::CutOff, error))
    }

    #[inline(always)]
    fn on_eager(&mut self, header: &Header, body: VolatileSlice<'_>) -> Result<Flow> {
        let Self { cx, inbox, listeners, conn } = self;
        let eager = Eager::admit(conn, header.channel()?, header, body)?;
        let (cookie, length) = (eager.tag, eager.payload.len());
        let hold = match eager.channel {
            Channel::Put => {
                let mut blocks = SmallVec::<[u8; 64]>::new();
                append(&mut blocks, eager.header);
                target::open_put(cx, conn, &blocks, length, Some(cookie))?
            }
            Channel::Reply => initiator::take_get(cx, conn, cookie, length)?,
            Channel::Connect => {
                listeners.on_connect(&mut cx.requests, eager.tag, conn.endpoint.give_out());
                return Ok(Flow::More);
            }
            _ => return arrival::on_eager(cx, inbox, conn, eager),
        };
        eager.deliver(cx, conn, hold);
        Ok(Flow::More)
    }

    fn on_rts(&mut self, header: &Header, body: Reader<'_>) -> Result<Flow> {
        let Self { cx, inbox, listeners, conn } = self;
        let (Envelope { channel, tag, header }, body) = Envelope::read_rts(header, body)?;
        let message = Unexpected { sender: conn.id, tag, origin: conn.key, body };
        let hold = match channel {
            Channel::Put => target::open_put(cx, conn, header, message.length(), None)?,
            Channel::Reply => initiator::take_get(cx, conn, tag, message.length())?,
            Channel::Connect => {
                delivery::discard(cx, Some(conn), &message, None);
                listeners.on_connect(&mut cx.requests, tag, conn.endpoint.give_out());
                return Ok(Flow::More);
            }
            _ => return arrival::on_rts(cx, inbox, conn, channel, message),
        };
        delivery::deliver(cx, Some(conn), hold, message);
        Ok(Flow::More)
    }

    #[inline(always)]
    fn on_control(&mut self, header: &Header, mut body: Reader<'_>) -> Result<Flow> {
        let (Self { cx, inbox, conn, .. }, word) = (&mut *self, header.word);
        match header.kind()? {
            Kind::Rts | Kind::RtsRun => return self.on_rts(header, body),
            Kind::Cancel => arrival::on_cancel(cx, inbox, conn, word, body.value()?),
            Kind::Rtr => send::on_rtr(cx, conn, header, body)?,
            Kind::Staged => pieces::on_staged(cx, conn, ReceiveId::from_wire(word), body)?,
            Kind::Unstaged => staging::on_unstaged(cx, conn, word)?,
            Kind::Atp => {
                receive::on_atp(cx, conn, ReceiveId::from_wire(word), body.outcome(header.detail))?
            }
            Kind::Ats => send::on_ats(cx, conn, header, body)?,
            Kind::Credit if conn.send_credit.on_credit(header) => cx.defer(Task::Advance(conn.key)),
            Kind::Credit => {}
            Kind::CreditRequest => {
                let credit = conn.receive_credit.on_request(word as usize, &mut cx.budget);
                conn.post(cx, credit);
            }
            Kind::Ping => conn.post(cx, Frame::answer(word, &Ok(0))),
            Kind::Answer => {
                order::on_answer(cx, conn, word, body.value()?, body.outcome(header.detail))?
            }
            Kind::Export => exports::on_export(cx, conn, header, body)?,
            Kind::Release => conn.imports.forget(word),
            Kind::Get => target::on_get(cx, conn, word, body.0)?,
            Kind::Sync => target::on_sync(cx, conn, (word, header.detail != 0), body.0)?,
            Kind::Atomic => target::on_atomic(cx, conn, word, &body.value()?),
            Kind::Resolve => grants::on_resolve(cx, conn, word),
            Kind::Grant => grants::on_grant(cx, conn, header, body)?,
            Kind::Revoke => conn.grants.on_revoke(word),
            Kind::Reset => streams::on_reset(cx, inbox, conn, body.outcome(header.detail)),
            Kind::Closing => closing::on_closing(cx, inbox, conn),
            Kind::Hello
            | Kind::Challenge
            | Kind::Proof
            | Kind::Welcome
            | Kind::Evidence
            | Kind::Bye
            | Kind::More
            | Kind::Eager
            | Kind::Data => {
                return Err(Error::violation("a frame out of place"));
            }
        }
        Ok(Flow::More)
    }
}
