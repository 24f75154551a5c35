//! What a connection leaves when it ends at a moment that only a mock can choose.

use super::forgery::Forger;
use super::mock::DEVICE;
use super::network::{Mood, NETWORK, pass};
use super::session::Pair;
use crate::{Access, ErrorKind, Memory};
use ucp_proto::wire::Kind;

#[test]
fn a_host_buffer_that_a_dead_peers_gpu_may_still_write_is_held_as_a_gpu_buffer_is() {
    for sink in [Memory::HOST, Memory::new(DEVICE)] {
        let settings =
            [("TLS", "mock_shm,mock_gpu"), ("RNDV_SCHEME", "put_zcopy"), ("RNDV_THRESH", "0")];
        let pair = Pair::new(&settings);
        let allocate = |memory| pair.context.allocate(memory, 4000).unwrap();
        let _send = pair.endpoints[0].start_send(1, allocate(Memory::new(DEVICE)));
        pair.settle(&mut Forger::default());
        let mut receive = pair.endpoints[1].start_recv(1, allocate(sink));
        NETWORK.with_borrow_mut(|network| {
            let sent = network.ends.iter().flat_map(|end| &end.sent);
            assert!(sent.into_iter().any(|packet| packet.is(Kind::Rtr)), "the sink is not lent");
            network.ends.iter_mut().for_each(|end| end.cut = true);
        });
        for (milliseconds, has_ended) in [(0, false), (90, false), (20, true)] {
            pass(milliseconds);
            pair.workers[1].progress();
            assert_eq!(receive.test(), has_ended, "{sink}");
        }
        let failure = receive.wait().unwrap_err();
        assert_eq!(failure.error().kind(), ErrorKind::PeerLost);
        assert!(failure.into_buffer().is_some());
    }
}

#[test]
fn an_announcement_does_not_overtake_the_messages_that_an_abort_takes_back() {
    let pair = Pair::new(&[("TLS", "mock_shm"), ("RNDV_THRESH", "2k")]);
    NETWORK.with_borrow_mut(|network| network.mood = Mood::Busy);
    let _sends = [8, 4000].map(|length| pair.endpoints[0].start_send(1, vec![0; length]));
    pair.endpoints[0].abort();
    pair.settle(&mut Forger::default());
    assert!(pair.workers[1].probe(1).unwrap().is_none());
}

#[test]
fn a_get_that_is_answered_with_no_bytes_fails() {
    let pair = Pair::new(&[("TLS", "mock_tcp")]);
    let key = pair.context.register(vec![1; 8].into(), Access::Read).unwrap().key();
    let mut get = pair.endpoints[0].start_get(vec![0; 8], &key);
    NETWORK.with_borrow_mut(|network| {
        (0..network.ends.len()).for_each(|end| _ = network.pass_on(end))
    });
    pair.workers[1].progress();
    NETWORK.with_borrow_mut(|network| {
        let mut sent = network.ends.iter_mut().flat_map(|end| &mut end.sent);
        // The region has gone, so the answer is a refusal. Without its status it says "done".
        sent.find(|packet| packet.is(Kind::Answer)).unwrap().bytes[1] = 0;
    });
    pair.settle(&mut Forger::default());
    assert!(get.test() && get.wait().is_err());
}
