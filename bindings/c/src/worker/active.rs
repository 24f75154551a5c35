//! Active messages: sending one, and giving one to its handler.

use std::ffi::c_void;

use smallvec::SmallVec;
use ucp::raw::{Channel, Envelope, MAX_HEADER, Started, Unexpected};
use ucp::{Error, ErrorKind};
use zerocopy::IntoBytes;

use super::incoming::discard;
use super::label::EndpointId;
use super::operations::{Posted, receive_claimed, submit};
use super::state::{Handler, Lent};
use super::{EndpointKey, Entered, Label, Purpose, State, access, endpoints};
use crate::abi::*;
use crate::data::Data;
use crate::status::{Result, Status, invalid};

/// UCX sends shorter messages eagerly, and handlers count on it. Ours are announced if credit runs out.
const ALWAYS_EAGER_BELOW: usize = 8 << 10;

pub fn set_handler(state: &mut State, id: u16, handler: Option<Handler>) {
    let index = usize::from(id);
    if state.handlers.len() <= index {
        state.handlers.resize(index + 1, None);
    }
    state.handlers[index] = handler;
}

fn handler_of(state: &State, id: u16) -> Option<Handler> {
    *state.handlers.get(usize::from(id))?
}

pub fn send(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    (id, flags): (u16, u32),
    header: &[u8],
    data: Data,
) -> Result<Posted> {
    if header.len() > MAX_HEADER {
        return Err(invalid(format_args!(
            "an active message's header holds at most {MAX_HEADER} bytes, not {}",
            header.len()
        )));
    }
    if flags & UCP_AM_SEND_FLAG_EAGER != 0 && flags & UCP_AM_SEND_FLAG_RNDV != 0 {
        return Err(invalid("an active message cannot be both eager and a rendezvous"));
    }
    access::send_list(worker, key);
    let flags =
        (flags & (UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV)) as u8;
    let label = Label {
        purpose: Purpose::Handler { id, flags },
        to: worker.endpoint(key)?.id.counterpart(),
    };
    let header = SmallVec::<[u8; 64]>::from_slice(header);
    submit(worker, key, data, move |core, peer, memory| {
        if u32::from(flags) & UCP_AM_SEND_FLAG_RNDV != 0 {
            return core.announce(peer, label.to_tag(), &header, memory).map(Started::from);
        }
        core.send(peer, Envelope::new(Channel::Active, label.to_tag(), &header), memory)
            .map(Started::from)
    })
}

/// Whether the handler must be given the payload itself, and not a way to receive it.
pub fn needs_payload(state: &State, (id, flags): (u16, u8), length: usize) -> bool {
    let has = |flag: u32| u32::from(flags) & flag != 0;
    match handler_of(state, id) {
        Some(Handler::Current(..)) => {
            has(UCP_AM_SEND_FLAG_EAGER)
                || (length < ALWAYS_EAGER_BELOW && !has(UCP_AM_SEND_FLAG_RNDV))
        }
        Some(Handler::Older(..)) => true,
        None => false,
    }
}

