//! Asking the kernel what the CPU may do with memory, where trying it could end the process.

use std::io;
use std::os::fd::AsRawFd;

use rustix::pipe::{PipeFlags, pipe_with};
use uct::Span;

use crate::{Error, Result};

/// The addresses of the first and the last byte of `span`, which stand for all of it.
fn ends(span: Span) -> impl Iterator<Item = usize> {
    span.range().take(1).chain(span.range().next_back())
}

/// Turns the result of a system call that followed a pointer into whether it could.
fn followed(result: isize) -> Result<bool> {
    match io::Error::last_os_error() {
        _ if result >= 0 => Ok(true),
        cause if cause.raw_os_error() == Some(libc::EFAULT) => Ok(false),
        cause => Err(Error::system("check a pointer", cause)),
    }
}

/// An end of `span` that the CPU cannot read, if there is one. The kernel reads them into a pipe.
pub(super) fn unreadable(span: Span) -> Result<Option<usize>> {
    let (_reader, writer) =
        pipe_with(PipeFlags::CLOEXEC).map_err(|cause| Error::system("check a pointer", cause))?;
    for address in ends(span) {
        // SAFETY: only the kernel follows the pointer, and it checks it.
        if !followed(unsafe { libc::write(writer.as_raw_fd(), address as *const _, 1) })? {
            return Ok(Some(address));
        }
    }
    Ok(None)
}

/// Whether the CPU can write both ends of `span`. The kernel adds zero to the word that holds each,
/// atomically, so that no byte changes even if its neighbours are being written.
pub(super) fn is_writable(span: Span) -> Result<bool> {
    const WAKE: i32 = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    let unwaited = 0u32;
    for word in ends(span).map(|address| address & !3) {
        // SAFETY: only the kernel follows the pointers, and it checks them. A thread that waits on
        // the word could be woken, which every user of a futex allows for.
        let result = unsafe {
            libc::syscall(libc::SYS_futex, &raw const unwaited, WAKE, 0, 0usize, word, add_zero)
        };
        if !followed(result as isize)? {
            return Ok(false);
        }
    }
    Ok(true)
}
