//! Leaves signals to the application.
//!
//! The kernel gives a signal for the process to any thread that does not block it. An application
//! that blocks `SIGTERM` in its own threads, to take it by `sigwait` or `signalfd`, would be ended by
//! it in one of ours.

use std::thread::{self, JoinHandle};
use std::{io, mem, ptr};

use libc::{c_int, sigset_t};

/// The signals of a thread's own faults. Blocking one would end the process at such a fault,
/// without running the application's handler.
const FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS, libc::SIGTRAP];

/// The errors of a write that come with a signal for the writing thread.
const RAISED_BY_WRITES: [(c_int, c_int); 2] =
    [(libc::EPIPE, libc::SIGPIPE), (libc::EFBIG, libc::SIGXFSZ)];

/// Starts a thread that takes no signals but those of its own faults. Every thread of the library
/// starts here.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    blocked(|| thread::Builder::new().name(name.to_owned()).spawn(work))
}

/// Runs `work` with signals blocked, and then restores the caller's mask. A thread that starts
/// meanwhile, such as a GPU driver's, inherits the blocking.
pub fn blocked<T>(work: impl FnOnce() -> T) -> T {
    let _saved = SavedMask::block(&Set::all_but(&FAULTS));
    work()
}

/// Runs a write to a pipe or a file, so that a closed pipe or `RLIMIT_FSIZE` gives only an error,
/// and no `SIGPIPE` or `SIGXFSZ`.
pub(crate) fn write_without_signal(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let _saved = SavedMask::block(&Set::of(&RAISED_BY_WRITES.map(|(_, signal)| signal)));
    let earlier = Set::pending();
    write().inspect_err(|error| {
        for (code, signal) in RAISED_BY_WRITES {
            // One that was pending before is the application's, and ours has merged with it.
            if error.raw_os_error() == Some(code) && !earlier.contains(signal) {
                Set::of(&[signal]).discard_pending();
            }
        }
    })
}

struct Set(sigset_t);

impl Set {
    fn of(signals: &[c_int]) -> Self {
        // SAFETY: a set is plain data, which the first call initialises.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&mut set);
            signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
            Self(set)
        }
    }

    fn all_but(signals: &[c_int]) -> Self {
        let Self(mut set) = Self::of(&[]);
        // SAFETY: the set is valid.
        unsafe {
            libc::sigfillset(&mut set);
            signals.iter().for_each(|&signal| _ = libc::sigdelset(&mut set, signal));
        }
        Self(set)
    }

    /// The blocked signals that wait for this thread or its process.
    fn pending() -> Self {
        let Self(mut set) = Self::of(&[]);
        // SAFETY: the set is valid.
        unsafe { libc::sigpending(&mut set) };
        Self(set)
    }

    fn contains(&self, signal: c_int) -> bool {
        // SAFETY: the set is valid.
        unsafe { libc::sigismember(&self.0, signal) == 1 }
    }

    /// Takes one pending signal of the set, if there is one.
    fn discard_pending(&self) {
        // SAFETY: the set is valid, a time of all zeros means no wait, and the output may be null.
        unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &mem::zeroed()) };
    }
}

/// A thread's earlier mask, which dropping this restores.
struct SavedMask(Set);

impl SavedMask {
    fn block(signals: &Set) -> Self {
        let mut earlier = Set::of(&[]);
        // SAFETY: both sets are valid. The call fails only for an unknown first argument.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &signals.0, &mut earlier.0) };
        Self(earlier)
    }
}

impl Drop for SavedMask {
    fn drop(&mut self) {
        // SAFETY: the set is valid, and the output may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0.0, ptr::null_mut()) };
    }
}
