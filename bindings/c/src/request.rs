//! Requests as C sees them: a pointer to the application's own part, with ours just before it.

use std::alloc;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicI8;
use std::sync::atomic::Ordering::{Acquire, Release};

use ucp::raw::RequestId;

use crate::abi::*;
use crate::status::{Result, Status};

/// The application's part of each request, as it asked for in `ucp_init`.
#[derive(Clone, Copy)]
pub struct UserPart {
    pub size: usize,
    pub init: Option<RequestHook>,
    pub cleanup: Option<RequestHook>,
}

/// What kind of call made a request, which decides the arguments of its callback.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Send,
    TagReceive,
    /// From a stream, or of an active message's data.
    OtherReceive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The application supplied the memory, and never frees it through us.
    External,
    Application,
    /// The application has let go, so it returns to the pool when it completes.
    Library,
}

#[derive(Clone, Copy)]
pub enum Pending {
    Nothing,
    /// The operation with this key.
    Operation(usize),
    /// A receive into plain host memory, which needs no more than its request in the core.
    Receive(RequestId),
}

/// How an operation ended.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub status: Status,
    /// A message's tag, or the value that an atomic fetched.
    pub word: u64,
    pub length: usize,
}

impl Outcome {
    pub const OK: Self = Self::of(Status::OK);

    pub const fn of(status: Status) -> Self {
        Self { status, word: 0, length: 0 }
    }

    pub fn info(self) -> ucp_tag_recv_info_t {
        ucp_tag_recv_info_t { sender_tag: self.word, length: self.length }
    }
}

/// Our part. Any thread may read the status, and the info once that has ended. The rest belongs to
/// whoever has entered the worker.
#[repr(C)]
pub struct Header {
    status: AtomicI8,
    pub kind: Kind,
    pub owner: Cell<Owner>,
    pub memory_type: u8,
    /// What stands behind it while it is in progress.
    pub pending: Pending,
    pub callback: Cell<Callback>,
    pub user_data: Opaque,
    pub worker: Opaque,
    info: Cell<ucp_tag_recv_info_t>,
}

// The application's part is as aligned as `malloc` or `alloca` would make it.
const ALIGNMENT: usize = 16;
const _: () = assert!(size_of::<Header>().is_multiple_of(ALIGNMENT));

pub const NO_CALLBACK: Callback = Callback { send: None };

impl Header {
    #[inline(always)]
    pub fn new(
        worker: Opaque,
        (kind, pending): (Kind, Pending),
        owner: Owner,
        (callback, user_data): (Callback, Opaque),
    ) -> Self {
        Self {
            status: AtomicI8::new(Status::IN_PROGRESS.0),
            kind,
            owner: Cell::new(owner),
            memory_type: UCS_MEMORY_TYPE_HOST as u8,
            pending,
            callback: Cell::new(callback),
            user_data,
            worker,
            info: Cell::new(Outcome::OK.info()),
        }
    }

    #[inline(always)]
    pub fn status(&self) -> Status {
        Status(self.status.load(Acquire))
    }

    #[inline(always)]
    pub fn info(&self) -> ucp_tag_recv_info_t {
        self.info.get()
    }
}

/// A request that is valid: one of a live pool, or the application's until it completes.
#[derive(Clone, Copy)]
pub struct Request(NonNull<Header>);

impl Request {
    /// # Safety
    /// `pointer` has room for a header before it, which is written before it is read.
    #[inline(always)]
    pub unsafe fn from_pointer(pointer: Opaque) -> Self {
        // SAFETY: by that contract.
        Self(unsafe { NonNull::new_unchecked(pointer.cast::<Header>().sub(1)) })
    }

    #[inline(always)]
    pub fn pointer(self) -> Opaque {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        // SAFETY: the request is valid.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn begin(self, header: Header) {
        // SAFETY: the request is valid, and is not in use.
        unsafe { self.0.write(header) };
    }

    /// Sets the outcome, and runs the callback if `calls_back`. The request may be gone after that.
    #[inline(always)]
    pub fn complete(self, outcome: Outcome, calls_back: bool) {
        let Header { kind, user_data, ref callback, ref info, ref status, .. } = *self.header();
        let callback = if calls_back { callback.get() } else { NO_CALLBACK };
        info.set(outcome.info());
        status.store(outcome.status.0, Release);
        let (request, status) = (self.pointer(), outcome.status);
        // SAFETY: the application gave a callback of the type that goes with the call.
        unsafe {
            match kind {
                Kind::Send => callback.send.map(|it| it(request, status, user_data)),
                Kind::TagReceive => {
                    callback.recv.map(|it| it(request, status, &outcome.info(), user_data))
                }
                Kind::OtherReceive => {
                    callback.recv_length.map(|it| it(request, status, outcome.length, user_data))
                }
            };
        }
    }
}

/// A worker's requests. As in UCX, the application's part is set up once, and not for each use.
pub struct Pool {
    user_part: UserPart,
    layout: alloc::Layout,
    all: Vec<Request>,
    free: Vec<Request>,
}

impl Pool {
    pub fn new(user_part: UserPart) -> Result<Self> {
        let size = user_part.size.saturating_add(size_of::<Header>());
        let layout =
            alloc::Layout::from_size_align(size, ALIGNMENT).map_err(|_| Status::NO_MEMORY)?;
        Ok(Self { user_part, layout, all: Vec::new(), free: Vec::new() })
    }

    #[inline(always)]
    pub fn take(&mut self) -> Request {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    #[inline(always)]
    pub fn give_back(&mut self, request: Request) {
        self.free.push(request);
    }

    #[cold]
    fn grow(&mut self) -> Request {
        // SAFETY: the size is not 0.
        let memory = NonNull::new(unsafe { alloc::alloc_zeroed(self.layout) });
        let request =
            Request(memory.unwrap_or_else(|| alloc::handle_alloc_error(self.layout)).cast());
        self.all.push(request);
        // SAFETY: the hook takes the application's part, which has the size that it asked for.
        self.user_part.init.inspect(|init| unsafe { init(request.pointer()) });
        request
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for request in self.all.drain(..) {
            // SAFETY: as in `grow`, which allocated it.
            unsafe {
                self.user_part.cleanup.inspect(|cleanup| cleanup(request.pointer()));
                alloc::dealloc(request.0.as_ptr().cast(), self.layout);
            }
        }
    }
}
