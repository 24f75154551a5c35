//! What the machine under test offers, as environment variables say.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `UCXIDE_TEST_TRANSPORTS` | the values of `UCX_TLS` that each job runs over, between `;` | `sm;mm;tcp`: shm with cma, shm alone, tcp |
//! | `UCXIDE_TEST_DEVICES` | `UCX_NET_DEVICES` of each rank in turn, between `;` | `lo` |
//! | `UCXIDE_TEST_HOSTS` | the kind of made-up host that ranks are on, or `flapping` | the real one |
//! | `UCXIDE_TEST_GPU` | the GPU memory type | `cuda` |
//! | `UCXIDE_TEST_MAX_SIZE` | the most bytes in a transfer whose length is free | no limit |
//! | `UCXIDE_TEST_MAX_COUNT` | the most rounds of a loop whose length is free | no limit |
//! | `UCXIDE_TEST_KILLS` | the victims of a chaos run, which then has the GPU to itself | the test's own |
//! | `UCXIDE_TEST_KILL_SECONDS` | the time after which a chaos run starts no more victims | no limit |
//! | `UCXIDE_TEST_SEED` | the seed of a chaos run | `1` |
//! | `UCXIDE_TEST_SLOWDOWN` | the factor that stretches time limits | `1` |

use std::env;
use std::str::FromStr;
use std::time::Duration;

use ucxide::{Memory, MemoryType};

pub(crate) fn read<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be {text:?}")))
}

fn list(name: &str, default: &str) -> Vec<String> {
    read(name).unwrap_or_else(|| default.to_owned()).split(';').map(str::to_owned).collect()
}

/// The values of `UCX_TLS` that a job runs over.
pub fn transport_sets() -> Vec<String> {
    list("UCXIDE_TEST_TRANSPORTS", "sm;mm;tcp")
}

/// The value of `UCX_NET_DEVICES` for a rank.
pub fn net_devices(rank: usize) -> String {
    let mut devices = list("UCXIDE_TEST_DEVICES", "lo");
    devices.swap_remove(rank % devices.len())
}

/// Plain memory of the default GPU.
pub fn gpu() -> Memory {
    let name = read("UCXIDE_TEST_GPU").unwrap_or_else(|| "cuda".to_owned());
    Memory::new(MemoryType::named(&name).expect("UCXIDE_TEST_GPU names a memory type"))
}

/// `wanted` bytes, or as many as this machine moves in good time.
pub fn size(wanted: usize) -> usize {
    wanted.min(read("UCXIDE_TEST_MAX_SIZE").unwrap_or(usize::MAX))
}

/// `wanted` rounds, or as many as this machine runs in good time.
pub fn count(wanted: usize) -> usize {
    wanted.min(read("UCXIDE_TEST_MAX_COUNT").unwrap_or(usize::MAX))
}

/// A time limit, stretched for this machine.
pub fn time(limit: Duration) -> Duration {
    limit.mul_f64(read("UCXIDE_TEST_SLOWDOWN").unwrap_or(1.0))
}
