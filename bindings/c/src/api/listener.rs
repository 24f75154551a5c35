//! Listeners and connection requests.

use std::net::SocketAddr;

use libc::sockaddr_storage;
use rustix::net::SocketAddrAny;

use super::{quietly, status};
use crate::abi::*;
use crate::status::{Result, Status, invalid};
use crate::worker::listeners::{self, ConnectionRequest};
use crate::worker::{Listener, Purpose, Worker};

pub(super) unsafe fn read_socket_address(given: Option<ucs_sock_addr_t>) -> Result<SocketAddr> {
    let given = given
        .filter(|it| !it.addr.is_null())
        .ok_or_else(|| invalid("the socket address is missing"))?;
    // Callers give the length of a whole `sockaddr_storage` as often as that of the address.
    let length = match (*given.addr).sa_family.into() {
        libc::AF_INET => size_of::<libc::sockaddr_in>(),
        libc::AF_INET6 => size_of::<libc::sockaddr_in6>(),
        family => {
            return Err(invalid(format_args!(
                "a socket address of family {family} is neither IPv4 nor IPv6"
            )));
        }
    };
    SocketAddrAny::read(given.addr.cast(), length as u32).try_into().map_err(invalid)
}

pub(super) unsafe fn stored(address: SocketAddr) -> sockaddr_storage {
    let (address, mut storage) =
        (SocketAddrAny::from(address), std::mem::zeroed::<sockaddr_storage>());
    (&raw mut storage).cast::<u8>().copy_from(address.as_ptr().cast(), address.addr_len() as usize);
    storage
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_create(
    worker: *const Worker,
    parameters: *const ucp_listener_params_t,
    made: *mut *mut Listener,
) -> Status {
    status(|| {
        let address =
            read_socket_address(field!(parameters.sockaddr, UCP_LISTENER_PARAM_FIELD_SOCK_ADDR))?;
        let accept = field!(parameters.accept_handler, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER)
            .and_then(|it| Some((it.cb?, it.arg)));
        let ask = field!(parameters.conn_handler, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
            .and_then(|it| Some((it.cb?, it.arg)));
        let callback = accept.xor(ask).ok_or_else(|| {
            invalid("a listener takes either an accept handler or a connection handler")
        })?;
        made.write(
            listeners::listen(&mut (*worker).enter(), address, accept.is_some(), callback)?
                .as_ptr(),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_destroy(listener: *const Listener) {
    let Listener { worker, id, .. } = *listener;
    quietly(|| listeners::stop(&mut worker.as_ref().enter(), id));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_query(
    listener: *const Listener,
    attributes: *mut ucp_listener_attr_t,
) -> Status {
    fill!(attributes.sockaddr, UCP_LISTENER_ATTR_FIELD_SOCKADDR, stored((*listener).address));
    Status::OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_listener_reject(
    _listener: *const Listener,
    request: *mut ConnectionRequest,
) -> Status {
    status(|| {
        Box::from_raw(request).answer(Purpose::Reject, Vec::new());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_conn_request_query(
    request: *const ConnectionRequest,
    attributes: *mut ucp_conn_request_attr_t,
) -> Status {
    let call = &(*request).call;
    fill!(
        attributes.client_address,
        UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR,
        stored(call.sockets[0])
    );
    fill!(attributes.client_id, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID, call.client_id);
    Status::OK
}
