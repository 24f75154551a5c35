//! The lock on a process's memory and queues, which is taken from a holder that stops or dies.
//!
//! A holder changes nothing by plain stores. It acts by `process_vm_writev`, which a stop cannot
//! interrupt, and it keeps that call's list of addresses in a *seat* in shared memory. Whoever takes
//! the lock away first makes the list invalid. When the old holder runs again its call fails, and it
//! starts over. A kill can cut a call short, so the words that publish a change come last.

use std::io::{self, Read, Write};
use std::time::Duration;
use std::{fs, thread};

use super::mapping::Word;
use super::process::Process;
use super::span::{Span, Spans, total};

const SEATS: usize = 256;
/// The kernel refuses a list with this length in it.
const REVOKED: u64 = u64::MAX;

#[repr(C)]
struct Seat {
    thread: Word,
    uses: Word,
    /// Addresses and lengths. The first entry is empty, or `REVOKED`.
    list: [[Word; 2]; 1 + Spans::CAPACITY],
}

impl Seat {
    fn guard(&self) -> &Word {
        &self.list[0][1]
    }
}

#[repr(C)]
pub(crate) struct Lock {
    /// Zero, or 12 bits of the seat's uses, 44 bits of thread and 8 bits of seat.
    holder: Word,
    seats: [Seat; SEATS],
}

impl Lock {
    fn take_seat(&self, thread: u64) -> usize {
        loop {
            if let Some(free) = self.seats.iter().position(|seat| seat.thread.replace(0, thread)) {
                return free;
            }
            for seat in &self.seats {
                let sitter = seat.thread.get();
                if activity(sitter) == Activity::Dead && self.holder.get() >> 8 & THREAD != sitter {
                    seat.thread.replace(sitter, 0);
                }
            }
            thread::yield_now();
        }
    }

    fn acquire(&self, token: u64) {
        for attempt in 0u64.. {
            if self.holder.replace(0, token) {
                return;
            }
            if attempt < 8 {
                thread::yield_now();
                continue;
            }
            let holder = self.holder.get();
            let halted = || activity(holder >> 8 & THREAD) != Activity::Running;
            if holder != 0 && halted() {
                self.seats[holder as usize % SEATS].guard().set(REVOKED);
                // If it is halted after this, it is not inside a call that read the old list.
                if halted() && self.holder.replace(holder, token) {
                    return;
                }
            }
            thread::sleep(Duration::from_micros(50));
        }
    }
}

/// A pid and a thread id, of 22 bits each.
const THREAD: u64 = (1 << 44) - 1;

#[derive(PartialEq)]
enum Activity {
    Running,
    Stopped,
    Dead,
}

fn activity(thread: u64) -> Activity {
    let mut path = io::Cursor::new([0; 48]);
    write!(path, "/proc/{}/task/{}/stat", thread >> 22, thread & ((1 << 22) - 1)).unwrap();
    let path = str::from_utf8(&path.get_ref()[..path.position() as usize]).unwrap();
    let mut text = [0; 64];
    if let Err(cause) = fs::File::open(path).and_then(|mut file| file.read(&mut text)) {
        let gone = matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH));
        return if gone { Activity::Dead } else { Activity::Running };
    }
    match text.iter().rposition(|&byte| byte == b')').and_then(|end| text.get(end + 2)) {
        Some(b'T' | b't') => Activity::Stopped,
        Some(b'Z' | b'X') => Activity::Dead,
        _ => Activity::Running,
    }
}

/// Why a transfer did not finish.
pub(crate) enum Interrupted {
    /// The lock was taken away, and nothing was moved.
    Revoked,
    /// A page is missing, or the process is gone.
    Fault,
}

/// Access to a process. What is read through it may be stale, but then no transfer succeeds.
pub(crate) struct Locked<'a> {
    pub process: &'a Process,
    home: u64,
    seat: &'a Seat,
    token: u64,
}

impl<'a> Locked<'a> {
    /// Runs `action` until it keeps the lock to its end, or gives `None` for a fault.
    /// `home` is an address at which `process` has mapped its own file.
    pub fn run<T>(
        process: &'a Process,
        home: u64,
        mut action: impl FnMut(&Self) -> Result<T, Interrupted>,
    ) -> Option<T> {
        // SAFETY: the call has no preconditions.
        let thread = u64::from(std::process::id()) << 22 | unsafe { libc::gettid() } as u64;
        loop {
            let index = process.lock.take_seat(thread);
            let seat = &process.lock.seats[index];
            seat.guard().clear();
            let token = seat.uses.add(1) << 52 | thread << 8 | index as u64;
            process.lock.acquire(token);
            match action(&Self { process, home, seat, token }) {
                Ok(value) => return Some(value),
                Err(Interrupted::Fault) => return None,
                Err(Interrupted::Revoked) => {}
            }
        }
    }

    /// Where the process itself sees a field of its file.
    pub fn field<T: ?Sized>(&self, field: &T) -> Span {
        let span = Span::of(field);
        Span { address: span.address - Span::of(self.process).address + self.home, ..span }
    }

    /// Copies the bytes of `local`, in order, to `remote` in the process.
    pub fn write(&self, local: &[Span], remote: &[Span]) -> Result<(), Interrupted> {
        self.transfer(libc::SYS_process_vm_writev, local, remote)
    }

    /// Copies the bytes of `remote` in the process to `local`.
    pub fn read(&self, local: &[Span], remote: &[Span]) -> Result<(), Interrupted> {
        self.transfer(libc::SYS_process_vm_readv, local, remote)
    }

    pub fn store(&self, field: &Word, value: u64) -> Result<(), Interrupted> {
        self.write(&[Span::of(&value)], &[self.field(field)])
    }

    fn transfer(
        &self,
        call: libc::c_long,
        local: &[Span],
        remote: &[Span],
    ) -> Result<(), Interrupted> {
        for ([address, length], span) in self.seat.list[1..].iter().zip(remote) {
            address.set(span.address);
            length.set(span.length);
        }
        let (pid, list) = (self.process.identity().pid() as usize, self.seat.list.as_ptr());
        // SAFETY: both lists have the layout of `iovec`. They name the caller's own variables,
        // words of the shared file, and memory that its owner has registered for the device's use.
        let moved = unsafe {
            libc::syscall(call, pid, local.as_ptr(), local.len(), list, remote.len() + 1, 0usize)
        };
        if moved >= 0 && moved as u64 == total(remote) {
            Ok(())
        } else if self.seat.guard().is_set() {
            Err(Interrupted::Revoked)
        } else {
            Err(Interrupted::Fault)
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.process.lock.holder.replace(self.token, 0);
        self.seat.thread.clear();
    }
}
