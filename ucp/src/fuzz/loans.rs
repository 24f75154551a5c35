//! Reads of borrowed memory share the pings that confirm them.

use super::forgery::Forger;
use super::network::{NETWORK, Packet, pass};
use super::session::Pair;
use crate::memory::Traits;
use ucp_proto::wire::{Frame, Header, Kind, Reader, Remote, heads};

const READS: usize = 100;
const EACH: usize = 50;

/// Makes an announcement that of a blocking call, which this one thread could not return from.
fn mark_borrowed(announcement: &mut Packet) {
    let source = &mut announcement.bytes[size_of::<Header>() + size_of::<heads::Rts>()..];
    let mut remote = Remote::read(Reader(source)).unwrap();
    remote.class.traits.remove(Traits::LENDABLE);
    source.copy_from_slice(&remote.append_to(Frame::new(Kind::Rts, 0)).body);
}

/// The pings that two bursts of reads ask for, if the second comes `pause` milliseconds after the
/// first and before any answer.
fn pings(pause: u64) -> usize {
    let pair =
        Pair::new(&[("TLS", "mock_nic"), ("RNDV_SCHEME", "get_zcopy"), ("RNDV_THRESH", "0")]);
    let mut write = pair.endpoints[0].start_write(vec![1; 2 * READS * EACH]);
    NETWORK.with_borrow_mut(|network| {
        let sent = network.ends.iter_mut().flat_map(|end| &mut end.sent);
        sent.filter(|packet| packet.is(Kind::Rts)).for_each(mark_borrowed);
    });
    pair.settle(&mut Forger::default());

    let mut reads = Vec::new();
    for _ in 0..2 {
        reads.extend((0..READS).map(|_| pair.endpoints[1].start_read(vec![0; EACH])));
        assert!(!reads.iter_mut().any(|read| read.test()), "a read ended unconfirmed");
        pass(pause);
    }
    let mut forger = Forger::default();
    pair.settle(&mut forger);
    assert!(reads.into_iter().all(|mut read| read.test() && read.wait().is_ok()));
    assert!(write.test() && write.wait().is_ok());
    forger.seen.iter().filter(|packet| packet.is(Kind::Ping)).count()
}

#[test]
fn reads_that_end_together_share_one_ping() {
    assert_eq!(pings(10), 1);
}

#[test]
fn a_ping_does_not_vouch_for_reads_that_end_long_after_it() {
    assert_eq!(pings(60), 2);
}
