//! Puts, gets, fences and flushes.

use std::time::Duration;

use ucxide::{Access, Atomic, ErrorKind, WorkerOptions};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn puts_and_gets_touch_exactly_their_bytes() {
    let cases = || {
        let pairs = memories().into_iter().flat_map(|here| memories().map(|there| (here, there)));
        pairs.flat_map(|(here, there)| [1, SHORT, 20_001, 200_000, LONG].map(|l| (here, there, l)))
    };
    Job::pair().sides(
        |rank| {
            for (_, memory, length) in cases() {
                let region = expose(rank, filled(rank, memory, 1, length + 20), Access::ReadWrite);
                rank.barrier();
                let mut expected = pattern::bytes(1, length + 20);
                pattern::fill_at(2, 0, &mut expected[13..][..length]);
                pattern::assert_same(&contents(&region), &expected);
            }
        },
        |rank| {
            for (memory, _, length) in cases() {
                let (key, endpoint) = (hear_key(rank), rank.endpoint());
                assert_eq!((key.len(), key.access()), (length + 20, Access::ReadWrite));
                let got = endpoint.start_get(zeros(rank, memory, length), key.at(20)).wait();
                let mut buffer = got.unwrap();
                pattern::check_at(1, 20, &buffer.to_vec().unwrap());
                endpoint.put(&filled(rank, memory, 2, length), key.at(13)).unwrap();
                endpoint.get(&mut buffer, key.at(13)).unwrap();
                pattern::check_buffer(2, &buffer);
                rank.barrier();
            }
        },
    );
}

#[test]
fn a_flush_waits_for_every_put_whose_request_was_dropped() {
    const PIECE: usize = 5000;
    let count = machine::count(1000);
    Job::pair().sides(
        |rank| {
            for memory in memories() {
                let region = expose(rank, zeros(rank, memory, count * PIECE), Access::Write);
                rank.barrier();
                pattern::check(1, &contents(&region));
            }
        },
        |rank| {
            for _ in memories() {
                let key = hear_key(rank);
                for (index, piece) in pattern::bytes(1, key.len()).chunks(PIECE).enumerate() {
                    drop(rank.endpoint().start_put(piece.to_vec(), key.at(index * PIECE)));
                }
                rank.endpoint().flush().unwrap();
                rank.barrier();
            }
        },
    );
}

#[test]
fn a_fence_keeps_short_operations_behind_a_long_put() {
    Job::pair().sides(
        |rank| {
            for memory in memories() {
                let region = expose(rank, zeros(rank, memory, LONG), Access::ReadWrite);
                rank.worker().recv(1, &mut [0]).unwrap();
                pattern::check(1, &contents(&region));
                rank.barrier();
                rank.barrier();
                let bytes = contents(&region);
                assert_eq!(bytes[..8], [9, 9, 9, 9, 8, 8, 8, 8]);
                pattern::check_at(2, 8, &bytes[8..]);
            }
        },
        |rank| {
            for memory in memories() {
                let (key, endpoint) = (hear_key(rank), rank.endpoint());
                drop(endpoint.start_put(pattern::bytes(1, LONG), &key));
                endpoint.fence().unwrap();
                endpoint.send(1, &[0]).unwrap();
                rank.barrier();

                let old = endpoint.start_get(vec![0; LONG], &key);
                endpoint.fence().unwrap();
                drop(endpoint.start_put(pattern::bytes(2, LONG), &key));
                endpoint.fence().unwrap();
                endpoint.fence().unwrap();
                drop(endpoint.start_put(vec![9; 4], &key));
                match is_host(memory) {
                    true => endpoint.atomic(Atomic::Swap(0x0808_0808u32), key.at(4)).unwrap(),
                    false => drop(endpoint.start_put(vec![8; 4], key.at(4))),
                }
                endpoint.flush().unwrap();
                pattern::check(1, &old.wait().unwrap());
                rank.barrier();
            }
        },
    );
}

