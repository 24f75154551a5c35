//! The blocks of the puts or gets that were posted together.

use std::time::Instant;

use ucp::raw::Gather;
use ucp::{Blocks, RemoteKey};
use ucs::span::Span;
use uct::Direction;

use super::turn::this_thread;
use crate::context::Context;
use crate::data::{self, Data, Hints};
use crate::memory::{Place, RemoteMemory};

/// A list of this many blocks goes at once, so that it moves while the rest is posted.
const LONGEST: usize = 16 << 10;

pub struct List {
    pub direction: Direction,
    remote_memory: RemoteMemory,
    local: Gather,
    remote: Vec<Series>,
    count: usize,
    /// The thread that began it, and when.
    pub poster: libc::pthread_t,
    pub since: Instant,
}

/// Blocks of one length in one region, by their offsets.
struct Series {
    region: RemoteKey,
    length: usize,
    offsets: Vec<usize>,
}

impl List {
    pub fn new(context: &Context, direction: Direction, remote_memory: RemoteMemory) -> Self {
        let (local, poster, since) = (context.raw.gather(), this_thread(), Instant::now());
        Self { direction, remote_memory, local, remote: Vec::new(), count: 0, poster, since }
    }

    #[inline]
    pub fn has_room_for(&self, direction: Direction, remote_memory: RemoteMemory) -> bool {
        self.count < LONGEST && (self.direction, self.remote_memory) == (direction, remote_memory)
    }

    /// An error, such as for local memory of another type than the rest, leaves the list as it was.
    #[inline]
    pub fn push(
        &mut self,
        context: &Context,
        (span, hints): (Span, Hints<'_>),
        (region, offset): Place,
    ) -> ucp::Result<()> {
        data::push(&mut self.local, context, span, hints)?;
        match self.remote.last_mut() {
            Some(last) if (last.region, last.length) == (region, span.length) => {
                last.offsets.push(offset)
            }
            _ => self.remote.push(Series { region, length: span.length, offsets: vec![offset] }),
        }
        self.count += 1;
        Ok(())
    }

    /// Its local side, and its remote one.
    pub fn finish(self) -> (Data, ucp::Result<Blocks<RemoteKey>>) {
        let blocks = self.remote.into_iter().try_fold(Blocks::new(), |mut blocks, series| {
            blocks.extend(&series.region, series.length, series.offsets.into_iter())?;
            Ok(blocks)
        });
        (self.local.into(), blocks)
    }
}
