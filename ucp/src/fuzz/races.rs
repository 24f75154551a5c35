//! A transport is never given a slice of memory that another thread may write.

use super::forgery::Forger;
use super::network::DURING_SEND;
use super::session::Pair;
use crate::{Access, Memory};

/// The mock has the region written in the middle of each send, and checks that its slices hold still.
#[test]
fn a_region_can_be_written_while_it_is_sent_or_read_by_a_peer() {
    // At once, in eager fragments, and in those of a rendezvous.
    for length in [8, 1500, 9000] {
        let pair = Pair::new(&[("TLS", "mock_tcp"), ("RNDV_THRESH", "2k"), ("RNDV_SCHEME", "am")]);
        let buffer = pair.context.allocate(Memory::HEAP, length).unwrap();
        let region = pair.context.register(buffer, Access::Read).unwrap();
        let (written, mut value) = (region.clone(), 0u8);
        DURING_SEND.set(Some(Box::new(move || {
            value = value.wrapping_add(1);
            written.write(0, &vec![value; length]).unwrap();
        })));
        let mut send = pair.endpoints[0].start_send(1, region.clone());
        let mut receive = pair.endpoints[1].start_recv(1, vec![0; length]);
        let mut get = pair.endpoints[1].start_get(vec![0; length], &region.key());
        pair.settle(&mut Forger::default());
        DURING_SEND.take();
        assert!(send.test() && receive.test() && get.test());
        assert!(send.wait().is_ok() && receive.wait().is_ok() && get.wait().is_ok());
    }
}
