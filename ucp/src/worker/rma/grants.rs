//! Grants, by which a peer copies to and from a region by itself.
//!
//! Over shared memory the owner exports the region and a lease word, which the initiator holds during
//! each access, so a dead key is refused and memory is not freed in mid-copy. Over RDMA it gives the
//! NIC's keys, which die with the region. A region's own key usually holds those, and then the owner is
//! not asked.

use std::sync::{Arc, Weak};

use ucp_proto::wire::{Frame, Header, Kind, Reader, Remote, heads};
use ucs::error::{Error, ErrorKind, Result};
use ucs::settings::Limit;
use uct::Span;

use crate::memory::{Access, Class, Exposed, LeaseWord, RemoteKey, RunList, Runs, Targets, Traits};
use crate::resources::Resources;
use crate::worker::movement::{exports, keys};
use crate::worker::state::{Connection, Grant, Services, Task};

/// Says whether it is settled how to reach `targets`, and asks their owner if not.
#[inline]
pub(crate) fn inquire(cx: &mut Services, conn: &mut Connection, targets: &Targets) -> bool {
    targets.single().is_some_and(|(region, _)| conn.grants.get(region).is_some())
        || ask(cx, conn, targets)
}

#[inline(never)]
fn ask(cx: &mut Services, conn: &mut Connection, targets: &Targets) -> bool {
    let (lanes, class) = (&conn.lanes, targets.class());
    if (lanes.leases().is_err() || !lanes.reaches(class)) && lanes.registrar(class).is_none() {
        return true;
    }
    let (regions, mut questions) = (targets.regions(), Vec::new());
    if lanes.registrar(class).is_some() && lanes.leases().is_err() {
        let is_usual = is_usual(cx, conn, class);
        conn.grants.adopt(regions.len(), |known| {
            targets
                .keys()
                .filter(|key| !known.knows(key.parts().0))
                .filter_map(|key| held_grant(key, is_usual))
                .collect()
        });
    }
    let is_settled = conn.grants.inquire(&regions, &mut questions);
    questions.into_iter().for_each(|question| conn.post(cx, question));
    is_settled
}

/// As for [`Grant::by_keys`], with a region of `class`.
fn is_usual(cx: &Services, conn: &Connection, class: Class) -> bool {
    cx.resources.policy.zero_copy_threshold == Limit::Auto
        && conn.lanes.registrar(class).is_some_and(|lane| Arc::ptr_eq(lane, &conn.lanes.message))
}

/// The grant that a key holds, with its region.
fn held_grant(key: &RemoteKey, is_usual: bool) -> Option<(u64, Arc<Grant>)> {
    let (region, class, nic) = key.parts();
    (!nic.bytes().is_empty()).then(|| {
        let mut remote = Remote::new(class.without(Traits::EXPORTABLE), 0, RunList::default());
        let list = RunList::single(1, Span { address: nic.address, length: key.len() });
        remote.set_keys(list, [(1, nic.bytes())].into_iter());
        (region, Arc::new(Grant::by_keys(remote, key.access(), is_usual)))
    })
}

pub(crate) fn on_resolve(cx: &mut Services, conn: &mut Connection, region: u64) {
    let answer = Frame::new(Kind::Grant, region);
    let answer = match grant(cx, conn, region) {
        Ok((head, remote)) => remote.append_to(answer.with(&head)),
        Err(error) => answer.detail(error.kind() as u8),
    };
    conn.post(cx, answer);
}

fn grant(cx: &mut Services, conn: &mut Connection, region: u64) -> Result<(heads::Grant, Remote)> {
    let exposed = cx.resources.regions.find(region, Access::Local)?;
    // This may come to be the last reference, and the buffer's owner may call the worker.
    cx.requests.drop_later(Arc::clone(&exposed));
    let (runs, access) = (exposed.runs(), exposed.access());
    let refused = || Error::new(ErrorKind::Unsupported, "the region cannot be granted");
    if access == Access::Local || conn.leases.contains_key(&region) {
        return Err(refused());
    }
    let Some(lane) = conn.lanes.registrar(runs.class).filter(|_| conn.lanes.leases().is_err())
    else {
        let (slot, word) = exports::new_shared_word(cx, conn)?;
        let lease = exposed.lease(slot)?;
        let word = heads::SharedWord { stamp: lease.stamp(), ..word };
        conn.leases.insert(region, lease);
        return Ok((
            heads::Grant { word, access: access as u64 },
            exports::share(cx, conn, runs, 0..runs.len()),
        ));
    };
    if exposed.nic_rights().is_empty() {
        return Err(refused());
    }
    let mut remote = Remote::new(runs.class.without(Traits::EXPORTABLE), 0, runs.list.clone());
    let Resources { memory, regions, .. } = &*cx.resources;
    let shown = regions.with_registrations(memory, (&exposed, memory.domains.of(lane)), |made| {
        made.add_keys_to(&mut remote)
    });
    shown.map_err(|error| keys::explain_failure(&cx.resources, lane, runs, error))?;
    conn.keyed.insert(region, Arc::downgrade(&exposed));
    Ok((heads::Grant { word: heads::SharedWord::default(), access: access as u64 }, remote))
}

