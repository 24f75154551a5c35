//! One of two rails cannot be made, or dies.

use std::{fs, thread};

use ucxide::{Access, Endpoint, Error, ErrorKind, Memory, RemoteKey};
use ucxide_tests::cuda::trial::{carry, expose, warnings, zeros};
use ucxide_tests::usage::status_kib;
use ucxide_tests::{Rank, pattern};

use crate::memory::{limit_locked_memory, set_lock_limit};
use crate::rails::{counter, packets_sent_by};
use crate::{MIB, is_zero_copy, pair, shell};

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn the_share_of_a_rail_that_either_side_cannot_make_goes_by_the_other() {
    let job = pair().set("UCX_NET_DEVICES", "rxe0,rxe1").set("UCX_RNDV_SCHEME", "get_zcopy");
    for short in [0, 1] {
        job.clone().set("UCX_RNDV_THRESH", 1).unconnected().run(|rank| {
            limit_locked_memory(64 * MIB);
            rank.connect();
            // Short messages take the first rail alone.
            [0, 1]
                .into_iter()
                .for_each(|from| _ = carry(rank, from, 1, &mut zeros(rank, Memory::HEAP, 100)));
            let mut buffer = zeros(rank, Memory::HOST, MIB);
            if rank.index() == short {
                // The buffer fits on both ports, and the second port's own pages do not.
                set_lock_limit((status_kib("VmPin") << 10) + 2 * MIB);
            }
            for (seed, from) in [(1, 0), (2, 0), (3, 1)] {
                assert!(is_zero_copy(Some(&carry(rank, from, seed, &mut buffer))));
            }
            let log = rank.log();
            let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
            let names = |line: &str| {
                line.contains("without the path from rxe1:1") && line.contains("MEMLOCK")
            };
            assert!(matches!(warnings[..], [line] if names(line)), "{log}");
            assert_eq!(rank.endpoint().counters().fallbacks, 0);
        });
    }
}

/// Adds device number `$n`, since the other tests need theirs. It stays: removing a device waits for
/// every process that has it open.
const ADD_SPARE: &str = "
    ip link add spare$n mtu 9000 up type veth peer name end$n mtu 9000
    ip link set end$n up
    ip address add 198.51.100.$n/32 dev spare$n
    rdma link add rxe$n type rxe netdev spare$n
    until grep -qs :ffff: /sys/class/infiniband/rxe$n/ports/1/gids/*; do sleep 0.1; done";

/// Sends message `seed` from rank 0 to rank 1, which checks it.
fn pass(rank: &Rank, endpoint: &Endpoint, seed: u64) -> Result<(), Error> {
    if rank.index() == 0 {
        return endpoint.send(seed, &pattern::buffer(rank.context(), Memory::HOST, seed, MIB));
    }
    let (sink, _) = endpoint.start_recv(seed, zeros(rank, Memory::HOST, MIB)).wait()?;
    pattern::check_buffer(seed, &sink);
    Ok(())
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn when_a_link_goes_down_in_mid_stream_the_other_carries_on_until_it_is_back() {
    let job = pair().set("UCX_RC_VERBS_WIREUP_DEVICES", "lo");
    let job = job.set("UCX_KEEPALIVE_INTERVAL", "inf").unconnected();
    for (spare, scheme) in [(2, "get_zcopy"), (3, "put_zcopy")] {
        let device = format!("rxe{spare}");
        job.clone()
            .set("UCX_NET_DEVICES", format!("rxe0,{device}"))
            .set("UCX_RNDV_SCHEME", scheme)
            .run(|rank| {
                let is_first = rank.index() == 0;
                let on_first =
                    |script: &str| is_first.then(|| shell(&format!("n={spare}; {script}")));
                on_first(ADD_SPARE);
                rank.barrier();
                rank.connect();
                pass(rank, rank.endpoint(), 0).unwrap();
                assert!(packets_sent_by([&device])[0] >= MIB / 2 / 4096);

                thread::scope(|scope| {
                    scope.spawn(|| on_first("ip link set spare$n down"));
                    (1..6).for_each(|seed| pass(rank, rank.endpoint(), seed).unwrap());
                });
                pass(rank, rank.endpoint(), 6).unwrap();
                let warnings = warnings(rank);
                assert!(
                    matches!(warnings.len(), 1 | 2) && warnings[0].contains("transfers go on"),
                    "{warnings:?}"
                );

                let before = packets_sent_by([&device])[0];
                on_first("ip link set spare$n up");
                let is_back = || packets_sent_by([&device])[0] >= before + MIB / 2 / 4096;
                while rank.gather(&[is_back().into()])[0] == [0] {
                    pass(rank, rank.endpoint(), 7).unwrap();
                }
                assert_eq!(rank.endpoint().counters().fallbacks, 0);
            });
    }
}

/// Whether the guest passes on what either device sends to the other.
fn deliver(on: bool) {
    fs::write("/proc/sys/net/ipv4/conf/all/accept_local", u8::from(on).to_string()).unwrap();
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_get_whose_queue_pair_falls_silent_ends_on_a_new_one() {
    let job = pair().set("UCX_KEEPALIVE_INTERVAL", "inf").set("UCX_SERVICE_THREAD", "n");
    job.set("UCX_RC_TIMEOUT", "1s").sides(
        |rank| {
            let buffer = pattern::buffer(rank.context(), Memory::HOST, 1, 10_000);
            let region = rank.context().register(buffer, Access::ReadWrite).unwrap();
            rank.tell(1, &region.key().to_bytes());
            rank.barrier();
            rank.passive_barrier();
        },
        |rank| {
            let (endpoint, key) = (rank.endpoint(), RemoteKey::from_bytes(&rank.hear(0)).unwrap());
            endpoint.get(&mut vec![0; 10_000], &key).unwrap();
            endpoint.flush().unwrap();
            rank.barrier();
            let given_up = counter("rxe1", "retry_exceeded_err");
            deliver(false);
            let get = endpoint.start_get(vec![0; 10_000], &key);
            let has_given_up = (0..600).any(|_| counter("rxe1", "retry_exceeded_err") > given_up);
            deliver(true);
            assert!(has_given_up);
            pattern::check(1, &get.wait().unwrap());
            assert_eq!(endpoint.counters().fallbacks, 0);
            rank.passive_barrier();
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn both_sides_learn_that_a_nic_has_given_up_on_a_put() {
    let check = |error: Error| {
        assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
        assert!(error.to_string().contains("UCX_RC_TIMEOUT"), "{error}");
    };
    let job = pair().set("UCX_KEEPALIVE_INTERVAL", "inf");
    job.set_on(1, "UCX_RC_TIMEOUT", "1s").set_on(1, "UCX_RC_RETRY_COUNT", 2).run(|rank| {
        let (region, key) = expose(rank, zeros(rank, Memory::HOST, 10_000));
        if rank.index() == 0 {
            return check(rank.endpoint().start_recv(0, Vec::new()).wait().unwrap_err().into());
        }
        let put = || rank.endpoint().start_put(vec![0; region.len()], &key).wait();
        put().unwrap();
        rank.endpoint().flush().unwrap();
        deliver(false);
        let outcome = put();
        deliver(true);
        check(outcome.unwrap_err().into());
        check(put().unwrap_err().into());
    });
}
