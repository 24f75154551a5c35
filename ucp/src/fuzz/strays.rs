//! A frame that names what is not its sender's to name has no effect on it.

use zerocopy::IntoBytes;

use super::forgery::Forger;
use super::mock::DEVICE;
use super::network::{Mood, NETWORK, Packet};
use super::session::Pair;
use crate::Memory;
use ucp_proto::wire::{Header, Kind};

#[test]
fn a_staging_buffer_that_comes_ahead_of_its_announcement_is_given_back_unread() {
    let pair = Pair::new(&[
        ("TLS", "mock_shm,mock_gpu"),
        ("RNDV_SCHEME", "get_ppln"),
        ("RNDV_THRESH", "0"),
    ]);
    let start = |length, byte| {
        let sink = pair.context.allocate(Memory::new(DEVICE), length).unwrap();
        let receive = pair.endpoints[1].start_recv(1, sink);
        (receive, pair.endpoints[0].start_send(1, vec![byte; length]))
    };
    let (mut forger, _long) = (Forger::default(), start(4000, 1));
    pair.settle(&mut forger);
    let mut stray = forger.seen.into_iter().find(|packet| packet.is(Kind::Staged)).unwrap();
    // The next receive has the same slot, two versions on.
    stray.bytes[12] += 2;

    let (mut receive, _send) = start(100, 2);
    let ends = NETWORK.with_borrow_mut(|network| {
        let ends = network.open_ends();
        network.ends[ends[0]].sent.push_front(stray);
        while network.pass_on(ends[0]).is_some() {}
        ends
    });
    pair.workers[1].progress();
    let returned = NETWORK.with_borrow_mut(|network| network.ends[ends[1]].sent.pop_front());
    assert!(returned.unwrap().is(Kind::Unstaged));
    pair.settle(&mut Forger::default());

    assert!(receive.test());
    let mut bytes = [0; 100];
    receive.wait().unwrap().0.read(0, &mut bytes).unwrap();
    assert_eq!(bytes, [2; 100]);
}

/// It would go back to the pool, and the peer would be sent whatever came into it next.
#[test]
fn a_peer_cannot_free_a_staging_buffer_that_waits_to_be_sent_to_it() {
    let pair = Pair::new(&[
        ("TLS", "mock_tcp,mock_gpu"),
        ("RNDV_SCHEME", "get_ppln"),
        ("RNDV_THRESH", "0"),
    ]);
    let source = pair.context.allocate(Memory::new(DEVICE), 4000).unwrap();
    let send = pair.endpoints[0].start_send(1, source);
    pair.settle(&mut Forger::default());
    let _receive = pair.endpoints[1].start_recv(1, vec![0; 4000]);
    let ends = NETWORK.with_borrow_mut(|network| {
        let ends = network.open_ends();
        assert!(network.pass_on(ends[1]).unwrap().is(Kind::Rtr));
        network.mood = Mood::Busy;
        ends
    });
    (0..3).for_each(|_| _ = pair.workers[0].progress());

    let bytes = Header::new(Kind::Unstaged, 0).as_bytes().to_vec();
    NETWORK.with_borrow_mut(|it| it.ends[ends[0]].arrived.push_back(Packet { bytes, bulk: None }));
    pair.settle(&mut Forger::default());
    let error = send.wait().unwrap_err().to_string();
    assert!(error.contains("staging buffer"), "{error}");
}
