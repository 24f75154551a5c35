//! Hosts whose ports need something particular, and what is said when RDMA cannot be had.

use std::fs;

use ucxide::{Context, ErrorKind, Memory};
use ucxide_tests::cuda::trial::{carry, warnings, zeros};
use ucxide_tests::hosts::{Host, Hosts, Kind};
use ucxide_tests::{Job, Rank};

use crate::{MIB, assert_one_warning, exercise};

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn every_kind_of_host_connects_untuned_and_with_no_warning() {
    for kind in Kind::ALL {
        Job::pair().on(kind).run(|rank| {
            exercise(rank);
            assert_eq!(warnings(rank), [""; 0]);
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_global_route_header_is_used_where_a_port_needs_it_or_a_setting_asks() {
    let plain = || Job::pair().on(Kind::Plain);
    for (job, is_global) in [
        (plain(), false),
        (plain().set_on(1, "UCX_IB_IS_GLOBAL", "y"), true),
        (Job::pair().on(Kind::VirtualFunction), true),
    ] {
        job.set("UCX_IB_HOP_LIMIT", 9).run(|rank| {
            exercise(rank);
            for path in Host::current().connected_queue_pairs() {
                assert_eq!(
                    (path.is_global, path.hop_limit),
                    (is_global, if is_global { 9 } else { 0 })
                );
            }
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn the_partition_is_the_first_with_full_membership_or_the_one_that_is_named() {
    for (setting, pkey) in [("auto", 0x8012), ("0x34", 0x8034), ("0X8034", 0x8034)] {
        Job::pair().on(Kind::Tenant).set("UCX_IB_PKEY", setting).run(|rank| {
            exercise(rank);
            assert!(Host::current().connected_queue_pairs().iter().all(|path| path.pkey == pkey));
        });
    }
    Job::new(1).on(Kind::Tenant).set("UCX_IB_PKEY", "0x56").unconnected().run(|_| {
        let error = Context::new().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Setting);
        assert!(
            ["UCX_IB_PKEY", "0x7fff, 0x8012, 0x8034"]
                .iter()
                .all(|words| error.to_string().contains(words)),
            "{error}"
        );
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn roce_takes_the_lossless_traffic_class_unless_the_host_or_a_setting_names_another() {
    for (global, setting, expected) in
        [(None, "auto", 106), (Some(160), "auto", 160), (Some(160), "4", 4)]
    {
        Job::pair().on(Kind::Pod).set("UCX_IB_TRAFFIC_CLASS", setting).unconnected().run(|rank| {
            let host = Host::current();
            if let Some(class) = global {
                let folder = host.sysfs().join("class/infiniband/mlx5_0/tc/1");
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join("traffic_class"), format!("Global tclass={class}\n"))
                    .unwrap();
            }
            rank.connect();
            assert!(host.connected_queue_pairs().iter().all(|path| path.traffic_class == expected));
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_network_that_loses_long_packets_gets_shorter_ones_with_a_warning_unless_a_setting_says_so() {
    let job = Job::pair().on(Hosts { mtu: 1024, ..Kind::Plain.into() });
    for setting in ["default", "1024"] {
        job.clone().set("UCX_IB_PATH_MTU", setting).run(|rank| {
            exercise(rank);
            match setting {
                "default" => assert_one_warning(rank, &["1024", "UCX_IB_PATH_MTU"]),
                _ => assert_eq!(warnings(rank), [""; 0]),
            }
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn senders_get_receive_buffers_enough_for_their_windows_with_a_shared_queue_or_without() {
    for (kind, window) in [(Kind::VirtualFunction, 200), (Kind::NoSharedReceiveQueue, 7)] {
        let job =
            Job::new(6).on(kind).set("UCX_RNDV_THRESH", 1).set("UCX_KEEPALIVE_INTERVAL", "inf");
        job.set_on(0, "UCX_SERVICE_THREAD", "n").sides(
            |rank| {
                rank.passive_barrier();
                rank.passive_barrier();
                rank.barrier();
            },
            |rank| {
                rank.barrier();
                // Each is announced, which takes none of the protocol layer's credit.
                let start = |_| rank.endpoint_to(0).start_send(0, vec![1; 8]);
                let mut sends = Vec::new();
                let sent = crate::cost(|| sends.extend((0..window).map(start)));
                assert_eq!((sent.sends, sent.receiver_not_ready), (window, 0));
                rank.barrier();
                rank.endpoint_to(0).abort();
                rank.barrier();
            },
        );
    }
}

/// Connects, and checks that tcp carries a message and that one warning says why.
fn assert_on_tcp(rank: &Rank, reason: &str) {
    rank.connect();
    assert_eq!(carry(rank, 0, 1, &mut zeros(rank, Memory::HOST, 8 * MIB)), "zero-copy stream");
    assert_one_warning(rank, &["tcp", "rc_verbs: ", reason]);
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn when_rdma_is_there_and_fails_one_warning_says_why_traffic_goes_by_tcp() {
    let job = |kind| Job::pair().on(kind).also("tcp").set("UCX_RC_TIMEOUT", "20ms").unconnected();
    job(Kind::Tenant)
        .set_on(1, "UCX_IB_PKEY", "0x34")
        .run(|rank| assert_on_tcp(rank, "P_Key 0x8034"));
    job(Kind::VirtualFunction).run(|rank| {
        Host::current().set_cable("mlx5_0", false);
        assert_on_tcp(rank, "no answer comes");
    });
    job(Kind::VirtualFunction).run(|rank| {
        Host::current().set_link("mlx5_0", rank.index() == 0);
        assert_on_tcp(rank, "is not active");
    });
    Job::pair().on(Kind::VirtualFunction).over("^sm").unconnected().run(|rank| {
        Host::current().set_link("mlx5_0", false);
        assert_on_tcp(rank, "is not active");
    });
    job(Kind::VirtualFunction).run(|rank| {
        Host::current().refuse("ibv_create_cq", None, libc::EIO);
        assert_on_tcp(rank, "completion queue");
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn there_is_no_warning_of_rdma_that_is_not_allowed_or_not_needed() {
    for transports in ["tcp", "sm,rc_verbs,tcp"] {
        Job::pair().on(Kind::VirtualFunction).over(transports).unconnected().run(|rank| {
            Host::current().set_link("mlx5_0", false);
            rank.connect();
            assert!(!rank.log().contains("faster transport"), "{}", rank.log());
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn every_name_that_ucx_has_for_rdma_leads_to_it() {
    for transports in ["rc_x", "dc", "ud"] {
        Job::pair().on(Kind::Plain).over(transports).run(exercise);
    }
}
