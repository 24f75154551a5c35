//! A strict simulated `libibverbs.so.1`, which carries RC traffic between the processes of one
//! machine. It checks logic, and says nothing about speed.
//!
//! Copy `libsim_verbs.so` into a folder as `libibverbs.so.1`, put that folder on
//! `LD_LIBRARY_PATH`, and set `SYSFS_PATH` to a made-up [`Host`]. Within one process, [`symbol`]
//! and [`Host::enter`] do the same. The processes must be allowed to trace one another, and share
//! a pid namespace.
//!
//! ```
//! use sim_verbs::{Fabric, Kind};
//!
//! let folder = tempfile::tempdir().unwrap();
//! let host = Fabric::create(folder.path()).add_host(Kind::Plain);
//! assert!(host.sysfs().join("class/infiniband/mlx5_1").exists());
//! host.enter();
//! assert!(sim_verbs::symbol("ibv_get_device_list").is_some());
//! ```
//!
//! # What it catches
//!
//! | Fault | Outcome |
//! |---|---|
//! | A bad transition, attribute mask, port, P_Key index, GID index or MTU; a missing GRH | `EINVAL` |
//! | A post in the wrong state; a queue beyond the device's limits | `EINVAL` |
//! | A full queue; too many entries or inline bytes in a send | `ENOMEM` |
//! | Pages that are unmapped, or read-only with write access | `EFAULT` |
//! | Destroying what is in use, or closing a device that has objects | `EBUSY` |
//! | A bad local key, domain, range or right | `LOC_PROT_ERR` |
//! | The same at the responder, or a right that its queue pair lacks | `REM_ACCESS_ERR`; both ends stop |
//! | A misaligned atomic, a long send, unequal MTUs, too many reads | `REM_INV_REQ_ERR`; both ends stop |
//! | No route, a wrong PSN or P_Key, a long packet, a responder that is not ready | sent again after each time-out, then `RETRY_EXC_ERR` |
//! | No receive buffer | sent again after the RNR timer, then `RNR_RETRY_EXC_ERR` |
//! | Completion queue overrun | `IBV_EVENT_CQ_ERR`, and polls fail |
//! | Destroying an object with unacknowledged events; using a parent's object after `fork` | abort |
//!
//! Queues get exactly the size asked for, local and remote keys differ, and the opcode of a failed
//! completion is garbage.
//!
//! # When bytes are visible
//!
//! A card acknowledges a write or an atomic while it is still on the PCIe bus. Here its last
//! 256 KiB stay out of memory until one of these happens:
//!
//! - a read or an atomic, not empty, goes through the same NIC to the same kind of memory, the
//!   host's or a GPU's;
//! - for host memory, a send follows on the same queue pair, as InfiniBand promises;
//! - its queue pair or its region goes;
//! - a later write would overtake it, or 128 writes or 1 MiB are waiting;
//! - 40 ms pass, unless [`Host::hold_writes`] is on.
//!
//! The bytes of a read into GPU memory wait likewise, and also land when that NIC reads GPU memory
//! for a send or a write. All GPUs of a host count as one.
//!
//! # GPU memory
//!
//! GPU memory is a dma-buf, or an allocation that the simulated CUDA driver has opened to peers.
//! Any memory file serves as a dma-buf, and holds the bytes itself. One named `sim-cuda-dmabuf`
//! instead lists where the bytes are, and is refused with `EOPNOTSUPP` if the list is empty. The
//! list is pairs of native 64-bit words, an address and a length, and ends with zeros. Each pair
//! names whole pages of a shared mapping of this process.
//!
//! # Limits
//!
//! - The poster's thread carries a request out, within the post if nothing is in the way. So a
//!   source buffer that is reused too early goes unnoticed, and a stopped process retries nothing.
//! - A region of host memory follows its addresses, where a card keeps the pages that it pinned.
//! - A fabric has up to 1,024 hosts and 1,023 live processes. A process has up to 4,096 queue
//!   pairs, 16,384 regions and 256 open devices on a host, and a thread for each open device.

pub mod abi;
mod hosts;
mod nic;
mod shared;
mod verbs;

pub use hosts::{Counts, Fabric, Host, Kind, PathInfo, RegistrationInfo};
pub use verbs::symbol;

/// A verb's value, or its `errno`.
type Result<T = ()> = std::result::Result<T, std::ffi::c_int>;

fn require(condition: bool, errno: std::ffi::c_int) -> Result {
    if condition { Ok(()) } else { Err(errno) }
}

/// Ends the process for something that a real card answers with a hang or undefined behaviour.
fn misuse(what: &str) -> ! {
    use std::io::Write;
    // A test harness would capture `eprintln!`, and lose it in the abort.
    writeln!(std::io::stderr(), "simulated libibverbs: {what}").ok();
    std::process::abort()
}
