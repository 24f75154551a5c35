//! The C interface. Each function trusts its pointers as far as its namesake does.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::thread::JoinHandle;

use libc::{EBUSY, EINVAL, ENOSYS};

use crate::abi::*;
use crate::hosts::Host;
use crate::nic::context::Context;
use crate::nic::events::next_event;
use crate::nic::limits::{self, COMPLETION_VECTORS, MAX_CQE, c_text};
use crate::nic::queue_pair::Parts;
use crate::nic::region::{Region, Registration};
use crate::shared::mapping::Word;
use crate::shared::process::{LOCAL_KEY, Verb};
use crate::{Result, require};

#[derive(Clone)]
#[repr(C)]
struct ListedDevice {
    raw: ibv_device,
    host: Host,
    index: usize,
}

#[repr(C)]
struct OpenDevice {
    raw: ibv_context,
    listed: ListedDevice,
    context: Arc<Context>,
    thread: JoinHandle<()>,
}

#[repr(C)]
struct CompletionQueue {
    raw: ibv_cq,
    ready: Arc<Word>,
}

/// # Safety
/// `raw` came from `ibv_open_device`, and stays open.
unsafe fn context<'a>(raw: *mut ibv_context) -> &'a Context {
    // SAFETY: it is the first field of an `OpenDevice`.
    unsafe { &(*raw.cast::<OpenDevice>()).context }
}

fn set_errno(errno: c_int) -> c_int {
    // SAFETY: the variable is this thread's.
    unsafe { *libc::__errno_location() = errno };
    errno
}

/// Reports as the verbs that return an object do.
fn made<T, Raw>(make: impl FnOnce() -> Result<Box<T>>) -> *mut Raw {
    make().map_err(set_errno).map_or(ptr::null_mut(), |object| Box::into_raw(object).cast())
}

/// Reports as the verbs that return an `errno` do.
fn status(result: Result) -> c_int {
    result.map_or_else(set_errno, |()| 0)
}

/// Reports as the verbs that return -1 do.
fn minus_one(result: Result) -> c_int {
    -status(result).signum()
}

/// Frees an object if it could be destroyed.
///
/// # Safety
/// `object` came from [`made`] with this type.
unsafe fn free<T>(object: *mut T, destroyed: Result) -> c_int {
    // SAFETY: by this function's contract.
    status(destroyed.map(|()| drop(unsafe { Box::from_raw(object) })))
}

/// # Safety
/// `domain` is live.
unsafe fn register(domain: *mut ibv_pd, wanted: Registration) -> *mut ibv_mr {
    // SAFETY: by this function's contract.
    let (pd, context) = unsafe { (*domain, context((*domain).context)) };
    made(|| {
        let region = Region::new(&context.attachment, pd.handle.into(), &wanted)?;
        let (rkey, lkey) = (region.key, region.key ^ LOCAL_KEY);
        let handle = context.lock().regions.insert(region) as u32;
        let (addr, length) = (wanted.start as _, wanted.length);
        Ok(Box::new(ibv_mr { context: pd.context, pd: domain, addr, length, handle, lkey, rkey }))
    })
}

/// Defines each verb, exports it with the prefix `sim_`, and lists it in [`symbol`].
/// The build script finds the names here.
macro_rules! verbs {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {
        $(
            #[unsafe(export_name = concat!("sim_", stringify!($name)))]
            unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller passes live objects of this library, and valid pointers.
                #[allow(unused_unsafe)]
                unsafe { $body }
            }
        )*

        /// The function that `dlsym` would find under this name in the shared library.
        pub fn symbol(name: &str) -> Option<NonNull<c_void>> {
            match name {
                $(stringify!($name) => NonNull::new($name as *mut c_void),)*
                _ => None,
            }
        }
    };
}

