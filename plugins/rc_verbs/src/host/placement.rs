//! Where this process runs, which decides the ports that it prefers.

use std::{env, process, ptr};

/// What launchers call a process's number among those of its host.
const LOCAL_RANKS: [&str; 7] = [
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
];

#[derive(Clone, Copy, Default)]
pub struct Placement {
    pub numa_node: Option<u32>,
    /// With no launcher it is the process id, which spreads processes well enough.
    pub local_rank: usize,
}

impl Placement {
    pub fn current() -> Self {
        let (mut node, unused) = (0u32, ptr::null_mut::<u32>());
        // SAFETY: the call writes only `node`.
        let is_known =
            unsafe { libc::syscall(libc::SYS_getcpu, unused, &raw mut node, unused) } == 0;
        let local_rank = LOCAL_RANKS.iter().find_map(|name| env::var(name).ok()?.parse().ok());
        Self {
            numa_node: is_known.then_some(node),
            local_rank: local_rank.unwrap_or(process::id() as usize),
        }
    }
}
