//! Messages as their receiver sees them.

use std::fmt;
use std::mem::ManuallyDrop;

use super::{Endpoint, Request};
use crate::raw::{Core, Report, RequestId};
use crate::runtime::RequestRef;
use crate::{Error, ErrorKind, Owned, Result, Sink, WorkerId};
use ucp_proto::limits::out_of_memory;
use ucp_proto::message::Unexpected;
use zerocopy::FromZeros;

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
    worker: ManuallyDrop<RequestRef>,
    message: Message,
    /// Absent only once it is being received.
    unexpected: Option<Box<Unexpected>>,
}

impl Incoming {
    #[inline]
    pub(super) fn new(
        worker: RequestRef,
        report: Report,
        unexpected: Option<Box<Unexpected>>,
    ) -> Self {
        Self { worker: ManuallyDrop::new(worker), message: Message(report), unexpected }
    }

    /// Its tag or id, its length and its sender.
    pub fn message(&self) -> Message {
        self.message
    }

    /// An active message's header.
    #[inline]
    pub fn header(&self) -> &[u8] {
        self.unexpected.as_ref().map_or(&[], |unexpected| unexpected.header())
    }

    /// The payload, if it was short enough to come along. That depends on the sender's settings and
    /// credit as well, so be ready to receive it.
    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        self.unexpected.as_ref()?.payload()
    }

    /// The way back to its sender: the endpoint that it came by, even if that has ended and the
    /// sender has connected again.
    pub fn reply(&self) -> Endpoint {
        let origin =
            self.unexpected.as_ref().map(|unexpected| unexpected.origin).unwrap_or_default();
        let id = self.message.sender();
        Endpoint::to(&self.worker, id, |core| core.endpoint_at(origin, id))
    }

    /// Receives the payload into `data`.
    pub fn recv(mut self, data: &mut (impl Sink + ?Sized)) -> Result<Message> {
        let data = data.writable()?;
        let receive = |core: &mut Core| core.receive_claimed(&mut self.unexpected, data);
        self.worker.block_on(receive).map(Message)
    }

    /// Starts receiving the payload into `buffer`.
    pub fn start_recv<B: Sink + Owned>(mut self, buffer: B) -> Request<B, (B, Message)> {
        Request::start(&self.worker, None, buffer, |core, buffer| {
            core.receive_claimed(&mut self.unexpected, super::owned(buffer.writable()?))
        })
    }

    /// Receives the payload into a new vector of its length.
    ///
    /// # Errors
    /// [`Truncated`](ErrorKind::Truncated), if it has more than `limit` bytes. It is then discarded, and
    /// nothing is allocated for it.
    pub fn recv_vec(self, limit: usize) -> Result<(Vec<u8>, Message)> {
        Ok(self.start_recv_vec(limit).wait()?)
    }

    /// Starts an [`Incoming::recv_vec`].
    pub fn start_recv_vec(self, limit: usize) -> Request<Vec<u8>, (Vec<u8>, Message)> {
        let length = self.message.len();
        let buffer = if length > limit {
            let (tag, sender) = (self.message.tag(), self.reply().peer);
            let message = format!(
                "the message {tag:#x} from {sender} has {length} bytes, and the limit is {limit}"
            );
            Err(Error::new(ErrorKind::Truncated, message))
        } else {
            u8::new_vec_zeroed(length).map_err(|_| out_of_memory("a message"))
        };
        match buffer {
            Ok(buffer) => self.start_recv(buffer),
            Err(error) => {
                Request::start(&self.worker, None, Vec::new(), |_, _| Err::<RequestId, _>(error))
            }
        }
    }
}

impl Drop for Incoming {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.worker) }.release_after(|core| {
            if let Some(unexpected) = self.unexpected.take() {
                core.drop_claimed(unexpected);
            }
        });
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Incoming({:?})", self.message)
    }
}
