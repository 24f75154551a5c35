//! The initiator's side of puts and gets.

use std::sync::Arc;

use smallvec::SmallVec;
use ucp_proto::memory::{Run, bounded};
use ucp_proto::message::Envelope;
use ucp_proto::select::{Protocol, ProtocolSet, Situation, Way};
use ucp_proto::wire::{Channel, Frame, Kind, Remote};
use ucs::error::{Error, Result};
use uct::{Direction, Span};
use zerocopy::IntoBytes;

use super::single_run;
use crate::memory::{Access, Class, Layout, RemoteKey, RunList, Targets, Traits};
use crate::request::{Hold, Notification, Then};
use crate::transport::SLICE;
use crate::worker::messages::send;
use crate::worker::movement::direct::{self, Move};
use crate::worker::movement::exports::class_of;

use crate::worker::state::{
    Attempt, Connection, Entered, Grant, Next, Question, Services, Step, gone,
};

#[inline(always)]
pub(crate) fn right_for(direction: Direction) -> Access {
    if direction == Direction::Put { Access::Write } else { Access::Read }
}

/// Runs `access` on what is granted and on the address of `targets`, if they are one run of host
/// memory that is mapped here.
#[inline]
pub(super) fn through_mapping<T>(
    conn: &Connection,
    targets: &Targets,
    needed: Access,
    access: impl FnOnce(Access, usize) -> Result<T>,
) -> Option<Result<T>> {
    let (region, span) = targets.single()?;
    let grant = conn.grants.get(region)?;
    let mapped = grant.mapped?;
    Some(bounded(span.address, span.length, mapped.length, "region").and_then(|_| {
        grant.enter(needed)?;
        let result = access(grant.access, mapped.address + span.address);
        grant.leave();
        result
    }))
}

/// Makes a short access now, with no request, if both sides are one run of host memory in this process.
#[inline]
pub(crate) fn copy_now(
    conn: &mut Connection,
    direction: Direction,
    layout: &Layout,
    targets: &Targets,
) -> Option<Result<()>> {
    let Span { address: local, length } = layout.host_span().filter(|span| span.length < SLICE)?;
    let is_put = direction == Direction::Put;
    let copied = through_mapping(conn, targets, right_for(direction), |_, remote| {
        let (source, destination) = if is_put { (local, remote) } else { (remote, local) };
        // SAFETY: the caller lends the local side, and the lease holds the remote one.
        unsafe { std::ptr::copy(source as *const u8, destination as *mut u8, length) };
        Ok(())
    })?;
    let protocol = if is_put { Protocol::MappedPut } else { Protocol::MappedGet };
    Some(copied.map(|()| count(conn, protocol, direction, length)))
}

#[inline]
pub(super) fn count(
    conn: &mut Connection,
    protocol: Protocol,
    direction: Direction,
    length: usize,
) {
    match direction {
        Direction::Put => conn.tally.sent(protocol, 1, length),
        Direction::Get => conn.tally.received(protocol, 1, length),
    }
}

/// Starts an access whose turn has come.
pub(crate) fn start(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    direction: Direction,
    targets: Targets,
) {
    match targets.list().len() {
        0 => cx.requests.release(hold),
        _ => match single_run::post(cx, conn, cx.requests[&hold].layout, direction, &targets) {
            Some(posted) => posted.track(cx, conn, hold),
            None if needs_sync(cx, conn, &hold, (direction, &targets)) => {
                let first_byte = |owner| Run { owner, span: Span { address: 0, length: 1 } };
                let blocks: RunList = targets.regions().into_iter().map(first_byte).collect();
                let cookie = conn.questions.ask(Question::Sync(hold, (direction, targets).into()));
                let sync =
                    Frame::new(Kind::Sync, cookie).detail((direction == Direction::Put).into());
                conn.post(cx, sync.with(&blocks.encode()[..]));
            }
            None => first_attempt(cx, conn, hold, (direction, targets)),
        },
    }
}

