//! Accesses that are not allowed give an error, write no byte, and leave the endpoint working.

use ucxide::{Access, Atomic, Blocks, ErrorKind, Foreign, Memory, RemoteKey};
use ucxide_tests::{Job, Rank, pattern};

use crate::fixture::*;

const SIZE: usize = 2 << 20;

/// Rank 0 exposes a region in each memory, which must survive what rank 1 tries.
fn against_a_region(access: Access, attempt: impl Fn(&Rank, RemoteKey, Memory)) {
    Job::pair().sides(
        |rank| {
            for memory in memories() {
                let mut buffer = filled(rank, memory, 1, 2 * SIZE);
                let beyond = buffer.split_off(SIZE).unwrap();
                let region = expose(rank, buffer, access);
                rank.barrier();
                pattern::check(1, &contents(&region));
                pattern::check_at(1, SIZE, &beyond.to_vec().unwrap());
                assert!(!rank.worker().start_recv_active(1).test());
            }
        },
        |rank| {
            for memory in memories() {
                attempt(rank, hear_key(rank), memory);
                rank.endpoint().flush().unwrap();
                rank.barrier();
            }
        },
    );
}

#[track_caller]
fn put_fails(rank: &Rank, key: &RemoteKey, offset: usize, kind: ErrorKind) {
    for length in LENGTHS {
        fails(rank.endpoint().put(&vec![0; length], key.at(offset)), kind);
        fails(rank.endpoint().put(&vec![0; length], key.at(offset).notify(1, &[])), kind);
    }
}

#[track_caller]
fn get_fails(rank: &Rank, key: &RemoteKey, offset: usize, kind: ErrorKind) {
    for length in LENGTHS {
        let mut bytes = vec![0; length];
        fails(rank.endpoint().get(&mut bytes, key.at(offset)), kind);
        fails(rank.endpoint().get(&mut bytes, key.at(offset).notify(1, &[])), kind);
        assert_all(&bytes, 0);
    }
}

#[track_caller]
fn atomic_fails(rank: &Rank, key: &RemoteKey, offset: usize, kind: ErrorKind) {
    let result = rank.endpoint().fetch_atomic(Atomic::Swap(0u64), key.at(offset));
    // GPU memory takes no atomic at all, which may be the first thing found.
    let on_gpu = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported);
    fails(
        result,
        if on_gpu && !memories().into_iter().all(is_host) { ErrorKind::Unsupported } else { kind },
    );
}

/// A key that has the id of `key`, and claims this `length` and `access`.
fn forged(rank: &Rank, key: RemoteKey, length: usize, access: Access) -> RemoteKey {
    const ID: std::ops::Range<usize> = 16..24;
    let model = rank.context().register(zeros(rank, Memory::HOST, length), access).unwrap();
    let mut bytes = model.key().to_bytes();
    bytes[ID].copy_from_slice(&key.to_bytes()[ID]);
    RemoteKey::from_bytes(&bytes).unwrap()
}

#[test]
fn an_access_out_of_bounds_is_refused() {
    against_a_region(Access::ReadWrite, |rank, key, _| {
        for offset in [SIZE - 4, SIZE + 1, usize::MAX - 7] {
            put_fails(rank, &key, offset, ErrorKind::OutOfBounds);
            get_fails(rank, &key, offset, ErrorKind::OutOfBounds);
            atomic_fails(rank, &key, offset, ErrorKind::OutOfBounds);
        }
    });
}

#[test]
fn a_key_that_overstates_its_length_gains_nothing() {
    against_a_region(Access::ReadWrite, |rank, key, _| {
        let longer = forged(rank, key, 2 * SIZE, Access::ReadWrite);
        for offset in [SIZE - 8, SIZE] {
            put_fails(rank, &longer, offset, ErrorKind::OutOfBounds);
            get_fails(rank, &longer, offset, ErrorKind::OutOfBounds);
        }
        atomic_fails(rank, &longer, SIZE, ErrorKind::OutOfBounds);
        let mut blocks = Blocks::new();
        blocks.push(&longer, 0, 8).unwrap().push(&longer, SIZE, 8).unwrap();
        fails(rank.endpoint().put(&[0; 16], &blocks), ErrorKind::OutOfBounds);
        pattern::check(1, &rank.endpoint().start_get(vec![0; 64], &longer).wait().unwrap());
    });
}

#[test]
fn a_missing_right_is_refused_even_if_the_key_claims_it() {
    for access in [Access::Local, Access::Read, Access::Write] {
        against_a_region(access, |rank, key, _| {
            for key in [key, forged(rank, key, SIZE, Access::ReadWrite)] {
                if access != Access::Write {
                    put_fails(rank, &key, 0, ErrorKind::Forbidden);
                }
                if access != Access::Read {
                    get_fails(rank, &key, 0, ErrorKind::Forbidden);
                }
                atomic_fails(rank, &key, 0, ErrorKind::Forbidden);
            }
        });
    }
}

