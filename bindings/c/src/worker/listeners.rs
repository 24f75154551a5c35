//! Listeners, and the requests that clients make through them.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use ucp::WorkerId;
use ucp::raw::{PeerRef, Unexpected};

use super::label::{EndpointId, Pairing};
use super::operations::tell;
use super::state::Listener;
use super::{Entered, Handlers, Label, Purpose, connecting};
use crate::abi::*;
use crate::context::Context;
use crate::status::{Result, Status};

/// What a client says when it calls.
pub struct Call {
    pub listener: u64,
    pub client_id: u64,
    /// The address that it called from, by its own word, and the one that it called.
    pub sockets: [SocketAddr; 2],
}

impl Call {
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { listener, client_id, sockets: [from, to] } = self;
        format!("{listener} {client_id} {from} {to}").into_bytes()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words: Vec<&str> = str::from_utf8(bytes).ok()?.split(' ').collect();
        let [listener, client_id, from, to] = words[..] else { return None };
        Some(Self {
            listener: listener.parse().ok()?,
            client_id: client_id.parse().ok()?,
            sockets: [from.parse().ok()?, to.parse().ok()?],
        })
    }
}

/// `ucp_conn_request_h`. Any worker may accept it, so it needs nothing of the listener's but the core.
pub struct ConnectionRequest {
    pub call: Call,
    /// The endpoint that accepting makes.
    pub id: EndpointId,
    pub client: PeerRef,
    /// The application may destroy that worker without answering, so this does not keep it.
    pub listening_worker: WorkerId,
    context: Weak<Context>,
    /// Where the listener takes callers, unless that is everywhere.
    pub ip: Option<IpAddr>,
}

impl ConnectionRequest {
    pub fn answer(&self, purpose: Purpose, bytes: Vec<u8>) {
        let Some(context) = self.context.upgrade() else { return };
        let cores = context.cores.lock();
        let worker = cores.iter().find(|worker| worker.id() == self.listening_worker);
        // SAFETY: the one request that this starts is abandoned, with its memory.
        if let Some(Ok(mut core)) = worker.map(|worker| unsafe { worker.core() }) {
            tell(&mut core, &self.client, Label { purpose, to: self.id.counterpart() }, bytes);
        }
    }
}

pub fn listen(
    worker: &mut Entered<'_>,
    address: SocketAddr,
    accepts_all: bool,
    callback: (ListenerCallback, Opaque),
) -> Result<NonNull<Listener>> {
    let bound = TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (address, socket) = bound.map_err(|cause| {
        let status = match cause.kind() {
            std::io::ErrorKind::AddrInUse => Status::BUSY,
            std::io::ErrorKind::AddrNotAvailable => Status::INVALID_ADDR,
            _ => Status::IO_ERROR,
        };
        status.because(format_args!("cannot listen at {address}: {cause}"))
    })?;
    let id = worker.worker.core()?.listen(socket, &[])?;
    let listener =
        Box::new(Listener { worker: worker.worker.into(), id, address, accepts_all, callback });
    Ok(NonNull::from(&**worker.listeners.entry(id).or_insert(listener)))
}

pub fn stop(worker: &mut Entered<'_>, id: u64) -> Result<()> {
    worker.listeners.remove(&id);
    worker.worker.core()?.stop_listening(id);
    Ok(())
}

pub fn on_call(worker: &mut Entered<'_>, message: &Unexpected, id: EndpointId) {
    let call =
        message.payload().and_then(Call::from_bytes).filter(|_| id.pairing() == Pairing::Server);
    let client = worker.worker.core().map(|core| core.endpoint_at(message.origin, message.sender));
    let (Some(call), Ok(client)) = (call, client) else { return };
    let listener = worker.listeners.get(&call.listener);
    let ip = listener.map(|it| it.address.ip().to_canonical()).filter(|ip| !ip.is_unspecified());
    let request = Box::new(ConnectionRequest {
        call,
        id,
        client,
        listening_worker: worker.worker.safe.id(),
        context: Arc::downgrade(&worker.worker.context),
        ip,
    });
    let Some(&Listener { accepts_all, callback: (callback, argument), .. }) =
        listener.map(|it| &**it)
    else {
        return request.answer(Purpose::Reject, Vec::new());
    };
    let given = if accepts_all {
        let Ok(key) = connecting::accept(worker, &request, Handlers::NONE) else { return };
        worker.endpoints[key].handle.as_ptr().cast()
    } else {
        Box::into_raw(request).cast()
    };
    // SAFETY: the application gave the callback for this.
    worker.call_out(|| unsafe { callback(given, argument) });
}
