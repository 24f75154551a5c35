//! An endpoint's byte stream, for code that polls with borrowed buffers.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use super::{Endpoint, Request};
use crate::{Error, ErrorKind, Result};

/// The most bytes of one read or write.
const CHUNK: usize = 256 << 10;
/// What a read starts with, so that an idle stream holds little.
const FIRST_READ: usize = 4 << 10;
/// The bytes that may be written and not complete, as in a socket's send buffer. Each write also counts
/// for [`WRITE_OVERHEAD`].
const WINDOW: usize = 4 << 20;
const WRITE_OVERHEAD: usize = 256;

/// An endpoint's stream, which with the `tokio` feature is an `AsyncRead` and an `AsyncWrite`.
///
/// It behaves as a socket does. Bytes are copied through its buffers, so a poll that is pending has taken
/// none. A flush reports failed writes and does not wait for the reader, and nor does a shutdown, which ends
/// this direction alone. [`Endpoint::flush`] proves arrival. Dropping it shuts it down, and loses what it has
/// read ahead.
pub struct Stream {
    endpoint: Endpoint,
    read: Option<Read>,
    /// What the latest read has brought, and the part that the caller has not taken.
    bytes: Vec<u8>,
    unread: Range<usize>,
    /// The unfinished writes, oldest first, each with its share of the window.
    writes: VecDeque<(Request<Vec<u8>>, usize)>,
    window_taken: usize,
    /// The buffer of a finished write.
    spare: Vec<u8>,
    /// Set by the shutdown, or by the first write that fails.
    ending: Option<Result<()>>,
}

type Read = Request<Vec<u8>, (Vec<u8>, usize)>;

impl Endpoint {
    /// Its byte stream, for async code. Make one for an endpoint, since each reads ahead.
    pub fn into_stream(self) -> Stream {
        Stream {
            endpoint: self,
            read: None,
            bytes: Vec::new(),
            unread: 0..0,
            writes: VecDeque::new(),
            window_taken: 0,
            spare: Vec::new(),
            ending: None,
        }
    }
}

impl Stream {
    /// The endpoint that it belongs to.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Copies some bytes of the stream to `bytes`, and says how many. That is 0 at its end.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        bytes: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let taken = ready!(self.poll_take(context, bytes.len()))?;
        bytes[..taken.len()].copy_from_slice(taken);
        Poll::Ready(Ok(taken.len()))
    }

    /// Takes up to `most` bytes.
    fn poll_take(&mut self, context: &mut Context<'_>, most: usize) -> Poll<io::Result<&[u8]>> {
        if self.unread.is_empty() && most > 0 {
            let read = self.read.get_or_insert_with(|| {
                let mut room = std::mem::take(&mut self.bytes);
                if self.unread.end >= room.len() {
                    room.resize((4 * room.len()).clamp(FIRST_READ, CHUNK), 0);
                }
                self.endpoint.start_read(room)
            });
            let outcome = ready!(Pin::new(read).poll(context));
            (self.read, self.unread) = (None, 0..0);
            (self.bytes, self.unread.end) = outcome?;
        }
        let start = self.unread.start;
        self.unread.start += most.min(self.unread.len());
        Poll::Ready(Ok(&self.bytes[start..self.unread.start]))
    }

    /// Appends some of `bytes` to the stream, and says how many.
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_window(context))?;
        if self.ending.is_some() {
            return Poll::Ready(Err(Error::new(
                ErrorKind::Closed,
                "the stream has been shut down",
            )
            .into()));
        }
        let (length, mut chunk) = (bytes.len().min(CHUNK), std::mem::take(&mut self.spare));
        chunk.clear();
        // A short write must not hold a long buffer, which the window does not count.
        chunk.shrink_to(2 * length + WRITE_OVERHEAD);
        chunk.extend_from_slice(&bytes[..length]);
        self.window_taken += length + WRITE_OVERHEAD;
        self.writes.push_back((self.endpoint.start_write(chunk), length + WRITE_OVERHEAD));
        Poll::Ready(self.collect_writes().map(|()| length).map_err(Into::into))
    }

    /// Reports a write that has failed. The others need no more calls.
    pub fn check_writes(&mut self) -> io::Result<()> {
        Ok(self.collect_writes()?)
    }

    /// Ends the outgoing stream. Once the peer has read all that was written, its reads give 0.
    pub fn shut_down(&mut self) -> io::Result<()> {
        self.collect_writes()?;
        let Endpoint { worker, peer } = &self.endpoint;
        let end = || match worker.lock()?.shut_stream_down(peer) {
            Err(_) if peer.closed().is_some_and(|closed| closed.is_clean) => Ok(()),
            outcome => outcome,
        };
        Ok(self.ending.get_or_insert_with(end).clone()?)
    }

    /// Collects the writes that have ended. The first failure is given for ever.
    fn collect_writes(&mut self) -> Result<()> {
        while let Some((write, share)) = self.writes.pop_front_if(|(write, _)| !write.is_running())
        {
            self.on_written(share, write.wait().map_err(Error::from));
        }
        self.ending.clone().unwrap_or(Ok(()))
    }

    /// Is ready once the unfinished writes leave room in the window.
    fn poll_window(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        while let Some((write, share)) =
            self.writes.front_mut().filter(|_| self.window_taken > WINDOW)
        {
            let (share, outcome) = (*share, ready!(Pin::new(write).poll(context)));
            self.writes.pop_front();
            self.on_written(share, outcome.map_err(Error::from));
        }
        Poll::Ready(self.collect_writes())
    }

    fn on_written(&mut self, share: usize, outcome: Result<Vec<u8>>) {
        self.window_taken -= share;
        match outcome {
            Ok(buffer) => self.spare = buffer,
            Err(error) if !matches!(self.ending, Some(Err(_))) => self.ending = Some(Err(error)),
            Err(_) => {}
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // If this fails, the reader gets an error in the place of the end.
        drop(self.shut_down());
    }
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut()
            .poll_take(context, buffer.remaining())
            .map_ok(|bytes| buffer.put_slice(bytes))
    }
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.get_mut().check_writes())
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.get_mut().shut_down())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stream({:?})", self.endpoint)
    }
}
