//! Short puts and gets by a CPU that are due together. They share a call of the transport, which for
//! `cma` is a system call that takes as long as copying some 16 KiB.

use std::collections::VecDeque;

use uct::{Direction, Piece};

use super::tokens::Continuation;
use super::{Engine, OpId, PeerKey, Task};
use crate::Result;
use crate::memory::Pieces;

/// With this many bytes a convoy leaves, so that the peer hears of them early.
const FULL: u64 = 256 << 10;

/// The accesses that wait for the tasks ahead of them to add more.
#[derive(Default)]
pub(super) struct Convoy(VecDeque<Member>);

/// It holds a part of its operation.
struct Member {
    peer: PeerKey,
    op: OpId,
    direction: Direction,
    piece: Piece,
    then: Continuation,
}

impl Convoy {
    /// The operations that wait to reach `peer`.
    pub fn bound_for(&self, peer: PeerKey) -> impl Iterator<Item = OpId> {
        self.0.iter().filter(move |member| member.peer == peer).map(|member| member.op)
    }
}

impl Member {
    fn end(self, engine: &mut Engine, result: Result<()>) {
        (self.then)(engine, result);
        engine.release(self.op);
    }

    fn go_alone(self, engine: &mut Engine) {
        let Self { peer, op, direction, piece, .. } = self;
        let pieces = Pieces::from_buf([piece]);
        engine
            .access_unkeyed(peer, op, direction, pieces, |engine, result| self.end(engine, result));
    }
}

impl Engine {
    /// As [`Engine::access_unkeyed`], but it may wait for company. `more` says that some is coming.
    #[inline]
    pub(super) fn access_in_convoy(
        &mut self,
        (peer, op): (PeerKey, OpId),
        direction: Direction,
        (pieces, more): (Pieces, bool),
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let has_company = more || !self.tasks.is_empty() || !self.convoy.0.is_empty();
        match pieces[..] {
            [piece] if has_company && piece.length < FULL => {
                if self.convoy.0.is_empty() {
                    self.tasks.push_back(Task::SendConvoy);
                }
                self.ops.hold(op);
                self.convoy.0.push_back(Member {
                    peer,
                    op,
                    direction,
                    piece,
                    then: Box::new(then),
                });
            }
            _ => self.access_unkeyed(peer, op, direction, pieces, then),
        }
    }

    pub(super) fn send_convoy(&mut self) {
        while let Some(&Member { peer, op, direction, .. }) = self.convoy.0.front() {
            let (mut members, mut length) = (Vec::new(), 0);
            while let Some(member) = (self.convoy.0)
                .pop_front_if(|it| (it.peer, it.direction) == (peer, direction) && length < FULL)
            {
                length += member.piece.length;
                members.push(member);
            }
            let pieces = Pieces::from_vec(members.iter().map(|member| member.piece).collect());
            self.access_unkeyed(peer, op, direction, pieces, |engine, result| {
                // After a failure, each must learn whether the fault was its own.
                members.into_iter().for_each(|member| match result {
                    Ok(()) => member.end(engine, Ok(())),
                    Err(_) => member.go_alone(engine),
                });
            });
        }
    }
}
