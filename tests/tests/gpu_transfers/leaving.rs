//! GPU transfers are in flight when their handles go, or their process does.

use std::{process, thread};

use ucxide::ErrorKind;
use ucxide_tests::leaving::{see_off, set_out};
use ucxide_tests::machine;
use ucxide_tests::model::Dice;

use crate::{over_each, pair};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn handles_go_in_any_order_on_other_threads_and_then_the_process_exits_in_mid_transfer() {
    over_each(pair(true).unconnected().set("UCX_CLOSE_TIMEOUT", "30s"), |rank| {
        // This keeps the driver started between the rounds' own contexts.
        let (mut dice, _started) = (Dice(1), rank.context().allocate(machine::gpu(), 1).unwrap());
        for _ in 0..machine::count(4) {
            if rank.index() == 1 {
                assert_eq!(see_off(rank, machine::gpu()), (true, ErrorKind::Closed));
                continue;
            }
            let mut handles = set_out(rank, machine::gpu());
            dice.shuffle(&mut handles);
            let half = handles.split_off(handles.len() / 2);
            thread::scope(|scope| drop([handles, half].map(|share| scope.spawn(|| drop(share)))));
        }
        if rank.index() == 0 {
            let _handles = set_out(rank, machine::gpu());
            process::exit(0);
        }
        assert_eq!(see_off(rank, machine::gpu()).1, ErrorKind::PeerLost);
    });
}
