//! Each limit is refused by name, and the endpoint goes on. Nothing below them is refused.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use ucxide::{Access, Atomic, Blocks, ErrorKind, Memory, Region, RemoteKey};
use ucxide_tests::{Job, Rank};

use crate::fixture::*;
use crate::memory_use;

fn region(rank: &Rank, length: usize) -> Region {
    rank.context().register(vec![0; length].into(), Access::ReadWrite).unwrap()
}

fn assert_goes_on(rank: &Rank) {
    let send = rank.endpoint().start_send(99, vec![9]);
    assert_eq!(rank.endpoint().start_recv(99, vec![0]).wait().unwrap().0, [9]);
    send.wait().unwrap();
}

#[test]
fn a_list_or_a_transfer_that_is_too_long_is_refused_by_name() {
    Job::pair().once().run(|rank| {
        let (own, endpoint) = (region(rank, 2 << 20), rank.endpoint());
        let key = RemoteKey::from_bytes(&rank.exchange(&own.key().to_bytes())).unwrap();
        let (mut local, mut remote) = (Blocks::new(), Blocks::new());
        local.push_strided(&own, 0, 2 << 20, 0, 1 << 20).unwrap();
        remote.push_strided(&key, 0, 2 << 20, 0, 1 << 20).unwrap();
        assert_mentions(&fails(local.push(&own, 0, 1), ErrorKind::Exhausted), &["1048576 blocks"]);
        for refused in [
            endpoint.send(1, &local),
            endpoint.write(&local),
            endpoint.put(&local, &remote),
            endpoint.get(&mut local, &remote),
        ] {
            assert_mentions(&fails(refused, ErrorKind::Exhausted), &["1 TiB"]);
        }
        assert_goes_on(rank);
    });
}

#[test]
fn too_many_requests_are_refused_by_name_until_some_are_collected() {
    Job::pair().once().set("UCX_MAX_REQUESTS", 100).run(|rank| {
        let (worker, endpoint) = (rank.worker(), rank.endpoint());
        let mut receives: Vec<_> = (0..100).map(|_| worker.start_recv(1, vec![0])).collect();
        assert!(!receives[99].test());
        for _ in 0..2 {
            // A refusal is a request too, and must not make room for another.
            let refused: Vec<_> = (0..300).map(|_| worker.start_recv(1, vec![0])).collect();
            for receive in refused {
                assert_mentions(
                    &fails(receive.wait(), ErrorKind::Exhausted),
                    &["UCX_MAX_REQUESTS"],
                );
            }
            fails(endpoint.start_send(1, vec![0; LONG]).wait(), ErrorKind::Exhausted);
            fails(endpoint.flush(), ErrorKind::Exhausted);
        }
        receives.truncate(98);
        assert_goes_on(rank);
    });
}

#[test]
fn announcements_with_headers_count_by_their_size() {
    let job = Job::pair().once().set("UCX_MAX_ANNOUNCEMENTS", 100).set("UCX_RNDV_THRESH", 0);
    job.sides(
        |rank| {
            let send = || rank.endpoint().start_send_active(1, &[0; 8 << 10], vec![1]);
            for _ in 0..2 {
                let sends = [send(), send()];
                let text = fails(send().wait(), ErrorKind::Exhausted);
                assert_mentions(&text, &["UCX_MAX_ANNOUNCEMENTS"]);
                rank.barrier();
                sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            }
        },
        |rank| {
            for _ in 0..2 {
                rank.barrier();
                (0..2).for_each(|_| drop(rank.worker().recv_active(1).unwrap()));
            }
        },
    );
}

#[test]
fn a_million_announcements_take_at_most_128_bytes_each() {
    const COUNT: u64 = 1_000_000;
    Job::pair().over("sm").set("UCX_RNDV_THRESH", 0).sides(
        |rank| {
            // SAFETY: this takes no pointer. Huge pages would round the measurement up.
            unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) };
            let before = memory_use().1;
            rank.barrier();
            // Looking for the last one also has all the others indexed.
            rank.until(|| rank.worker().probe(COUNT - 1).unwrap().is_some());
            let each = memory_use().1.saturating_sub(before) as f64 / COUNT as f64;
            rank.record(&format!("an announcement takes {each:.1} bytes"));
            assert!(each <= 128.0, "{each}");
            rank.endpoint().abort();
        },
        |rank| {
            let mut bytes = Blocks::new();
            bytes.push(&region(rank, 8), 0, 8).unwrap();
            rank.barrier();
            (0..COUNT).for_each(|tag| drop(rank.endpoint().start_send(tag, bytes.clone())));
            rank.endpoint().flush().unwrap_err();
        },
    );
}

#[test]
fn a_list_over_more_regions_than_are_asked_about_at_once_arrives() {
    Job::pair().over("mm").sides(
        |rank| {
            let register = |index| {
                let mut buffer = zeros(rank, Memory::HOST, 1);
                buffer.write(0, &[index as u8]).unwrap();
                rank.context().register(buffer, Access::Read).unwrap()
            };
            let regions: Vec<Region> = (0..10_000).map(register).collect();
            rank.tell(1, &regions.iter().flat_map(|it| it.key().to_bytes()).collect::<Vec<_>>());
            rank.barrier();
        },
        |rank| {
            let (keys, mut blocks) = (rank.hear(0), Blocks::new());
            for key in keys.chunks(keys.len() / 10_000) {
                blocks.push(&RemoteKey::from_bytes(key).unwrap(), 0, 1).unwrap();
            }
            let bytes = rank.endpoint().start_get(vec![0; 10_000], &blocks).wait().unwrap();
            assert!(bytes.iter().enumerate().all(|(index, &byte)| byte == index as u8));
            rank.barrier();
        },
    );
}

#[test]
fn atomics_that_nobody_waits_for_stop_while_the_peer_is_frozen() {
    const COUNT: usize = 30_000;
    Job::pair().over("tcp").set("UCX_KEEPALIVE_INTERVAL", "inf").sides(
        |rank| {
            let region = expose(rank, vec![0; 8].into(), Access::ReadWrite);
            rank.barrier();
            assert_eq!(contents(&region), COUNT.to_le_bytes());
        },
        |rank| {
            let (key, endpoint, started) = (hear_key(rank), rank.endpoint(), AtomicUsize::new(0));
            rank.freeze(0);
            thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in 0..COUNT {
                        endpoint.atomic(Atomic::Add(1u64), &key).unwrap();
                        started.fetch_add(1, Relaxed);
                    }
                });
                rank.until(|| started.load(Relaxed) > 8000);
                thread::sleep(5 * GLANCE);
                assert!(started.load(Relaxed) <= 8192);
                rank.thaw(0);
            });
            endpoint.flush().unwrap();
            rank.barrier();
        },
    );
}
