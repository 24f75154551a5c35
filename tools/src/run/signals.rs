//! Takes signals one at a time, with their senders, in place of their usual actions.

use std::ffi::c_int;
use std::{io, mem, ptr};

use rustix::process::Pid;

/// A signal that has arrived.
pub struct Received {
    pub signal: c_int,
    pub sender: Sender,
}

#[derive(PartialEq, Eq)]
pub enum Sender {
    Kernel,
    Process(Pid),
    /// Such as a process outside this PID namespace.
    Other,
}

/// Holds signals for [`Blocked::receive`], for the rest of this process's life. The process must
/// have one thread.
#[derive(Clone, Copy)]
pub struct Blocked {
    held: libc::sigset_t,
    inherited_mask: libc::sigset_t,
    inherited_child_action: libc::sighandler_t,
}

impl Blocked {
    pub fn new() -> Self {
        // SAFETY: zeroes are a valid set, the pointers are to locals, and no handler is installed.
        unsafe {
            let (mut held, mut inherited_mask) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut held);
            // These stop a background job that uses its terminal, and this process is part of it.
            libc::sigdelset(&mut held, libc::SIGTTIN);
            libc::sigdelset(&mut held, libc::SIGTTOU);
            libc::sigprocmask(libc::SIG_BLOCK, &held, &mut inherited_mask);
            // While SIGCHLD is ignored, the kernel discards the statuses of children.
            let inherited_child_action = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Self { held, inherited_mask, inherited_child_action }
        }
    }

    /// Gives a forked child what this process inherited. It is async-signal-safe.
    pub fn restore(&self) {
        // SAFETY: the set is initialised. No handler survives exec, so the action is not a function.
        unsafe {
            libc::signal(libc::SIGCHLD, self.inherited_child_action);
            libc::sigprocmask(libc::SIG_SETMASK, &self.inherited_mask, ptr::null_mut());
        }
    }

    /// Waits for the next signal.
    pub fn receive(&self) -> io::Result<Received> {
        // SAFETY: it holds only integers and raw pointers.
        let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
        // SAFETY: both pointers are to initialised values.
        while unsafe { libc::sigwaitinfo(&self.held, &mut info) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let sender = match info.si_code {
            libc::SI_KERNEL => Sender::Kernel,
            libc::SI_USER => {
                // SAFETY: with this code, the kernel has filled in the sender.
                Pid::from_raw(unsafe { info.si_pid() }).map_or(Sender::Other, Sender::Process)
            }
            _ => Sender::Other,
        };
        Ok(Received { signal: info.si_signo, sender })
    }
}

/// Sends any signal, a real-time one too. A process that has become another user's may refuse it.
pub fn send(process: Pid, signal: c_int) {
    // SAFETY: it takes no pointers.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// Lets a blocked signal act on this process as it does by default: to stop it, or to end it.
pub fn take_default_action(signal: c_int) {
    // SAFETY: zeroes are a valid set, the pointers are to a local, and no handler is installed.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
    }
}
