//! `fork` while GPU transfers are in flight.

use ucxide::Context;
use ucxide_tests::cuda::trial::unmappable;
use ucxide_tests::fork::in_child;
use ucxide_tests::{machine, pattern};

use crate::{LONG, over_each, pair};

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn children_drop_every_handle_and_exit_while_the_parents_transfers_go_on() {
    let length = machine::size(4 * LONG);
    over_each(pair(true).unconnected(), |rank| {
        let context = Context::new().unwrap();
        let worker = context.worker().unwrap();
        let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
        let mut handles = (context, worker, endpoint);
        for (seed, memory) in [(10, machine::gpu()), (20, unmappable())] {
            let (context, _, endpoint) = &handles;
            let sink = context.allocate(memory, length).unwrap();
            let source = pattern::buffer(context, memory, seed + rank.index() as u64, length);
            let mut send = endpoint.start_send(0, source);
            // No receive is posted yet, so this child is sure to find the send unfinished.
            (send, handles) = in_child((send, handles), drop);
            rank.barrier();

            let mut receive = handles.2.start_claim(0).wait().unwrap().start_recv(sink);
            for _ in 0..3 {
                (send, receive, handles) = in_child((send, receive, handles), drop);
                handles.1.progress();
            }
            pattern::check_buffer(seed + rank.peer() as u64, &receive.wait().unwrap().0);
            pattern::check_buffer(seed + rank.index() as u64, &send.wait().unwrap());
            rank.barrier();
        }
    });
}
