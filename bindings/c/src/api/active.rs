//! Active messages.

use std::ffi::{c_uint, c_void};

use super::options::Options;
use super::{array, enter_by, quietly, status, tag};
use crate::abi::*;
use crate::request::Kind;
use crate::status::{Result, Status, invalid};
use crate::worker::{EndpointHandle, Entered, Handler, Worker, active};

fn checked(id: c_uint) -> Result<u16> {
    id.try_into().map_err(|_| {
        invalid(format_args!("an active message's id is at most {}, not {id}", u16::MAX))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_set_am_recv_handler(
    worker: *const Worker,
    parameters: *const ucp_am_handler_param_t,
) -> Status {
    status(|| {
        let given = field!(parameters.id, UCP_AM_HANDLER_PARAM_FIELD_ID)
            .zip(field!(parameters.cb, UCP_AM_HANDLER_PARAM_FIELD_CB));
        let (id, callback) =
            given.ok_or_else(|| invalid("a handler needs an id and a callback"))?;
        let argument = field!(parameters.arg, UCP_AM_HANDLER_PARAM_FIELD_ARG).unwrap_or_default();
        active::set_handler(
            &mut (*worker).enter(),
            checked(id)?,
            callback.map(|it| Handler::Current(it, argument)),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_set_am_handler(
    worker: *const Worker,
    id: u16,
    callback: Option<OlderActiveCallback>,
    argument: Opaque,
    _flags: u32,
) -> Status {
    status(|| {
        active::set_handler(
            &mut (*worker).enter(),
            id,
            callback.map(|it| Handler::Older(it, argument)),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_am_send_nbx(
    endpoint: *const EndpointHandle,
    id: c_uint,
    header: *const c_void,
    header_length: usize,
    buffer: Opaque,
    count: usize,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        let (id, header) = (checked(id)?, array(header.cast(), header_length));
        let data = options.source(&worker.worker.context, buffer, count)?;
        let send = |worker: &mut Entered<'_>, data| {
            active::send(worker, key, (id, options.flags()), header, data)
        };
        if options.allow_waiting().is_ok() {
            send(worker, data)
        } else {
            tag::send_at_once(worker, key, data, send)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_recv_data_nbx(
    worker: *const Worker,
    descriptor: Opaque,
    buffer: Opaque,
    count: usize,
    options: *const ucp_request_param_t,
) -> Opaque {
    let options = Options(options);
    options.run((*worker).enter(), Kind::OtherReceive, |worker| {
        if worker
            .lent
            .get(&(descriptor as usize))
            .is_some_and(|lent| lent.message.payload().is_none())
        {
            options.allow_waiting()?;
        }
        let data = options.sink(&worker.worker.context, buffer, count)?;
        active::receive(worker, descriptor, data)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_data_release(worker: *const Worker, data: Opaque) {
    quietly(|| {
        active::release(&mut (*worker).enter(), data);
        Ok(())
    });
}
