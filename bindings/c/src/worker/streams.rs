//! Each endpoint's stream. As in UCX, a send completes without a read, so its bytes wait here.

use ucp::raw::{Channel, Envelope, Layout, Started, Unexpected};

use super::incoming::{eager_like, is_paused};
use super::label::EndpointId;
use super::operations::{self, Posted, end_later, track_as};
use super::state::{Link, Read, Stream};
use super::{EndpointKey, Entered, Label, Purpose, State, active, endpoints, wakeup};
use crate::abi::*;
use crate::data::Data;
use crate::request::Outcome;
use crate::status::{Result, Status};

/// About what a segment takes beside its bytes, so that tiny ones count too.
const OVERHEAD: usize = 128;

pub fn send(worker: &mut Entered<'_>, key: EndpointKey, data: Data) -> Result<Posted> {
    let label = Label { purpose: Purpose::Stream, to: worker.endpoint(key)?.id.counterpart() };
    operations::send(worker, key, Envelope::new(Channel::Active, label.to_tag(), &[]), data)
}

pub fn on_segment(worker: &mut Entered<'_>, segment: Box<Unexpected>, to: EndpointId) {
    if segment.length() == 0 || endpoints::was_closed(worker, &segment, to) {
        return;
    }
    let Some(key) = endpoints::find_or_imply(worker, &segment, to) else { return };
    worker.unreceived += segment.length() + OVERHEAD;

    let stream = &mut worker.endpoints[key].stream;
    stream.unread += segment.length();
    stream.segments.push_back(segment);
    while let Some(read) = worker.endpoints[key].stream.next_read() {
        fill(worker, key, read);
    }
    list_if_readable(worker, key);
    if is_paused(worker) {
        log::warn!(
            "libucp: unread streams have filled UCX_MAX_UNRECEIVED, so active messages and streams wait until some are read"
        );
    }
}

impl Stream {
    /// Takes the oldest read, if enough has arrived for it.
    fn next_read(&mut self) -> Option<Read> {
        self.reads.pop_front_if(|read| read.unit <= self.unread)
    }

    /// Drops what has arrived, and gives what that counted for.
    pub fn discard(&mut self) -> usize {
        let charge = self.charge();
        (self.segments, self.consumed, self.unread) = Default::default();
        charge
    }

    /// What it counts for among the worker's unreceived bytes.
    pub fn charge(&self) -> usize {
        self.unread + self.segments.len() * OVERHEAD
    }
}

/// Gives `write` the next `length` bytes, which have arrived.
fn consume(state: &mut State, key: EndpointKey, mut length: usize, mut write: impl FnMut(&[u8])) {
    let stream = &mut state.endpoints[key].stream;
    let before = stream.charge();
    stream.unread -= length;
    while length > 0
        && let Some(segment) = stream.segments.front()
    {
        let rest = &segment.payload().unwrap_or_default()[stream.consumed..];
        let piece = &rest[..length.min(rest.len())];
        write(piece);
        length -= piece.len();
        stream.consumed += piece.len();
        if piece.len() == rest.len() {
            stream.segments.pop_front();
            stream.consumed = 0;
        }
    }
    state.unreceived -= before - stream.charge();
}

/// Moves as much as a read takes. Memory that is scattered or on a GPU is left to the core, for which
/// this gives a message.
fn take(
    state: &mut State,
    key: EndpointKey,
    layout: Layout,
    unit: usize,
) -> Result<Outcome, Box<Unexpected>> {
    let stream = &state.endpoints[key].stream;
    let available = stream.unread.min(layout.len());
    let length = available - available % unit.max(1);
    match (layout.host_span(), stream.segments.front()) {
        (None, Some(model)) => {
            let (model, mut bytes) = (eager_like(model, 0, Vec::new()), Vec::with_capacity(length));
            consume(state, key, length, |piece| bytes.extend(piece));
            Err(eager_like(&model, 0, bytes))
        }
        (span, _) => {
            let mut to = span.unwrap_or_default().address as *mut u8;
            // SAFETY: the read's memory is lent until it completes, and has room for `length` bytes.
            consume(state, key, length, |piece| unsafe {
                to.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                to = to.add(piece.len());
            });
            Ok(Outcome { length, ..Outcome::OK })
        }
    }
}

