//! How a NIC reaches the local side of a put or get.
//!
//! Regions have their registrations, and those of the library's and the GPUs' memory are cached. The
//! heap's cannot be kept. So a short run of it is left to the transport to copy, and a long one is
//! registered piece by piece, each while those before it are under way.

use std::ops::Range;

use ucp_proto::memory::Run;
use ucp_proto::rendezvous::{SHORTEST_REGISTERED_PIECE, registered_piece};
use ucp_proto::select::Transport;
use ucs::error::Result;
use uct::{Rights, Span};

use super::keys;
use crate::memory::{Extents, Registrations, RunList, Runs};
use crate::resources::Resources;
use crate::transport::Local;

/// Host memory of this length is quicker copied than its registration is found.
pub(crate) const ALWAYS_COPIED: usize = 256;

pub(crate) struct LocalPlan {
    /// The bytes. Runs with one owner go in one post.
    pub list: RunList,
    pub registrations: Registrations,
    kind: Kind,
}

enum Kind {
    Registered,
    Copied,
    /// Each run is a piece, whose owner is its index.
    Piecewise,
}

impl LocalPlan {
    pub fn new(
        resources: &Resources,
        lane: &Transport,
        runs: &Runs,
        range: Range<usize>,
    ) -> Result<Self> {
        let (length, is_heap) = (range.len(), runs.allocations.is_empty());
        let may_copy = runs.class.is_host() && length <= lane.attributes.max_unregistered;
        let unregistered =
            |list, kind| Ok(Self { list, registrations: Registrations::default(), kind });
        let copied = || {
            let list = runs.list.slice(range.clone()).map(|run| Run { owner: 0, ..run });
            unregistered(list.collect(), Kind::Copied)
        };
        if may_copy && length <= ALWAYS_COPIED {
            return copied();
        }
        let registrations =
            match keys::of_regions(resources, lane, runs, range.clone(), Rights::empty()) {
                Some(registrations) => registrations,
                None if may_copy && (is_heap || !resources.config.keep_registrations) => {
                    return copied();
                }
                None if is_heap
                    && length >= 2 * SHORTEST_REGISTERED_PIECE
                    && runs.list.count() == 1 =>
                {
                    return unregistered(pieces(runs.list.spans(range)), Kind::Piecewise);
                }
                None => match keys::register(
                    resources,
                    lane,
                    runs,
                    Extents::new(runs, range.clone(), Rights::empty()),
                ) {
                    // As when locked memory has run out.
                    Err(_) if runs.class.is_host() && lane.attributes.max_unregistered > 0 => {
                        return copied();
                    }
                    registered => registered?,
                },
            };
        Ok(Self {
            list: registrations.label(runs.list.slice(range)),
            registrations,
            kind: Kind::Registered,
        })
    }

    /// The local side of the post for the runs of `owner`.
    pub fn local(&self, owner: u64) -> Local {
        match self.kind {
            Kind::Registered => Local::Handle(self.registrations.named(owner).handle()),
            Kind::Copied => Local::Handle(0),
            Kind::Piecewise => Local::Heap(None),
        }
    }
}

fn pieces(spans: impl Iterator<Item = Span>) -> RunList {
    let cut = |span: Span| {
        let (Range { start, end }, piece) = (span.range(), registered_piece(span.length));
        (start..end).step_by(piece).map(move |start| Span::from(start..end.min(start + piece)))
    };
    (0..).zip(spans.flat_map(cut)).map(|(owner, span)| Run { owner, span }).collect()
}
