//! Peers that are killed, frozen or merely busy.

use std::thread;
use std::time::Duration;

use ucxide::{Access, Atomic, Buffer, ErrorKind, Memory, Request};
use ucxide_tests::{Job, Rank, machine, pattern};

use crate::fixture::*;

fn watchful(job: Job, rank: usize, timeout: Duration) -> Job {
    let seconds = machine::time(timeout).as_secs_f64();
    let job = job.set_on(rank, "UCX_KEEPALIVE_TIMEOUT", seconds);
    job.set_on(rank, "UCX_KEEPALIVE_INTERVAL", seconds / 10.0)
}

/// Rank 1's part: freezes rank 0, starts every sort of request, and sees each end once.
fn every_request_fails(rank: &Rank, cut_off: impl Fn()) {
    let (endpoint, key) = (rank.endpoint(), hear_key(rank));
    rank.freeze(0);
    let buffer = |length| zeros(rank, usual(), length);
    let transfers: [Request<Buffer>; 6] = [
        endpoint.start_send(1, buffer(LONG)),
        endpoint.start_send_sync(1, buffer(SHORT)),
        endpoint.start_send_active(1, &[], buffer(LONG)),
        endpoint.start_write(buffer(LONG)),
        endpoint.start_put(buffer(LONG), &key),
        endpoint.start_get(buffer(SHORT), &key),
    ];
    let atomic = endpoint.start_fetch_atomic(Atomic::Add(1u64), &key);
    let (receive, read) = (endpoint.start_recv(1, buffer(SHORT)), endpoint.start_read(buffer(1)));
    let (active, flush) = (endpoint.start_recv_active(1), endpoint.start_flush());
    let (close, mut from_anybody) = (endpoint.start_close(), rank.worker().start_claim(1));
    cut_off();

    let lost = ErrorKind::PeerLost;
    transfers.into_iter().for_each(|transfer| drop(fails(transfer.wait(), lost)));
    fails(atomic.wait(), lost);
    fails(receive.wait(), lost);
    fails(read.wait(), lost);
    fails(active.wait(), lost);
    fails(flush.wait(), lost);
    fails(close.wait(), lost);
    fails(endpoint.send(1, &[0]), lost);
    assert!(!from_anybody.test());
}

fn expose_and_wait(rank: &Rank) {
    let _region = expose(rank, zeros(rank, Memory::HOST, LONG), Access::ReadWrite);
    rank.barrier();
}

#[test]
fn every_request_to_a_killed_peer_fails() {
    Job::pair().sides(expose_and_wait, |rank| every_request_fails(rank, || rank.kill(0)));
}

#[test]
fn every_request_to_a_frozen_peer_fails_and_the_two_can_reconnect() {
    watchful(Job::pair(), 1, Duration::from_secs(1)).sides(
        |rank| {
            let _region = expose(rank, zeros(rank, Memory::HOST, LONG), Access::ReadWrite);
            assert!(rank.endpoint().recv(9, &mut []).is_err());
            rank.addresses(rank.worker());
            assert_eq!(rank.worker().start_recv(2, vec![0]).wait().unwrap().0, [2]);
        },
        |rank| {
            every_request_fails(rank, || {});
            let text = fails(rank.endpoint().flush(), ErrorKind::PeerLost);
            assert_mentions(&text, &["UCX_KEEPALIVE_TIMEOUT"]);
            rank.thaw(0);
            let endpoint = rank.worker().connect(&rank.addresses(rank.worker())[0]).unwrap();
            endpoint.send_sync(2, &[2]).unwrap();
        },
    );
}

#[test]
fn a_peer_that_is_killed_in_mid_stream_leaves_only_whole_messages_and_other_peers_working() {
    for (survivor_sends, memory) in
        [true, false].into_iter().flat_map(|s| memories().map(|m| (s, m)))
    {
        Job::new(3).run(|rank| {
            let stream = |peer, sends| -> ucxide::Result<()> {
                let (endpoint, mut buffer) = (rank.endpoint_to(peer), zeros(rank, memory, LONG));
                for seed in 0.. {
                    if sends {
                        buffer.write(0, &pattern::bytes(seed, LONG))?;
                        endpoint.send(0, &buffer)?;
                    } else {
                        buffer = endpoint.start_recv(0, buffer).wait()?.0;
                        pattern::check_buffer(seed, &buffer);
                    }
                    if (seed, rank.index()) == (3, 0) {
                        rank.tell(2, &[]);
                    }
                }
                Ok(())
            };
            match rank.index() {
                0 => {
                    fails(stream(1, survivor_sends), ErrorKind::PeerLost);
                    rank.endpoint_to(2).send(0, &pattern::bytes(1, LONG)).unwrap();
                }
                1 => stream(0, !survivor_sends).unwrap(),
                _ => {
                    rank.hear(0);
                    rank.kill(1);
                    pattern::check(
                        1,
                        &rank.worker().start_recv(0, vec![0; LONG]).wait().unwrap().0,
                    );
                }
            }
        });
    }
}

#[test]
fn a_long_message_whose_sender_has_died_fails_and_writes_nothing() {
    Job::pair().sides(
        |rank| rank.endpoint().send(1, &filled(rank, memories()[0], 1, LONG)).unwrap(),
        |rank| {
            let (incoming, mut bytes) =
                (rank.worker().start_claim(1).wait().unwrap(), vec![0; LONG]);
            rank.kill(0);
            fails(incoming.recv(&mut bytes), ErrorKind::PeerLost);
            assert_all(&bytes, 0);
        },
    );
}

#[test]
fn a_peer_that_thaws_after_an_abort_cannot_write_a_buffer_that_was_handed_back() {
    Job::pair().set("UCX_RNDV_SCHEME", "put_zcopy").sides(
        |rank| {
            rank.endpoint().send(1, &pattern::bytes(1, LONG)).ok();
            rank.barrier();
        },
        |rank| {
            let incoming = rank.worker().start_claim(1).wait().unwrap();
            rank.freeze(0);
            let receive = incoming.start_recv(vec![0; LONG]);
            rank.endpoint().abort();
            let failure = receive.wait().unwrap_err();
            let set_aside = failure.to_string().contains("set aside");
            let buffer = failure.into_buffer();
            assert_eq!(buffer.is_none(), set_aside);
            rank.thaw(0);
            rank.barrier();
            buffer.iter().for_each(|bytes| assert_all(bytes, 0));
        },
    );
}

#[test]
fn a_peer_that_computes_for_long_is_not_declared_dead() {
    let timeout = Duration::from_secs(1);
    for service_thread in ["y", "n"] {
        let job = Job::pair().once().set_on(0, "UCX_SERVICE_THREAD", service_thread);
        watchful(job, 1, timeout).sides(
            |rank| {
                thread::sleep(machine::time(timeout) * 2);
                rank.endpoint().send(1, &[1]).unwrap();
            },
            |rank| assert_eq!(rank.endpoint().recv(1, &mut [0]).unwrap().len(), 1),
        );
    }
}

#[test]
fn with_no_keepalive_a_frozen_peer_is_waited_for() {
    let job = Job::pair().once().set("UCX_KEEPALIVE_TIMEOUT", "50ms");
    job.set("UCX_KEEPALIVE_INTERVAL", "inf").sides(
        |rank| assert_eq!(rank.endpoint().recv(1, &mut [0]).unwrap().len(), 1),
        |rank| {
            rank.freeze(0);
            let mut send = rank.endpoint().start_send_sync(1, vec![1]);
            assert!(!send.wait_for(Duration::from_millis(500)));
            rank.thaw(0);
            send.wait().unwrap();
        },
    );
}
