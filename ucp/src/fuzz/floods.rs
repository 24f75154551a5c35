//! A peer that asks and asks, and never reads an answer, is cut off before it has cost much.

use ucxide_fuzzing::peak_heap;

use super::network::{Mood, NETWORK};
use super::session::Pair;
use crate::{Access, Atomic, Blocks, ErrorKind, RemoteKey};

const LONG: usize = 1 << 20;

/// Records what worker 0 sends for `ask`, and plays that to worker 1 again and again.
fn flood(transport: &str, ask: fn(&Pair, &RemoteKey)) {
    let pair = Pair::new(&[
        ("TLS", transport),
        ("MAX_ANNOUNCEMENTS", "1000"),
        ("EAGER_WINDOW", "256k"),
        ("RNDV_THRESH", "inf"),
    ]);
    let region = pair.context.register(vec![0; LONG].into(), Access::ReadWrite).unwrap();
    let mut watch = pair.endpoints[1].start_recv(u64::MAX, Vec::new());
    ask(&pair, &region.key());
    let (end, question) = NETWORK.with_borrow_mut(|network| {
        network.mood = Mood::Busy;
        let end = network.open_ends()[0];
        (end ^ 1, std::mem::take(&mut network.ends[end].sent))
    });
    let peak = peak_heap(|| {
        let cut_off = (0..10_000).any(|_| {
            let burst = question.iter().cycle().take(64 * question.len()).cloned();
            NETWORK.with_borrow_mut(|network| network.ends[end].arrived.extend(burst));
            watch.test()
        });
        assert!(cut_off, "the peer is still served");
    });
    assert!(peak < 160 << 20, "the worker held {peak} bytes");
    let failure = watch.wait().unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::PeerLost);
    assert!(failure.to_string().contains("answers unread"), "{failure}");
}

#[test]
fn gets() {
    flood("mock_tcp", |pair, key| drop(pair.endpoints[0].start_get(vec![0; 8], key)));
    flood("mock_tcp", |pair, key| drop(pair.endpoints[0].start_get(vec![0; LONG], key)));
}

#[test]
fn gets_whose_replies_are_copies() {
    flood("mock_tcp", |pair, key| {
        let mut blocks = Blocks::new();
        blocks.push_strided(key, 0, 50_000, 0, 2).unwrap();
        drop(pair.endpoints[0].start_get(vec![0; blocks.len()], &blocks));
    });
}

#[test]
fn puts() {
    flood("mock_tcp", |pair, key| drop(pair.endpoints[0].start_put(vec![0; 8], key)));
    flood("mock_tcp", |pair, key| drop(pair.endpoints[0].start_put(vec![0; LONG], key)));
}

#[test]
fn atomics() {
    flood("mock_tcp", |pair, key| pair.endpoints[0].atomic(Atomic::Add(1u64), key).unwrap());
}

#[test]
fn requests_for_grants() {
    flood("mock_nic", |pair, key| drop(pair.endpoints[0].start_get(vec![0; 8], key)));
}

#[test]
fn pings() {
    flood("mock_tcp", |pair, _| {
        pair.endpoints[0].send(1, &[0]).unwrap();
        NETWORK.with_borrow_mut(|network| network.pass_on(network.open_ends()[0]));
        drop(pair.endpoints[0].start_flush());
    });
}

#[test]
fn announcements_that_are_cancelled() {
    flood("mock_tcp", |pair, _| pair.endpoints[0].start_send(1, vec![0; LONG]).cancel());
}

#[test]
fn rtrs() {
    flood("mock_tcp", |pair, _| {
        drop(pair.endpoints[1].start_send(1, vec![0; LONG]));
        NETWORK.with_borrow_mut(|network| {
            network.pass_on(network.open_ends()[1]);
        });
        pair.endpoints[0].start_recv(1, vec![0; LONG]).test();
    });
}

#[test]
fn a_worker_that_asks_as_much_waits_for_its_answers_and_is_served() {
    const COUNT: usize = 36_000;
    let pair = Pair::new(&[("TLS", "mock_tcp"), ("EAGER_WINDOW", "1k")]);
    let region = pair.context.register(vec![0; 8].into(), Access::ReadWrite).unwrap();
    let (near, key) = (&pair.endpoints[0], region.key());
    near.send(1, &[0]).unwrap();
    let mut requests: Vec<_> = (0..COUNT).map(|_| near.start_flush()).collect();
    (0..COUNT).for_each(|_| drop(near.start_fetch_atomic(Atomic::Add(1u64), &key)));
    requests.push(near.start_flush());
    NETWORK.with_borrow_mut(|network| {
        let end = network.open_ends()[0];
        while network.pass_on(end).is_some() {}
        network.mood = Mood::Busy;
    });
    while pair.workers[1].progress() {}
    pair.settle(&mut Default::default());
    assert!(requests.into_iter().all(|mut request| request.test() && request.wait().is_ok()));
    let mut sum = [0; 8];
    region.read(0, &mut sum).unwrap();
    assert_eq!(sum, COUNT.to_le_bytes());
}
