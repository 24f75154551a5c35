//! Ranks that die, freeze, leave or never come. The harness's watchdog bounds every wait.

use std::thread;
use std::time::Duration;

use ucxide::job::{Group, Heap};
use ucxide::{Atomic, Context, ErrorKind, Memory, Settings};
use ucxide_tests::Job;

use crate::fixture::{fails, join};

/// Ranks 9 and 10 hang below rank 1, so most ranks have no connection to them.
const TWO_LEVELS: usize = 11;

#[test]
fn a_death_in_a_barrier_reaches_every_survivor() {
    for (transports, victim) in [("sm", 10), ("tcp", 1), ("sm", 0)] {
        Job::new(TWO_LEVELS).over(transports).unconnected().run(|rank| {
            let group = join(rank);
            rank.barrier();
            if rank.index() == 5 {
                // This rank holds the barrier up, and enters it only after the others have left it.
                thread::sleep(Duration::from_millis(100));
                rank.kill(victim);
                rank.barrier();
            }
            fails(group.barrier(), ErrorKind::PeerLost, &format!("rank {victim}: "));
            fails(group.allgather(b""), ErrorKind::PeerLost, &format!("rank {victim}: "));
            if rank.index() != 5 {
                rank.barrier();
            }
        });
    }
}

#[test]
fn a_waiter_hears_of_a_death_while_the_ranks_between_compute() {
    Job::new(TWO_LEVELS).over("sm").unconnected().run(|rank| {
        let group = join(rank);
        let word = Heap::new(&group, Memory::HOST, 8).unwrap().allocate::<u64>(1).unwrap();
        rank.barrier();
        match rank.index() {
            10 => rank.kill(10),
            7 => fails(group.wait_until(&word, |seen| seen == 1), ErrorKind::PeerLost, "rank 10: "),
            _ => {}
        }
        rank.passive_barrier();
    });
}

#[test]
fn survivors_that_leave_at_their_first_error_all_name_the_dead_rank() {
    for transports in ["sm", "tcp"] {
        Job::new(TWO_LEVELS).over(transports).unconnected().run(|rank| {
            let group = join(rank);
            let word = Heap::new(&group, Memory::HOST, 8).unwrap().allocate::<u64>(1).unwrap();
            let next = (rank.index() + 1) % TWO_LEVELS;
            group.get(&mut [0], &word, next).unwrap();
            rank.barrier();
            if rank.index() == 0 {
                rank.kill(5);
            }
            // Only rank 4 ever reaches for the dead one. Each of the others fails on a survivor that has left.
            let mut outcomes = std::iter::repeat_with(|| {
                thread::sleep(Duration::from_millis(1));
                group.get(&mut [0], &word, next)
            });
            fails(outcomes.find(Result::is_err).unwrap(), ErrorKind::PeerLost, "rank 5: ");
        });
    }
}

#[test]
fn a_first_access_to_a_survivor_that_has_left_names_the_dead_rank() {
    Job::new(TWO_LEVELS).over("sm").unconnected().run(|rank| {
        let group = join(rank);
        let word = Heap::new(&group, Memory::HOST, 8).unwrap().allocate::<u64>(1).unwrap();
        rank.barrier();
        match rank.index() {
            10 => rank.kill(10),
            9 => {
                fails(group.barrier(), ErrorKind::PeerLost, "rank 10: ");
                drop((word, group));
                return rank.passive_barrier();
            }
            _ => rank.passive_barrier(),
        }
        fails(group.get(&mut [0], &word, 9), ErrorKind::PeerLost, "rank 10: ");
    });
}

#[test]
fn a_frozen_rank_fails_the_barrier() {
    let job = Job::new(3).over("sm").unconnected();
    job.set("UCX_KEEPALIVE_INTERVAL", "200ms").set("UCX_KEEPALIVE_TIMEOUT", "3s").run(|rank| {
        let group = join(rank);
        rank.barrier();
        if rank.index() == 2 {
            return drop(rank.hear(0));
        }
        if rank.index() == 0 {
            rank.freeze(2);
        }
        fails(group.barrier(), ErrorKind::PeerLost, "UCX_KEEPALIVE_TIMEOUT");
        if rank.index() == 0 {
            rank.kill(2);
        }
    });
}

