//! What every exported function shares: its prologue and its pointer arguments.
//!
//! The argument types have no constructor. Their values come only from C callers, who vouch for
//! them as `cuda.h` demands, and that is what makes their methods safe.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::control;
use crate::status::*;
use crate::work::{capture, queue};

/// The process that called `cuInit`. As with the real driver, its forked children are shut out.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Runs the body of a function that needs `cuInit`.
pub(crate) fn call(name: &'static str, body: impl FnOnce() -> Result) -> Status {
    call_uninitialized(name, || {
        require(OWNER.load(Ordering::Relaxed) != 0, NOT_INITIALIZED)?;
        require(!queue::on_stream_thread(), NOT_PERMITTED)?;
        capture::check(name)?;
        body()
    })
}

/// Counts a call and runs its body, unless a test asked for it to fail.
pub(crate) fn call_uninitialized(name: &'static str, body: impl FnOnce() -> Result) -> Status {
    // Checked before any lock is taken: a fork may have copied one in its locked state.
    let owner = OWNER.load(Ordering::Relaxed);
    if owner != 0 && owner != std::process::id() {
        return NOT_INITIALIZED;
    }
    control::intercept(name).and_then(|()| body()).err().unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    call_uninitialized("cuInit", || {
        require(flags == 0, INVALID_VALUE)?;
        require(!crate::settings::get().visible.is_empty(), NO_DEVICE)?;
        OWNER.store(std::process::id(), Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    call_uninitialized("cuDriverGetVersion", || version.set(12090))
}

/// A pointer through which a function returns a value.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    pub(crate) fn set(&self, value: T) -> Result {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the C caller passed room for a `T`.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// The value that is there before the function sets it.
    ///
    /// # Safety
    /// `cuda.h` must say that the caller passes one.
    pub(crate) unsafe fn get(&self) -> Result<T>
    where
        T: Copy,
    {
        In(self.0).get()
    }

    /// For the results that a caller may decline by passing null.
    pub(crate) fn set_if_wanted(&self, value: T) {
        self.set(value).ok();
    }
}

impl Out<c_char> {
    /// Writes as much of `text` as fits, and a NUL.
    ///
    /// # Safety
    /// There must be room for `capacity` bytes.
    pub(crate) unsafe fn set_text(&self, text: &str, capacity: c_int) -> Result {
        require(!self.0.is_null() && capacity > 0, INVALID_VALUE)?;
        let length = text.len().min(capacity as usize - 1);
        // SAFETY: `length + 1` is at most `capacity`.
        unsafe {
            self.0.copy_from_nonoverlapping(text.as_ptr().cast(), length);
            self.0.add(length).write(0);
        }
        Ok(())
    }
}

/// A `void *` result, whose type another argument decides.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Untyped(*mut c_void);

impl Untyped {
    /// # Safety
    /// `T` must be the type that `cuda.h` gives this result.
    pub(crate) unsafe fn set<T>(self, value: T) -> Result {
        Out(self.0.cast()).set(value)
    }
}

/// A pointer to one value, or to an array, that a function reads.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub(crate) fn get(&self) -> Result<T> {
        // SAFETY: the C caller passed at least one `T`.
        unsafe { self.at(0) }
    }

    /// # Safety
    /// The array must be longer than `index`.
    pub(crate) unsafe fn at(&self, index: usize) -> Result<T> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: within the array, by this function's contract.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }
}

/// A C string that a function reads.
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    pub(crate) fn get(&self) -> Result<&str> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the C caller passed a string that ends in a NUL and outlives the call.
        unsafe { CStr::from_ptr(self.0) }.to_str().map_err(|_| INVALID_VALUE)
    }
}
