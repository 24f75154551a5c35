//! Tells valgrind's memcheck of bytes that a peer has written.
//!
//! It does not see a write by another process or a NIC, so it would take a message in a fresh
//! buffer for uninitialised.

use uct::Span;

/// Numbers of client requests, from `valgrind.h` and `memcheck.h`.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;

/// Outside valgrind this takes a few instructions, however many `spans` there are.
pub(crate) fn mark_written(spans: impl Iterator<Item = Span>) {
    if request(RUNNING_ON_VALGRIND, Span::default()) != 0 {
        for span in spans {
            request(MAKE_MEM_DEFINED_IF_ADDRESSABLE, span);
        }
    }
}

/// Valgrind's answer, or 0 without it.
#[cfg(target_arch = "x86_64")]
fn request(number: usize, span: Span) -> usize {
    let (arguments, mut answer) = ([number, span.address, span.length, 0, 0, 0], 0);
    // SAFETY: valgrind knows a request by these instructions, and reads `arguments`. On a processor
    // they change only the flags, since the rotations add up to two whole turns.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

#[cfg(not(target_arch = "x86_64"))]
fn request(_: usize, _: Span) -> usize {
    0
}
