//! Registering memory with a NIC, and giving a peer the keys for one transfer.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use ucp_proto::select::{Protocol, Selector, Situation, Transport};
use ucp_proto::wire::Remote;
use ucs::error::{Error, ErrorKind, Result};
use uct::{Capabilities, Rights};

use super::exports::share;
use crate::memory::{Extents, Registrations, Runs, Traits};
use crate::resources::Resources;
use crate::worker::state::{Connection, Services};

/// Registers memory with an access lane.
pub(crate) fn register(
    resources: &Resources,
    lane: &Transport,
    runs: &Runs,
    extents: Extents,
) -> Result<Registrations> {
    let memory = &resources.memory;
    let registered =
        memory.registrations.register(&memory.domains, memory.domains.of(lane), runs, extents);
    registered.map_err(|error| explain_failure(resources, lane, runs, error))
}

/// The registrations that regions have for `range` of `runs`, as [`Extents::new`] would ask for them.
pub(crate) fn of_regions(
    resources: &Resources,
    lane: &Transport,
    runs: &Runs,
    range: Range<usize>,
    rights: Rights,
) -> Option<Registrations> {
    let memory = &resources.memory;
    resources.regions.index.registrations(memory, memory.domains.of(lane), (runs, range), rights)
}

/// Registers `range` of `runs` for this side's own puts and gets, unless it lies in regions.
pub(crate) fn for_local_use(
    resources: &Resources,
    lane: &Transport,
    runs: &Runs,
    range: Range<usize>,
) -> Result<Registrations> {
    let rights = Rights::empty();
    of_regions(resources, lane, runs, range.clone(), rights)
        .map_or_else(|| register(resources, lane, runs, Extents::new(runs, range, rights)), Ok)
}

/// The error for memory that could not be registered. If that is a GPU's, it warns once.
pub(crate) fn explain_failure(
    resources: &Resources,
    lane: &Transport,
    runs: &Runs,
    error: Error,
) -> Error {
    if runs.class.is_host() {
        return error;
    }
    let reason =
        format!("{} cannot reach {} memory directly: {error}", lane.name, runs.class.memory_type);
    if may_stage(resources, lane) && !resources.policy.warned_of_staging.swap(true, Relaxed) {
        log!(Warn, "GPU transfers are staged through the host, which is slower, because {reason}");
    }
    Error::new(ErrorKind::Failed, reason)
}

/// Whether GPU memory that `lane` cannot reach may be staged instead.
pub(crate) fn may_stage(resources: &Resources, lane: &Transport) -> bool {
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
    // Memory that the peer maps is never worth a NIC's while.
    let registrations = if conn.lanes.mapper(remote.class).is_ok() && !conn.cannot_map {
        None
    } else if let Some(kept) = (rights == Rights::READ)
        .then(|| of_regions(&cx.resources, lane, runs, range.clone(), rights))
        .flatten()
    {
        Some(kept)
    } else if rights == Rights::READ && is_for_pipeline(&mut cx.selector, &cx.resources, conn, runs)
    {
        return Ok((remote, Registrations::default()));
    } else {
        register_if_worthwhile(&cx.resources, lane, runs, range, rights)?
    };
    match &registrations {
        Some(registrations) => registrations.add_keys_to(&mut remote),
        None => remote.class = remote.class.with(Traits::UNREGISTERED),
    }
    Ok((remote, registrations.unwrap_or_default()))
}

/// Whether a source is better registered piece by piece, once its receive is there. That takes this side's
/// help, which without the service thread would wait while the application computes.
fn is_for_pipeline(
    selector: &mut Selector,
    resources: &Resources,
    conn: &Connection,
    source: &Runs,
) -> bool {
    resources.config.service_thread
        && source.list.count() == 1
        && selector.table(&conn.lanes, Situation::assumed(source.class)).select(source.len())
            == Some(Protocol::ZeroCopyPipeline)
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
