//! Tagged receives, which a worker offers for all its peers and an endpoint for one.

use super::{Endpoint, Incoming, Message, Request, Worker, owned};
use crate::raw::{Report, Wanted};
use crate::runtime::WorkerRef;
use crate::{Error, Owned, Result, Sink, Tags};
use ucp_proto::endpoint::PeerRef;
use ucp_proto::message::Queue;

/// The messages of a worker, or those from one of its peers.
struct Inbox<'a> {
    worker: &'a WorkerRef,
    from: Option<&'a PeerRef>,
}

impl Worker {
    #[inline]
    fn inbox(&self) -> Inbox<'_> {
        Inbox { worker: &self.0, from: None }
    }
}

impl Endpoint {
    #[inline]
    fn inbox(&self) -> Inbox<'_> {
        Inbox { worker: &self.worker, from: Some(&self.peer) }
    }
}

macro_rules! receives {
    ($type:ty, $whose:literal, $ending:literal) => {
        impl $type {
            #[doc = concat!("Receives the oldest message ", $whose, " that has one of `tags`, waiting for one if need be. ", $ending)]
            ///
            /// If a message was lost with its endpoint, its receive fails, and the messages of that
            /// endpoint which the same receive would have got next are dropped.
            ///
            /// A message that is longer than `data` is consumed, writes nothing, and gives
            /// [`Truncated`](crate::ErrorKind::Truncated). Since `data` is only borrowed, the sender
            /// may not write it, so [`Self::start_recv`] can be faster for long messages.
            #[inline]
            pub fn recv(&self, tags: impl Into<Tags>, data: &mut (impl Sink + ?Sized)) -> Result<Message> {
                let (Inbox { worker, from }, tags, data) = (self.inbox(), tags.into(), data.writable()?);
                worker.block_on(|core| core.receive(Wanted { queue: Queue::Tagged, tags, from }, Some(data))).map(Message)
            }

            /// Starts a [`Self::recv`] into `buffer`. Receives are matched in the order posted.
            #[inline(always)]
            pub fn start_recv<B: Sink + Owned>(&self, tags: impl Into<Tags>, buffer: B) -> Request<B, (B, Message)> {
                let (Inbox { worker, from }, tags) = (self.inbox(), tags.into());
                Request::start(worker, None, buffer, #[inline(always)] |core, buffer| {
                    core.receive(Wanted { queue: Queue::Tagged, tags, from }, Some(owned(buffer.writable()?)))
                })
            }

            /// As [`Self::recv`], into a new vector of the message's length. One of more than `limit` bytes
            /// is consumed, and gives [`Truncated`](crate::ErrorKind::Truncated). Async code awaits
            /// [`Self::start_claim`], and then [`Incoming::start_recv_vec`].
            pub fn recv_vec(&self, tags: impl Into<Tags>, limit: usize) -> Result<(Vec<u8>, Message)> {
                self.start_claim(tags).wait()?.recv_vec(limit)
            }

            /// Describes the message that [`Self::recv`] would get now, and leaves it there.
            pub fn probe(&self, tags: impl Into<Tags>) -> Result<Option<Message>> {
                let (Inbox { worker, from }, tags) = (self.inbox(), tags.into());
                let mut core = worker.lock()?;
                core.progress();
                Ok(core.probe(Wanted { queue: Queue::Tagged, tags, from }).map(Message))
            }

            /// Claims the message that [`Self::recv`] would get now, to be received once its length
            /// is known.
            pub fn claim(&self, tags: impl Into<Tags>) -> Result<Option<Incoming>> {
                let (Inbox { worker, from }, tags) = (self.inbox(), tags.into());
                let claimed = worker.for_request(|core| {
                    core.progress();
                    core.claim(Wanted { queue: Queue::Tagged, tags, from }).ok_or(())
                });
                let claimed = claimed.ok_or_else(Error::forked)?.ok();
                Ok(claimed.map(|(worker, unexpected)| Incoming::new(worker, Report::of(&unexpected), Some(unexpected))))
            }

            /// Starts waiting for a message to [claim](Self::claim).
            pub fn start_claim(&self, tags: impl Into<Tags>) -> Request<(), Incoming> {
                self.inbox().start_claim(Queue::Tagged, tags.into())
            }

            #[doc = concat!("Waits for the next active message ", $whose, " that has this `id`. ", $ending)]
            #[inline(always)]
            pub fn recv_active(&self, id: u32) -> Result<Incoming> {
                Ok(self.start_recv_active(id).wait()?)
            }

            /// Starts a [`Self::recv_active`].
            #[inline(always)]
            pub fn start_recv_active(&self, id: u32) -> Request<(), Incoming> {
                self.inbox().start_claim(Queue::Active, u64::from(id).into())
            }

            #[doc = concat!("Waits for the next active message ", $whose, ", whatever its id, which is its [tag](Message::tag). ", $ending)]
            pub fn recv_any_active(&self) -> Result<Incoming> {
                Ok(self.start_recv_any_active().wait()?)
            }

            /// Starts a [`Self::recv_any_active`].
            pub fn start_recv_any_active(&self) -> Request<(), Incoming> {
                self.inbox().start_claim(Queue::Active, Tags::masked(0, !u64::from(u32::MAX)))
            }
        }
    };
}

receives!(Worker, "from any peer", "A peer's death does not end the wait, since another may send.");
receives!(Endpoint, "from this peer", "It fails if the endpoint ends first.");

impl Inbox<'_> {
    #[inline(always)]
    fn start_claim(self, queue: Queue, tags: Tags) -> Request<(), Incoming> {
        Request::start(
            self.worker,
            None,
            (),
            #[inline(always)]
            |core, ()| core.receive(Wanted { queue, tags, from: self.from }, None),
        )
    }
}
