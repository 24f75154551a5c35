//! Operations start in turn, a fence waits for the accesses before it, and a flush for all before it.

use ucp_proto::order::{Order, Position, Role};

use crate::world::*;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Operation(Role),
    Fence,
    Flush,
}

#[test]
fn fences_and_flushes_wait_for_what_came_before_and_a_flush_reports_its_failure() {
    let kinds = [
        Call::Operation(Role::Message),
        Call::Operation(Role::Access),
        Call::Operation(Role::Access),
        Call::Fence,
        Call::Flush,
    ];
    with_each_failure(100, |script| {
        let calls: Vec<Call> =
            (0..16).map(|_| kinds[script.below(kinds.len())]).chain([Call::Flush]).collect();
        let mut order = Order::<(usize, Position), usize>::default();
        let (mut running, mut unfinished) = (Vec::new(), Vec::new());
        let (mut made, mut failures, mut reports, mut flushes) = (0, 0, 0, 0);
        while made < calls.len() || !running.is_empty() {
            if made < calls.len() && (running.is_empty() || script.below(2) == 0) {
                match calls[made] {
                    Call::Operation(role) => {
                        let position = order.enter(role);
                        assert!(order.push((made, position)).is_ok());
                        unfinished.push(made);
                    }
                    Call::Fence => order.fence(),
                    Call::Flush => order.push_flush(made),
                }
                made += 1;
            } else {
                let (index, position) = running.swap_remove(script.below(running.len()));
                if script.fails_now() {
                    order.keep_for_flush(&failure());
                    failures += 1;
                }
                unfinished.retain(|&other| other != index);
                // The worker looks again only if it is told to.
                if !order.leave(position) {
                    continue;
                }
            }
            while order.peek().is_some() {
                let (index, mut position) = order.pop().unwrap();
                let fence =
                    calls[..index].iter().rposition(|&call| call == Call::Fence).unwrap_or(0);
                assert!(
                    !unfinished.iter().any(
                        |&other| other < fence && calls[other] == Call::Operation(Role::Access)
                    )
                );
                if position.role() == Role::Access {
                    order.on_access_started(&mut position);
                }
                running.push((index, position));
            }
            while let Some((flush, error)) = order.pop_flush() {
                assert!(unfinished.iter().all(|&other| other > flush));
                reports += usize::from(error.is_some());
                flushes += 1;
            }
        }
        assert!(unfinished.is_empty() && order.is_settled());
        assert_eq!(
            (flushes, reports),
            (calls.iter().filter(|&&call| call == Call::Flush).count(), failures)
        );
    });
}