#[test]
fn a_target_that_makes_no_calls_is_served_by_the_service_thread_or_by_background_progress() {
    for (service_thread, background) in [("y", false), ("n", true)] {
        Job::pair().unconnected().set("UCX_SERVICE_THREAD", service_thread).sides(
            |rank| {
                let options = WorkerOptions::default().background_progress(background);
                let worker = rank.context().worker_with(options).unwrap();
                rank.addresses(&worker);
                let regions =
                    memories().map(|m| expose(rank, zeros(rank, m, LONG), Access::ReadWrite));
                rank.passive_barrier();
                regions.iter().for_each(|region| pattern::check(1, &contents(region)));
            },
            |rank| {
                let endpoint = rank.worker().connect(&rank.addresses(rank.worker())[0]).unwrap();
                for (memory, key) in memories().map(|memory| (memory, hear_key(rank))) {
                    for held in (0..machine::count(200) as u64).filter(|_| is_host(memory)) {
                        assert_eq!(endpoint.fetch_atomic(Atomic::Add(1), &key).unwrap(), held);
                    }
                    endpoint.put(&pattern::bytes(1, LONG), &key).unwrap();
                    pattern::check(1, &endpoint.start_get(vec![0; LONG], &key).wait().unwrap());
                }
                rank.barrier();
            },
        );
    }
}

#[test]
fn with_no_thread_an_access_that_no_nic_serves_waits_for_the_target_to_make_progress() {
    Job::pair().set("UCX_SERVICE_THREAD", "n").set("UCX_ZCOPY_THRESH", "inf").sides(
        |rank| {
            let region = expose(rank, vec![0; SHORT].into(), Access::Write);
            rank.passive_barrier();
            assert_all(&contents(&region), 0);
            rank.barrier();
            assert_all(&contents(&region), 1);
        },
        |rank| {
            let mut put = rank.endpoint().start_put(vec![1; SHORT], &hear_key(rank));
            assert!(!put.wait_for(GLANCE * 4));
            rank.barrier();
            put.wait().unwrap();
            rank.barrier();
        },
    );
}

#[test]
fn a_buffer_that_is_deregistered_under_fire_is_never_written_again() {
    let cases = || memories().into_iter().flat_map(|memory| [(memory, 8), (memory, LONG)]);
    Job::pair().sides(
        |rank| {
            for (memory, length) in cases() {
                let region = expose(rank, zeros(rank, memory, length), Access::Write);
                rank.barrier();
                let mut buffer = region.deregister(patience()).unwrap();
                assert_all(&buffer.to_vec().unwrap(), 1);
                overwrite(&mut buffer, 7);
                rank.barrier();
                assert_all(&buffer.to_vec().unwrap(), 7);
            }
        },
        |rank| {
            for (_, length) in cases() {
                let (key, ones) = (hear_key(rank), vec![1; length]);
                rank.endpoint().put(&ones, &key).unwrap();
                rank.barrier();
                while rank.endpoint().put(&ones, &key).is_ok() {
                    std::thread::yield_now();
                }
                fails(rank.endpoint().put(&ones, &key), ErrorKind::DeadKey);
                rank.barrier();
            }
        },
    );
}

#[test]
fn deregistering_a_region_that_is_in_use_times_out_and_still_kills_its_key() {
    Job::new(1).once().run(|rank| {
        let endpoint = rank.worker().connect(&rank.worker().address()).unwrap();
        let region = expose(rank, filled(rank, usual(), 1, 64), Access::ReadWrite);
        let (clone, key) = (region.clone(), region.key());
        pattern::check(1, &endpoint.start_get(vec![0; 64], &key).wait().unwrap());
        fails(region.deregister(Duration::ZERO), ErrorKind::TimedOut);
        fails(endpoint.put(&[0], &key), ErrorKind::DeadKey);
        pattern::check_buffer(1, &clone.deregister(patience()).unwrap());
    });
}

#[test]
fn regions_come_and_go_without_end() {
    let count = machine::count(1500) as u64;
    Job::pair().sides(
        |rank| {
            for seed in 0..count {
                let buffer = filled(rank, memories()[seed as usize % 2], seed, 100);
                let region = rank.context().register(buffer, Access::Read).unwrap();
                rank.endpoint().send(0, &region.key().to_bytes()).unwrap();
                rank.endpoint().recv(0, &mut []).unwrap();
            }
        },
        |rank| {
            let (endpoint, mut bytes, mut previous) = (rank.endpoint(), [0; 100], None);
            for seed in 0..count {
                let length = endpoint.recv(0, &mut bytes).unwrap().len();
                let key = ucxide::RemoteKey::from_bytes(&bytes[..length]).unwrap();
                endpoint.get(&mut bytes, &key).unwrap();
                pattern::check(seed, &bytes);
                if let Some(dead) = previous.replace(key) {
                    fails(endpoint.get(&mut bytes, &dead), ErrorKind::DeadKey);
                }
                endpoint.send(0, &[]).unwrap();
            }
        },
    );
}
