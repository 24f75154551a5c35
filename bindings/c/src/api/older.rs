//! The calls of `ucp_compat.h`, each in terms of the current one.

use std::ffi::c_uint;

use ucp::raw::Unexpected;

use super::active::ucp_am_send_nbx;
use super::endpoint::ucp_ep_close_nbx;
use super::one_sided::{
    ucp_atomic_op_nbx, ucp_ep_flush_nbx, ucp_get_nbx, ucp_put_nbx, ucp_worker_flush_nbx,
};
use super::options::{BYTES, NO_OPTIONS};
use super::request::release;
use super::stream::{ucp_stream_recv_nbx, ucp_stream_send_nbx};
use super::tag::{ucp_tag_msg_recv_nbx, ucp_tag_recv_nbx, ucp_tag_send_nbx, ucp_tag_send_sync_nbx};
use super::{Key, as_pointer, enter_by, status};
use crate::abi::*;

use crate::request::{NO_CALLBACK, Request};
use crate::status::{Status, invalid};
use crate::worker::{EndpointHandle, Worker, progress};

type Endpoint = *const EndpointHandle;

fn options(datatype: u64, cb: Callback, flags: u32) -> ucp_request_param_t {
    let op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_FLAGS;
    ucp_request_param_t { op_attr_mask, datatype, cb, flags, ..NO_OPTIONS }
}

/// For the calls that give a request even if they complete at once.
fn always_with_request(datatype: u64, callback: Callback) -> ucp_request_param_t {
    let options = options(datatype, callback, 0);
    ucp_request_param_t {
        op_attr_mask: options.op_attr_mask | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        ..options
    }
}

fn in_request(datatype: u64, request: Opaque) -> ucp_request_param_t {
    ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REQUEST,
        datatype,
        request,
        ..NO_OPTIONS
    }
}

/// The status of a `ucs_status_ptr_t`.
fn status_of(result: Opaque) -> Status {
    i8::try_from(result as isize).map_or(Status::IN_PROGRESS, Status)
}

/// Starts an operation that goes on with no request, for a flush to see to.
unsafe fn detached(endpoint: Endpoint, start: impl FnOnce() -> Opaque) -> Status {
    // Another thread must not complete it in between, or its failure would count as reported.
    let result = enter_by(endpoint).0.call_out(|| {
        let result = start();
        if status_of(result) == Status::IN_PROGRESS {
            release(result, false);
        }
        result
    });
    status_of(result)
}

