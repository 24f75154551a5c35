//! What operations cost once they have been done before, in counts that hold on any card.

use ucxide::{Access, Atomic, Blocks, Foreign, Memory, Region, RemoteKey};
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::hosts::{Counts, Host, Kind};
use ucxide_tests::{Job, Rank, pattern};

use crate::{KIB, MIB, cost};

/// A pair that says nothing unasked.
pub fn quiet_pair(kind: Kind) -> Job {
    Job::pair().on(kind).set("UCX_KEEPALIVE_INTERVAL", "inf")
}

/// The cost of doing `work` for the second time.
pub fn steady(mut work: impl FnMut()) -> Counts {
    work();
    cost(work)
}

fn share(rank: &Rank, region: &Region) -> RemoteKey {
    RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap()
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn short_accesses_register_nothing_and_a_put_of_8_bytes_is_one_post() {
    quiet_pair(Kind::Plain).run(|rank| {
        let (endpoint, (_region, key)) =
            (rank.endpoint(), expose(rank, zeros(rank, Memory::HOST, MIB)));
        if rank.index() == 0 {
            for length in [256 * KIB, 20_000, 65, 8] {
                let (bytes, mut back) = (pattern::bytes(length as u64, length), vec![0; length]);
                let put = steady(|| endpoint.put(&bytes, &key).unwrap());
                let get = steady(|| endpoint.get(&mut back, &key).unwrap());
                assert!(back == bytes);
                assert_eq!(
                    [put.registrations, get.registrations, put.sends, get.sends],
                    [0; 4],
                    "{length}"
                );
                assert!(
                    length > 65 || [put.posts, get.posts, get.requests] == [1; 3],
                    "{put:?} {get:?}"
                );
            }
        }
        rank.barrier();
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_region_is_registered_when_it_is_made_and_then_serves_puts_gets_and_receives() {
    for (memory, access) in [
        (Memory::HEAP, Access::Local),
        (Memory::HOST, Access::ReadWrite),
        (Memory::CUDA, Access::Read),
    ] {
        quiet_pair(Kind::VirtualFunction).also("cuda_copy").run(|rank| {
            let (endpoint, (_target, key)) =
                (rank.endpoint(), expose(rank, zeros(rank, Memory::HOST, 8 * MIB)));
            endpoint.put(&[0; 8], &key).unwrap();
            let (mut region, buffer) = (None, pattern::buffer(rank.context(), memory, 1, 8 * MIB));
            assert_eq!(
                cost(|| region = rank.context().register(buffer, access).ok()).registrations,
                1
            );
            let (region, mut list) = (region.unwrap(), Blocks::new());
            (0..100).for_each(|index| _ = list.push(&region, index * 80_000, 40_000).unwrap());
            rank.barrier();
            let used = cost(|| {
                endpoint.put(&region, &key).unwrap();
                endpoint.get(&mut region.clone(), &key).unwrap();
                endpoint.put(&list, &key).unwrap();
                endpoint.get(&mut list.clone(), &key).unwrap();
                if rank.index() == 0 {
                    endpoint.recv(0, &mut region.clone()).unwrap();
                }
            });
            assert_eq!(used.registrations, 0);
            if rank.index() == 1 {
                endpoint.send(0, &pattern::bytes(1, MIB)).unwrap();
            }
            pattern::check(1, &contents(&region));
            rank.barrier();
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn repeated_sends_from_a_region_that_peers_may_read_register_nothing_and_give_no_right_to_write() {
    const REMOTE_WRITE: u32 = 2;
    for (access, extra) in [(Access::Read, 0), (Access::ReadWrite, 1)] {
        quiet_pair(Kind::VirtualFunction).run(|rank| {
            let buffer =
                pattern::buffer(rank.context(), Memory::HOST, 1 + rank.index() as u64, 16 * MIB);
            let (endpoint, region) =
                (rank.endpoint(), rank.context().register(buffer, access).unwrap());
            let pass = |offset: usize, length| {
                let mut list = Blocks::new();
                list.push(&region, offset, length).unwrap();
                match rank.index() {
                    0 => endpoint.send(0, &list).unwrap(),
                    _ => assert_eq!(
                        endpoint.recv(0, &mut list.clone()).unwrap().protocol(),
                        "zero-copy get"
                    ),
                }
            };
            pass(0, MIB);
            let later = cost(|| {
                [(MIB, 300 * KIB), (MIB + 5, MIB), (MIB, 15 * MIB)]
                    .into_iter()
                    .for_each(|(at, length)| pass(at, length))
            });
            assert_eq!(later.registrations, 0);
            pattern::check(1, &contents(&region));
            let of_region: Vec<_> = Host::current()
                .registrations()
                .into_iter()
                .filter(|it| it.length == 16 * MIB)
                .collect();
            if rank.index() == 0 {
                assert_eq!(of_region.len(), 1 + extra);
                assert_eq!(of_region.iter().filter(|it| it.access & REMOTE_WRITE == 0).count(), 1);
            }
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn the_first_access_to_a_key_asks_its_owner_nothing() {
    quiet_pair(Kind::VirtualFunction).run(|rank| {
        let (endpoint, (_first, key)) =
            (rank.endpoint(), expose(rank, zeros(rank, Memory::HOST, 8)));
        endpoint.put(&[0; 8], &key).unwrap();
        let regions = [(); 3].map(|()| {
            rank.context().register(zeros(rank, Memory::HOST, 8), Access::ReadWrite).unwrap()
        });
        let keys = regions.each_ref().map(|region| share(rank, region));
        if rank.index() == 0 {
            let mut list = Blocks::new();
            keys[1..].iter().for_each(|key| _ = list.push(key, 0, 8).unwrap());
            rank.freeze(1);
            let first = cost(|| {
                endpoint.put(&[1; 8], &keys[0]).unwrap();
                endpoint.put(&[1; 16], &list).unwrap();
            });
            rank.thaw(1);
            assert_eq!(first.sends, 0);
        }
        rank.barrier();
        assert!(rank.index() == 0 || regions.iter().all(|region| contents(region) == [1; 8]));
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_long_heap_buffer_is_registered_piece_by_piece_on_both_sides() {
    quiet_pair(Kind::VirtualFunction).run(|rank| {
        let (mut buffer, host) = (zeros(rank, Memory::HEAP, 16 * MIB), Host::current());
        let (_region, key) = expose(rank, zeros(rank, Memory::HOST, 16 * MIB));
        let message = steady(|| assert_eq!(carry(rank, 0, 1, &mut buffer), "zero-copy pipeline"));
        let put = steady(|| rank.endpoint().put(&buffer, &key).unwrap());
        for cost in [message, put] {
            assert_eq!([cost.registrations, cost.deregistrations], [8, 8]);
        }
        assert!(host.registrations().iter().all(|it| it.length != 2 * MIB));
        rank.barrier();
    });
}

/// Each is the longest chain of network crossings from the start of an operation to its end at the side
/// that started it. UCX has the same for each, when a put is followed by its flush.
#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn each_protocol_crosses_the_network_no_more_often_than_ucx_does() {
    quiet_pair(Kind::VirtualFunction).also("cuda_copy").run(|rank| {
        let endpoint = rank.endpoint();
        let word =
            rank.context().register(zeros(rank, Memory::HOST, 8), Access::NicAtomics).unwrap();
        let (word_key, (_region, key)) =
            (share(rank, &word), expose(rank, zeros(rank, Memory::HOST, MIB)));
        // The ranks' clocks are made alike by an exchange that ends at rank 0.
        let crossings = |first: &dyn Fn(), second: &dyn Fn()| {
            let round = || {
                if rank.index() == 1 {
                    endpoint.recv(9, &mut []).unwrap();
                    endpoint.send(9, &[]).unwrap();
                    second();
                    rank.barrier();
                    return None;
                }
                endpoint.send(9, &[]).unwrap();
                endpoint.recv(9, &mut []).unwrap();
                let hops = cost(first).hops;
                rank.barrier();
                Some(hops)
            };
            (0..4).filter_map(|_| round()).min()
        };
        let message = |memory, length| {
            let send = || drop(endpoint.start_send(0, zeros(rank, memory, length)).wait().unwrap());
            crossings(&send, &|| {
                drop(endpoint.start_recv(0, zeros(rank, memory, length)).wait().unwrap())
            })
        };
        let request_and_reply = crossings(
            &|| {
                endpoint.send(1, &[0; 8]).unwrap();
                endpoint.recv(1, &mut [0; 8]).unwrap();
            },
            &|| {
                endpoint.recv(1, &mut [0; 8]).unwrap();
                endpoint.send(1, &[0; 8]).unwrap();
            },
        );
        let measured = [
            request_and_reply,
            message(Memory::HOST, MIB),
            message(Memory::CUDA, MIB),
            crossings(&|| endpoint.put(&[0; 8], &key).unwrap(), &|| {}),
            crossings(&|| endpoint.put(&vec![0; MIB], &key).unwrap(), &|| {}),
            crossings(&|| endpoint.get(&mut vec![0; MIB], &key).unwrap(), &|| {}),
            crossings(&|| _ = endpoint.fetch_atomic(Atomic::Add(1u64), &word_key).unwrap(), &|| {}),
        ];
        if rank.index() == 0 {
            assert_eq!(measured.map(Option::unwrap), [2, 4, 4, 2, 2, 2, 2]);
        }
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_long_heap_buffer_that_cannot_be_registered_is_copied_after_one_try() {
    quiet_pair(Kind::VirtualFunction).run(|rank| {
        let mut buffer = zeros(rank, Memory::HEAP, 16 * MIB);
        let (region, key) = expose(rank, zeros(rank, Memory::HOST, 16 * MIB));
        rank.endpoint().put(&[0; 8], &key).unwrap();
        rank.barrier();
        ["ibv_reg_mr", "ibv_reg_mr_iova2"]
            .into_iter()
            .for_each(|verb| Host::current().refuse(verb, None, libc::ENOMEM));
        assert_eq!(carry(rank, 0, 1, &mut buffer), "copied stream");
        let put = cost(|| rank.endpoint().put(&buffer, &key).unwrap());
        rank.barrier();
        pattern::check(1, &contents(&region));
        assert!(put.writes >= 1024, "{put:?}");
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_list_over_overlapping_regions_finds_a_registration_for_each_block() {
    quiet_pair(Kind::VirtualFunction).run(|rank| {
        let (bytes, (target, key)) =
            (pattern::bytes(1, 20_000), expose(rank, zeros(rank, Memory::HOST, 1500)));
        // Which of two regions with one start is found first depends on their random ids.
        for _ in 0..16 {
            let regions = [(0, 20_000), (0, 10_000), (5000, 1000)].map(|(start, length)| {
                // SAFETY: the bytes outlive the regions, and nothing writes them.
                let buffer = unsafe {
                    rank.context()
                        .adopt(Foreign::new(bytes[start..].as_ptr().cast_mut(), length).read_only())
                };
                rank.context().register(buffer.unwrap(), Access::Local).unwrap()
            });
            let mut list = Blocks::new();
            [5500, 15_000, 7000]
                .into_iter()
                .for_each(|at| _ = list.push(&regions[0], at, 500).unwrap());
            rank.endpoint().put(&list, &key).unwrap();
        }
        rank.barrier();
        assert!(contents(&target) == [5500, 15_000, 7000].map(|at| &bytes[at..][..500]).concat());
    });
}
