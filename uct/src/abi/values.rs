//! The values that cross the tables.

use std::ffi::c_void;
use std::{ptr, slice};

use ucs::memory::{MemoryInfo, PciAddress};

use crate::{Error, ErrorKind, Piece, Posted, Result, Rights, Span};

/// The outcome of a call: a [`Posted`], or a negative [`ErrorKind`].
pub type Status = i32;

/// A borrowed array. Text is UTF-8 with no terminator.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Array<T = u8> {
    /// The first element; may be null if there is none.
    pub data: *const T,
    /// The number of elements.
    pub count: usize,
}

/// Borrowed bytes or text. The C header needs this name, since C has no default for `T`.
pub type Bytes = Array<u8>;

impl<T> Array<T> {
    /// Lends `items`.
    pub const fn new(items: &[T]) -> Self {
        Self { data: items.as_ptr(), count: items.len() }
    }

    /// # Safety
    /// The elements stay valid and unchanged for `'a`.
    #[inline]
    pub(crate) unsafe fn get<'a>(self) -> &'a [T] {
        if self.data.is_null() {
            &[]
        } else {
            // SAFETY: the caller vouches for the elements.
            unsafe { slice::from_raw_parts(self.data, self.count) }
        }
    }
}

impl Array {
    pub(crate) const fn from_text(text: &str) -> Self {
        Self::new(text.as_bytes())
    }

    /// # Safety
    /// The bytes are valid during the call.
    pub(crate) unsafe fn text(self) -> String {
        // SAFETY: the caller vouches for the bytes.
        String::from_utf8_lossy(unsafe { self.get() }).into_owned()
    }
}

/// Takes bytes or text of any length from the callee. Each write appends.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Output {
    /// The first argument of `write`.
    pub context: *mut c_void,
    /// Appends bytes.
    pub write: unsafe extern "C" fn(context: *mut c_void, bytes: Bytes),
}

impl Output {
    /// An output that is valid until `bytes` is next used.
    #[inline]
    pub(crate) fn to(bytes: &mut Vec<u8>) -> Self {
        unsafe extern "C" fn append(context: *mut c_void, bytes: Array) {
            // SAFETY: `context` is the vector of `to`, and the callee lends `bytes`.
            unsafe { (*context.cast::<Vec<u8>>()).extend_from_slice(bytes.get()) }
        }
        Self { context: ptr::from_mut(bytes).cast(), write: append }
    }

    /// # Safety
    /// The call that was given this output is still running.
    pub(crate) unsafe fn put(self, bytes: &[u8]) {
        // SAFETY: the output is valid during that call.
        unsafe { (self.write)(self.context, Array::new(bytes)) }
    }
}

/// Makes a call that takes a `reason`, and turns its status into a result.
pub(crate) fn call(function: impl FnOnce(Output) -> Status) -> Result<Posted> {
    let mut reason = Vec::new();
    let status = function(Output::to(&mut reason));
    posted(status).ok_or_else(|| failure(status, &mut reason))
}

#[inline(always)]
fn posted(status: Status) -> Option<Posted> {
    match status {
        _ if status == Posted::Done as Status => Some(Posted::Done),
        _ if status == Posted::Pending as Status => Some(Posted::Pending),
        _ => (status == Posted::Busy as Status).then_some(Posted::Busy),
    }
}

#[cold]
fn failure(status: Status, reason: &mut Vec<u8>) -> Error {
    Error::new(ErrorKind::from_status(status), String::from_utf8_lossy(&std::mem::take(reason)))
}

/// A `reason` that is made once, for hot calls. One that is built on the stack and passed by value
/// straight away stalls the processor for longer than a small send takes.
#[derive(Debug)]
pub(crate) struct Reason(Output);

impl Reason {
    pub fn new() -> Self {
        Self(Output::to(Box::leak(Box::default())))
    }

    /// As [`call`].
    #[inline(always)]
    pub fn call(&mut self, function: impl FnOnce(Output) -> Status) -> Result<Posted> {
        let status = function(self.0);
        // SAFETY: the context is the vector that `self` owns, and the callee is done with it.
        posted(status).ok_or_else(|| failure(status, unsafe { &mut *self.0.context.cast() }))
    }
}

impl Drop for Reason {
    fn drop(&mut self) {
        // SAFETY: the context is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.context.cast::<Vec<u8>>()) });
    }
}

/// Takes the items of a list from the callee, one call each.
#[repr(C)]
#[derive(Debug)]
pub struct Visitor<T> {
    /// The first argument of `visit`.
    pub context: *mut c_void,
    /// Takes one item.
    pub visit: unsafe extern "C" fn(context: *mut c_void, item: *const T),
}

