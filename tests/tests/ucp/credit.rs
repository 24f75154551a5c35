//! A receiver that posts nothing buffers a bounded payload, and nothing deadlocks.

use ucxide::{ErrorKind, Tags};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn the_last_of_many_messages_can_be_received_first() {
    let count = machine::count(50_000) as u64;
    Job::pair().set("UCX_EAGER_WINDOW", "64k").sides(
        |rank| {
            for tag in 0..count {
                drop(rank.endpoint().start_send(tag, pattern::bytes(tag, 100)));
            }
            rank.endpoint().flush().unwrap();
        },
        |rank| {
            let mut bytes = [0; 100];
            rank.worker().recv(count - 1, &mut bytes).unwrap();
            pattern::check(count - 1, &bytes);
            let rest: Vec<_> =
                (1..count).map(|_| rank.worker().start_recv(Tags::ANY, vec![0; 100])).collect();
            for (tag, receive) in (0..).zip(rest) {
                let (bytes, message) = receive.wait().unwrap();
                assert_eq!(message.tag(), tag);
                pattern::check(tag, &bytes);
            }
        },
    );
}

#[test]
fn buffered_payload_stays_within_the_window_and_credit_returns() {
    const COUNT: usize = 40;
    Job::pair().set("UCX_EAGER_WINDOW", "64k").set("UCX_RNDV_THRESH", "inf").sides(
        |rank| {
            for _ in 0..3 {
                (0..COUNT).for_each(|_| drop(rank.endpoint().start_send(1, vec![1; 8000])));
                rank.endpoint().send_sync(2, &[0]).unwrap();
                rank.endpoint().flush().unwrap();
                rank.endpoint().recv(3, &mut [0]).unwrap();
            }
        },
        |rank| {
            for _ in 0..3 {
                rank.until(|| rank.worker().probe(2).unwrap().is_some());
                let claimed: Vec<_> =
                    (0..COUNT).map(|_| rank.worker().claim(1).unwrap().unwrap()).collect();
                let buffered: usize =
                    claimed.iter().flat_map(|m| m.payload()).map(<[_]>::len).sum();
                assert!((32 << 10..=64 << 10).contains(&buffered), "{buffered}");
                drop(claimed);
                rank.worker().recv(2, &mut [0]).unwrap();
                rank.endpoint().send(3, &[0]).unwrap();
            }
        },
    );
}

#[test]
fn every_operation_goes_on_with_no_credit_left() {
    Job::pair().set("UCX_EAGER_WINDOW", "1k").run(|rank| {
        let endpoint = rank.endpoint();
        let region = expose(rank, vec![0; 64].into(), ucxide::Access::ReadWrite);
        let key = ucxide::RemoteKey::from_bytes(&rank.hear(rank.peer())).unwrap();
        let unread: Vec<_> = (0..100).map(|_| endpoint.start_send(0, Vec::new())).collect();

        let sends = [
            endpoint.start_send(1, Vec::new()),
            endpoint.start_send_sync(2, vec![2]),
            endpoint.start_write(Vec::new()),
            endpoint.start_write(vec![3]),
            endpoint.start_send_active(4, &[4; 8 << 10], Vec::new()),
            endpoint.start_put(vec![5], key.at(9).notify(5, &[6])),
        ];
        let mut byte = [0];
        assert!(endpoint.recv(1, &mut byte).unwrap().is_empty());
        assert_eq!((endpoint.recv(2, &mut byte).unwrap().len(), byte), (1, [2]));
        assert_eq!((endpoint.read(&mut byte).unwrap(), byte), (1, [3]));
        assert_all(endpoint.recv_active(4).unwrap().header(), 4);
        endpoint.recv_active(5).unwrap().recv(&mut byte).unwrap();
        assert_eq!((byte, contents(&region)[9]), ([6], 5));
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        endpoint.get(&mut byte, key.at(9)).unwrap();
        assert_eq!(byte, [5]);

        (0..100).for_each(|_| assert!(endpoint.recv(0, &mut byte).unwrap().is_empty()));
        unread.into_iter().for_each(|send| drop(send.wait().unwrap()));
        rank.barrier();
    });
}

#[test]
fn too_many_announcements_fail_by_name_and_the_endpoint_goes_on() {
    Job::pair().set("UCX_MAX_ANNOUNCEMENTS", 4).set("UCX_RNDV_THRESH", 0).sides(
        |rank| {
            let sends = [0; 4].map(|_| rank.endpoint().start_send(1, vec![1]));
            let text = fails(rank.endpoint().send(1, &[2]), ErrorKind::Exhausted);
            assert_mentions(&text, &["UCX_MAX_ANNOUNCEMENTS"]);
            rank.barrier();
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            rank.endpoint().send(1, &[3]).unwrap();
        },
        |rank| {
            rank.barrier();
            for expected in [1, 1, 1, 1, 3] {
                assert_eq!(rank.worker().start_recv(1, vec![0]).wait().unwrap().0, [expected]);
            }
        },
    );
}