pub fn deliver(
    worker: &mut Entered<'_>,
    message: Box<Unexpected>,
    (id, flags): (u16, u8),
    to: EndpointId,
) {
    let Some(handler) = handler_of(worker, id) else {
        log::warn!("libucp: an active message with id {id} has no handler, and is dropped");
        return discard(worker, message);
    };
    let mut reply: Opaque = std::ptr::null_mut();
    if u32::from(flags) & UCP_AM_SEND_FLAG_REPLY != 0 {
        // As in UCX, a message that wants a reply on an endpoint that has been closed goes with it.
        let Some(key) = endpoints::find_or_imply(worker, &message, to) else {
            return discard(worker, message);
        };
        worker.endpoints[key].is_lent = true;
        reply = worker.endpoints[key].handle.as_ptr().cast();
    }
    // A copy is aligned, and outlasts a receive that the handler starts.
    let (header_length, length) = (message.header().len(), message.length());
    let mut header = SmallVec::<[u64; 16]>::from_elem(0, header_length.div_ceil(size_of::<u64>()));
    header.as_mut_bytes()[..header_length].copy_from_slice(message.header());
    let is_rendezvous = message.payload().is_none();
    let data = if is_rendezvous {
        lend_descriptor(worker, message)
    } else {
        lend_payload(worker, message, 0)
    };
    let serial = worker.lent.get(&(data as usize)).map(|lent| lent.serial);

    // SAFETY: the application gave the handler for this, and all that it is given lasts for the call.
    let status = worker.call_out(|| unsafe {
        match handler {
            Handler::Current(callback, argument) => {
                let form = if is_rendezvous {
                    UCP_AM_RECV_ATTR_FLAG_RNDV
                } else {
                    UCP_AM_RECV_ATTR_FLAG_DATA
                };
                let has_reply = if reply.is_null() { 0 } else { UCP_AM_RECV_ATTR_FIELD_REPLY_EP };
                let parameters =
                    ucp_am_recv_param_t { recv_attr: form | has_reply, reply_ep: reply };
                let header = if header_length == 0 {
                    std::ptr::null()
                } else {
                    header.as_ptr().cast::<c_void>()
                };
                callback(argument, header, header_length, data, length, &parameters)
            }
            Handler::Older(callback, argument) => {
                callback(argument, data, length, reply, UCP_CB_PARAM_FLAG_DATA)
            }
        }
    });
    // If the handler has received it, something else may have been lent at that address since.
    let is_unused = worker.lent.get(&(data as usize)).map(|lent| lent.serial) == serial;
    match status {
        _ if !is_unused => {}
        Status::IN_PROGRESS => {}
        Status::OK => release(worker, data),
        _ => {
            let refusal = Error::new(
                ErrorKind::Forbidden,
                format!("the handler of active message {id} refused it with status {}", status.0),
            );
            if let (Some(lent), Ok(mut core)) =
                (worker.lent.remove(&(data as usize)), worker.worker.core())
            {
                core.refuse_claimed(&lent.message, &refusal);
            }
        }
    }
}

fn lend(
    state: &mut State,
    pointer: *const u8,
    message: Box<Unexpected>,
    aligned: Vec<u8>,
) -> Opaque {
    state.loans += 1;
    state.lent.insert(pointer as usize, Lent { message, serial: state.loans, _aligned: aligned });
    pointer.cast_mut().cast()
}

fn lend_descriptor(state: &mut State, message: Box<Unexpected>) -> Opaque {
    lend(state, std::ptr::from_ref(&*message).cast(), message, Vec::new())
}

/// Keeps an eager message until it is [released](release), and gives its payload from `offset` on.
pub fn lend_payload(worker: &mut Entered<'_>, message: Box<Unexpected>, offset: usize) -> Opaque {
    let (payload, alignment) =
        (&message.payload().unwrap_or_default()[offset..], worker.worker.options.alignment);
    if payload.is_empty() {
        return lend_descriptor(worker, message);
    }
    if (payload.as_ptr() as usize).is_multiple_of(alignment) {
        return lend(worker, payload.as_ptr(), message, Vec::new());
    }
    let mut aligned = Vec::<u8>::with_capacity(payload.len() + alignment);
    let padding = aligned.as_ptr().align_offset(alignment);
    aligned.resize(padding, 0);
    aligned.extend(payload);
    lend(worker, aligned[padding..].as_ptr(), message, aligned)
}

pub fn release(worker: &mut Entered<'_>, data: Opaque) {
    if let Some(lent) = worker.lent.remove(&(data as usize)) {
        discard(worker, lent.message);
    }
}

/// Receives the payload of the message that a handler was given as `descriptor`.
pub fn receive(worker: &mut Entered<'_>, descriptor: Opaque, data: Data) -> Result<Posted> {
    let lent = worker.lent.remove(&(descriptor as usize));
    let lent =
        lent.ok_or_else(|| invalid("that active message has been received or released already"))?;
    receive_claimed(worker, lent.message, data)
}