impl<T> Visitor<T> {
    /// A visitor that is valid until `closure` is next used.
    pub(crate) fn new<F: FnMut(*const T)>(closure: &mut F) -> Self {
        unsafe extern "C" fn visit<T, F: FnMut(*const T)>(context: *mut c_void, item: *const T) {
            // SAFETY: `context` is the closure of `new`.
            unsafe { (*context.cast::<F>())(item) }
        }
        Self { context: ptr::from_mut(closure).cast(), visit: visit::<T, F> }
    }
}

/// The declaration of a setting.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The size of this struct.
    pub size: usize,
    /// Its full name, with `UCX_`.
    pub name: Bytes,
    /// Less specific names that also set it, separated by commas.
    pub fallbacks: Bytes,
    /// Its value when it is not set.
    pub default_value: Bytes,
    /// What it does.
    pub help: Bytes,
}

/// A [`crate::Device`].
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The size of this struct.
    pub size: usize,
    /// Its name.
    pub name: Bytes,
    /// Further facts, as lines of `name: value`.
    pub details: Bytes,
    /// Where it is, or all ones.
    pub pci: PciAddress,
}

/// A [`crate::RegisterRequest`].
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Register {
    /// The size of this struct.
    pub size: usize,
    /// The allocation.
    pub memory: *const MemoryInfo,
    /// The bytes that will be used.
    pub span: Span,
    /// Where they start in `dmabuf`.
    pub dmabuf_offset: u64,
    /// The same bytes as a dma-buf, or -1.
    pub dmabuf: i32,
    /// What peers may do.
    pub rights: Rights,
}

/// A registration or a mapping that a domain has made.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Registered {
    size: usize,
    /// The domain's name for it.
    pub handle: u64,
    /// What it covers in this process.
    pub span: Span,
    /// A mapping that is this process's own allocation, and does not keep that alive. It is good for
    /// one operation: once the allocation is freed, its addresses may hold anything.
    pub is_alias: bool,
}

impl Registered {
    /// Names `span` by `handle`.
    pub const fn new(handle: u64, span: Span) -> Self {
        Self { size: size_of::<Self>(), handle, span, is_alias: false }
    }
}

/// A [`crate::Access`].
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The size of this struct.
    pub size: usize,
    /// The runs.
    pub pieces: Array<Piece>,
    /// The handle of the local registration.
    pub registration: u64,
    /// The key of the peer's registration.
    pub key: Bytes,
    /// True for a put, false for a get.
    pub put: bool,
}

/// Reads a struct of the other side's version. Fields that it lacks keep their value in `defaults`.
///
/// # Safety
/// `T` starts with its size as a `usize`, and `source` points to some version of `T`.
pub(crate) unsafe fn read_versioned<T: Copy>(source: *const T, mut defaults: T) -> T {
    // SAFETY: both are versions of `T`.
    unsafe { copy_common_fields(source, &raw mut defaults) };
    defaults
}

/// Fills in a struct of the other side's version.
///
/// # Safety
/// `T` starts with its size as a `usize`, and `destination` points to some version of `T`.
pub(crate) unsafe fn write_versioned<T: Copy>(destination: *mut T, value: T) {
    // SAFETY: both are versions of `T`.
    unsafe { copy_common_fields(&raw const value, destination) }
}

/// # Safety
/// Both point to distinct structs that are as long as their first `usize` says.
unsafe fn copy_common_fields<T>(source: *const T, destination: *mut T) {
    let (source, destination) = (source.cast::<usize>(), destination.cast::<usize>());
    // SAFETY: only bytes that both structs have are copied.
    unsafe {
        let fields = (*source).min(*destination).saturating_sub(size_of::<usize>());
        ptr::copy_nonoverlapping(
            source.add(1).cast::<u8>(),
            destination.add(1).cast::<u8>(),
            fields,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_struct_leaves_later_fields_at_their_defaults() {
        let older = [16usize, 7];
        // SAFETY: `older` is as long as its first word says.
        let read = unsafe { read_versioned(older.as_ptr().cast::<[usize; 3]>(), [24, 0, 99]) };
        assert_eq!(read, [24, 7, 99]);
    }

    #[test]
    fn a_shorter_struct_is_not_written_past_its_end() {
        let mut older_and_neighbour = [16usize, 0, 55];
        // SAFETY: the destination is at least as long as its first word says.
        unsafe { write_versioned(&raw mut older_and_neighbour, [24, 1, 2]) };
        assert_eq!(older_and_neighbour, [16, 1, 55]);
    }
}
