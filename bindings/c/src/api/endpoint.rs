//! Endpoints.

use std::ffi::c_uint;

use super::listener::{read_socket_address, stored};
use super::options::Options;
use super::{enter_by, name, print, quietly, status, status_pointer};
use crate::abi::*;
use crate::address;
use crate::request::Kind;
use crate::status::{Result, Status, invalid};
use crate::worker::listeners::ConnectionRequest;
use crate::worker::{
    EndpointHandle, EndpointKey, Entered, Handlers, Link, Worker, closing, connecting, endpoints,
};

/// `before`, with what the parameters say.
unsafe fn handlers(parameters: *const ucp_ep_params_t, before: Handlers) -> Handlers {
    let mode = field!(parameters.err_mode, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
    let on_error = field!(parameters.err_handler, UCP_EP_PARAM_FIELD_ERR_HANDLER);
    let user_data = field!(parameters.user_data, UCP_EP_PARAM_FIELD_USER_DATA);
    let given_name = field!(parameters.name, UCP_EP_PARAM_FIELD_NAME);
    // UCX keeps one pointer for both, and the endpoint's own wins.
    let user_data = user_data.or(on_error.map(|it| it.arg)).unwrap_or(before.user_data);
    Handlers {
        handles_errors: mode
            .map_or(before.handles_errors, |mode| mode != UCP_ERR_HANDLING_MODE_NONE),
        on_error: on_error
            .map_or(before.on_error.map(|it| it.0), |it| it.cb)
            .map(|callback| (callback, user_data)),
        user_data,
        name: given_name.map_or(before.name, |given| name(Some(given), "")),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_create(
    worker: *const Worker,
    parameters: *const ucp_ep_params_t,
    made: *mut *mut EndpointHandle,
) -> Status {
    status(|| {
        let (mut worker, handlers) = ((*worker).enter(), handlers(parameters, Handlers::NONE));
        let flags = field!(parameters.flags, UCP_EP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let key = if flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER != 0 {
            let address =
                read_socket_address(field!(parameters.sockaddr, UCP_EP_PARAM_FIELD_SOCK_ADDR))?;
            connecting::call(
                &mut worker,
                address,
                flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID != 0,
                handlers,
            )?
        } else if let Some(request) =
            field!(parameters.conn_request, UCP_EP_PARAM_FIELD_CONN_REQUEST)
        {
            connecting::accept(
                &mut worker,
                &Box::from_raw(request.cast::<ConnectionRequest>()),
                handlers,
            )?
        } else if let Some(packed) = field!(parameters.address, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
            endpoints::create(
                &mut worker,
                &address::read(packed)?,
                flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK != 0,
                handlers,
            )?
        } else {
            return Err(invalid(
                "an endpoint needs a worker's address, a listener's, or a connection request",
            ));
        };
        made.write(worker.endpoint(key)?.handle.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_modify_nb(
    endpoint: *const EndpointHandle,
    parameters: *const ucp_ep_params_t,
) -> Opaque {
    status_pointer(|| {
        const FIXED: u64 = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
            | UCP_EP_PARAM_FIELD_SOCK_ADDR
            | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        if (*parameters).field_mask & FIXED != 0 {
            return Err(invalid(
                "an endpoint's peer and its mode of error handling cannot be changed",
            ));
        }
        let (mut worker, key) = enter_by(endpoint);
        let known = &mut worker.endpoint(key)?.handlers;
        *known = Some(handlers(parameters, known.unwrap_or(Handlers::NONE)));
        Ok(std::ptr::null_mut())
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_ep_close_nbx(
    endpoint: *const EndpointHandle,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        closing::close(worker, key, options.flags() & UCP_EP_CLOSE_FLAG_FORCE != 0)
    })
}

/// The transport that carries an endpoint's messages, once it is connected.
fn transport(worker: &mut Entered<'_>, key: EndpointKey) -> Result<Option<String>> {
    let shared = worker.worker;
    let Link::Open(peer) = &worker.endpoint(key)?.link else { return Ok(None) };
    Ok(shared
        .core()?
        .lanes(peer)
        .and_then(Result::ok)
        .map(|(lanes, _)| lanes.message.name.to_string()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_query(
    endpoint: *const EndpointHandle,
    attributes: *mut ucp_ep_attr_t,
) -> Status {
    status(|| {
        let (mut worker, key) = enter_by(endpoint);
        let endpoint = worker.endpoint(key)?;
        let (handlers, [local, remote]) =
            (endpoint.handlers.unwrap_or(Handlers::NONE), endpoint.sockets);
        fill!(attributes.name, UCP_EP_ATTR_FIELD_NAME, handlers.name);
        fill!(attributes.user_data, UCP_EP_ATTR_FIELD_USER_DATA, handlers.user_data);
        fill!(
            attributes.local_sockaddr,
            UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR,
            stored(local.ok_or(Status::NOT_CONNECTED)?)
        );
        fill!(
            attributes.remote_sockaddr,
            UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR,
            stored(remote.ok_or(Status::NOT_CONNECTED)?)
        );
        if let Some(room) = field!(attributes.transports, UCP_EP_ATTR_FIELD_TRANSPORTS) {
            let name = transport(&mut worker, key)?.filter(|_| room.num_entries > 0);
            (*attributes).transports.num_entries = c_uint::from(name.is_some());
            if let Some(name) =
                name.map(|name| worker.worker.context.transport_name(&name).as_ptr())
            {
                // A connection can use several devices, so none is named.
                let entry =
                    ucp_transport_entry_t { transport_name: name, device_name: c"any".as_ptr() };
                room.entries
                    .cast::<u8>()
                    .copy_from((&raw const entry).cast(), room.entry_size.min(size_of_val(&entry)));
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_print_info(endpoint: *const EndpointHandle, stream: *mut libc::FILE) {
    quietly(|| {
        let (mut worker, key) = enter_by(endpoint);
        let way = transport(&mut worker, key)?
            .map_or("not connected".into(), |name| format!("over {name}"));
        print(
            stream,
            &format!("#\n# UCP endpoint, {way}. UCX_PROTO_INFO=y logs its protocols.\n#\n"),
        )
    });
}
