//! Carries out what the machine of [`ucp_proto::drain`] decides for a connection that has ended.

use ucp_proto::drain::{Action, Facts};
use ucp_proto::endpoint::PeerKey;
use ucs::error::Error;

use super::state::{Draining, Outgoing, Peers, Services, Timer};
use crate::clock;
use crate::memory::Lease;
use crate::transport::{Route, Site};

/// Does all that is due. No transport may be reporting events.
pub(crate) fn step(cx: &mut Services, peers: &mut Peers, key: PeerKey) {
    let Some(draining) = peers.draining.get_mut(&key) else { return };
    let now = clock::now();
    let peer_is_unheard = loop {
        // After an error the transport reports the connection's end.
        drop(draining.pending.write(cx, draining.routes.message));
        let Some(action) = draining.machine.step(facts(cx, draining, now), now) else {
            return cx.deadlines.set(Timer::Drain(key), draining.machine.next_deadline(now));
        };
        cx.events += 1;
        match action {
            Action::Send(frame) => draining.pending.push(Outgoing::control(frame)),
            Action::Release => {
                draining.lent.drain(..).for_each(|hold| cx.requests.release(hold));
                draining.set_aside.drain(..).for_each(|id| cx.requests.take_back(id));
                cx.requests.drop_later(std::mem::take(&mut draining.leases));
            }
            Action::SetAside => set_aside(cx, draining),
            Action::Disconnect { peer_is_unheard } => break peer_is_unheard,
        }
    };
    let Some(Draining { routes, error, leases, staging, .. }) = peers.draining.remove(&key) else {
        return;
    };
    cx.deadlines.set(Timer::Drain(key), None);
    [routes.message]
        .into_iter()
        .chain(routes.loopback)
        .for_each(|route| disconnect(cx, route, &error));
    cx.requests.drop_later(leases.into_iter().filter_map(Lease::unless_in_use).collect::<Vec<_>>());
    if peer_is_unheard {
        // It may read them at any time.
        std::mem::forget(staging);
    }
}

fn facts(cx: &Services, draining: &Draining, now: std::time::Duration) -> Facts {
    let Draining { lent, set_aside, staging, leases, routes, .. } = draining;
    Facts {
        is_copying: draining.copies > 0,
        lends: !(lent.is_empty()
            && set_aside.is_empty()
            && staging.is_empty()
            && leases.iter().all(|it| it.is_over())),
        has_frames: !draining.pending.is_empty(),
        has_operations: draining.machine.has_expired(now)
            && cx.operations.any_at(Site::Connection(routes.message)),
    }
}

fn set_aside(cx: &mut Services, draining: &mut Draining) {
    for hold in draining.lent.drain(..) {
        if cx.requests[&hold].layout.owned {
            let message = format!(
                "{}; the peer may still reach the buffer, so it was set aside and not handed back",
                draining.error
            );
            cx.requests[&hold].error = Some(Error::new(draining.error.kind(), message));
            cx.requests.set_aside(hold.id());
            draining.set_aside.push(hold.id());
        }
        cx.requests.release(hold);
    }
}

/// Ends a transport's connection, and with it the operations that are pending there.
pub(crate) fn disconnect(cx: &mut Services, route: Route, error: &Error) {
    cx.interfaces.disconnect(route);
    cx.operations.fail_at(&mut cx.interfaces, Site::Connection(route), error);
}

/// Stops waiting for any peer, since the worker is about to be dropped.
pub(crate) fn give_up_all(cx: &mut Services, peers: &mut Peers) {
    for key in peers.draining.keys().copied().collect::<Vec<_>>() {
        peers.draining.entry(key).and_modify(|draining| draining.machine.expire());
        step(cx, peers, key);
    }
    for draining in peers.draining.values_mut() {
        draining.leases = draining.leases.drain(..).filter_map(Lease::unless_in_use).collect();
    }
}
