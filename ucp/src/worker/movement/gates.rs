//! Holding a request back until GPU work of the application is done: the work that it has named,
//! and the copies that it has queued on the request's memory.

use ucp_proto::endpoint::PeerKey;
use ucs::error::Result;
use ucs::memory::MemoryFlags;
use uct::Posted;

use super::local::copier;
use crate::memory::{Gate, Layout};
use crate::request::{Hold, Mode, RequestId};
use crate::transport::{InterfaceId, Site};
use crate::worker::state::{Next, Resume, Services, Step};

/// Makes a request, having checked that its memory can be moved. If it is gated, `resume` says what
/// goes on for `peer` once the gate opens.
#[inline]
pub(crate) fn new_request(
    cx: &mut Services,
    (layout, gate): (Layout, Gate),
    peer: PeerKey,
    resume: Resume,
) -> Result<Hold> {
    let followed =
        if layout.is_host() && gate.is_none() { None } else { follow(cx, &layout, gate)? };
    let hold = cx.requests.insert(layout);
    if let Some(copier) = followed {
        let mode = if gate.is_some() { Mode::GatedByName } else { Mode::Gated };
        close(cx, (hold.id(), mode), copier, (peer, resume));
    }
    Ok(hold)
}

/// Has a request of the worker's own wait for the queued copies of its memory, and says whether it must.
pub(crate) fn follow_queued_copies(
    cx: &mut Services,
    hold: &Hold,
    peer: PeerKey,
    resume: Resume,
) -> Result<bool> {
    let layout = cx.requests[hold].layout;
    let followed = follow(cx, &layout, None)?;
    Ok(followed.map(|copier| close(cx, (hold.id(), Mode::Gated), copier, (peer, resume))).is_some())
}

/// Has a copier follow the work with the next token, and gives it if there is anything to wait for.
#[inline(never)]
fn follow(cx: &mut Services, layout: &Layout, gate: Gate) -> Result<Option<InterfaceId>> {
    let mut memory = layout.gpu_memory();
    let own = memory.map(|memory| copier(cx, memory.memory_type)).transpose()?;
    let has_queued = memory.is_some_and(|it| it.flags.contains(MemoryFlags::QUEUED_COPIES));
    let follower = match (gate, own) {
        (Some((vendor, _)), _) => copier(cx, vendor)?,
        (None, Some(own)) if has_queued => own,
        (None, _) => return Ok(None),
    };
    // One vendor's copier cannot follow another's copies.
    if let Some(others) = memory.take_if(|_| own != Some(follower)) {
        cx.resources.memory.wait_for_queued_copies(others)?;
    }
    let (precedent, token) = (gate.map(|(_, precedent)| precedent), cx.operations.next_token());
    let interface = cx.interfaces[follower].get()?;
    // SAFETY: whoever made the gate vouched for its handle.
    let posted = unsafe {
        match (memory, precedent) {
            (Some(memory), _) => interface.follow_for(memory, precedent, token)?,
            (None, Some(precedent)) => interface.follow(precedent, token)?,
            (None, None) => Posted::Done,
        }
    };
    Ok((posted == Posted::Pending).then_some(follower))
}

#[cold]
fn close(
    cx: &mut Services,
    (id, mode): (RequestId, Mode),
    copier: InterfaceId,
    (peer, resume): (PeerKey, Resume),
) {
    cx.requests[id].mode = mode;
    let step = Step::unheld(peer, Next::Gate(id, resume));
    cx.operations.await_token(&mut cx.interfaces, Site::Copier(copier), step);
}