/// Makes progress until an operation has ended.
unsafe fn awaited(result: Opaque) -> Status {
    if status_of(result) != Status::IN_PROGRESS {
        return status_of(result);
    }
    let request = Request::from_pointer(result);
    let ended = status(|| progress::wait_for(&*request.header().worker.cast::<Worker>(), request));
    release(result, false);
    ended
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nb(
    endpoint: Endpoint,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    tag: u64,
    callback: Callback,
) -> Opaque {
    ucp_tag_send_nbx(endpoint, buffer, count, tag, &options(datatype, callback, 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_nbr(
    endpoint: Endpoint,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    tag: u64,
    request: Opaque,
) -> Status {
    status_of(ucp_tag_send_nbx(endpoint, buffer, count, tag, &in_request(datatype, request)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_send_sync_nb(
    endpoint: Endpoint,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    tag: u64,
    callback: Callback,
) -> Opaque {
    ucp_tag_send_sync_nbx(endpoint, buffer, count, tag, &always_with_request(datatype, callback))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_nb(
    worker: *const Worker,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    tag: u64,
    mask: u64,
    callback: Callback,
) -> Opaque {
    ucp_tag_recv_nbx(worker, buffer, count, tag, mask, &always_with_request(datatype, callback))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_nbr(
    worker: *const Worker,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    tag: u64,
    mask: u64,
    request: Opaque,
) -> Status {
    let mut options = in_request(datatype, request);
    options.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    match status_of(ucp_tag_recv_nbx(worker, buffer, count, tag, mask, &options)) {
        Status::IN_PROGRESS => Status::OK,
        refusal => refusal,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_msg_recv_nb(
    worker: *const Worker,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    message: *mut Unexpected,
    callback: Callback,
) -> Opaque {
    ucp_tag_msg_recv_nbx(worker, buffer, count, message, &always_with_request(datatype, callback))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_am_send_nb(
    endpoint: Endpoint,
    id: u16,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    callback: Callback,
    flags: c_uint,
) -> Opaque {
    let options =
        options(datatype, callback, flags & UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER);
    ucp_am_send_nbx(endpoint, id.into(), std::ptr::null(), 0, buffer, count, &options)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_send_nb(
    endpoint: Endpoint,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    callback: Callback,
    flags: c_uint,
) -> Opaque {
    ucp_stream_send_nbx(endpoint, buffer, count, &options(datatype, callback, flags))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_nb(
    endpoint: Endpoint,
    buffer: Opaque,
    count: usize,
    datatype: u64,
    callback: Callback,
    length: *mut usize,
    flags: c_uint,
) -> Opaque {
    ucp_stream_recv_nbx(endpoint, buffer, count, length, &options(datatype, callback, flags))
}

/// Defines the three older forms of a put or a get: with a callback, left to a flush, and blocking.
macro_rules! accesses {
    ($current:ident: $with_callback:ident, $detached:ident, $blocking:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $with_callback(
            endpoint: Endpoint,
            buffer: Opaque,
            length: usize,
            address: u64,
            key: *const Key,
            callback: Callback,
        ) -> Opaque {
            $current(endpoint, buffer, length, address, key, &options(BYTES, callback, 0))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $detached(
            endpoint: Endpoint,
            buffer: Opaque,
            length: usize,
            address: u64,
            key: *const Key,
        ) -> Status {
            detached(endpoint, || $current(endpoint, buffer, length, address, key, &NO_OPTIONS))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $blocking(
            endpoint: Endpoint,
            buffer: Opaque,
            length: usize,
            address: u64,
            key: *const Key,
        ) -> Status {
            awaited($current(endpoint, buffer, length, address, key, &NO_OPTIONS))
        }
    };
}

accesses!(ucp_put_nbx: ucp_put_nb, ucp_put_nbi, ucp_put);
accesses!(ucp_get_nbx: ucp_get_nb, ucp_get_nbi, ucp_get);

/// An atomic operation on a word of `width` bytes. With no `result` it fetches nothing.
unsafe fn atomic(
    endpoint: Endpoint,
    operation: Enum,
    (value, width): (u64, usize),
    (address, key): (u64, *const Key),
    result: Opaque,
    callback: Callback,
) -> Opaque {
    let mut options = options((width as u64) << UCP_DATATYPE_SHIFT, callback, 0);
    options.op_attr_mask |= if result.is_null() { 0 } else { UCP_OP_ATTR_FIELD_REPLY_BUFFER };
    options.reply_buffer = result;
    let narrow = value as u32;
    let operand =
        if width == 4 { (&raw const narrow) as Opaque } else { (&raw const value) as Opaque };
    ucp_atomic_op_nbx(endpoint, operation, operand, 1, address, key, &options)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_atomic_post(
    endpoint: Endpoint,
    operation: Enum,
    value: u64,
    width: usize,
    address: u64,
    key: *const Key,
) -> Status {
    let operation = match operation {
        UCP_ATOMIC_POST_OP_ADD => UCP_ATOMIC_OP_ADD,
        UCP_ATOMIC_POST_OP_AND => UCP_ATOMIC_OP_AND,
        UCP_ATOMIC_POST_OP_OR => UCP_ATOMIC_OP_OR,
        UCP_ATOMIC_POST_OP_XOR => UCP_ATOMIC_OP_XOR,
        _ => return invalid(format_args!("there is no atomic operation {operation}")),
    };
    match detached(endpoint, || {
        atomic(
            endpoint,
            operation,
            (value, width),
            (address, key),
            std::ptr::null_mut(),
            NO_CALLBACK,
        )
    }) {
        Status::IN_PROGRESS => Status::OK,
        status => status,
    }
}

/// Its operations are numbered as the current ones are.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_atomic_fetch_nb(
    endpoint: Endpoint,
    operation: Enum,
    value: u64,
    result: Opaque,
    width: usize,
    address: u64,
    key: *const Key,
    callback: Callback,
) -> Opaque {
    const _: () = assert!(
        UCP_ATOMIC_FETCH_OP_CSWAP == UCP_ATOMIC_OP_CSWAP
            && UCP_ATOMIC_FETCH_OP_FXOR == UCP_ATOMIC_OP_XOR
    );
    if result.is_null() {
        return as_pointer(invalid("a fetching atomic operation needs room for its result"));
    }
    atomic(endpoint, operation, (value, width), (address, key), result, callback)
}

/// Defines the oldest atomics, which block, for one width.
macro_rules! blocking_atomics {
    ($word:ty: $add:ident, $fetch_add:ident, $swap:ident, $compare_swap:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $add(
            endpoint: Endpoint,
            value: $word,
            address: u64,
            key: *const Key,
        ) -> Status {
            ucp_atomic_post(
                endpoint,
                UCP_ATOMIC_POST_OP_ADD,
                value.into(),
                size_of::<$word>(),
                address,
                key,
            )
        }

        blocking_atomics!($word, $fetch_add, UCP_ATOMIC_OP_ADD);
        blocking_atomics!($word, $swap, UCP_ATOMIC_OP_SWAP);

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $compare_swap(
            endpoint: Endpoint,
            expected: $word,
            new: $word,
            address: u64,
            key: *const Key,
            result: *mut $word,
        ) -> Status {
            result.write(new);
            let word = (expected.into(), size_of::<$word>());
            awaited(atomic(
                endpoint,
                UCP_ATOMIC_OP_CSWAP,
                word,
                (address, key),
                result.cast(),
                NO_CALLBACK,
            ))
        }
    };
    ($word:ty, $name:ident, $operation:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            endpoint: Endpoint,
            value: $word,
            address: u64,
            key: *const Key,
            result: *mut $word,
        ) -> Status {
            let word = (value.into(), size_of::<$word>());
            awaited(atomic(endpoint, $operation, word, (address, key), result.cast(), NO_CALLBACK))
        }
    };
}

blocking_atomics!(u32: ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32, ucp_atomic_cswap32);
blocking_atomics!(u64: ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64, ucp_atomic_cswap64);

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_flush_nb(
    endpoint: Endpoint,
    _flags: c_uint,
    callback: Callback,
) -> Opaque {
    ucp_ep_flush_nbx(endpoint, &options(BYTES, callback, 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_flush(endpoint: Endpoint) -> Status {
    awaited(ucp_ep_flush_nbx(endpoint, &NO_OPTIONS))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_flush_nb(
    worker: *const Worker,
    _flags: c_uint,
    callback: Callback,
) -> Opaque {
    ucp_worker_flush_nbx(worker, &options(BYTES, callback, 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_flush(worker: *const Worker) -> Status {
    awaited(ucp_worker_flush_nbx(worker, &NO_OPTIONS))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_close_nb(endpoint: Endpoint, mode: c_uint) -> Opaque {
    let flags = if mode == UCP_EP_CLOSE_MODE_FORCE { UCP_EP_CLOSE_FLAG_FORCE } else { 0 };
    ucp_ep_close_nbx(endpoint, &options(BYTES, NO_CALLBACK, flags))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_disconnect_nb(endpoint: Endpoint) -> Opaque {
    ucp_ep_close_nbx(endpoint, &NO_OPTIONS)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_destroy(endpoint: Endpoint) {
    awaited(ucp_ep_close_nbx(endpoint, &NO_OPTIONS));
}
