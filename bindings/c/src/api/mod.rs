//! The exported functions, which UCX's headers document.
//!
//! All have one safety contract: the caller keeps to `ucp.h`. So its handles are live and of the right
//! kind, its pointers are good for what the masks name, buffers last until their requests complete, and
//! threads keep to the worker's mode. That is what each unsafe operation in this folder relies on.
#![allow(unsafe_op_in_unsafe_fn)]

mod active;
mod context;
mod datatypes;
mod endpoint;
mod listener;
mod memory;
mod older;
mod one_sided;
mod options;
mod request;
mod stream;
mod tag;
mod unsupported;
mod worker;

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{Name, Opaque, UCP_ENTITY_NAME_MAX};
use crate::status::{Result, Status};
use crate::worker::{EndpointHandle, EndpointKey, Entered, Worker};

/// What a `ucp_rkey_h` points to.
type Key = crate::memory::Key<EndpointHandle>;

/// Runs the body of a function, from which no panic gets out.
#[inline(always)]
fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Status::IO_ERROR.because("an internal error has ended a call")))
}

/// For a function that returns a `ucs_status_t`.
#[inline(always)]
fn status(body: impl FnOnce() -> Result<()>) -> Status {
    guarded(body).err().unwrap_or(Status::OK)
}

/// For one that returns a `ucs_status_ptr_t`.
#[inline(always)]
fn status_pointer(body: impl FnOnce() -> Result<Opaque>) -> Opaque {
    guarded(body).unwrap_or_else(as_pointer)
}

#[inline(always)]
fn as_pointer(status: Status) -> Opaque {
    isize::from(status.0) as Opaque
}

/// For one that returns nothing. An error has been logged.
#[inline(always)]
fn quietly(body: impl FnOnce() -> Result<()>) {
    status(body);
}

#[inline(always)]
unsafe fn enter_by<'a>(endpoint: *const EndpointHandle) -> (Entered<'a>, EndpointKey) {
    let EndpointHandle { worker, key } = *endpoint;
    (Worker::enter(worker.as_ref()), key)
}

unsafe fn text<'a>(pointer: *const c_char) -> Option<std::borrow::Cow<'a, str>> {
    (!pointer.is_null()).then(|| CStr::from_ptr(pointer).to_string_lossy())
}

/// The name that the application has given something, or else `default`, cut to fit.
unsafe fn name(given: Option<*const c_char>, default: &str) -> Name {
    let given = given
        .filter(|pointer| !pointer.is_null())
        .map(|pointer| CStr::from_ptr(pointer).to_bytes());
    let mut name = [0; UCP_ENTITY_NAME_MAX];
    let bytes = given.unwrap_or(default.as_bytes()).iter().take(UCP_ENTITY_NAME_MAX - 1);
    name.iter_mut().zip(bytes).for_each(|(to, &byte)| *to = byte as c_char);
    name
}

unsafe fn print(stream: *mut libc::FILE, text: &str) -> Result<()> {
    libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
    Ok(())
}

/// The slice of a C array, whose pointer may be null if it is empty.
unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 { &[] } else { std::slice::from_raw_parts(first, count) }
}
