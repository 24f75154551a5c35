//! A silent peer is reported within the time-out, and one whose bytes move never is.

use std::time::Duration;

use ucp_proto::keepalive::{Keepalive, Schedule, Verdict};

use crate::world::*;

const TIMEOUT: Duration = Duration::from_secs(30);

#[test]
fn a_peer_is_lost_only_if_neither_frames_nor_bytes_come() {
    let schedule = Schedule::new(Duration::from_secs(5), TIMEOUT);
    with_each_failure(4, |script| {
        let (mut keepalive, mut bytes_moved, mut froze_at) = (Keepalive::new(true), 0, None);
        let mut now = Duration::ZERO;
        for round in 0..30 {
            if round < 20 && script.fails_now() {
                froze_at = Some(now);
            }
            match (froze_at, script.below(2)) {
                (None, 0) => keepalive.on_frame(),
                (None, _) => bytes_moved += 1,
                (Some(_), _) => {}
            }
            now = schedule.next_round(now, now);
            if keepalive.on_round(&schedule, bytes_moved) != Verdict::Alive {
                let silence = now - froze_at.expect("a live peer was declared dead");
                return assert!((TIMEOUT / 2..TIMEOUT).contains(&silence), "{silence:?}");
            }
        }
        assert!(froze_at.is_none(), "a frozen peer was not reported");
    });
}
