//! Finds out whether a job's ranks need any network address but loopback.

use ucp::{Context, Result};
use ucs::settings::general::NET_DEVICES;
use ucs::topology::boot_id;

use crate::Communicator;

/// Whether all ranks share a loopback device that their settings allow. Collective.
pub fn is_shared(communicator: &impl Communicator, context: &Context) -> Result<bool> {
    let own = identify(context).unwrap_or_default();
    let all = communicator.allgather(&own)?;
    Ok(!own.is_empty() && all.iter().all(|other| *other == own))
}

/// The running kernel and the network namespace, if they can be told and loopback is allowed.
fn identify(context: &Context) -> Option<Vec<u8>> {
    let allowed = NET_DEVICES.get(context.settings()).ok()?.allows("lo", None);
    let namespace = rustix::fs::stat("/proc/thread-self/ns/net").ok()?.st_ino;
    (allowed && boot_id() != [0; 16]).then(|| [&boot_id()[..], &namespace.to_le_bytes()].concat())
}
