//! Ports and cables that fail, and come back.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use ucxide::{Access, Atomic, ErrorKind, Memory, RemoteKey};
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::hosts::{Host, Hosts, Kind};
use ucxide_tests::{Job, Rank, pattern};

use crate::{KIB, MIB, assert_one_warning};

/// Both ranks prefer `mlx5_0`, and have `mlx5_1` too.
fn pair(hosts: impl Into<Hosts>) -> Job {
    Job::pair().on(hosts).set("LOCAL_RANK", 0).set("UCX_RC_TIMEOUT", "250ms")
}

/// Each rank sends the other `count` numbered messages of mixed lengths, several at a time, and puts and
/// gets in between. All must arrive once and in order. Rank 0 calls `midway` with each number.
fn traffic(rank: &Rank, count: u64, midway: impl Fn(u64)) {
    let (endpoint, (region, key)) =
        (rank.endpoint(), expose(rank, zeros(rank, Memory::HOST, 512 * KIB)));
    let length = |number: u64| [8, 8, 5000, 20_000, 8, 600 * KIB][number as usize % 6];
    let mut sends = VecDeque::new();
    for number in 0..count {
        sends.extend(
            (4 * number..4 * number + 4)
                .map(|seed| endpoint.start_send(0, pattern::bytes(seed, length(seed)))),
        );
        let put = endpoint.start_put(pattern::bytes(number, region.len()), &key);
        if rank.index() == 0 {
            midway(number);
        }
        for seed in 4 * number..4 * number + 4 {
            let mut bytes = vec![0; length(seed)];
            assert_eq!(endpoint.recv(0, &mut bytes).unwrap().len(), bytes.len());
            pattern::check(seed, &bytes);
        }
        put.wait().unwrap();
        pattern::check(number, &endpoint.start_get(vec![0; region.len()], &key).wait().unwrap());
        sends.drain(..).for_each(|send| drop(send.wait().unwrap()));
    }
    rank.barrier();
    pattern::check(count - 1, &contents(&region));
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn transfers_finish_on_the_other_rail_with_one_warning_and_the_first_is_used_again_when_it_returns()
{
    let ways: [fn(&Host, &str, bool); 2] = [Host::set_link, Host::set_cable];
    for (set, device) in ways.into_iter().flat_map(|set| [(set, "mlx5_0"), (set, "mlx5_1")]) {
        pair(Kind::Plain).run(|rank| {
            let host = Host::current();
            traffic(rank, 12, |number| {
                if number == 5 {
                    set(&host, device, false);
                }
            });
            assert_one_warning(rank, &["transfers go on"]);
            assert_eq!(rank.endpoint().counters().fallbacks, 0);

            let before = host.bytes_carried(device);
            if rank.index() == 0 {
                set(&host, device, true);
            }
            let mut buffer = zeros(rank, Memory::HOST, MIB);
            while rank.gather(&[(host.bytes_carried(device) - before > 256 * KIB as u64).into()])[0]
                == [0]
            {
                carry(rank, 1, 1, &mut buffer);
            }
            assert_one_warning(rank, &["transfers go on"]);
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn nothing_is_lost_or_repeated_while_a_link_flaps() {
    pair(Hosts { flaps: true, ..Kind::Plain.into() }).run(|rank| traffic(rank, 150, |_| {}));
    // Each port in turn, so that messages keep having to move.
    pair(Kind::Plain).run(|rank| {
        traffic(rank, 120, |number| {
            let device = ["mlx5_0", "mlx5_1"][number as usize / 6 % 2];
            if number % 3 == 0 {
                Host::current().set_link(device, number % 6 != 0);
            }
        });
        assert!(rank.index() == 1 || Host::current().counts().async_events_read >= 20);
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_connection_outlives_a_new_address_of_its_only_port_and_new_ones_use_that() {
    for kind in [Kind::Pod, Kind::VirtualFunction, Kind::NoSharedReceiveQueue] {
        pair(kind).run(|rank| {
            traffic(rank, 8, |number| {
                if number == 3 {
                    Host::current().renumber("mlx5_0");
                }
            });
            let worker = rank.context().worker().unwrap();
            worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap().flush().unwrap();
            rank.barrier();
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn the_only_port_may_be_down_for_as_long_as_its_nic_retries() {
    pair(Kind::VirtualFunction).set("UCX_RC_TIMEOUT", "1s").run(|rank| {
        let host = Host::current();
        thread::scope(|scope| {
            traffic(rank, 6, |number| {
                if number == 2 {
                    host.set_link("mlx5_0", false);
                    scope.spawn(|| {
                        thread::sleep(Duration::from_millis(200));
                        host.set_link("mlx5_0", true);
                    });
                }
            });
        });
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn when_every_rail_has_died_both_sides_get_an_error_that_says_so() {
    pair(Kind::Plain).set("UCX_RC_TIMEOUT", "30ms").set("UCX_KEEPALIVE_INTERVAL", "inf").run(
        |rank| {
            if rank.index() == 0 {
                ["mlx5_0", "mlx5_1"]
                    .into_iter()
                    .for_each(|device| Host::current().set_cable(device, false));
                rank.endpoint().send(0, &[0; 8]).unwrap();
            }
            let error = rank.endpoint().recv(1, &mut [0; 8]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
            assert!(error.to_string().contains("on any port"), "{error}");
        },
    );
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn an_atomic_whose_path_fails_is_not_done_twice() {
    pair(Kind::Plain).run(|rank| {
        let word =
            rank.context().register(zeros(rank, Memory::HOST, 8), Access::NicAtomics).unwrap();
        let key = RemoteKey::from_bytes(&rank.exchange(&word.key().to_bytes())).unwrap();
        if rank.index() == 0 {
            let add = || rank.endpoint().fetch_atomic(Atomic::Add(1u64), &key);
            assert_eq!(add().unwrap(), 0);
            Host::current().set_cable("mlx5_0", false);
            assert!(add().unwrap_err().to_string().contains("may or may not"));
            assert_eq!(add().unwrap(), 1);
        }
        rank.barrier();
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn atomics_wait_out_a_short_flap_of_their_port() {
    pair(Kind::Plain).set("UCX_RC_TIMEOUT", "1s").run(|rank| {
        let word =
            rank.context().register(zeros(rank, Memory::HOST, 8), Access::NicAtomics).unwrap();
        let key = RemoteKey::from_bytes(&rank.exchange(&word.key().to_bytes())).unwrap();
        let add = || rank.endpoint().fetch_atomic(Atomic::Add(1u64), &key).unwrap();
        assert_eq!(add(), 0);
        rank.barrier();
        let host = Host::current();
        if rank.index() == 0 {
            host.set_link("mlx5_0", false);
        }
        rank.barrier();
        thread::sleep(Duration::from_millis(200));
        match rank.index() {
            0 => {
                thread::sleep(Duration::from_millis(200));
                host.set_link("mlx5_0", true);
            }
            _ => assert_eq!(add(), 1),
        }
        rank.barrier();
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn messages_leave_the_management_port_once_infiniband_works_again() {
    let job = pair(Kind::Dgx).set("UCX_NET_DEVICES", "mlx5_0,mlx5_bond_0").unconnected();
    job.run(|rank| {
        let host = Host::current();
        host.set_cable("mlx5_0", false);
        rank.connect();
        host.set_cable("mlx5_0", true);
        let mut buffer = zeros(rank, Memory::HOST, 8 * KIB);
        while rank.gather(&[(host.bytes_carried("mlx5_0") > 64 * KIB as u64).into()])[0] == [0] {
            carry(rank, 0, 1, &mut buffer);
        }
        assert!(host.bytes_carried("mlx5_bond_0") > 0);
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_peer_that_has_fallen_silent_leaves_send_buffers_for_the_others() {
    let job = Job::new(3).on(Kind::VirtualFunction).set("UCX_RC_TIMEOUT", "inf");
    job.set("UCX_KEEPALIVE_INTERVAL", "inf").set("UCX_RNDV_THRESH", 1).run(|rank| {
        if rank.index() == 2 {
            Host::current().set_cable("mlx5_0", false);
        }
        rank.barrier();
        match rank.index() {
            0 => {
                // Each announcement has this header, and so takes a send buffer.
                let start = |to| rank.endpoint_to(to).start_send_active(1, &[0; 1000], vec![1; 8]);
                let _stalled: Vec<_> = (0..250).map(|_| start(2)).collect();
                start(1).wait().unwrap();
                rank.endpoint_to(2).abort();
            }
            1 => _ = rank.endpoint_to(0).recv_active(1).unwrap().recv(&mut [0; 8]).unwrap(),
            _ => {}
        }
        rank.barrier();
        Host::current().set_cable("mlx5_0", true);
    });
}