/// Whether this side would do the copy, of memory whose owner may have copies queued that only it can
/// wait for. An owner that serves an access waits for those by itself.
#[inline]
fn needs_sync(
    cx: &mut Services,
    conn: &Connection,
    hold: &Hold,
    (direction, targets): (Direction, &Targets),
) -> bool {
    let is_unordered = |&region: &u64| {
        conn.grants.get(region).is_some_and(|grant| grant.remote.class.has(Traits::ASYNC_MEMOPS))
    };
    let (layout, excluded) = (cx.requests[hold].layout, ProtocolSet::all_but_one_sided(direction));
    !targets.class().is_host()
        && targets.regions().iter().any(is_unordered)
        && choose(cx, conn, &layout, (direction, targets), excluded).is_some()
}

pub(crate) fn on_synced(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    access: (Direction, Targets),
    outcome: Result<()>,
) {
    match outcome {
        Ok(()) => first_attempt(cx, conn, hold, access),
        failed => cx.requests.release_with(hold, failed),
    }
}

fn first_attempt(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    access: (Direction, Targets),
) {
    let excluded = ProtocolSet::all_but_one_sided(access.0);
    attempt(cx, conn, hold, access, excluded);
}

fn attempt(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    (direction, targets): (Direction, Targets),
    excluded: ProtocolSet,
) {
    let layout = cx.requests[&hold].layout;
    let Some((protocol, grants)) = choose(cx, conn, &layout, (direction, &targets), excluded)
    else {
        return by_messages(cx, conn, hold, direction, targets.list());
    };
    let prepare = || {
        let lookup = |region| {
            conn.grants.get(region).map(|grant| &grant.remote.list).ok_or_else(RemoteKey::dead)
        };
        let list = targets.list().resolve(lookup)?;
        let keys = grants.iter().flat_map(|grant| grant.remote.keys.iter().copied()).collect();
        let class = grants
            .iter()
            .map(|grant| grant.remote.class)
            .reduce(Class::and)
            .ok_or_else(RemoteKey::dead)?;
        let mut entered = Entered::default();
        grants.iter().try_for_each(|grant| entered.enter(grant, right_for(direction)))?;
        Ok((layout.resolve()?, Arc::new(Remote { class, gpu: 0, list, keys }), entered))
    };
    let (local, remote, _entered) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return cx.requests.release_with(hold, Err(error)),
    };
    // A NIC refuses only the blocks of a region that has gone, so a list checks them all first.
    let checks_keys = grants.len() > 1
        && !remote.keys.is_empty()
        && matches!(protocol.one_sided(), Some((Way::Access, _)));
    let attempt = Box::new(Attempt {
        direction,
        targets,
        protocol,
        excluded,
        local,
        remote: Arc::clone(&remote),
        _entered,
    });
    match checks_keys {
        true => direct::check_keys(
            cx,
            conn,
            &remote,
            Step::new(conn.key, hold, Next::KeysChecked(attempt)),
        ),
        false => copy(cx, conn, hold, attempt),
    }
}

type Grants = SmallVec<[Arc<Grant>; 1]>;

/// Picks a protocol that needs nothing of the target, if there is one, with the grants that it uses.
fn choose(
    cx: &mut Services,
    conn: &Connection,
    layout: &Layout,
    (direction, targets): (Direction, &Targets),
    excluded: ProtocolSet,
) -> Option<(Protocol, Grants)> {
    let grants = targets.regions().into_iter().map(|region| conn.grants.get(region).cloned());
    let grants: Grants = grants.collect::<Option<_>>()?;
    let class = grants.iter().map(|grant| grant.remote.class).reduce(Class::and)?;
    let is_unfit = |Grant { remote, access, .. }: &Grant| {
        // Only a key that may be read can be checked. Otherwise the owner checks the list.
        let is_blind = grants.len() > 1 && *access == Access::Write && !remote.keys.is_empty();
        is_blind || remote.class.memory_type != class.memory_type
    };
    if grants.iter().any(|grant| is_unfit(grant)) {
        return None;
    }
    let own = class_of(cx, layout.class(), false);
    let (source, sink) = if direction == Direction::Put { (own, class) } else { (class, own) };
    let excluded = excluded.union(conn.receiver.blocked());
    let situation = Situation { one_sided: true, excluded, ..Situation::new(source, sink) };
    Some((cx.selector.table(&conn.lanes, situation).select(layout.len())?, grants))
}

