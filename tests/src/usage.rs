//! What this process holds, as the kernel and the allocator count it, and its limits.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use rustix::net::{getsockname, sockopt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A reading.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The KiB that `malloc` has handed out, to loaded modules too. It is 0 without glibc.
    pub heap_kib: usize,
    /// The KiB in memory, shared ones included, once `malloc` has given back what is free.
    pub resident_kib: usize,
    /// Open descriptors.
    pub descriptors: usize,
    /// Those of them that are sockets.
    pub sockets: usize,
    /// Mappings of memory files, whether its own or a peer's.
    pub shared_mappings: usize,
}

impl Usage {
    /// Takes a reading.
    pub fn now() -> Self {
        let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets: Vec<_> = entries.flat_map(|entry| fs::read_link(entry.path())).collect();
        let sockets = targets.iter().filter(|to| to.to_string_lossy().starts_with("socket:"));
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        Self {
            heap_kib: heap_bytes() >> 10,
            resident_kib: status_kib("VmRSS"),
            descriptors: targets.len(),
            sockets: sockets.count(),
            shared_mappings: maps.matches("/memfd:").count(),
        }
    }
}

/// A line of `/proc/self/status` that counts KiB, or 0 if the kernel leaves it out.
pub fn status_kib(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.map_or(0, |line| line.trim().trim_end_matches(" kB").parse().unwrap())
}

/// Sets a soft limit of this process, or raises it as far as it goes.
pub fn limit(resource: Resource, soft: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: soft.or(maximum), maximum }).unwrap();
}

#[cfg(target_env = "gnu")]
fn heap_bytes() -> usize {
    // SAFETY: neither call touches memory that is in use. `mallinfo2` would need a newer glibc.
    let (_, info) = unsafe { (libc::malloc_trim(0), libc::mallinfo()) };
    info.uordblks as u32 as usize + info.hblkhd as u32 as usize
}

#[cfg(not(target_env = "gnu"))]
fn heap_bytes() -> usize {
    0
}

/// The addresses at which this process takes TCP callers.
pub fn listening_sockets() -> Vec<SocketAddr> {
    let listening = |entry: fs::DirEntry| {
        // SAFETY: the calls only ask about the number, and fail if it is no longer open.
        let socket = unsafe { BorrowedFd::borrow_raw(entry.file_name().to_str()?.parse().ok()?) };
        sockopt::socket_acceptconn(socket).ok().filter(|&accepts| accepts)?;
        SocketAddr::try_from(getsockname(socket).ok()?).ok()
    };
    fs::read_dir("/proc/self/fd").unwrap().flatten().filter_map(listening).collect()
}
