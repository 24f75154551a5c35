//! Keeps a plugin's panics and errors on its side of the tables.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{Output, Status};
use crate::{Error, ErrorKind, Posted, Result};

/// Runs an operation, and gives its status. An error or a panic is written to `reason`.
///
/// # Safety
/// `reason` is valid.
#[inline]
pub(super) unsafe fn posting(reason: Output, body: impl FnOnce() -> Result<Posted>) -> Status {
    // Only the status leaves `catch_unwind`: copying a whole result out stalls on store forwarding.
    // SAFETY: the caller vouches for `reason`.
    let status = || body().map_or_else(|error| unsafe { fail(reason, error) }, |it| it as Status);
    // SAFETY: as above.
    catch_unwind(AssertUnwindSafe(status))
        .unwrap_or_else(|panic| unsafe { fail(reason, panicked(&*panic)) })
}

/// # Safety
/// `reason` is valid.
#[cold]
unsafe fn fail(reason: Output, error: Error) -> Status {
    // SAFETY: the caller vouches for `reason`.
    unsafe { reason.put(error.to_string().as_bytes()) };
    error.kind() as Status
}

/// As [`posting`], for a call that is done when it returns.
///
/// # Safety
/// `reason` is valid.
#[inline]
pub(super) unsafe fn fallible(reason: Output, body: impl FnOnce() -> Result<()>) -> Status {
    // SAFETY: the caller vouches for `reason`.
    unsafe { posting(reason, || body().map(|()| Posted::Done)) }
}

/// Runs a call that has no way to fail. A panic is logged, and gives `fallback`.
#[inline]
pub(super) fn infallible<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        log::error!("{}", panicked(&*panic));
        fallback
    })
}

/// The role that a plugin hands out, or the error for one that it does not play.
#[inline]
pub(super) fn role<T>(role: Option<T>) -> Result<T> {
    role.ok_or_else(Error::unsupported)
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> Error {
    let message = (panic.downcast_ref::<String>().map(String::as_str))
        .or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    Error::new(ErrorKind::Failed, format!("the plugin panicked: {message}"))
}