#[test]
fn a_rank_that_never_enters_a_barrier_fails_it_for_all() {
    Job::new(4).over("sm").unconnected().set("UCX_JOB_TIMEOUT", "4s").run(|rank| {
        let group = join(rank);
        rank.barrier();
        if rank.index() == 3 {
            rank.barrier();
            // The barrier that the others gave up on is not there to be passed.
            return fails(group.barrier(), ErrorKind::TimedOut, "UCX_JOB_TIMEOUT");
        }
        fails(group.barrier(), ErrorKind::TimedOut, "waited 4s to pass a barrier");
        rank.barrier();
    });
}

#[test]
fn a_rank_that_leaves_fails_those_that_wait() {
    Job::new(3).over("tcp").unconnected().run(|rank| {
        let group = join(rank);
        let word = Heap::new(&group, Memory::HOST, 8).unwrap().allocate::<u32>(1).unwrap();
        match rank.index() {
            0 => fails(group.barrier(), ErrorKind::Closed, "rank 2 has left the job"),
            1 => fails(
                group.wait_until(&word, |seen| seen == 1),
                ErrorKind::Closed,
                "rank 2 has left",
            ),
            _ => {}
        }
    });
}

#[test]
fn leaving_straight_after_a_barrier_spoils_it_for_nobody() {
    Job::new(TWO_LEVELS).over("sm").unconnected().run(|rank| {
        for _ in 0..3 {
            join(rank).barrier().unwrap();
        }
        join(rank).allgather(&[7; 50_000]).unwrap();
    });
}

#[test]
fn puts_to_a_dead_rank_are_reported() {
    Job::pair().over("tcp").unconnected().run(|rank| {
        let group = join(rank);
        let array = Heap::new(&group, Memory::HOST, 8).unwrap().allocate::<u64>(1).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            rank.kill(1);
            let outcome = group.atomic(Atomic::Add(1), &array, 1).and_then(|()| group.quiet());
            fails(outcome, ErrorKind::PeerLost, "rank 1: ");
        }
        rank.barrier();
    });
}

#[test]
fn a_heap_that_its_rank_has_dropped_refuses_accesses_and_stays_mapped() {
    for transports in ["sm", "tcp"] {
        Job::pair().over(transports).unconnected().run(|rank| {
            let group = join(rank);
            let heap = Heap::new(&group, Memory::HOST, 4 << 20).unwrap();
            let array = heap.allocate::<u64>(1).unwrap();
            group.put(&[7], &array, 1).unwrap();
            let base = heap.base(1).unwrap();
            group.barrier().unwrap();
            let kept = (rank.index() == 0).then_some((heap, array));
            group.barrier().unwrap();
            if let Some((_, array)) = &kept {
                let refused = |outcome| fails(outcome, ErrorKind::DeadKey, "rank 1: ");
                refused(group.put(&[8], array, 1).and_then(|()| group.quiet()));
                refused(group.atomic(Atomic::Add(1), array, 1).and_then(|()| group.quiet()));
                refused(group.get(&mut [0], array, 1));
                assert_eq!(base.is_some(), transports == "sm");
                // SAFETY: this rank's heap keeps the mapping, and the owner writes it no more.
                let left = base.map(|base| unsafe { base.cast::<u64>().read_volatile() });
                assert_ne!(left, Some(8));
            }
            group.barrier().unwrap();
        });
    }
}

#[test]
fn a_wait_that_times_out_leaves_the_job_well() {
    let context =
        Context::with_settings(Settings::empty().set("TLS", "self").set("JOB_TIMEOUT", "50ms"))
            .unwrap();
    let [group, other] = [(); 2].map(|()| Group::join(&context).unwrap());
    assert_eq!((group.rank(), group.size()), (0, 1));
    let word = Heap::new(&group, Memory::HOST, 8).unwrap().allocate::<u64>(1).unwrap();
    fails(group.wait_until(&word, |seen| seen == 1), ErrorKind::TimedOut, "UCX_JOB_TIMEOUT");
    group.barrier().unwrap();
    fails(other.put(&[1], &word, 0), ErrorKind::InvalidInput, "another group");
    let elsewhere = Heap::new(&group, Memory::HOST, 8).unwrap();
    fails(elsewhere.free(word), ErrorKind::InvalidInput, "another heap");
}

#[test]
fn a_forked_child_gets_an_error_and_harms_nobody() {
    Job::pair().over("sm").unconnected().run(|rank| {
        let group = join(rank);
        // SAFETY: the child only uses the group, and exits.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                let refused = group.barrier().is_err_and(|error| error.kind() == ErrorKind::Forked);
                drop(group);
                libc::_exit((!refused).into());
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
        group.barrier().unwrap();
    });
}
