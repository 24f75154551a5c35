//! The mappings under the table of bases.

use std::time::Duration;

use ucxide::{Access, ErrorKind, Memory, RemoteKey};
use ucxide_tests::Job;

use crate::fixture::fails;

#[test]
fn only_a_live_shared_region_is_mapped_and_its_mapping_outlives_the_peer() {
    Job::pair().over("sm").run(|rank| {
        let register = |memory| {
            let buffer = rank.context().allocate(memory, 1 << 20).unwrap();
            let region = rank.context().register(buffer, Access::ReadWrite).unwrap();
            region.write(5, &[42]).unwrap();
            (RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap(), region)
        };
        let [shared, private, dead] = [Memory::HOST, Memory::HEAP, Memory::HOST].map(register);
        dead.1.deregister(Duration::from_secs(10)).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            let map = |key| rank.endpoint().map(key, None);
            fails(map(&private.0), ErrorKind::Unsupported, "that Ucxide allocated");
            fails(map(&dead.0), ErrorKind::Unsupported, "its key is dead");
            let mapping = map(&shared.0).unwrap();
            rank.kill(1);
            assert!(rank.endpoint().recv(1, &mut []).is_err());
            // SAFETY: the mapping is alive, and nobody is left to write it.
            assert_eq!(unsafe { mapping.as_ptr().add(5).read() }, 42);
            fails(map(&shared.0), ErrorKind::PeerLost, "");
        }
        rank.barrier();
    });
}
