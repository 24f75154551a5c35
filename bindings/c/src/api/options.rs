//! `ucp_request_param_t`: what a call says of its buffer, and how it wants to hear of its end.

use ucs::span::Span;

use super::{array, as_pointer, status_pointer};
use crate::abi::*;
use crate::context::Context;
use crate::data::{Data, Generic, Hints};
use crate::memory::MemoryHandle;
use crate::request::{Header, Kind, NO_CALLBACK, Outcome, Owner, Pending, Request};
use crate::status::{Result, Status, invalid};
use crate::worker::operations::Posted;
use crate::worker::{Entered, Role};

#[derive(Clone, Copy)]
pub struct Options(pub *const ucp_request_param_t);

/// A field of the options, if their mask has its bit.
macro_rules! option {
    ($options:ident.$field:ident, $bit:expr) => {
        if $options.has($bit) { Some((*$options.0).$field) } else { None }
    };
}
pub(super) use option;

pub const BYTES: u64 = 1 << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG;

/// The generic datatype that a `ucp_datatype_t` of that class points to.
pub fn generic_of(datatype: u64) -> *mut Generic {
    (datatype & !UCP_DATATYPE_CLASS_MASK) as *mut Generic
}

impl Options {
    #[inline(always)]
    pub unsafe fn has(self, bit: u32) -> bool {
        (*self.0).op_attr_mask & bit != 0
    }

    #[inline(always)]
    pub unsafe fn flags(self) -> u32 {
        option!(self.flags, UCP_OP_ATTR_FIELD_FLAGS).unwrap_or(0)
    }

    #[inline(always)]
    pub unsafe fn datatype(self) -> u64 {
        option!(self.datatype, UCP_OP_ATTR_FIELD_DATATYPE).unwrap_or(BYTES)
    }

    /// The size of an element, if the datatype is contiguous.
    #[inline(always)]
    pub unsafe fn element(self) -> Option<usize> {
        let datatype = self.datatype();
        (datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_CONTIG)
            .then_some((datatype >> UCP_DATATYPE_SHIFT) as usize)
    }

    #[inline(always)]
    pub unsafe fn hints<'a>(self) -> Hints<'a> {
        Hints {
            is_host: option!(self.memory_type, UCP_OP_ATTR_FIELD_MEMORY_TYPE)
                == Some(UCS_MEMORY_TYPE_HOST),
            handle: option!(self.memh, UCP_OP_ATTR_FIELD_MEMH)
                .and_then(|it| it.cast::<MemoryHandle>().as_ref()),
        }
    }

    /// The bytes of a buffer, if the datatype is contiguous. Too many are refused further on.
    #[inline(always)]
    pub unsafe fn span(self, buffer: Opaque, count: usize) -> Option<Span> {
        Some(Span {
            address: buffer as usize,
            length: self.element()?.saturating_mul(count).min(isize::MAX as usize),
        })
    }

    #[inline(always)]
    pub unsafe fn source(self, context: &Context, buffer: Opaque, count: usize) -> Result<Data> {
        match self.span(buffer, count) {
            Some(span) => Data::contiguous(context, span, self.hints()),
            None => self.scattered(context, buffer, count, true),
        }
    }

    #[inline(always)]
    pub unsafe fn sink(self, context: &Context, buffer: Opaque, count: usize) -> Result<Data> {
        match self.span(buffer, count) {
            Some(span) => Data::contiguous(context, span, self.hints()),
            None => self.scattered(context, buffer, count, false),
        }
    }

    #[inline(never)]
    unsafe fn scattered(
        self,
        context: &Context,
        buffer: Opaque,
        count: usize,
        is_source: bool,
    ) -> Result<Data> {
        match self.datatype() & UCP_DATATYPE_CLASS_MASK {
            UCP_DATATYPE_IOV => {
                let span =
                    |it: &ucp_dt_iov_t| Span { address: it.buffer as usize, length: it.length };
                Data::gathered(context, array(buffer.cast(), count).iter().map(span), self.hints())
            }
            UCP_DATATYPE_GENERIC if is_source => {
                (*generic_of(self.datatype())).start_pack(buffer, count).pack()
            }
            UCP_DATATYPE_GENERIC => (*generic_of(self.datatype())).sink(buffer, count),
            class => Err(invalid(format_args!("this call takes no datatype of class {class}"))),
        }
    }

