//! Copying to and from another process, and only that one.
//!
//! A pid can pass to a stranger at any moment, so every system call starts with a run in the
//! peer's cookie page. The kernel looks the process up once, and stops at the first fault. A get
//! reads the cookie there. A put writes beside it, which faults unless the stranger has mapped that
//! very address, and is made only just after the cookie was read.

use std::io;
use std::time::{Duration, Instant};

use libc::{c_ulong, iovec, pid_t};
use uct::{Direction, Error, ErrorKind, Piece, Result};

use super::cookie::{Address, SCRATCH_OFFSET, Value};

/// The kernel's limit on the runs of one call.
const MOST_RUNS: usize = libc::UIO_MAXIOV as usize;
/// The most that one call moves: the kernel's limit is just under 2 GiB.
const MOST_BYTES: u64 = 1 << 30;
/// How long a reading of the cookie vouches for puts: far less than pids take to come round.
const VOUCHES_FOR: Duration = Duration::from_millis(1);

type SystemCall =
    unsafe extern "C" fn(pid_t, *const iovec, c_ulong, *const iovec, c_ulong, c_ulong) -> isize;

/// An `iovec`, whose address may be another process's.
#[repr(C)]
struct Run {
    address: usize,
    length: usize,
}

/// The runs of one system call, kept for their capacity.
#[derive(Default)]
pub struct Batch {
    local: Vec<Run>,
    remote: Vec<Run>,
}

impl Batch {
    fn push(&mut self, local: u64, remote: u64, length: u64) {
        self.local.push(Run { address: local as usize, length: length as usize });
        self.remote.push(Run { address: remote as usize, length: length as usize });
    }

    /// Adds as much of `pieces` as fits, less the first `skip` bytes of the first.
    fn fill(&mut self, direction: Direction, pieces: &[Piece], mut skip: u64) {
        let mut room = MOST_BYTES;
        for piece in pieces.iter().take(MOST_RUNS - self.local.len()) {
            let (local, remote) = match direction {
                Direction::Put => (piece.source, piece.destination),
                Direction::Get => (piece.destination, piece.source),
            };
            let length = (piece.length - skip).min(room);
            self.push(local.wrapping_add(skip), remote.wrapping_add(skip), length);
            (skip, room) = (0, room - length);
            if room == 0 {
                break;
            }
        }
    }
}

/// A process that has shown its cookie.
pub struct Peer {
    pid: pid_t,
    address: Address,
    last_seen: Instant,
}

impl Peer {
    /// Process `pid`, if it holds the cookie of `address`.
    pub fn find(pid: u32, address: Address) -> Result<Self> {
        let mut peer = Self { pid: pid as pid_t, address, last_seen: Instant::now() };
        peer.confirm(&mut Batch::default()).map_err(|cause| {
            let reason = match cause.kind() {
                ErrorKind::Closed => format!(
                    "process {pid} is not the peer, which is on another host, is hidden by a PID \
                     namespace, or has gone"
                ),
                _ => cause.to_string(),
            };
            Error::new(ErrorKind::Unreachable, reason)
        })?;
        Ok(peer)
    }

    fn confirm(&mut self, batch: &mut Batch) -> Result<()> {
        // SAFETY: there are no pieces.
        unsafe { self.call(Direction::Get, &[], 0, batch) }.map(drop)
    }

    /// Moves all of `pieces`.
    ///
    /// # Safety
    /// The local side of each piece is valid, and the peer has offered the remote side.
    pub unsafe fn transfer(
        &mut self,
        direction: Direction,
        mut pieces: &[Piece],
        batch: &mut Batch,
    ) -> Result<()> {
        // How far the copy has come, from the start of the first piece that is left.
        let mut done = 0;
        loop {
            while let Some((first, rest)) = pieces.split_first()
                && first.length <= done
            {
                (pieces, done) = (rest, done - first.length);
            }
            let Some(first) = pieces.first() else { return Ok(()) };
            if direction == Direction::Put && self.last_seen.elapsed() > VOUCHES_FOR {
                self.confirm(batch)?;
            }
            // SAFETY: by this function's contract.
            match unsafe { self.call(direction, pieces, done, batch) }? {
                0 => return Err(self.fault(first, done)),
                moved => done += moved,
            }
        }
    }

    /// Makes one system call, and gives how many bytes of `pieces` it moved.
    ///
    /// # Safety
    /// As for [`Peer::transfer`].
    unsafe fn call(
        &mut self,
        direction: Direction,
        pieces: &[Piece],
        skip: u64,
        batch: &mut Batch,
    ) -> Result<u64> {
        const GUARD: u64 = size_of::<Value>() as u64;
        let mut value = Value::default();
        let (offset, copy): (_, SystemCall) = match direction {
            Direction::Get => (0, libc::process_vm_readv),
            Direction::Put => (SCRATCH_OFFSET, libc::process_vm_writev),
        };
        batch.local.clear();
        batch.remote.clear();
        batch.push(
            value.as_mut_ptr().expose_provenance() as u64,
            self.address.location + offset,
            GUARD,
        );
        batch.fill(direction, pieces, skip);

        let started = Instant::now();
        let (local, remote) = (batch.local.as_ptr().cast(), batch.remote.as_ptr().cast());
        let count = batch.local.len() as c_ulong;
        // SAFETY: a `Run` is an `iovec`, both lists have `count` of them, and each local one is
        // `value` or part of a piece.
        let moved = unsafe { copy(self.pid, local, count, remote, count, 0) };
        let moved = u64::try_from(moved).map_err(|_| self.refusal(io::Error::last_os_error()))?;
        if direction == Direction::Get {
            if value != self.address.value {
                return Err(self.gone());
            }
            self.last_seen = started;
        }
        moved.checked_sub(GUARD).ok_or_else(|| self.gone())
    }

    fn gone(&self) -> Error {
        Error::new(ErrorKind::Closed, format!("the peer in process {} has gone", self.pid))
    }

    fn fault(&self, piece: &Piece, done: u64) -> Error {
        let reason = format!(
            "cannot copy from {:#x} to {:#x} with process {}: one of the two is not accessible",
            piece.source.wrapping_add(done),
            piece.destination.wrapping_add(done),
            self.pid
        );
        Error::new(ErrorKind::Invalid, reason)
    }

    fn refusal(&self, cause: io::Error) -> Error {
        let hint = match cause.raw_os_error() {
            Some(libc::ESRCH | libc::EFAULT) => return self.gone(),
            Some(libc::EPERM | libc::EACCES) => {
                "that needs the same user and kernel.yama.ptrace_scope=0, or CAP_SYS_PTRACE, and a \
                 seccomp profile that allows process_vm_readv and process_vm_writev"
            }
            Some(libc::ENOSYS) => "the kernel or a seccomp profile leaves out process_vm_readv",
            Some(libc::ENOMEM) => return Error::system("copy between processes", cause),
            // The arguments are sound, and a filter can give any error.
            _ => "a seccomp profile or a sandbox refuses process_vm_readv or process_vm_writev",
        };
        let reason = format!("cannot reach the memory of process {}: {cause}; {hint}", self.pid);
        Error::new(ErrorKind::Unreachable, reason)
    }
}
