//! Puts and gets that go to a NIC with no allocation: each side is one run, and the local one is host
//! memory that needs no new registration.

use ucp_proto::select::Protocol;
use ucs::error::Result;
use uct::{Access, Direction, Piece, Posted, Span};

use super::initiator::{by_messages, count};
use crate::memory::{Class, Layout, RunList, Targets};
use crate::request::Hold;
use crate::transport::Site;
use crate::worker::movement::local_plan::ALWAYS_COPIED;
use crate::worker::state::{Connection, Next, Services, Step, gone};

/// An access that the NIC has taken. It must be [tracked](Started::track) before anything else is posted.
#[must_use]
pub(crate) struct Started {
    is_pending: bool,
    next: Next,
}

/// Gives an access whose turn has come to the NIC, if it is such a one and there is room.
#[inline(always)]
pub(crate) fn post(
    cx: &mut Services,
    conn: &Connection,
    layout: Layout,
    direction: Direction,
    targets: &Targets,
) -> Option<Started> {
    let ((region, span), local, route) =
        (targets.single()?, layout.host_span()?, conn.routes.message);
    let nic =
        conn.grants.get(region)?.nic.as_ref().filter(|nic| span.range().end <= nic.span.length)?;
    let entry = &mut cx.interfaces[route.interface];
    let may_copy = local.length <= entry.transport.attributes.max_unregistered;
    let registration = match may_copy && local.length <= ALWAYS_COPIED {
        true => None,
        false => match cx.resources.regions.index.covering(&entry.domain, local) {
            None if !may_copy || layout.class() != Class::HEAP => return None,
            covering => covering,
        },
    };
    let (here, there) = (local.address as u64, (nic.span.address + span.address) as u64);
    let (source, destination) =
        if direction == Direction::Put { (here, there) } else { (there, here) };
    let pieces = [Piece { destination, source, length: local.length as u64 }];
    let mut access = Access::new(direction, &pieces);
    (access.registration, access.key) =
        (registration.as_ref().map_or(0, |it| it.handle()), &nic.key);
    // SAFETY: the step will hold the request and keep the registration, and the peer has granted the rest.
    let posted = unsafe {
        entry.interface.as_mut()?.access(route.connection, &access, cx.operations.next_token())
    };
    let next =
        Next::Posted { direction, region, offset: span.address, _registration: registration };
    posted
        .ok()
        .filter(|&posted| posted != Posted::Busy)
        .map(|posted| Started { is_pending: posted == Posted::Pending, next })
}

impl Started {
    /// Has the access keep `hold` until it ends.
    #[inline(always)]
    pub fn track(self, cx: &mut Services, conn: &Connection, hold: Hold) {
        let step = Step::new(conn.key, hold, self.next);
        if self.is_pending {
            return cx.operations.await_token(
                &mut cx.interfaces,
                Site::Connection(conn.routes.message),
                step,
            );
        }
        cx.operations.finish(step, Ok(()));
        cx.is_unsettled = true;
    }
}

/// Ends such an access. After an error it goes by messages.
#[inline]
pub(crate) fn end(
    cx: &mut Services,
    conn: Option<&mut Connection>,
    hold: Hold,
    (direction, region, offset): (Direction, u64, usize),
    result: Result<()>,
) {
    let protocol =
        if direction == Direction::Put { Protocol::ZeroCopyPut } else { Protocol::ZeroCopyGet };
    let length = cx.requests[&hold].layout.len();
    match (conn, result) {
        (Some(conn), Ok(())) => {
            count(conn, protocol, direction, length);
            cx.requests.release(hold);
        }
        (Some(conn), Err(error)) => {
            conn.fall_back(protocol, &error);
            conn.grants.doubt(region);
            by_messages(
                cx,
                conn,
                hold,
                direction,
                &RunList::single(region, Span { address: offset, length }),
            );
        }
        (None, result) => cx.requests.release_with(hold, result.and(Err(gone()))),
    }
}
