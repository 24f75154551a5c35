//! The workloads' library, on UCP's C API. It gets what suits it best: a worker for one thread, no
//! callbacks, and the registration of each buffer that it has allocated.
//!
//! Its context, worker and endpoint last until the process ends.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::slice;

use anyhow::{Context, Result};

use super::library::Library;
use super::ucp::{
    API_VERSION, ContextParameters, Handle, HandlerParameters, IN_PROGRESS, MapParameters, Padded,
    RequestParameters, Status, Ucp, WithAddress, flag,
};

const ACTIVE_ID: u32 = 1;
const PLAIN: RequestParameters = RequestParameters::new(0, 0, null_mut());

pub struct Ucx {
    ucp: &'static Ucp,
    context: Handle,
    worker: Handle,
    peer: Handle,
    on_heap: bool,
    inbox: &'static Inbox,
}

/// The latest active message, and whether it is unread.
#[derive(Default)]
struct Inbox {
    bytes: RefCell<Vec<u8>>,
    is_full: Cell<bool>,
}

pub struct Memory {
    start: *mut u8,
    length: usize,
    /// They name its registration, if it has one.
    parameters: RequestParameters,
    owner: (&'static Ucp, Handle),
    _heap: Vec<u8>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let ((ucp, context), registration) = (self.owner, self.parameters.registration);
        if !registration.is_null() {
            // SAFETY: the registration is this buffer's own, and no request holds the buffer.
            unsafe { (ucp.ucp_mem_unmap)(context, registration) };
        }
    }
}

/// A request, which is null if it was done at once, and its buffer.
pub struct Request(Handle, Box<Memory>);

unsafe extern "C" fn on_active(
    inbox: Handle,
    _header: *const c_void,
    _header_length: usize,
    data: *mut u8,
    length: usize,
    _parameters: *const c_void,
) -> Status {
    // SAFETY: the argument is an inbox that lives for ever, and an eager message's data is at hand.
    let (inbox, data) = unsafe { (&*inbox.cast::<Inbox>(), slice::from_raw_parts(data, length)) };
    data.clone_into(&mut inbox.bytes.borrow_mut());
    inbox.is_full.set(true);
    0
}

impl Ucx {
    pub fn new(ucp: &'static Ucp, on_heap: bool) -> Result<Self> {
        let (mut context, mut worker) = (null_mut(), null_mut());
        let inbox: &Inbox = Box::leak(Box::default());
        let features = ContextParameters { mask: flag::FEATURES, features: flag::TAG_RMA_AND_AM };
        let handler = HandlerParameters {
            mask: flag::ID_HANDLER_AND_ARGUMENT,
            id: ACTIVE_ID,
            flags: 0,
            handler: on_active,
            argument: std::ptr::from_ref(inbox).cast_mut().cast(),
        };
        let (major, minor) = API_VERSION;
        // SAFETY: each call gets what the one before it has made.
        unsafe {
            let features = Padded::new(features);
            ucp.check((ucp.ucp_init_version)(major, minor, &features, null(), &mut context))?;
            ucp.check((ucp.ucp_worker_create)(context, &Padded::new(0), &mut worker))?;
            ucp.check((ucp.ucp_worker_set_am_recv_handler)(worker, &Padded::new(handler)))?;
        }
        Ok(Self { ucp, context, worker, peer: null_mut(), on_heap, inbox })
    }

    /// Registers the `length` bytes at `address`, or allocates them if that is null.
    fn map(&self, address: *mut u8, length: usize) -> Result<(*mut u8, RequestParameters)> {
        let flags = if address.is_null() { flag::ALLOCATE } else { 0 };
        let wanted = MapParameters { mask: flag::ADDRESS_LENGTH_AND_FLAGS, address, length, flags };
        let mut registration = null_mut();
        let mut found = Padded::new(WithAddress { mask: flag::ADDRESS, address: null() });
        // SAFETY: the memory is a buffer's, or new.
        unsafe {
            let wanted = Padded::new(wanted);
            self.ucp.check((self.ucp.ucp_mem_map)(self.context, &wanted, &mut registration))?;
            self.ucp.check((self.ucp.ucp_mem_query)(registration, &mut found))?;
        }
        let parameters = RequestParameters::new(flag::HAS_REGISTRATION, 0, registration);
        Ok((found.0.address.cast_mut(), parameters))
    }

    #[inline(always)]
    fn status(&self, request: Handle) -> Status {
        // SAFETY: the request has not been freed.
        if request.is_null() { 0 } else { unsafe { (self.ucp.ucp_request_check_status)(request) } }
    }

    #[inline(always)]
    fn wait(&self, request: Handle) -> Result<()> {
        if request.is_null() {
            return Ok(());
        }
        let mut status = self.status(request);
        while status == IN_PROGRESS {
            self.progress();
            status = self.status(request);
        }
        // SAFETY: it has ended, and is not used again.
        unsafe { (self.ucp.ucp_request_free)(request) };
        self.ucp.check(status)
    }
}

// In each `unsafe` block below, the handles are alive, and a request keeps its buffer until it ends.
#[expect(clippy::undocumented_unsafe_blocks, reason = "one reason holds for all")]
impl Library for Ucx {
    type Buffer = Box<Memory>;
    type Send = Request;
    type Receive = Request;
    type Region = Box<Memory>;
    /// The peer's address, and the unpacked key.
    type Key = (u64, Handle);

    fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut length) = (null(), 0);
        unsafe {
            self.ucp.check((self.ucp.ucp_worker_get_address)(
                self.worker,
                &mut address,
                &mut length,
            ))?;
            Ok(slice::from_raw_parts(address, length).to_vec())
        }
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let wanted = Padded::new(WithAddress { mask: flag::ADDRESS, address: address.as_ptr() });
        self.ucp.check(unsafe { (self.ucp.ucp_ep_create)(self.worker, &wanted, &mut self.peer) })
    }

    #[inline(always)]
    fn progress(&self) {
        unsafe { (self.ucp.ucp_worker_progress)(self.worker) };
    }

    fn allocate(&self, length: usize) -> Result<Box<Memory>> {
        let mut heap = vec![0; if self.on_heap { length } else { 0 }];
        let (start, parameters) =
            if self.on_heap { (heap.as_mut_ptr(), PLAIN) } else { self.map(null_mut(), length)? };
        let owner = (self.ucp, self.context);
        Ok(Box::new(Memory { start, length, parameters, owner, _heap: heap }))
    }

    fn bytes(buffer: &mut Box<Memory>) -> &mut [u8] {
        unsafe { slice::from_raw_parts_mut(buffer.start, buffer.length) }
    }

    #[inline(always)]
    fn start_send(&self, tag: u64, buffer: Box<Memory>) -> Result<Request> {
        let Memory { start, length, ref parameters, .. } = *buffer;
        let sent =
            unsafe { (self.ucp.ucp_tag_send_nbx)(self.peer, start, length, tag, parameters) };
        Ok(Request(self.ucp.started(sent)?, buffer))
    }

    fn test_send(&self, send: &mut Request) -> bool {
        self.progress();
        self.status(send.0) != IN_PROGRESS
    }

    #[inline(always)]
    fn finish_send(&self, Request(request, buffer): Request) -> Result<Box<Memory>> {
        self.wait(request).map(|()| buffer)
    }

    #[inline(always)]
    fn start_receive(&self, tag: u64, buffer: Box<Memory>) -> Result<Request> {
        let Memory { start, length, ref parameters, .. } = *buffer;
        let posted =
            unsafe { (self.ucp.ucp_tag_recv_nbx)(self.worker, start, length, tag, !0, parameters) };
        Ok(Request(self.ucp.started(posted)?, buffer))
    }

    fn test_receive(&self, receive: &mut Request) -> bool {
        self.test_send(receive)
    }

    #[inline(always)]
    fn finish_receive(&self, receive: Request) -> Result<Box<Memory>> {
        self.finish_send(receive)
    }

    fn send_active(&self, bytes: &[u8]) -> Result<()> {
        const EAGER: RequestParameters =
            RequestParameters::new(flag::HAS_FLAGS, flag::EAGER, null_mut());
        let (start, length) = (bytes.as_ptr(), bytes.len());
        let sent = unsafe {
            (self.ucp.ucp_am_send_nbx)(self.peer, ACTIVE_ID, null(), 0, start, length, &EAGER)
        };
        self.wait(self.ucp.started(sent)?)
    }

    fn receive_active(&self, bytes: &mut [u8]) -> Result<()> {
        while !self.inbox.is_full.replace(false) {
            self.progress();
        }
        bytes.copy_from_slice(&self.inbox.bytes.borrow());
        Ok(())
    }

    fn expose(&self, mut buffer: Box<Memory>) -> Result<(Box<Memory>, *mut u8, Vec<u8>)> {
        if self.on_heap {
            buffer.parameters = self.map(buffer.start, buffer.length)?.1;
        }
        let (start, registration) = (buffer.start, buffer.parameters.registration);
        let (mut key, mut length) = (null(), 0);
        let key = unsafe {
            self.ucp.check((self.ucp.ucp_rkey_pack)(
                self.context,
                registration,
                &mut key,
                &mut length,
            ))?;
            slice::from_raw_parts(key, length)
        };
        Ok((buffer, start, [&(start as u64).to_le_bytes(), key].concat()))
    }

    fn unpack(&self, key: &[u8]) -> Result<(u64, Handle)> {
        let (address, packed) = key.split_first_chunk().context("the key is cut short")?;
        let mut key = null_mut();
        self.ucp.check(unsafe {
            (self.ucp.ucp_ep_rkey_unpack)(self.peer, packed.as_ptr(), &mut key)
        })?;
        Ok((u64::from_le_bytes(*address), key))
    }

    fn start_put(
        &self,
        buffer: Box<Memory>,
        &(base, key): &Self::Key,
        offset: usize,
    ) -> Result<Request> {
        let (Memory { start, length, parameters, .. }, at) = (&*buffer, base + offset as u64);
        let put =
            unsafe { (self.ucp.ucp_put_nbx)(self.peer, *start, *length, at, key, parameters) };
        Ok(Request(self.ucp.started(put)?, buffer))
    }

    fn start_get(
        &self,
        buffer: Box<Memory>,
        &(base, key): &Self::Key,
        offset: usize,
    ) -> Result<Request> {
        let (Memory { start, length, parameters, .. }, at) = (&*buffer, base + offset as u64);
        let get =
            unsafe { (self.ucp.ucp_get_nbx)(self.peer, *start, *length, at, key, parameters) };
        Ok(Request(self.ucp.started(get)?, buffer))
    }

    fn flush(&self) -> Result<()> {
        self.wait(self.ucp.started(unsafe { (self.ucp.ucp_ep_flush_nbx)(self.peer, &PLAIN) })?)
    }
}