#[test]
fn a_key_to_a_region_that_the_peer_never_had_is_dead() {
    against_a_region(Access::ReadWrite, |rank, key, memory| {
        let own = rank.context().register(zeros(rank, memory, SIZE), Access::ReadWrite);
        let (own, mut blocks) = (own.unwrap(), Blocks::new());
        put_fails(rank, &own.key(), 0, ErrorKind::DeadKey);
        get_fails(rank, &own.key(), 0, ErrorKind::DeadKey);
        atomic_fails(rank, &own.key(), 0, ErrorKind::DeadKey);
        blocks.push(&key, 0, 8).unwrap().push(&own.key(), 0, 8).unwrap();
        fails(rank.endpoint().put(&[0; 16], &blocks), ErrorKind::DeadKey);
        assert_all(&contents(&own), 0);
    });
}

#[test]
fn lists_of_unequal_length_and_unaligned_atomics_are_refused() {
    against_a_region(Access::ReadWrite, |rank, key, memory| {
        let mut blocks = Blocks::new();
        blocks.push_strided(&key, 0, 8, 16, 4).unwrap();
        for length in [0, 31, 33] {
            fails(rank.endpoint().put(&vec![0; length], &blocks), ErrorKind::InvalidInput);
            fails(rank.endpoint().get(&mut vec![0; length], &blocks), ErrorKind::InvalidInput);
        }
        if is_host(memory) {
            atomic_fails(rank, &key, 4, ErrorKind::InvalidInput);
            fails(
                rank.endpoint().fetch_atomic(Atomic::Swap(0u32), key.at(2)),
                ErrorKind::InvalidInput,
            );
        }
    });
}

#[test]
fn a_flush_reports_once_the_failure_of_a_dropped_request() {
    against_a_region(Access::Read, |rank, key, _| {
        let key = forged(rank, key, SIZE, Access::ReadWrite);
        drop(rank.endpoint().start_put(vec![0; 8], &key));
        fails(rank.endpoint().flush(), ErrorKind::Forbidden);
        rank.endpoint().flush().unwrap();
        // Now that the region may be mapped, the failure may be known at once.
        drop(rank.endpoint().start_put(vec![0; 8], &key));
        fails(rank.endpoint().flush(), ErrorKind::Forbidden);
        drop(rank.endpoint().start_put(vec![0; 8], key.at(SIZE)));
        fails(rank.endpoint().flush(), ErrorKind::OutOfBounds);
    });
}

#[test]
fn a_key_dies_with_its_region_whether_or_not_it_was_used() {
    let cases = || memories().into_iter().flat_map(|memory| [(memory, false), (memory, true)]);
    Job::pair().sides(
        |rank| {
            for (memory, _) in cases() {
                let region = expose(rank, filled(rank, memory, 1, SIZE), Access::ReadWrite);
                rank.barrier();
                let buffer = region.deregister(patience()).unwrap();
                let reborn = rank.context().register(buffer, Access::ReadWrite).unwrap();
                rank.barrier();
                rank.barrier();
                pattern::check(1, &contents(&reborn));
            }
        },
        |rank| {
            for (_, used) in cases() {
                let key = hear_key(rank);
                if used {
                    rank.endpoint().get(&mut [0; 8], &key).unwrap();
                }
                rank.barrier();
                rank.barrier();
                atomic_fails(rank, &key, 0, ErrorKind::DeadKey);
                put_fails(rank, &key, 0, ErrorKind::DeadKey);
                get_fails(rank, &key, 0, ErrorKind::DeadKey);
                rank.barrier();
            }
        },
    );
}

#[test]
fn bytes_and_pointers_that_make_no_sense_are_refused() {
    Job::new(1).once().run(|rank| {
        fails(RemoteKey::from_bytes(&[7; 64]), ErrorKind::InvalidInput);
        let address = rank.worker().address().to_bytes();
        for kept in 0..address.len() {
            fails(ucxide::Address::from_bytes(&address[..kept]), ErrorKind::InvalidInput);
        }
        // SAFETY: nothing is mapped there, so no buffer is made.
        let adopted = unsafe { rank.context().adopt(Foreign::new(64 as *mut u8, 8)) };
        fails(adopted, ErrorKind::Unsupported);
        for memory in memories() {
            assert!(rank.context().allocate(memory, usize::MAX).is_err());
            assert!(rank.context().allocate(memory, 1 << 60).is_err());
        }
    });
}
