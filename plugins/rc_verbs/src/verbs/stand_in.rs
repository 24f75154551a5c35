//! A stand-in for libibverbs, for what Soft-RoCE cannot show. It has the devices `nic0` and `nic1`,
//! records the calls that open them and register memory, and refuses those it is told to. Its
//! `fabric` carries puts, gets and atomics.

mod fabric;

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{self, NonNull};

use ibverbs_sys::*;

pub use self::fabric::connected_queue_pairs;
use super::Api;

const NAMES: [&CStr; 2] = [c"nic0", c"nic1"];

/// One call that registers memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub verb: &'static str,
    pub device: usize,
    /// The address that peers use, and the length.
    pub span: (u64, usize),
    /// The descriptor and offset of a dma-buf.
    pub dmabuf: Option<(c_int, u64)>,
    pub flags: u32,
}

#[derive(Default)]
pub struct State {
    pub calls: Vec<Call>,
    /// Verbs that fail, each with its error number, on one device or on all.
    pub refusals: Vec<(&'static str, Option<usize>, c_int)>,
    /// The devices, domains and regions that this thread has made, less those that it has released.
    pub live: isize,
}

thread_local! {
    pub static STATE: RefCell<State> = RefCell::default();
}

/// The stand-in, as a release that lacks the functions `absent`.
pub fn api(absent: &[&str]) -> Api {
    let find = |name: &str| {
        let function = match name {
            _ if absent.contains(&name) => ptr::null(),
            "ibv_get_device_list" => get_device_list as *const c_void,
            "ibv_free_device_list" => free_device_list as _,
            "ibv_get_device_name" => get_device_name as _,
            "ibv_open_device" => open_device as _,
            "ibv_close_device" => release::<ibv_context> as _,
            "ibv_query_device" => query_device as _,
            "ibv_alloc_pd" => alloc_pd as _,
            "ibv_dealloc_pd" => release::<ibv_pd> as _,
            "ibv_reg_mr" => reg_mr as _,
            "ibv_reg_mr_iova2" => reg_mr_iova2 as _,
            "ibv_reg_dmabuf_mr" => reg_dmabuf_mr as _,
            "ibv_dereg_mr" => dereg_mr as _,
            "ibv_query_port" => query_port as _,
            "ibv_wc_status_str" => wc_status_str as _,
            "ibv_create_comp_channel" => fabric::create_comp_channel as _,
            "ibv_destroy_comp_channel" => fabric::destroy_comp_channel as _,
            "ibv_create_cq" => fabric::create_cq as _,
            "ibv_destroy_cq" => fabric::destroy_cq as _,
            "ibv_create_srq" => fabric::create_srq as _,
            "ibv_destroy_srq" => fabric::destroy_srq as _,
            "ibv_create_qp" => fabric::create_qp as _,
            "ibv_modify_qp" => fabric::modify_qp as _,
            "ibv_destroy_qp" => fabric::destroy_qp as _,
            _ => unexpected as _,
        };
        NonNull::new(function.cast_mut())
    };
    // SAFETY: those that are called have their namesakes' signatures.
    unsafe { Api::resolve(find) }.unwrap()
}

/// Makes an object, unless `verb` is refused on `device`.
fn make<T>(verb: &str, device: usize, object: T) -> *mut T {
    STATE.with_borrow_mut(|state| {
        let mut refusals = state.refusals.iter();
        match refusals
            .find(|(name, only, _)| *name == verb && only.is_none_or(|only| only == device))
        {
            Some(&(.., code)) => {
                // SAFETY: each thread has its own `errno`.
                unsafe { *libc::__errno_location() = code };
                ptr::null_mut()
            }
            None => {
                state.live += 1;
                Box::into_raw(Box::new(object))
            }
        }
    })
}

unsafe extern "C" fn release<T>(object: *mut T) -> c_int {
    STATE.with_borrow_mut(|state| state.live -= 1);
    // SAFETY: it came from `make`.
    drop(unsafe { Box::from_raw(object) });
    0
}

extern "C" fn unexpected() {
    unreachable!("the stand-in lacks a verb that was called");
}

/// A device's pointer is its name's.
unsafe extern "C" fn get_device_list(count: &mut c_int) -> *mut [*const c_char; 2] {
    *count = 2;
    make("ibv_get_device_list", 0, NAMES.map(CStr::as_ptr))
}

unsafe extern "C" fn free_device_list(list: *mut [*const c_char; 2]) {
    // SAFETY: it came from `get_device_list`.
    unsafe { release(list) };
}

extern "C" fn get_device_name(device: *const c_char) -> *const c_char {
    device
}

/// A context's `cmd_fd` and a protection domain's `handle` are the device's index.
unsafe extern "C" fn open_device(device: *const c_char) -> *mut ibv_context {
    // SAFETY: it came from `get_device_list`.
    let index = usize::from(unsafe { CStr::from_ptr(device) } == NAMES[1]);
    let mut context = ibv_context { cmd_fd: index as c_int, ..Default::default() };
    context.ops.poll_cq = Some(fabric::poll_cq);
    context.ops.post_send = Some(fabric::post_send);
    context.ops.post_srq_recv = Some(fabric::post_srq_recv);
    make("ibv_open_device", index, context)
}

extern "C" fn query_device(_: &ibv_context, attributes: &mut ibv_device_attr) -> c_int {
    attributes.atomic_cap = IBV_ATOMIC_HCA;
    (attributes.max_sge, attributes.max_sge_rd) = (16, 16);
    (attributes.max_qp_wr, attributes.max_srq_wr, attributes.max_cqe) = (1024, 8, 4096);
    0
}

extern "C" fn query_port(_: &ibv_context, _: u8, attributes: &mut ibv_port_attr) -> c_int {
    attributes.active_mtu = IBV_MTU_4096;
    0
}

extern "C" fn wc_status_str(_: ibv_wc_status::Type) -> *const c_char {
    c"an error of the stand-in".as_ptr()
}

extern "C" fn alloc_pd(context: &ibv_context) -> *mut ibv_pd {
    let domain = ibv_pd { handle: context.cmd_fd as u32, ..Default::default() };
    make("ibv_alloc_pd", context.cmd_fd as usize, domain)
}

/// The bytes at `address` get the addresses of `span`.
fn register(
    verb: &'static str,
    domain: &ibv_pd,
    (address, span): (usize, (u64, usize)),
    dmabuf: Option<(c_int, u64)>,
    flags: u32,
) -> *mut ibv_mr {
    let (device, (iova, length)) = (domain.handle as usize, span);
    assert_eq!(iova % 4096, address as u64 % 4096, "the kernel wants one offset in the page");
    STATE.with_borrow_mut(|state| state.calls.push(Call { verb, device, span, dmabuf, flags }));
    let made = make(verb, device, ibv_mr::default());
    // SAFETY: it was just made, or is null.
    if let Some(made) = unsafe { made.as_mut() } {
        let (domain, on_gpu) = (ptr::from_ref(domain).addr(), dmabuf.is_some());
        let region = fabric::Region { domain, iova, address, length, flags, on_gpu };
        made.lkey = fabric::add_region(region);
        made.rkey = made.lkey;
    }
    made
}

extern "C" fn reg_mr(domain: &ibv_pd, address: usize, length: usize, flags: c_int) -> *mut ibv_mr {
    register("ibv_reg_mr", domain, (address, (address as u64, length)), None, flags as u32)
}

extern "C" fn reg_mr_iova2(
    domain: &ibv_pd,
    address: usize,
    length: usize,
    iova: u64,
    flags: c_uint,
) -> *mut ibv_mr {
    register("ibv_reg_mr_iova2", domain, (address, (iova, length)), None, flags)
}

/// Every dma-buf holds the whole address space, so the offset is the address of the bytes.
extern "C" fn reg_dmabuf_mr(
    domain: &ibv_pd,
    offset: u64,
    length: usize,
    iova: u64,
    descriptor: c_int,
    flags: c_int,
) -> *mut ibv_mr {
    let place = (offset as usize, (iova, length));
    register("ibv_reg_dmabuf_mr", domain, place, Some((descriptor, offset)), flags as u32)
}

unsafe extern "C" fn dereg_mr(region: *mut ibv_mr) -> c_int {
    // SAFETY: it came from `register`.
    unsafe {
        fabric::remove_region((*region).lkey);
        release(region)
    }
}