verbs! {
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        let Some(host) = Host::of_thread() else {
            set_errno(ENOSYS);
            return ptr::null_mut();
        };
        let describe = |port: crate::hosts::Port| {
            let path = host.sysfs().join("class/infiniband").join(port.name());
            let raw = ibv_device {
                node_type: 1,
                name: c_text(port.name()),
                dev_name: c_text(&format!("uverbs{}", port.device)),
                ibdev_path: c_text(&path.to_string_lossy()),
                ..Default::default()
            };
            Box::into_raw(Box::new(ListedDevice { raw, host: host.clone(), index: port.device }))
        };
        let list: Box<[_]> = host.ports().map(describe).chain([ptr::null_mut()]).collect();
        if !count.is_null() {
            *count = list.len() as c_int - 1;
        }
        Box::into_raw(list).cast()
    }

    fn ibv_free_device_list(list: *mut *mut ListedDevice) {
        let mut count = 0;
        while !(*list.add(count)).is_null() {
            drop(Box::from_raw(*list.add(count)));
            count += 1;
        }
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(list, count + 1)));
    }

    fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
        (&raw const (*device).name).cast()
    }

    fn ibv_open_device(device: *mut ListedDevice) -> *mut ibv_context {
        let open: *mut OpenDevice = made(|| {
            let listed = (*device).clone();
            let (context, thread) = Context::open(&listed.host, listed.index)?;
            let raw = ibv_context {
                ops: ibv_context_ops {
                    poll_cq: Some(poll_cq),
                    req_notify_cq: Some(req_notify_cq),
                    post_send: Some(post_send),
                    post_recv: Some(post_recv),
                    post_srq_recv: Some(post_srq_recv),
                    ..Default::default()
                },
                cmd_fd: -1,
                async_fd: context.lock().completions.async_events.descriptor(),
                num_comp_vectors: COMPLETION_VECTORS,
                ..Default::default()
            };
            Ok(Box::new(OpenDevice { raw, listed, context, thread }))
        });
        if !open.is_null() {
            (*open).raw.device = &raw mut (*open).listed.raw;
        }
        open.cast()
    }

    fn ibv_close_device(raw: *mut ibv_context) -> c_int {
        if !context(raw).lock().is_unused() {
            eprintln!("simulated libibverbs: a device that still has objects cannot be closed");
            return minus_one(Err(EBUSY));
        }
        let open = Box::from_raw(raw.cast::<OpenDevice>());
        open.context.close();
        open.thread.join().expect("the device's thread does not panic");
        0
    }

    fn ibv_query_device(raw: *mut ibv_context, attributes: *mut ibv_device_attr) -> c_int {
        attributes.write(limits::device_attributes(context(raw).attachment.port()));
        0
    }

    fn ibv_query_port(raw: *mut ibv_context, port: u8, out: *mut compat_ibv_port_attr) -> c_int {
        let attributes = limits::port_attributes(context(raw).attachment.port());
        status(require(port == 1, EINVAL).map(|()| out.write(attributes)))
    }

    fn ibv_alloc_pd(raw: *mut ibv_context) -> *mut ibv_pd {
        let domain = context(raw).lock().create_domain();
        made(|| Ok(Box::new(ibv_pd { context: raw, handle: domain? as u32 })))
    }

    fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
        free(pd, context((*pd).context).lock().destroy_domain((*pd).handle.into()))
    }

    fn ibv_reg_mr(pd: *mut ibv_pd, start: usize, length: usize, access: c_uint) -> *mut ibv_mr {
        let (verb, iova) = (Verb::RegMr, start as u64);
        register(pd, Registration { verb, dmabuf: None, start, length, iova, access })
    }

    fn ibv_reg_mr_iova2(
        pd: *mut ibv_pd,
        start: usize,
        length: usize,
        iova: u64,
        access: c_uint,
    ) -> *mut ibv_mr {
        let verb = Verb::RegMrIova2;
        register(pd, Registration { verb, dmabuf: None, start, length, iova, access })
    }

    fn ibv_reg_dmabuf_mr(
        pd: *mut ibv_pd,
        offset: u64,
        length: usize,
        iova: u64,
        dmabuf: c_int,
        access: c_uint,
    ) -> *mut ibv_mr {
        let (verb, start) = (Verb::RegDmabufMr, offset as usize);
        register(pd, Registration { verb, dmabuf: Some(dmabuf), start, length, iova, access })
    }

    fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
        context((*mr).context).lock().regions.remove((*mr).handle as usize);
        free(mr, Ok(()))
    }

    fn ibv_create_comp_channel(raw: *mut ibv_context) -> *mut ibv_comp_channel {
        made(|| {
            context(raw).attachment.admit(Verb::CreateCompChannel)?;
            let fd = context(raw).lock().completions.create_channel()?;
            Ok(Box::new(ibv_comp_channel { context: raw, fd, refcnt: 0 }))
        })
    }

    fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
        free(channel, context((*channel).context).lock().completions.destroy_channel((*channel).fd))
    }

    fn ibv_create_cq(
        raw: *mut ibv_context,
        cqe: c_int,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        vector: c_int,
    ) -> *mut ibv_cq {
        made(|| {
            context(raw).attachment.admit(Verb::CreateCq)?;
            require((1..=MAX_CQE as c_int).contains(&cqe), EINVAL)?;
            require((0..COMPLETION_VECTORS).contains(&vector), EINVAL)?;
            require(channel.as_ref().is_none_or(|channel| channel.context == raw), EINVAL)?;
            let mut cq = Box::new(CompletionQueue {
                raw: ibv_cq { context: raw, channel, cq_context, cqe, ..Default::default() },
                ready: Arc::default(),
            });
            let (object, ready) = (&raw const *cq as usize, Arc::clone(&cq.ready));
            let channel = channel.as_ref().map(|channel| channel.fd);
            let completions = &mut context(raw).lock().completions;
            cq.raw.handle = completions.create(object, cqe as usize, channel, ready);
            Ok(cq)
        })
    }

    fn ibv_destroy_cq(cq: *mut CompletionQueue) -> c_int {
        free(cq, context((*cq).raw.context).lock().destroy_cq((*cq).raw.handle as usize))
    }

    fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel,
        cq: *mut *mut ibv_cq,
        cq_context: *mut *mut c_void,
    ) -> c_int {
        let (context, fd) = (context((*channel).context), (*channel).fd);
        let pop = || context.lock_caught_up().completions.next_completion_event(fd);
        minus_one(next_event(fd, pop).map(|object| {
            *cq = object as *mut ibv_cq;
            *cq_context = (**cq).cq_context;
        }))
    }

    fn ibv_ack_cq_events(cq: *mut ibv_cq, events: c_uint) {
        context((*cq).context).lock().completions.acknowledge(cq as usize, events);
    }

    fn ibv_create_srq(pd: *mut ibv_pd, wanted: *mut ibv_srq_init_attr) -> *mut ibv_srq {
        let ibv_srq_init_attr { srq_context, max_wr, max_sge, .. } = *wanted;
        let raw = (*pd).context;
        made(|| {
            let handle = context(raw).lock().create_srq((*pd).handle.into(), max_wr, max_sge)? as u32;
            Ok(Box::new(ibv_srq { context: raw, srq_context, pd, handle, ..Default::default() }))
        })
    }

    fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
        free(srq, context((*srq).context).lock().destroy_srq((*srq).handle as usize))
    }

    fn ibv_create_qp(pd: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *wanted;
        let raw = (*pd).context;
        let handle_of = |cq: *mut ibv_cq| {
            cq.as_ref().filter(|cq| cq.context == raw).map(|cq| cq.handle as usize).ok_or(EINVAL)
        };
        made(|| {
            require(srq.as_ref().is_none_or(|srq| srq.context == raw), EINVAL)?;
            let queues = ibv_qp { send_cq, recv_cq, srq, ..Default::default() };
            let mut qp = Box::new(ibv_qp { context: raw, qp_context, pd, qp_type, ..queues });
            let parts = Parts {
                object: &raw const *qp as usize,
                domain: (*pd).handle.into(),
                send_cq: handle_of(send_cq)?,
                receive_cq: handle_of(recv_cq)?,
                receive_queue: srq.as_ref().map_or(0, |srq| srq.handle as usize),
                has_srq: !srq.is_null(),
            };
            let (handle, number) = context(raw).lock().create_queue_pair(parts, &*wanted)?;
            (qp.handle, qp.qp_num) = (handle as u32, number);
            Ok(qp)
        })
    }

    fn ibv_modify_qp(qp: *mut ibv_qp, wanted: *mut ibv_qp_attr, mask: c_uint) -> c_int {
        let mut device = context((*qp).context).lock();
        let state = device.modify_queue_pair((*qp).handle as usize, &*wanted, mask);
        status(state.map(|state| (*qp).state = state))
    }

    fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
        context((*qp).context).lock_once_acknowledged(qp as usize).destroy_queue_pair((*qp).handle as usize);
        free(qp, Ok(()))
    }

    fn ibv_get_async_event(raw: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
        let pop = || context(raw).lock_caught_up().completions.next_async_event();
        minus_one(next_event((*raw).async_fd, pop).map(|next| event.write(next)))
    }

    fn ibv_ack_async_event(event: *mut ibv_async_event) {
        let raw = match (*event).event_type {
            IBV_EVENT_CQ_ERR => (*((*event).element as *mut ibv_cq)).context,
            IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR | IBV_EVENT_QP_LAST_WQE_REACHED => {
                (*((*event).element as *mut ibv_qp)).context
            }
            _ => return,
        };
        context(raw).lock().completions.acknowledge((*event).element, 1);
    }

    fn ibv_wc_status_str(status: c_uint) -> *const c_char {
        describe(status).as_ptr()
    }
}

