//! Copying a short send that has no credit, so that it can end without its receive. MPI programs count
//! on that, though the standard does not promise it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ucp_proto::message::Envelope;
use ucp_proto::wire::Channel;

use super::send;
use crate::memory::Layout;
use crate::request::Hold;
use crate::worker::movement::local;
use crate::worker::state::{Connection, Services};

/// For longer messages the copy would slow down a sender that is merely ahead of its receiver.
const LONGEST: usize = 16 << 10;
/// About what a copy's request and announcement take, beside its bytes.
const OVERHEAD: usize = 512;

/// A payload, counted in the worker's total while it exists.
struct Copy {
    bytes: Vec<u8>,
    total: Arc<AtomicUsize>,
}

impl Drop for Copy {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len() + OVERHEAD, Relaxed);
    }
}

/// Gives the request to send: `hold`, or one of the worker's own that has taken its place in the order.
/// Once the copies fill `UCX_MAX_UNRECEIVED`, sends wait for their receives again.
pub(crate) fn copy_if_short_of_credit(
    cx: &mut Services,
    conn: &Connection,
    hold: Hold,
    envelope: Envelope<'_>,
) -> Hold {
    let layout = cx.requests[&hold].layout;
    let lacks_credit = envelope.channel != Channel::Synchronous
        && layout.len() <= LONGEST
        && send::eager_charge(cx, conn, envelope, &layout)
            .is_some_and(|charge| !conn.send_credit.affords(charge));
    if !lacks_credit || cx.buffered.load(Relaxed) >= cx.config().max_unreceived {
        return hold;
    }
    let mut bytes = vec![0; layout.len()];
    // The send itself meets the same error, and reports it.
    if local::read(cx, &hold, &mut bytes).is_err() {
        return hold;
    }
    cx.buffered.fetch_add(bytes.len() + OVERHEAD, Relaxed);
    let layout = Layout::heap(bytes.as_ptr() as usize, bytes.len());
    let copy = cx.requests.internal(layout, Copy { bytes, total: Arc::clone(&cx.buffered) }, None);
    let position = cx.requests[&hold].sequel().position.take();
    cx.requests[&copy].sequel().position = position;
    cx.requests.release(hold);
    copy
}
