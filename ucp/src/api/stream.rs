//! An endpoint's byte stream.

use super::{Endpoint, Request, owned};
use crate::{Owned, Result, Sink, Source};
use ucp_proto::wire::Channel;

/// Each endpoint has one byte stream in each direction, apart from its messages.
///
/// A stream has no holes. If bytes are lost, as when the endpoint ends in the middle of a write, reads
/// give what came before them, which includes all that was flushed, and then an error for ever.
impl Endpoint {
    /// Appends `data` to the stream, and waits until that is complete.
    pub fn write(&self, data: &(impl Source + ?Sized)) -> Result<()> {
        self.send_on(Channel::Stream, 0, &[], data)
    }

    /// Starts an [`Endpoint::write`] of `buffer`. If it fails, unless by being cancelled, the stream
    /// ends there, and later writes fail too.
    pub fn start_write<B: Source + Owned>(&self, buffer: B) -> Request<B> {
        self.start_send_on(Channel::Stream, 0, &[], buffer)
    }

    /// Waits for some bytes of the stream, and says how many it put in `data`. That is 0 only if
    /// `data` is empty, this side has closed the endpoint, or the peer has shut its stream down or
    /// closed with no write unfinished.
    pub fn read(&self, data: &mut (impl Sink + ?Sized)) -> Result<usize> {
        self.read_stream(data, false)
    }

    /// Starts an [`Endpoint::read`] into `buffer`.
    pub fn start_read<B: Sink + Owned>(&self, buffer: B) -> Request<B, (B, usize)> {
        self.start_read_stream(buffer, false)
    }

    /// Fills `data` from the stream. It fails if the endpoint ends first, and does not say how many
    /// bytes it had taken by then.
    pub fn read_exact(&self, data: &mut (impl Sink + ?Sized)) -> Result<()> {
        self.read_stream(data, true).map(drop)
    }

    /// Starts an [`Endpoint::read_exact`] into `buffer`. The count is short only if the request is
    /// cancelled after it has taken some bytes.
    pub fn start_read_exact<B: Sink + Owned>(&self, buffer: B) -> Request<B, (B, usize)> {
        self.start_read_stream(buffer, true)
    }

    fn read_stream(&self, data: &mut (impl Sink + ?Sized), exact: bool) -> Result<usize> {
        let data = data.writable()?;
        self.worker.block_on(|core| core.read(&self.peer, data, exact)).map(|report| report.length)
    }

    fn start_read_stream<B: Sink + Owned>(&self, buffer: B, exact: bool) -> Request<B, (B, usize)> {
        Request::start(&self.worker, None, buffer, |core, buffer| {
            core.read(&self.peer, owned(buffer.writable()?), exact)
        })
    }
}
