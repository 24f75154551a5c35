//! A frame that names a transfer which does not exist yet has no effect on that transfer.

use super::forgery::Forger;
use super::mock::DEVICE;
use super::network::NETWORK;
use super::session::Pair;
use crate::Memory;
use crate::wire::Kind;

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
    // The next intake has the same slot, two versions on.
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
