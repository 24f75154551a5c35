//! Two sides drain a connection. Neither frees memory that the other may still be copying, both end,
//! and a peer that freezes or dies at any step holds up the other only for a bounded time.

use std::collections::VecDeque;
use std::time::Duration;

use ucp_proto::drain::{Action, Drain, Facts, LINGER, Reason};
use ucp_proto::wire::{Frame, Reader, WorkerId};
use ucs::error::{Error, ErrorKind};

use crate::world::*;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    NotLent,
    Lent,
    SetAside,
    Released,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    Frozen,
    DeadSince(Duration),
}

struct Side {
    drain: Option<Drain>,
    memory: Memory,
    /// Whether it has a copy in flight that touches the other's memory.
    is_copying: bool,
    has_hung_up: bool,
    life: Life,
    /// Frames on their way here, or `None` for the connection's end.
    wire: VecDeque<Option<Frame>>,
}

struct Pair {
    sides: [Side; 2],
    now: Duration,
}

impl Pair {
    fn new(script: &mut Script) -> Self {
        let lends = [(); 2].map(|()| script.below(3) > 0);
        let side = |side: usize| Side {
            drain: None,
            memory: if lends[side] { Memory::Lent } else { Memory::NotLent },
            is_copying: lends[1 - side] && script.below(2) > 0,
            has_hung_up: false,
            life: Life::Running,
            wire: VecDeque::new(),
        };
        Self { sides: [0, 1].map(side), now: Duration::ZERO }
    }

    fn end(&mut self, side: usize, (reason, error): (Reason, Error)) -> &mut Drain {
        let lingers = self.sides[side].memory == Memory::Lent;
        self.sides[side]
            .drain
            .get_or_insert_with(|| Drain::new(reason, &error, 0, lingers, self.now))
    }

    fn deliver(&mut self, side: usize) {
        let (peer, now) = (WorkerId::PLACEHOLDER, self.now);
        match self.sides[side].wire.pop_front().unwrap() {
            Some(Frame { header, body }) => self
                .end(side, Reason::of_bye(peer, &header, Reader(&body).outcome(header.detail)))
                .on_frame(&header),
            None => self.end(side, Reason::of_disconnect(peer, &failure())).on_disconnected(now),
        }
    }

    fn act(&mut self, index: usize) {
        let [side, peer] = self.sides.get_disjoint_mut([index, 1 - index]).unwrap();
        while side.life == Life::Running && !side.has_hung_up {
            let lends = matches!(side.memory, Memory::Lent | Memory::SetAside);
            let facts = Facts {
                is_copying: side.is_copying,
                lends,
                has_frames: false,
                has_operations: false,
            };
            match side.drain.as_mut().and_then(|drain| drain.step(facts, self.now)) {
                None => return,
                Some(Action::Send(frame)) => peer.wire.push_back(Some(frame)),
                Some(Action::Release) if lends => {
                    let has_let_go = match peer.life {
                        Life::DeadSince(death) => !peer.is_copying || self.now >= death + LINGER,
                        _ => !peer.is_copying && peer.drain.is_some(),
                    };
                    assert!(has_let_go, "memory was freed under the peer's copy");
                    side.memory = Memory::Released;
                }
                Some(Action::SetAside) if lends => side.memory = Memory::SetAside,
                Some(Action::Release | Action::SetAside) => {}
                Some(Action::Disconnect { .. }) => {
                    side.has_hung_up = true;
                    peer.wire.push_back(None);
                }
            }
        }
    }

    fn run(&mut self, script: &mut Script, failure: fn(Duration) -> Life) {
        loop {
            (0..2).for_each(|side| self.act(side));
            if script.fails_now() {
                self.sides[1].life = failure(self.now);
                if self.sides[1].life != Life::Frozen {
                    self.sides[0].wire.push_back(None);
                }
            }
            let running = || (0..2).filter(|&side| self.sides[side].life == Life::Running);
            let deliveries = running()
                .filter(|&side| !self.sides[side].wire.is_empty())
                .map(|side| (side, true));
            let copies =
                running().filter(|&side| self.sides[side].is_copying).map(|side| (side, false));
            let steps: Vec<_> = deliveries.chain(copies).collect();
            let draining = running().filter(|&side| !self.sides[side].has_hung_up);
            let deadline = draining
                .filter_map(|side| self.sides[side].drain.as_ref()?.next_deadline(self.now))
                .min();
            match (steps.get(script.below(steps.len().max(1))), deadline) {
                (Some(&(side, true)), _) => self.deliver(side),
                (Some(&(side, false)), _) => self.sides[side].is_copying = false,
                (None, Some(deadline)) => self.now = deadline,
                (None, None) => return,
            }
        }
    }
}

#[test]
fn lent_memory_is_freed_only_once_the_peer_has_let_go_and_no_request_waits_for_ever() {
    let closed = || Error::new(ErrorKind::Closed, "it was closed");
    let failures: [fn(Duration) -> Life; 2] = [|_| Life::Frozen, Life::DeadSince];
    for (reason, failure) in [Reason::Closed(CLOSE_TIMEOUT), Reason::CutOff]
        .into_iter()
        .flat_map(|it| failures.map(|failure| (it, failure)))
    {
        with_each_failure(200, |script| {
            let mut pair = Pair::new(script);
            // Either side begins, or both at once.
            for &side in [&[0][..], &[1], &[0, 1]][script.below(3)] {
                pair.end(side, (reason, closed()));
            }
            pair.run(script, failure);
            let [side, peer] = &pair.sides;
            assert!(pair.now <= CLOSE_TIMEOUT);
            assert!(side.drain.is_none() || side.memory != Memory::Lent, "a request still waits");
            if peer.life != Life::Frozen {
                assert!(side.has_hung_up && side.memory != Memory::SetAside);
            }
            assert!(script.has_failure() || (peer.has_hung_up && pair.now == Duration::ZERO));
        });
    }
}
