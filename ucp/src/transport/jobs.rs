//! Work for a NIC: what it posts, and all that it may use until its end.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ucp_proto::rendezvous::PIPELINE_DEPTH;
use uct::{
    Access, Direction, Interface, Posted, RegisterRequest, Registration, RemoteAtomic, Span, Token,
};

use super::Route;
use crate::memory::{Pieces, Registrations, heap_info};

/// The local registration of a post.
pub(crate) enum Local {
    /// One that the job keeps, or 0 for none.
    Handle(u64),
    /// Heap memory with no gap, which is registered when it is posted and released when that ends.
    Heap(Option<Registration>),
}

/// A put or get between one local and one remote registration.
pub(crate) struct Post {
    pub pieces: Pieces,
    pub local: Local,
    pub key: Vec<u8>,
}

pub(crate) enum Job {
    /// Several posts that end as one.
    Access {
        direction: Direction,
        posts: Vec<Post>,
        _registrations: Registrations,
    },
    Atomic {
        atomic: RemoteAtomic,
        key: Vec<u8>,
        fetched: Arc<AtomicU64>,
    },
}

impl Job {
    /// Makes post number `index`, if there is one.
    ///
    /// # Safety
    /// The local side of each piece is valid until the job ends, and the peer has offered the other.
    pub(super) unsafe fn post(
        &mut self,
        index: usize,
        interface: &mut Interface,
        route: Route,
        token: Token,
    ) -> Option<uct::Result<Posted>> {
        match self {
            Self::Access { direction, posts, .. } => {
                let post = posts.get_mut(index)?;
                // SAFETY: by this function's contract, and the job keeps the registrations.
                Some(unsafe { post.handle(*direction, interface) }.and_then(|registration| {
                    let mut access = Access::new(*direction, &post.pieces);
                    (access.registration, access.key) = (registration, &post.key);
                    // SAFETY: as above.
                    unsafe { interface.access(route.connection, &access, token) }
                }))
            }
            // SAFETY: the job keeps the word until the operation ends.
            Self::Atomic { atomic, key, fetched } => (index == 0).then(|| unsafe {
                interface.atomic(route.connection, atomic, key, fetched.as_ptr(), token)
            }),
        }
    }

    /// Whether post number `index` is to wait until fewer than `outstanding` are under way. Registering
    /// further ahead would only keep the worker from feeding the NIC.
    pub(super) fn must_wait(&self, index: usize, outstanding: usize) -> bool {
        let Self::Access { posts, .. } = self else { return false };
        outstanding >= PIPELINE_DEPTH / 2
            && matches!(posts.get(index), Some(Post { local: Local::Heap(_), .. }))
    }

    /// Notes that post number `index` has ended.
    pub(super) fn on_post_ended(&mut self, index: usize) {
        if let Self::Access { posts, .. } = self
            && let Some(Post { local: Local::Heap(registration), .. }) = posts.get_mut(index)
        {
            *registration = None;
        }
    }
}

impl Post {
    /// # Safety
    /// As for [`Job::post`].
    unsafe fn handle(&mut self, direction: Direction, interface: &Interface) -> uct::Result<u64> {
        let place = match &mut self.local {
            Local::Handle(handle) => return Ok(*handle),
            Local::Heap(Some(registration)) => return Ok(registration.handle()),
            Local::Heap(place) => place,
        };
        let local = |piece: &uct::Piece| {
            if direction == Direction::Put { piece.source } else { piece.destination }
        };
        let start = self.pieces.iter().map(local).min().unwrap_or(0);
        let end = self.pieces.iter().map(|piece| local(piece) + piece.length).max().unwrap_or(0);
        let (span, domain) = (Span::from(start as usize..end as usize), interface.domain());
        // SAFETY: by this function's contract, and the registration ends with the job at the latest.
        match unsafe { domain.register(&RegisterRequest::new(&heap_info(span), span)) } {
            Ok(registration) => Ok(place.insert(registration).handle()),
            // As when locked memory has run out.
            Err(_) if domain.attributes().max_unregistered > 0 => Ok(0),
            Err(error) => Err(error),
        }
    }
}
