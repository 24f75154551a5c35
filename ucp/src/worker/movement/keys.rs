//! Registering memory with a NIC, and giving a peer the keys for one transfer.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use ucp_proto::select::Transport;
use ucp_proto::wire::Remote;
use ucs::error::{Error, ErrorKind, Result};
use uct::{Capabilities, Rights};

use super::exports::share;
use crate::memory::{Extents, Registrations, Runs, Traits};
use crate::resources::Resources;
use crate::worker::state::{Connection, Services};

/// Registers memory with an access lane. Where that fails for a GPU's, it warns once.
pub(crate) fn register(
    resources: &Resources,
    lane: &Transport,
    runs: &Runs,
    extents: Extents,
) -> Result<Registrations> {
    let memory = &resources.memory;
    let registered =
        memory.registrations.register(&memory.domains, memory.domains.of(lane), runs, extents);
    registered.map_err(|error| {
        if runs.class.is_host() {
            return error;
        }
        let reason = format!(
            "{} cannot reach {} memory directly: {error}",
            lane.name, runs.class.memory_type
        );
        if may_stage(resources, lane) && !resources.policy.warned_of_staging.swap(true, Relaxed) {
            log!(
                Warn,
                "GPU transfers are staged through the host, which is slower, because {reason}"
            );
        }
        Error::new(ErrorKind::Failed, reason)
    })
}

/// Whether GPU memory that `lane` cannot reach may be staged instead.
fn may_stage(resources: &Resources, lane: &Transport) -> bool {
    !lane.attributes.can(Capabilities::FORBID_STAGING) && !resources.config.strict_paths
}

/// As [`share`], with the keys that give the peer `rights`. They are good for as long as the
/// registrations are kept.
#[inline]
pub(crate) fn expose(
    cx: &mut Services,
    conn: &mut Connection,
    runs: &Runs,
    range: Range<usize>,
    rights: Rights,
) -> Result<(Remote, Registrations)> {
    let mut remote = share(cx, conn, runs, range.clone());
    let Some(lane) = conn.lanes.registrar(remote.class) else {
        return Ok((remote, Registrations::default()));
    };
    // Memory that can be mapped is never worth a NIC's while.
    let registrations = match conn.lanes.mapper(remote.class) {
        Ok(_) => None,
        Err(_) => register_if_worthwhile(&cx.resources, lane, runs, range, rights)?,
    };
    match &registrations {
        Some(registrations) => registrations.add_keys_to(&mut remote),
        None => remote.class = remote.class.with(Traits::UNREGISTERED),
    }
    Ok((remote, registrations.unwrap_or_default()))
}

/// Gives none for a source that is better copied, or that cannot be registered and may be copied.
fn register_if_worthwhile(
    resources: &Resources,
    lane: &Transport,
    runs: &Runs,
    range: Range<usize>,
    rights: Rights,
) -> Result<Option<Registrations>> {
    let may_copy = rights == Rights::READ && (runs.class.is_host() || may_stage(resources, lane));
    let (length, extents) = (range.len(), Extents::new(runs, range, rights));
    // No key covers a gap, and a key for each of many short blocks costs more than a copy.
    let costs = &lane.attributes;
    if may_copy && extents.gaps() as f64 * costs.register.overhead > costs.message.seconds(length) {
        return Ok(None);
    }
    match register(resources, lane, runs, extents) {
        Err(_) if may_copy => Ok(None),
        registered => registered.map(Some),
    }
}