pub(crate) fn copy(cx: &mut Services, conn: &mut Connection, hold: Hold, attempt: Box<Attempt>) {
    let (local, remote) = (Arc::clone(&attempt.local), Arc::clone(&attempt.remote));
    let (way, direction) = attempt.protocol.one_sided().expect("all other protocols are excluded");
    let copy =
        Move { way, direction, local: (&local, 0), remote: (&remote, 0), length: local.len() };
    // SAFETY: the step holds the request, and has entered the grants.
    unsafe { copy.start(cx, conn, Step::new(conn.key, hold, Next::Accessed(attempt))) };
}

/// Ends an attempt. After an error the next protocol takes over.
pub(crate) fn end(
    cx: &mut Services,
    conn: Option<&mut Connection>,
    hold: Hold,
    ended: Attempt,
    result: Result<()>,
) {
    let Attempt { direction, targets, protocol, excluded, local, _entered, .. } = ended;
    drop(_entered);
    match (conn, result) {
        (Some(conn), Ok(())) => {
            count(conn, protocol, direction, local.len());
            cx.requests.release(hold);
        }
        (Some(conn), Err(error)) => {
            conn.fall_back(protocol, &error);
            targets.regions().into_iter().for_each(|region| conn.grants.doubt(region));
            attempt(cx, conn, hold, (direction, targets), excluded.with(protocol));
        }
        (None, result) => cx.requests.release_with(hold, result.and(Err(gone()))),
    }
}

pub(super) fn by_messages(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    direction: Direction,
    targets: &RunList,
) {
    let blocks = targets.encode();
    let blocks = blocks.as_bytes();
    if direction == Direction::Put {
        return send::start(cx, conn, hold, Envelope::new(Channel::Put, 0, blocks));
    }
    let cookie = conn.questions.ask(Question::Get(hold));
    conn.post(cx, Frame::new(Kind::Get, cookie).with(blocks));
}

/// The get that a reply of `length` bytes is for.
pub(crate) fn take_get(
    cx: &mut Services,
    conn: &mut Connection,
    cookie: u64,
    length: usize,
) -> Result<Hold> {
    let fits = matches!(conn.questions.get(cookie), Some(Question::Get(hold)) if cx.requests[hold].layout.len() == length);
    match fits.then(|| conn.take_question(cx, cookie)) {
        Some(Some(Question::Get(hold))) => Ok(hold),
        _ => Err(Error::violation("a reply that was not asked for")),
    }
}

/// Sends the notification of an access that has succeeded, which then ends with it.
pub(crate) fn notify(
    cx: &mut Services,
    conn: &mut Connection,
    access: Hold,
    Notification { id, payload }: Notification,
) {
    let layout = Layout::heap(payload.as_ptr() as usize, payload.len());
    let hold = cx.requests.internal(layout, payload, Then::EndAccess(access));
    conn.notifications.push_back((hold, id));
    send_notifications(cx, conn);
}

/// Sends the notifications that need not wait for credit. They have a queue of their own, since in the
/// endpoint's order one could stand behind a fence that waits for its own access.
pub(crate) fn send_notifications(cx: &mut Services, conn: &mut Connection) {
    while let Some((hold, id)) = conn.notifications.pop_front() {
        let envelope = Envelope::new(Channel::Active, id.into(), &[]);
        if send::awaits_credit(cx, conn, &hold, envelope) {
            return conn.notifications.push_front((hold, id));
        }
        send::start(cx, conn, hold, envelope);
    }
}
