//! Which NICs carry the traffic.

use ucxide::Memory;
use ucxide_tests::Job;
use ucxide_tests::cuda::trial::{carry, warnings, zeros};
use ucxide_tests::hosts::{Host, Hosts, Kind};

use crate::{KIB, MIB, devices_used, exercise};

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn on_a_dgx_nothing_takes_the_management_port_while_infiniband_works() {
    Job::pair().on(Kind::Dgx).run(|rank| {
        exercise(rank);
        let used = devices_used(1);
        assert!(!used.is_empty() && !used.contains(&"mlx5_bond_0".into()), "{used:?}");
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn the_management_port_serves_if_no_infiniband_port_reaches_the_peer() {
    let job = Job::pair().on(Kind::Dgx).set("UCX_NET_DEVICES", "mlx5_[0-1],mlx5_bond_0");
    job.set("UCX_RC_TIMEOUT", "100ms").unconnected().run(|rank| {
        ["mlx5_0", "mlx5_1"]
            .into_iter()
            .for_each(|device| Host::current().set_cable(device, false));
        rank.connect();
        carry(rank, 0, 1, &mut zeros(rank, Memory::HOST, MIB));
        assert_eq!(devices_used(1), ["mlx5_bond_0"]);
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn ranks_on_different_isolated_rails_find_the_pairs_that_work_and_copy_nothing() {
    Job::pair().on(Kind::IsolatedRails).set_on(0, "LOCAL_RANK", 0).set_on(1, "LOCAL_RANK", 2).run(
        |rank| {
            exercise(rank);
            assert_eq!(warnings(rank), [""; 0]);
        },
    );
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn the_ranks_of_a_host_spread_over_the_nics_of_their_socket() {
    Job::new(4).on(Hosts { is_one: true, ..Kind::Dgx.into() }).set("UCX_MAX_RNDV_RAILS", 1).run(
        |rank| {
            let (next, previous) = (
                rank.endpoint_to((rank.index() + 1) % 4),
                rank.endpoint_to((rank.index() + 3) % 4),
            );
            let send = next.start_send(0, vec![1; MIB]);
            previous.recv(0, &mut vec![0; MIB]).unwrap();
            send.wait().unwrap();
            let mut used = rank.gather(devices_used(MIB).join(",").as_bytes());
            used.sort();
            used.dedup();
            assert!(used.len() == 4 && used.iter().all(|names| !names.contains(&b',')), "{used:?}");
        },
    );
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn two_rails_share_a_long_transfer_and_a_bond_gets_a_queue_pair_for_each_link() {
    for (kind, devices) in [(Kind::Plain, 2), (Kind::Bond, 1)] {
        Job::pair().on(kind).run(|rank| {
            let mut buffer = zeros(rank, Memory::HOST, MIB);
            let cost = crate::cost(|| drop(carry(rank, 0, 1, &mut buffer)));
            if rank.index() == 1 {
                assert_eq!(devices_used(500 * KIB).len(), devices);
                assert!(
                    cost.reads >= 2 && Host::current().connected_queue_pairs().len() >= 3,
                    "{cost:?}"
                );
            }
        });
    }
}