fn fill(worker: &mut Entered<'_>, key: EndpointKey, Read { operation, layout, unit }: Read) {
    match take(worker, key, layout, unit) {
        Ok(outcome) => end_later(worker, operation, outcome),
        Err(message) => {
            let Ok(mut core) = worker.worker.core() else { return };
            let started = core.receive_claimed(&mut Some(message), (layout, None));
            track_as(worker, &mut core, started.map(Started::from), operation);
        }
    }
}

/// Whether a read would get `unit` bytes now.
pub fn can_read(state: &mut State, key: EndpointKey, unit: usize) -> Result<bool> {
    let stream = &state.endpoint(key)?.stream;
    Ok(stream.reads.is_empty() && unit <= stream.unread)
}

/// Reads as many times `unit` bytes as have arrived and fit, but at least once.
pub fn read(worker: &mut Entered<'_>, key: EndpointKey, data: Data, unit: usize) -> Result<Posted> {
    let layout = data.layout;
    if can_read(worker, key, unit)? {
        return match take(worker, key, layout, unit) {
            Ok(mut outcome) => {
                worker.call_out(|| data.backing.map(|backing| backing.finish(&mut outcome)));
                Ok(Posted::Done(outcome))
            }
            Err(message) => operations::receive_claimed(worker, message, data),
        };
    }
    if let Link::Failed(status) = worker.endpoint(key)?.link {
        return Err(status);
    }
    let operation = operations::open(worker, None, data.backing);
    worker.endpoint(key)?.stream.reads.push_back(Read { operation, layout, unit });
    // Messages that were left with the core may be this read's.
    wakeup::wake(worker);
    Ok(Posted::Running(operation))
}

/// Fails the reads for which no more will come.
pub fn end_reads(worker: &mut Entered<'_>, key: EndpointKey, status: Status) {
    let reads =
        worker.endpoints.get_mut(key).map(|endpoint| std::mem::take(&mut endpoint.stream.reads));
    reads
        .into_iter()
        .flatten()
        .for_each(|read| end_later(worker, read.operation, Outcome::of(status)));
}

/// Lends the application the oldest segment that has arrived, and gives it with its length.
pub fn lend_segment(worker: &mut Entered<'_>, key: EndpointKey) -> Result<Option<(Opaque, usize)>> {
    let stream = &mut worker.endpoint(key)?.stream;
    // What has arrived while a read waits is that read's.
    let Some(segment) = stream.segments.pop_front_if(|_| stream.reads.is_empty()) else {
        return Ok(None);
    };
    let offset = std::mem::take(&mut stream.consumed);
    let length = segment.length() - offset;
    stream.unread -= length;
    worker.unreceived -= length + OVERHEAD;
    Ok(Some((active::lend_payload(worker, segment, offset), length)))
}

pub fn list_if_readable(state: &mut State, key: EndpointKey) {
    let Some(endpoint) = state.endpoints.get_mut(key).filter(|it| it.handlers.is_some()) else {
        return;
    };
    let stream = &mut endpoint.stream;
    if stream.unread > 0
        && stream.reads.is_empty()
        && !std::mem::replace(&mut stream.is_listed, true)
    {
        state.readable.push_back(key);
    }
}

/// The next endpoint that has got data since it was last given.
pub fn next_readable(state: &mut State) -> Option<ucp_stream_poll_ep_t> {
    loop {
        let key = state.readable.pop_front()?;
        let Some(endpoint) = state.endpoints.get_mut(key) else { continue };
        endpoint.stream.is_listed = false;
        if let Some(handlers) = endpoint.handlers.filter(|_| endpoint.stream.unread > 0) {
            return Some(ucp_stream_poll_ep_t {
                ep: endpoint.handle.as_ptr().cast(),
                user_data: handlers.user_data,
                flags: 0,
                reserved: [0; 16],
            });
        }
    }
}