/// The library's own words, which users search for.
fn describe(status: u32) -> &'static CStr {
    match status {
        IBV_WC_SUCCESS => c"success",
        IBV_WC_LOC_LEN_ERR => c"local length error",
        IBV_WC_LOC_PROT_ERR => c"local protection error",
        IBV_WC_WR_FLUSH_ERR => c"Work Request Flushed Error",
        IBV_WC_REM_INV_REQ_ERR => c"remote invalid request error",
        IBV_WC_REM_ACCESS_ERR => c"remote access error",
        IBV_WC_REM_OP_ERR => c"remote operation error",
        IBV_WC_RETRY_EXC_ERR => c"transport retry counter exceeded",
        IBV_WC_RNR_RETRY_EXC_ERR => c"RNR retry counter exceeded",
        _ => c"unknown",
    }
}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, entries: *mut ibv_wc) -> c_int {
    // SAFETY: the caller passes a live queue.
    let (cq, context) = unsafe { (&*cq.cast::<CompletionQueue>(), context((*cq).context)) };
    // In this order, since catching up sets `ready` before it stops being behind.
    let mut device = match context.is_behind() {
        true => context.lock_caught_up(),
        false if cq.ready.is_set() => context.lock(),
        false => return 0,
    };
    for count in 0..room {
        match device.poll(cq.raw.handle as usize) {
            // SAFETY: the caller has room for this entry.
            Ok(Some(entry)) => unsafe { entries.add(count as usize).write(entry) },
            Ok(None) => return count,
            Err(errno) => return -errno,
        }
    }
    room
}

unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the caller passes a live queue.
    let (handle, context) = unsafe { ((*cq).handle as usize, context((*cq).context)) };
    // What came before raises no event.
    context.lock_caught_up().completions.arm(handle, solicited_only != 0);
    // A requester that was at work meanwhile may not have seen the queue armed.
    if context.is_behind() {
        drop(context.lock_caught_up());
    }
    0
}

/// A work request in a chain.
trait Chained {
    fn links(&self) -> (*mut Self, *mut ibv_sge, c_int);
}

impl Chained for ibv_send_wr {
    fn links(&self) -> (*mut Self, *mut ibv_sge, c_int) {
        (self.next, self.sg_list, self.num_sge)
    }
}

impl Chained for ibv_recv_wr {
    fn links(&self) -> (*mut Self, *mut ibv_sge, c_int) {
        (self.next, self.sg_list, self.num_sge)
    }
}

/// Posts requests until one is refused, which it stores in `refused`.
///
/// # Safety
/// The chain, its lists and `refused` are valid.
unsafe fn post_chain<T: Chained>(
    mut request: *mut T,
    refused: *mut *mut T,
    mut post: impl FnMut(&T, &[ibv_sge]) -> Result,
) -> c_int {
    // SAFETY: by this function's contract.
    unsafe {
        while let Some(current) = request.as_ref() {
            let (next, list, count) = current.links();
            let posted = match count {
                ..0 => Err(EINVAL),
                0 => post(current, &[]),
                _ => post(current, slice::from_raw_parts(list, count as usize)),
            };
            if let Err(errno) = posted {
                *refused = request;
                return errno;
            }
            request = next;
        }
    }
    0
}

unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair and a valid chain.
    unsafe {
        let (context, handle) = (context((*qp).context), (*qp).handle as usize);
        let mut device = context.lock();
        context.attachment.process.counters.posts.add(1);
        post_chain(first, refused, |request, list| device.post_send(handle, request, list))
    }
}

unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue pair and a valid chain.
    unsafe {
        let (mut device, handle) = (context((*qp).context).lock(), (*qp).handle as usize);
        post_chain(first, refused, |request, list| device.post_receive(handle, request.wr_id, list))
    }
}

unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the caller passes a live queue and a valid chain.
    unsafe {
        let (mut device, handle) = (context((*srq).context).lock(), (*srq).handle as usize);
        post_chain(first, refused, |request, list| {
            device.post_shared_receive(handle, request.wr_id, list)
        })
    }
}