pub(crate) fn on_grant(
    cx: &mut Services,
    conn: &mut Connection,
    header: &Header,
    mut body: Reader<'_>,
) -> Result<()> {
    conn.grants.check_asked(header.word)?;
    let grant = match header.detail {
        0 => take_up(cx, conn, &body.value()?, Remote::read(body)?),
        _ => None,
    };
    if conn.grants.on_answer(header.word, grant.map(Arc::new)) {
        cx.defer(Task::Advance(conn.key));
    }
    Ok(())
}

/// Maps what a grant names, if it can be used.
fn take_up(
    cx: &Services,
    conn: &mut Connection,
    head: &heads::Grant,
    remote: Remote,
) -> Option<Grant> {
    let access = Access::from_code(head.access)?;
    if head.word.stamp == 0 {
        let is_usual = is_usual(cx, conn, remote.class);
        return Some(Grant::by_keys(remote, access, is_usual));
    }
    let (address, word_mapping) = exports::map_shared_word(cx, conn, &head.word).ok()?;
    let is_one_run = remote.class.is_host() && remote.list.count() == 1;
    let data = is_one_run
        .then(|| exports::map(cx, conn, &remote, 0..remote.list.len(), None).ok())
        .flatten();
    Some(Grant {
        _pins: conn.imports.pin(&remote),
        remote,
        access,
        // SAFETY: the word is aligned, and the grant keeps its mapping.
        word: Some(unsafe { LeaseWord::new(address, head.word.stamp) }),
        mapped: data.as_ref().and_then(|data| data.list.single_run()).map(|run| run.span),
        nic: None,
        _mappings: [Some(word_mapping), data],
    })
}

/// Maps the whole of a peer's region. It gives `None` until the peer has answered.
pub(crate) fn map_region(
    cx: &mut Services,
    conn: &mut Connection,
    region: &RemoteKey,
    device: Option<u32>,
) -> Result<Option<Runs>> {
    let targets = region.at(0).check(region.len(), Access::Local)?;
    let unmappable = |reason: &str| {
        Error::new(ErrorKind::Unsupported, format!("the region cannot be mapped: {reason}"))
    };
    let Some(&id) = targets.regions().first() else { return Err(unmappable("it is empty")) };
    conn.lanes.leases().and(conn.lanes.mapper(targets.class())).map_err(unmappable)?;
    if !inquire(cx, conn, &targets) {
        return Ok(None);
    }
    let grant = conn.grants.get(id).cloned();
    let grant = grant.ok_or_else(|| unmappable("its key is dead, or its owner refused"))?;
    grant.enter(region.access())?;
    grant.leave();
    let runs = exports::map(cx, conn, &grant.remote, 0..grant.remote.list.len(), device);
    let runs = runs.map_err(|error| unmappable(&error.to_string()))?;
    let is_elsewhere = |device| runs.allocations.iter().any(|it| it.info().device != device);
    if runs.list.count() != 1 || runs.len() != region.len() {
        Err(unmappable("it is not one allocation of its key's length"))
    } else if !runs.class.is_host() && device.is_some_and(is_elsewhere) {
        Err(unmappable("it is mapped for another device already"))
    } else {
        Ok(Some(runs))
    }
}

/// Tells a peer of its grants that are over, and lets go of what they kept.
pub(crate) fn revoke_dead(cx: &mut Services, conn: &mut Connection) {
    let mut dead = Vec::new();
    for (region, lease) in conn.leases.extract_if(|_, lease| lease.is_over()) {
        dead.push(region);
        cx.requests.drop_later(lease);
    }
    let has_died = |_: &u64, exposed: &mut Weak<Exposed>| {
        let exposed = exposed.upgrade();
        let is_dead = exposed.as_ref().is_none_or(|exposed| exposed.is_dead());
        cx.requests.drop_later(exposed);
        is_dead
    };
    dead.extend(conn.keyed.extract_if(has_died).map(|(region, _)| region));
    dead.into_iter().for_each(|region| conn.post(cx, Frame::new(Kind::Revoke, region)));
}
