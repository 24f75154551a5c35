//! Messages as their receiver sees them.

use std::fmt;

use super::{Endpoint, Request};
use crate::driver::Shared;
use crate::engine::{Arrival, Report};
use crate::{Owned, Result, Sink, WorkerId};

/// What came, and from whom.
#[derive(Clone, Copy)]
pub struct Message(pub(super) Report);

impl Message {
    /// Its tag, or an active message's id.
    pub fn tag(&self) -> u64 {
        self.0.word
    }

    /// The length of its payload, which fills the start of the buffer.
    pub fn len(&self) -> usize {
        self.0.length
    }

    /// Whether its payload is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Who sent it. [`Worker::endpoint`](crate::Worker::endpoint) gives the way back.
    pub fn sender(&self) -> WorkerId {
        self.0.sender
    }

    /// The name of the protocol that brought it, once it has been received.
    pub fn protocol(&self) -> &'static str {
        self.0.protocol.name()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Message(tag {:#x}, {} bytes, from {})",
            self.tag(),
            self.len(),
            self.sender()
        )
    }
}

/// A message that is claimed, so that no other receive can get it, and whose payload goes wherever
/// its holder chooses. A long payload stays with its sender until then.
///
/// Dropping it discards the payload, and the send succeeds.
pub struct Incoming {
    worker: Shared,
    message: Message,
    /// Absent only once it is being received.
    arrival: Option<Box<Arrival>>,
}

impl Incoming {
    pub(super) fn new(worker: &Shared, arrival: Box<Arrival>) -> Self {
        Self { worker: worker.clone(), message: Message(arrival.report()), arrival: Some(arrival) }
    }

    #[inline]
    pub(super) fn claimed(worker: Shared, report: Report, arrival: Option<Box<Arrival>>) -> Self {
        Self { worker, message: Message(report), arrival }
    }

    /// Its tag or id, its length and its sender.
    pub fn message(&self) -> Message {
        self.message
    }

    /// An active message's header.
    pub fn header(&self) -> &[u8] {
        self.arrival.as_ref().map_or(&[], |arrival| arrival.header())
    }

    /// The payload, if it was short enough to come along. That depends on the sender's settings and
    /// credit as well, so be ready to receive it.
    pub fn payload(&self) -> Option<&[u8]> {
        self.arrival.as_ref()?.payload()
    }

    /// The way back to its sender.
    pub fn reply(&self) -> Endpoint {
        Endpoint::to(&self.worker, self.message.sender())
    }

    /// Receives the payload into `data`.
    pub fn recv(mut self, data: &mut (impl Sink + ?Sized)) -> Result<Message> {
        let data = data.writable()?;
        self.worker.block_on(|engine| engine.receive_claimed(&mut self.arrival, data)).map(Message)
    }

    /// Starts receiving the payload into `buffer`.
    pub fn start_recv<B: Sink + Owned>(mut self, buffer: B) -> Request<B, (B, Message)> {
        Request::start(&self.worker, None, buffer, |engine, buffer| {
            engine.receive_claimed(&mut self.arrival, super::owned(buffer.writable()?))
        })
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some(arrival) = self.arrival.take_if(|arrival| arrival.payload().is_none())
            && let Ok(mut engine) = self.worker.lock()
        {
            engine.discard(&arrival, None);
        }
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Incoming({:?})", self.message)
    }
}
