//! Streams.

use std::ffi::c_uint;

use super::options::Options;
use super::{enter_by, guarded, quietly, status_pointer, tag};
use crate::abi::*;
use crate::request::Kind;
use crate::worker::operations::Posted;
use crate::worker::{EndpointHandle, Entered, Worker, active, streams};

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_stream_send_nbx(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        let data = options.source(&worker.worker.context, buffer, count)?;
        let send = |worker: &mut Entered<'_>, data| streams::send(worker, key, data);
        if options.allow_waiting().is_ok() {
            send(worker, data)
        } else {
            tag::send_at_once(worker, key, data, send)
        }
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_stream_recv_nbx(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    length: *mut usize,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::OtherReceive, |worker| {
        let data = options.sink(&worker.worker.context, buffer, count)?;
        let room = data.layout.len();
        // A generic datatype is unpacked in one go, so it cannot be filled by several reads.
        let is_generic = options.datatype() & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC;
        let waits_for_all = is_generic || options.flags() & UCP_STREAM_RECV_FLAG_WAITALL != 0;
        let unit = if waits_for_all { room } else { options.element().unwrap_or(1).min(room) };
        if !streams::can_read(worker, key, unit)? {
            options.allow_waiting()?;
        }
        let posted = streams::read(worker, key, data, unit)?;
        if let (Posted::Done(outcome), false) = (posted, length.is_null()) {
            length.write(outcome.length);
        }
        Ok(posted)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_data_nb(
    endpoint: *const EndpointHandle,
    length: *mut usize,
) -> Opaque {
    status_pointer(|| {
        let (mut worker, key) = enter_by(endpoint);
        let Some((data, lent)) = streams::lend_segment(&mut worker, key)? else {
            return Ok(std::ptr::null_mut());
        };
        length.write(lent);
        Ok(data)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_data_release(endpoint: *const EndpointHandle, data: Opaque) {
    quietly(|| {
        active::release(&mut enter_by(endpoint).0, data);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_worker_poll(
    worker: *const Worker,
    found: *mut ucp_stream_poll_ep_t,
    room: usize,
    _flags: c_uint,
) -> isize {
    let count = guarded(|| {
        let mut worker = (*worker).enter();
        let readable = std::iter::from_fn(|| streams::next_readable(&mut worker)).take(room);
        Ok(readable.enumerate().map(|(index, endpoint)| found.add(index).write(endpoint)).count())
    });
    count.map_or_else(|status| status.0.into(), |count| count as isize)
}
