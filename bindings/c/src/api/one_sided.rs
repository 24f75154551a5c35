//! Puts, gets, atomics, fences and flushes.

use ucp::{Atomic, Blocks};
use ucs::span::Span;
use uct::Direction;

use super::options::{Options, option};
use super::{Key, array, enter_by, status};
use crate::abi::*;
use crate::data::{self, Data, Hints};
use crate::memory::{MemoryHandle, Place};
use crate::request::Kind;
use crate::status::{Result, Status, invalid};
use crate::worker::operations::{DONE, Posted};
use crate::worker::{EndpointHandle, EndpointKey, Entered, Worker, access};

/// A peer's address, with the key for it.
type Remote = (u64, *const Key);

unsafe fn place((address, key): Remote, length: usize) -> Result<Place> {
    key.as_ref().ok_or_else(|| invalid("the access has no key"))?.find(address, length)
}

#[inline(always)]
unsafe fn start(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    direction: Direction,
    (buffer, count): (Opaque, usize),
    remote: Remote,
    options: Options,
) -> Result<Posted> {
    let context = &*worker.worker.context;
    let Some(span) = options.span(buffer, count) else {
        options.allow_waiting()?;
        let data = match direction {
            Direction::Put if options.datatype() == UCP_DATATYPE_SGL => {
                return put_blocks(worker, key, buffer.cast(), count, options);
            }
            Direction::Put => options.source(context, buffer, count)?,
            // A get does not say how much it has written, which unpacking would need.
            Direction::Get if options.datatype() == UCP_DATATYPE_IOV => {
                options.sink(context, buffer, count)?
            }
            Direction::Get => {
                return Err(Status::UNSUPPORTED.because("a get takes contiguous and IOV datatypes"));
            }
        };
        let length = data.layout.len();
        return if length == 0 {
            Ok(DONE)
        } else {
            access::access(worker, key, direction, data, place(remote, length)?)
        };
    };
    if span.length == 0 {
        return Ok(DONE);
    }
    let (place, hints) = (place(remote, span.length)?, options.hints());
    if options.allow_waiting().is_err() {
        return access::access_at_once(
            worker,
            key,
            direction,
            Data::contiguous(context, span, hints)?,
            place,
        );
    }
    // One launch moves a whole list on a GPU, so there it pays even if the caller has not asked.
    let memory = (*remote.1).memory();
    if options.has(UCP_OP_ATTR_FLAG_MULTI_SEND) || memory.is_some() {
        return access::add_to_list(worker, key, direction, (span, hints), (place, memory));
    }
    access::access(worker, key, direction, Data::contiguous(context, span, hints)?, place)
}

