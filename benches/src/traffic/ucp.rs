//! The part of UCP's C API that the workloads use, from a `libucp.so.0` that is opened at run time.
//!
//! Each struct has its fields up to the last that is set, and then zeros: UCP reads only what the
//! mask in front names.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::path::Path;

use anyhow::{Context, Result, bail};

pub type Handle = *mut c_void;
pub type Status = i8;
/// Null for done, a small negative number for an error, or else a request.
pub type StatusPointer = *mut c_void;
pub type ActiveHandler =
    unsafe extern "C" fn(Handle, *const c_void, usize, *mut u8, usize, *const c_void) -> Status;

pub const IN_PROGRESS: Status = 1;
pub const API_VERSION: (c_uint, c_uint) = (1, 22);

/// A struct of UCP's that starts with `T`, and is no longer than 256 bytes.
#[repr(C)]
pub struct Padded<T>(pub T, [u64; 32]);

impl<T> Padded<T> {
    pub const fn new(fields: T) -> Self {
        Self(fields, [0; 32])
    }
}

/// `ucp_params_t`
#[repr(C)]
pub struct ContextParameters {
    pub mask: u64,
    pub features: u64,
}

/// `ucp_ep_params_t`, and `ucp_mem_attr_t`
#[repr(C)]
pub struct WithAddress {
    pub mask: u64,
    pub address: *const u8,
}

/// `ucp_mem_map_params_t`
#[repr(C)]
pub struct MapParameters {
    pub mask: u64,
    pub address: *mut u8,
    pub length: usize,
    pub flags: c_uint,
}

/// `ucp_am_handler_param_t`
#[repr(C)]
pub struct HandlerParameters {
    pub mask: u64,
    pub id: c_uint,
    pub flags: u32,
    pub handler: ActiveHandler,
    pub argument: Handle,
}

/// All of `ucp_request_param_t`, which is made once for each buffer.
#[repr(C)]
pub struct RequestParameters {
    pub mask: u32,
    pub flags: u32,
    unset: [u64; 7],
    pub registration: Handle,
    unset_too: [u64; 3],
}

impl RequestParameters {
    pub const fn new(mask: u32, flags: u32, registration: Handle) -> Self {
        Self { mask, flags, unset: [0; 7], registration, unset_too: [0; 3] }
    }
}

pub mod flag {
    pub const FEATURES: u64 = 1;
    pub const TAG_RMA_AND_AM: u64 = 1 | 2 | 64;
    pub const ADDRESS: u64 = 1;
    pub const ADDRESS_LENGTH_AND_FLAGS: u64 = 1 | 2 | 4;
    pub const ALLOCATE: u32 = 2;
    pub const ID_HANDLER_AND_ARGUMENT: u64 = 1 | 4 | 8;
    pub const HAS_FLAGS: u32 = 16;
    pub const HAS_REGISTRATION: u32 = 256;
    pub const EAGER: u32 = 2;
}

type Request<'a> = &'a RequestParameters;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Ucp {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Ucp {
            /// Loads the library, for the life of the process.
            pub fn load(path: &Path) -> Result<&'static Self> {
                // SAFETY: the user has named it as UCX's, whose functions have these types.
                unsafe {
                    let library = libloading::Library::new(path)
                        .with_context(|| format!("cannot load {}", path.display()))?;
                    let library = Box::leak(Box::new(library));
                    let ucp = Self { $($name: *library.get(stringify!($name).as_bytes())?,)* };
                    Ok(Box::leak(Box::new(ucp)))
                }
            }
        }
    };
}

functions! {
    ucp_init_version(c_uint, c_uint, &Padded<ContextParameters>, *const c_void, &mut Handle) -> Status;
    ucp_worker_create(Handle, &Padded<u64>, &mut Handle) -> Status;
    ucp_worker_get_address(Handle, &mut *const u8, &mut usize) -> Status;
    ucp_worker_set_am_recv_handler(Handle, &Padded<HandlerParameters>) -> Status;
    ucp_worker_progress(Handle) -> c_uint;
    ucp_ep_create(Handle, &Padded<WithAddress>, &mut Handle) -> Status;
    ucp_ep_flush_nbx(Handle, Request<'_>) -> StatusPointer;
    ucp_tag_send_nbx(Handle, *const u8, usize, u64, Request<'_>) -> StatusPointer;
    ucp_tag_recv_nbx(Handle, *mut u8, usize, u64, u64, Request<'_>) -> StatusPointer;
    ucp_am_send_nbx(Handle, c_uint, *const u8, usize, *const u8, usize, Request<'_>) -> StatusPointer;
    ucp_put_nbx(Handle, *const u8, usize, u64, Handle, Request<'_>) -> StatusPointer;
    ucp_get_nbx(Handle, *mut u8, usize, u64, Handle, Request<'_>) -> StatusPointer;
    ucp_request_check_status(Handle) -> Status;
    ucp_request_free(Handle);
    ucp_mem_map(Handle, &Padded<MapParameters>, &mut Handle) -> Status;
    ucp_mem_query(Handle, &mut Padded<WithAddress>) -> Status;
    ucp_mem_unmap(Handle, Handle) -> Status;
    ucp_rkey_pack(Handle, Handle, &mut *const u8, &mut usize) -> Status;
    ucp_ep_rkey_unpack(Handle, *const u8, &mut Handle) -> Status;
    ucs_status_string(Status) -> *const c_char;
}

impl Ucp {
    #[inline(always)]
    pub fn check(&self, status: Status) -> Result<()> {
        if status == 0 { Ok(()) } else { self.fail(status) }
    }

    #[cold]
    fn fail(&self, status: Status) -> Result<()> {
        // SAFETY: every status has a constant text.
        let text = unsafe { CStr::from_ptr((self.ucs_status_string)(status)) };
        bail!("UCX: {}", text.to_string_lossy())
    }

    /// The request, or null if the operation is done.
    #[inline(always)]
    pub fn started(&self, result: StatusPointer) -> Result<Handle> {
        match result as isize {
            error @ -100..0 => self.fail(error as Status).map(|()| result),
            _ => Ok(result),
        }
    }
}
