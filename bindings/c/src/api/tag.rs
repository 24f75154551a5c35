//! Tagged messages.

use std::ffi::c_int;

use ucp::Tags;
use ucp::raw::{Channel, Envelope, Queue, Report, Unexpected, Wanted};

use super::options::Options;
use super::{enter_by, guarded};
use crate::abi::*;
use crate::data::Data;
use crate::request::Kind;
use crate::status::{Result, Status};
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
            return Err(crate::status::invalid(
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