/// A put whose two sides are lists of the SGL datatype.
#[inline(never)]
unsafe fn put_blocks(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    local: *const ucp_dt_local_sgl_t,
    count: usize,
    options: Options,
) -> Result<Posted> {
    let is_alike = option!(options.remote_datatype, UCP_OP_ATTR_FIELD_REMOTE_DATATYPE)
        == Some(UCP_DATATYPE_SGL)
        && option!(options.remote_count, UCP_OP_ATTR_FIELD_REMOTE_COUNT)
            .is_none_or(|theirs| theirs == count);
    let remote =
        option!(options.remote, UCP_OP_ATTR_FIELD_REMOTE).filter(|it| is_alike && !it.is_null());
    let remote = remote
        .ok_or_else(|| invalid("an SGL put needs a remote SGL with as many elements"))?
        .cast::<ucp_dt_remote_sgl_t>();
    macro_rules! column {
        ($list:ident.$field:ident, $bit:expr) => {
            field!($list.$field, $bit)
                .filter(|first| count == 0 || !first.is_null())
                .map(|first| array(first, count))
        };
    }
    let (Some(buffers), Some(lengths), Some(addresses), Some(keys)) = (
        column!(local.buffers, UCP_DT_LOCAL_SGL_FIELD_BUFFERS),
        column!(local.lengths, UCP_DT_LOCAL_SGL_FIELD_LENGTHS),
        column!(remote.remote_addrs, UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS),
        column!(remote.rkeys, UCP_DT_REMOTE_SGL_FIELD_RKEYS),
    ) else {
        return Err(invalid("an SGL put needs buffers, lengths, remote addresses and keys"));
    };
    if column!(remote.lengths, UCP_DT_REMOTE_SGL_FIELD_LENGTHS)
        .is_some_and(|theirs| theirs != lengths)
    {
        return Err(invalid("the elements of an SGL put must be as long on both sides"));
    }
    if (*local).field_mask & (UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES) != 0 {
        return Err(Status::UNSUPPORTED.because("an SGL put takes no counts or strides"));
    }
    let (context, handles) =
        (&*worker.worker.context, column!(local.memhs, UCP_DT_LOCAL_SGL_FIELD_MEMHS));
    let (mut gather, mut blocks) = (context.raw.gather(), Blocks::new());
    for index in (0..count).filter(|&index| lengths[index] > 0) {
        let span = Span { address: buffers[index] as usize, length: lengths[index] };
        let handle = handles.and_then(|handles| handles[index].cast::<MemoryHandle>().as_ref());
        data::push(&mut gather, context, span, Hints { handle, ..options.hints() })?;
        let (region, offset) = place((addresses[index], keys[index].cast()), span.length)?;
        blocks.push(&region, offset, span.length)?;
    }
    access::put_blocks(worker, key, gather.into(), blocks)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_put_nbx(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    address: u64,
    remote_key: *const Key,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        start(worker, key, Direction::Put, (buffer, count), (address, remote_key), options)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_get_nbx(
    endpoint: *const EndpointHandle,
    buffer: Opaque,
    count: usize,
    address: u64,
    remote_key: *const Key,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        start(worker, key, Direction::Get, (buffer, count), (address, remote_key), options)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_atomic_op_nbx(
    endpoint: *const EndpointHandle,
    operation: Enum,
    buffer: Opaque,
    count: usize,
    address: u64,
    remote_key: *const Key,
    options: *const ucp_request_param_t,
) -> Opaque {
    let ((worker, key), options) = (enter_by(endpoint), Options(options));
    options.run(worker, Kind::Send, |worker| {
        options.allow_waiting()?;
        let width = options.element().filter(|width| count == 1 && matches!(width, 4 | 8));
        let width = width.ok_or_else(|| {
            invalid("an atomic operation takes one contiguous word of 4 or 8 bytes")
        })?;
        let result = option!(options.reply_buffer, UCP_OP_ATTR_FIELD_REPLY_BUFFER);
        let read = |word: Opaque| {
            let span = Span { address: word as usize, length: width };
            if word.is_null()
                || !Data::contiguous(&worker.worker.context, span, Hints::default())?
                    .layout
                    .is_host()
            {
                return Err(invalid("an atomic operation's operand and result lie in host memory"));
            }
            Ok(if width == 4 {
                word.cast::<u32>().read_unaligned().into()
            } else {
                word.cast::<u64>().read_unaligned()
            })
        };
        let atomic = match (operation, read(buffer)?, result.map(read).transpose()?) {
            (UCP_ATOMIC_OP_ADD, operand, _) => Atomic::Add(operand),
            (UCP_ATOMIC_OP_AND, operand, _) => Atomic::And(operand),
            (UCP_ATOMIC_OP_OR, operand, _) => Atomic::Or(operand),
            (UCP_ATOMIC_OP_XOR, operand, _) => Atomic::Xor(operand),
            (UCP_ATOMIC_OP_SWAP, operand, Some(_)) => Atomic::Swap(operand),
            (UCP_ATOMIC_OP_CSWAP, expected, Some(new)) => Atomic::CompareSwap { expected, new },
            (UCP_ATOMIC_OP_SWAP | UCP_ATOMIC_OP_CSWAP, ..) => {
                return Err(invalid("a swap needs a reply buffer"));
            }
            _ => return Err(invalid(format_args!("there is no atomic operation {operation}"))),
        };
        if !address.is_multiple_of(width as u64) {
            return Err(invalid(format_args!(
                "an atomic word of {width} bytes at {address:#x} is not aligned"
            )));
        }
        access::atomic(
            worker,
            key,
            (atomic, width),
            place((address, remote_key), width)?,
            result.map(|it| it.cast()),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_fence(worker: *const Worker) -> Status {
    status(|| access::fence(&mut (*worker).enter()))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_ep_flush_nbx(
    endpoint: *const EndpointHandle,
    options: *const ucp_request_param_t,
) -> Opaque {
    let (worker, key) = enter_by(endpoint);
    Options(options).run(worker, Kind::Send, |worker| access::flush(worker, key))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C" fn ucp_worker_flush_nbx(
    worker: *const Worker,
    options: *const ucp_request_param_t,
) -> Opaque {
    Options(options).run((*worker).enter(), Kind::Send, access::flush_all)
}
