//! A worker's figures.

use ucxide::ErrorKind;
use ucxide_tests::Job;

use crate::fixture::*;

#[test]
fn the_figures_follow_queues_and_traffic_and_the_totals_outlive_an_endpoint() {
    Job::pair().sides(
        |rank| {
            let (worker, endpoint) = (rank.worker(), rank.endpoint());
            let figures = || worker.statistics().unwrap();
            let (_posted, send) =
                (worker.start_recv(9, vec![0]), endpoint.start_send(1, vec![0; LONG]));
            rank.until(|| {
                figures().unreceived_messages == 2 && figures().endpoints[0].awaiting_receive == 1
            });
            let busy = figures();
            assert_eq!((busy.posted_receives, busy.requests, busy.connections), (1, 2, 1));
            assert!(busy.unreceived_bytes >= 2 * SHORT);
            let [peer] = &busy.endpoints[..] else { panic!("{busy:?}") };
            assert_eq!((peer.peer, peer.unfinished), (endpoint.peer(), 1));
            assert_eq!(peer.address.is_some(), peer.transport.as_deref().unwrap() == "tcp");
            assert_eq!(worker.endpoints().unwrap()[0].peer_addr(), peer.address);

            rank.barrier();
            send.wait().unwrap();
            worker.recv(2, &mut [0; SHORT]).unwrap();
            fails(worker.recv(2, &mut [0]), ErrorKind::Truncated);
            rank.kill(1);
            rank.until(|| figures().endpoints.is_empty());
            let last = figures();
            assert_eq!((last.sent.operations, last.sent.bytes), (1, LONG as u64));
            assert_eq!((last.received.operations, last.received.bytes), (2, 2 * SHORT as u64));
            assert_eq!(
                (last.lost_connections, last.failed_requests, last.unreceived_bytes),
                (1, 1, 0)
            );
        },
        |rank| {
            (0..2).for_each(|_| rank.endpoint().send(2, &[0; SHORT]).unwrap());
            rank.barrier();
            rank.worker().recv_vec(1, LONG).unwrap();
        },
    );
}
