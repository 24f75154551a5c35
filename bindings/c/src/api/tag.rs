//! Tagged messages.

use std::ffi::c_int;

use ucp::Tags;
use ucp::raw::{Channel, Envelope, Queue, Report, Unexpected, Wanted};

use super::options::Options;
use super::{as_pointer, enter_by, guarded};
use crate::abi::*;
use crate::data::Data;
use crate::request::{Kind, Pending};
use crate::status::{Result, Status, invalid};
use crate::worker::operations::{self, Posted};
use crate::worker::{EndpointHandle, EndpointKey, Entered, Worker, access};

fn wanted(tag: u64, mask: u64) -> Wanted<'static> {
    Wanted { queue: Queue::Tagged, tags: Tags::masked(tag, mask), from: None }
}

/// Starts a send that is to complete at once. Only a short one can, by being copied.
#[inline(never)]
pub(super) fn send_at_once(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    data: Data,
    send: impl FnOnce(&mut Entered<'_>, Data) -> Result<Posted>,
) -> Result<Posted> {
    let copy = data.copy(access::LONGEST_COPIED).filter(|_| !access::is_congested(worker, key));
    match send(worker, copy.ok_or(Status::NO_RESOURCE)?)? {
        Posted::Running(_) => Ok(operations::DONE),
        done => Ok(done),
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_tag_send_nbx(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    tag: u64,
    options: *const ucp_request_param_t,
) -> Opaque {
    let (worker, key) = enter_by(endpoint);
    let is_sent = guarded(|| {
        let options = Options(options);
        let span = options.plain_span(&worker.worker.context, buffer, count);
        let span = span.filter(|_| !options.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        Ok(span.is_some_and(|span| {
            operations::send_now(&worker, key, Envelope::new(Channel::Tagged, tag, &[]), span)
        }))
    });
    drop(worker);
    match is_sent {
        Ok(false) => send_by_request(endpoint, buffer, count, tag, options),
        Ok(true) => std::ptr::null_mut(),
        Err(status) => as_pointer(status),
    }
}

#[inline(never)]
unsafe fn send_by_request(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    tag: u64,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        let (data, envelope) = (
            options.source(&worker.worker.context, buffer, count)?,
            Envelope::new(Channel::Tagged, tag, &[]),
        );
        if options.allow_waiting().is_err() {
            return send_at_once(worker, key, data, |worker, data| {
                operations::send(worker, key, envelope, data)
            });
        }
        operations::send(worker, key, envelope, data)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_tag_send_sync_nbx(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    tag: u64,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        options.allow_waiting()?;
        let data = options.source(&worker.worker.context, buffer, count)?;
        operations::send(worker, key, Envelope::new(Channel::Synchronous, tag, &[]), data)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_tag_recv_nbx(
    worker: *const Worker,
    buffer: Opaque,
    count: usize,
    tag: u64,
    mask: u64,
    options: *const ucp_request_param_t,
) -> Opaque {
    let options = Options(options);
    let posted = guarded(|| {
        let span = options.plain_span(&(*worker).context, buffer, count);
        let Some(span) = span.filter(|_| options.allow_waiting().is_ok()) else { return Ok(None) };
        let mut worker = (*worker).enter();
        let request = options.request(&mut worker);
        let Some(id) = operations::post_now(&worker, wanted(tag, mask), span, request) else {
            if !options.has(UCP_OP_ATTR_FIELD_REQUEST) {
                worker.requests.give_back(request);
            }
            return Ok(None);
        };
        request.begin(options.header(&worker, Kind::TagReceive, Pending::Receive(id)));
        Ok(Some(request))
    });
    match posted {
        Ok(Some(request)) => request.pointer(),
        Ok(None) => match_or_post(worker, buffer, count, tag, mask, options),
        Err(status) => as_pointer(status),
    }
}

#[inline(never)]
unsafe fn match_or_post(
    worker: *const Worker,
    buffer: Opaque,
    count: usize,
    tag: u64,
    mask: u64,
    options: Options,
) -> Opaque {
    options.run((*worker).enter(), Kind::TagReceive, |worker| {
        if options.allow_waiting().is_err()
            && !worker.worker.core()?.has_whole_message(wanted(tag, mask))
        {
            return Err(Status::NO_RESOURCE);
        }
        let data = options.sink(&worker.worker.context, buffer, count)?;
        operations::receive(worker, wanted(tag, mask), data)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_probe_nb(
    worker: *const Worker,
    tag: u64,
    mask: u64,
    remove: c_int,
    info: *mut ucp_tag_recv_info_t,
) -> *mut Unexpected {
    let found = guarded(|| {
        let mut core = (*worker).core()?;
        Ok(match remove {
            // The handle of a message that stays in the queue is only ever compared with null.
            0 => core.probe(wanted(tag, mask)).map(|report| (report, std::ptr::dangling_mut())),
            _ => core
                .claim(wanted(tag, mask))
                .map(|message| (Report::of(&message), Box::into_raw(message))),
        })
    });
    let Ok(Some((report, message))) = found else { return std::ptr::null_mut() };
    info.write(ucp_tag_recv_info_t { sender_tag: report.word, length: report.length });
    message
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_tag_msg_recv_nbx(
    worker: *const Worker,
    buffer: Opaque,
    count: usize,
    message: *mut Unexpected,
    options: *const ucp_request_param_t,
) -> Opaque {
    let options = Options(options);
    options.run((*worker).enter(), Kind::TagReceive, |worker| {
        if message.is_null() || message == std::ptr::dangling_mut() {
            return Err(invalid(
                "only a message that a probe has removed can be received by its handle",
            ));
        }
        if (*message).payload().is_none() {
            options.allow_waiting()?;
        }
        let data = options.sink(&worker.worker.context, buffer, count)?;
        operations::receive_claimed(worker, Box::from_raw(message), data)
    })
}
