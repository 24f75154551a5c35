//! Peers that use different entries of their ports' GID tables.

use std::net::Ipv4Addr;

use ucxide::Memory;
use ucxide_tests::cuda::trial::{carry, zeros};

use crate::{is_zero_copy, pair, shell};

const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn peers_with_different_gid_indexes_exchange_short_and_long_messages() {
    // The side channel stays on loopback, so that only a GID can put the address in a worker's own.
    let job = pair().set("UCX_RC_VERBS_WIREUP_DEVICES", "lo").set("UCX_RNDV_SCHEME", "get_zcopy");
    job.set_on(0, "UCX_IB_GID_INDEX", 1).set_on(1, "UCX_IB_GID_INDEX", 2).unconnected().run(
        |rank| {
            if rank.index() == 1 {
                shell(&format!(
                "ip address replace {SECOND_ADDRESS}/24 dev veth1
                until grep -qs :ffff: /sys/class/infiniband/rxe1/ports/1/gids/2; do sleep 0.1; done"
            ));
                let gid = SECOND_ADDRESS.to_ipv6_mapped().octets();
                assert!(rank.worker().address().to_bytes().windows(16).any(|bytes| bytes == gid));
            }
            rank.connect();
            for from in [0, 1] {
                carry(rank, from, 1, &mut zeros(rank, Memory::HOST, 8));
                let protocol = carry(rank, from, 2, &mut zeros(rank, Memory::HOST, 256 << 10));
                assert!(is_zero_copy(Some(&protocol)), "{protocol}");
            }
        },
    );
}
