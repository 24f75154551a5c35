//! The functions of libibverbs.
//!
//! They are looked up at run time, so that the module loads where the library is absent or old.
//! Those of the data path are inline in C, and are reached through a device's own table.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;

use ibverbs_sys::*;
use uct::{Error, ErrorKind, Result};

const LIBRARY: &str = "libibverbs.so.1";
/// Each names a path from which the library loads code or data, or to which it writes.
const PATH_VARIABLES: [&str; 5] =
    ["RDMAV_DRIVERS", "IBV_DRIVERS", "SYSFS_PATH", "VERBS_LOG_FILE", "MLX5_DEBUG_FILE"];

macro_rules! functions {
    (
        required { $($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)* }
        optional { $($later:ident: fn($($later_argument:ty),*) -> $later_result:ty;)* }
    ) => {
        pub struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub(super) $later: Option<unsafe extern "C" fn($($later_argument),*) -> $later_result>,)*
        }

        impl Api {
            /// # Safety
            /// `find` gives functions that behave as their namesakes do, and that stay loaded.
            #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
            pub unsafe fn resolve(find: impl Fn(&str) -> Option<NonNull<c_void>>) -> Result<Self> {
                let require = |name| find(name).ok_or_else(|| {
                    Error::new(ErrorKind::NoDevice, format!("{LIBRARY} has no function {name}"))
                });
                // SAFETY: by this function's contract.
                unsafe {
                    Ok(Self {
                        $($name: mem::transmute(require(stringify!($name))?),)*
                        $($later: mem::transmute(find(stringify!($later))),)*
                    })
                }
            }
        }
    };
}

functions! {
    required {
        ibv_get_device_list: fn(*mut c_int) -> *mut *mut ibv_device;
        ibv_free_device_list: fn(*mut *mut ibv_device);
        ibv_get_device_name: fn(*mut ibv_device) -> *const c_char;
        ibv_open_device: fn(*mut ibv_device) -> *mut ibv_context;
        ibv_close_device: fn(*mut ibv_context) -> c_int;
        ibv_query_device: fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        ibv_query_port: fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        ibv_alloc_pd: fn(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd: fn(*mut ibv_pd) -> c_int;
        ibv_reg_mr: fn(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
        ibv_dereg_mr: fn(*mut ibv_mr) -> c_int;
        ibv_create_comp_channel: fn(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel: fn(*mut ibv_comp_channel) -> c_int;
        ibv_create_cq: fn(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        ibv_destroy_cq: fn(*mut ibv_cq) -> c_int;
        ibv_get_cq_event: fn(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events: fn(*mut ibv_cq, c_uint);
        ibv_create_srq: fn(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        ibv_destroy_srq: fn(*mut ibv_srq) -> c_int;
        ibv_create_qp: fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
        ibv_modify_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        ibv_destroy_qp: fn(*mut ibv_qp) -> c_int;
        ibv_get_async_event: fn(*mut ibv_context, *mut ibv_async_event) -> c_int;
        ibv_ack_async_event: fn(*mut ibv_async_event);
        ibv_wc_status_str: fn(ibv_wc_status::Type) -> *const c_char;
    }
    optional {
        ibv_reg_mr_iova2: fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
        ibv_reg_dmabuf_mr: fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    }
}

impl Api {
    /// Opens the system's library, for the rest of the process's life.
    pub fn load() -> Result<Self> {
        ucs::privilege::check_driver_variables(&PATH_VARIABLES)
            .map_err(|reason| Error::new(ErrorKind::NoDevice, reason))?;
        // SAFETY: the library's initialisers only set up its own state.
        let library = unsafe { libloading::Library::new(LIBRARY) }.map_err(|cause| {
            let reason = format!("cannot load {LIBRARY}, which is part of rdma-core: {cause}");
            Error::new(ErrorKind::NoDevice, reason)
        })?;
        let library = ManuallyDrop::new(library);
        // SAFETY: these are the real functions, and the library is never closed.
        unsafe { Self::resolve(|name| NonNull::new(*library.get(name.as_bytes()).ok()?)) }
    }

    /// Whether this release of the library can register a dma-buf.
    pub fn knows_dmabuf(&self) -> bool {
        self.ibv_reg_dmabuf_mr.is_some()
    }

    /// Whether it can register memory under addresses other than its own.
    pub fn knows_iova(&self) -> bool {
        self.ibv_reg_mr_iova2.is_some()
    }

    /// What a completion's status means, in words.
    pub fn describe(&self, status: ibv_wc_status::Type) -> String {
        // SAFETY: it returns a static string for any value.
        unsafe { std::ffi::CStr::from_ptr((self.ibv_wc_status_str)(status)) }
            .to_string_lossy()
            .into()
    }
}