    /// Refuses a call that may only complete at once, for an operation that cannot promise that.
    #[inline(always)]
    pub unsafe fn allow_waiting(self) -> Result<()> {
        if self.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) { Err(Status::NO_RESOURCE) } else { Ok(()) }
    }

    /// Runs a call that posts an operation, and gives the caller a request or a status for it.
    #[inline(always)]
    pub unsafe fn run<'a>(
        self,
        mut worker: Entered<'a>,
        kind: Kind,
        post: impl FnOnce(&mut Entered<'a>) -> Result<Posted>,
    ) -> Opaque {
        status_pointer(|| {
            Ok(match post(&mut worker) {
                Ok(Posted::Running(operation)) => self.attach(&mut worker, kind, operation),
                Ok(Posted::Done(outcome)) => self.respond(&mut worker, kind, outcome),
                Err(status) => self.refuse(&mut worker, kind, status),
            })
        })
    }

    /// The buffer, if it is one run of host memory that needs no more said of it.
    #[inline(always)]
    pub unsafe fn plain_span(
        self,
        context: &Context,
        buffer: Opaque,
        count: usize,
    ) -> Option<Span> {
        let span = self.span(buffer, count).filter(|_| !self.has(UCP_OP_ATTR_FIELD_MEMH))?;
        (span.length == 0 || self.hints().is_host || context.detection.is_plain_host(span.address))
            .then_some(span)
    }

    /// The caller's own request, or one from the pool.
    #[inline(always)]
    pub unsafe fn request(self, worker: &mut Entered<'_>) -> Request {
        match option!(self.request, UCP_OP_ATTR_FIELD_REQUEST) {
            Some(pointer) => Request::from_pointer(pointer),
            None => worker.requests.take(),
        }
    }

    #[inline(always)]
    pub unsafe fn header(self, worker: &Entered<'_>, kind: Kind, pending: Pending) -> Header {
        let owner =
            if self.has(UCP_OP_ATTR_FIELD_REQUEST) { Owner::External } else { Owner::Application };
        let callback = option!(self.cb, UCP_OP_ATTR_FIELD_CALLBACK).unwrap_or(NO_CALLBACK);
        let user_data = option!(self.user_data, UCP_OP_ATTR_FIELD_USER_DATA).unwrap_or_default();
        Header::new(worker.worker.handle(), (kind, pending), owner, (callback, user_data))
    }

    #[inline(always)]
    unsafe fn begin(
        self,
        worker: &mut Entered<'_>,
        kind: Kind,
        pending: Pending,
        memory_type: Enum,
    ) -> Request {
        let (request, mut header) = (self.request(worker), self.header(worker, kind, pending));
        header.memory_type = memory_type as u8;
        request.begin(header);
        request
    }

    #[inline(always)]
    unsafe fn attach(self, worker: &mut Entered<'_>, kind: Kind, key: usize) -> Opaque {
        let request = self.begin(
            worker,
            kind,
            Pending::Operation(key),
            Data::memory_type(&worker.operations[key].backing),
        );
        let operation = &mut worker.operations[key];
        match operation.role.as_deref_mut() {
            Some(Role::List { requests, .. }) => requests.push(request),
            _ => operation.request = Some(request),
        }
        request.pointer()
    }

    /// For an operation that has ended within its call.
    #[inline(always)]
    unsafe fn respond(self, worker: &mut Entered<'_>, kind: Kind, outcome: Outcome) -> Opaque {
        let needs_request = self.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        // Open MPI looks only at the request that it has supplied for a receive.
        if needs_request || self.has(UCP_OP_ATTR_FIELD_REQUEST) {
            let request = self.begin(worker, kind, Pending::Nothing, UCS_MEMORY_TYPE_HOST);
            worker.call_out(|| request.complete(outcome, needs_request));
            if needs_request {
                return request.pointer();
            }
        }
        match (
            kind,
            option!(self.recv_info, UCP_OP_ATTR_FIELD_RECV_INFO).filter(|it| !it.is_null()),
        ) {
            (Kind::TagReceive, Some(info)) => {
                info.cast::<ucp_tag_recv_info_t>().write(outcome.info())
            }
            (Kind::OtherReceive, Some(length)) => length.cast::<usize>().write(outcome.length),
            _ => {}
        }
        as_pointer(outcome.status)
    }

    /// For one that could not start.
    #[cold]
    unsafe fn refuse(self, worker: &mut Entered<'_>, kind: Kind, status: Status) -> Opaque {
        if self.has(UCP_OP_ATTR_FIELD_REQUEST) {
            self.begin(worker, kind, Pending::Nothing, UCS_MEMORY_TYPE_HOST)
                .complete(Outcome::of(status), false);
        }
        as_pointer(status)
    }
}

/// Options with nothing set, for the older calls to fill in.
pub const NO_OPTIONS: ucp_request_param_t = ucp_request_param_t {
    op_attr_mask: 0,
    flags: 0,
    request: std::ptr::null_mut(),
    cb: NO_CALLBACK,
    datatype: BYTES,
    user_data: std::ptr::null_mut(),
    reply_buffer: std::ptr::null_mut(),
    memory_type: UCS_MEMORY_TYPE_HOST,
    recv_info: std::ptr::null_mut(),
    memh: std::ptr::null_mut(),
    remote_datatype: BYTES,
    remote: std::ptr::null(),
    remote_count: 0,
};
