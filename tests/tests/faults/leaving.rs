//! Handles go in any order, on any thread and at exit, with transfers in flight.

use std::cell::RefCell;
use std::sync::{Barrier, Mutex};
use std::time::Duration;
use std::{fs, process, thread};

use ucxide::{Access, Context, ErrorKind, Foreign, Memory};
use ucxide_tests::leaving::{Handle, see_off, set_out};
use ucxide_tests::model::Dice;
use ucxide_tests::usage::Usage;
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

/// However slow the machine, what was sent has time to arrive. Over RDMA that includes the time in
/// which a NIC gives up on a get whose region has gone.
fn pair() -> Job {
    let pair = Job::pair().unconnected().limit(Duration::from_secs(300));
    pair.set("UCX_CLOSE_TIMEOUT", patience().as_secs()).set("UCX_KEEPALIVE_INTERVAL", "inf")
}

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn handles_that_threads_drop_in_any_order_finish_their_sends_and_leave_nothing() {
    pair().run(|rank| {
        let (mut dice, before, threads_before) = (Dice(1), Usage::now(), threads());
        for round in 0..machine::count(24) {
            let memory = MEMORIES[round % 2];
            if rank.index() == 1 {
                assert_eq!(see_off(rank, memory), (true, ErrorKind::Closed));
                continue;
            }
            let mut handles = set_out(rank, memory);
            dice.shuffle(&mut handles);
            let count = dice.pick(&[1, 2, handles.len()]);
            let (start, each) = (&Barrier::new(count), handles.len() / count);
            thread::scope(|scope| {
                for _ in 0..count {
                    let share = handles.split_off(handles.len() - each);
                    scope.spawn(move || drop((start.wait(), share)));
                }
            });
            // The one that stays is this thread's, for sleeping.
            rank.until(|| {
                let now = Usage::now();
                now.descriptors <= before.descriptors + 1
                    && now.shared_mappings == 0
                    && threads() == threads_before
            });
        }
    });
}

#[test]
fn a_process_exits_with_transfers_in_flight_and_a_thread_in_a_blocking_call() {
    for memory in MEMORIES {
        pair().sides(
            |rank| {
                let worker = rank.worker().clone();
                thread::spawn(move || worker.recv(0, &mut [0]));
                let _handles = set_out(rank, memory);
                process::exit(0);
            },
            |rank| assert_eq!(see_off(rank, memory).1, ErrorKind::PeerLost),
        );
    }
}

#[test]
fn handles_are_dropped_by_thread_local_destructors_and_exit_handlers() {
    thread_local!(static LOCAL: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) });
    static GLOBAL: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
    extern "C" fn drop_global() {
        GLOBAL.lock().unwrap().clear();
    }
    pair().sides(
        |rank| {
            // Made before the library's own thread-locals, so that it outlives them.
            let keep = || LOCAL.with_borrow_mut(|local| *local = set_out(rank, Memory::HEAP));
            thread::scope(|scope| scope.spawn(keep).join().unwrap());
            *GLOBAL.lock().unwrap() = set_out(rank, Memory::HOST);
            // SAFETY: the handler is an ordinary function.
            assert_eq!(unsafe { libc::atexit(drop_global) }, 0);
            process::exit(0);
        },
        |rank| {
            MEMORIES
                .into_iter()
                .for_each(|memory| assert_eq!(see_off(rank, memory), (true, ErrorKind::Closed)))
        },
    );
}

#[test]
fn the_service_thread_drops_the_last_handles_with_a_buffer_that_owns_them() {
    pair().sides(
        |rank| {
            let (before, context) = (threads(), Context::new().unwrap());
            let worker = context.worker().unwrap();
            let endpoint = worker.connect(&rank.addresses(&worker)[1]).unwrap();
            let mut bytes = pattern::bytes(1, LONG);
            let foreign =
                Foreign::new(bytes.as_mut_ptr(), LONG).owner((bytes, worker, endpoint.clone()));
            // SAFETY: the buffer owns the bytes.
            drop(endpoint.start_send(1, unsafe { context.adopt(foreign) }.unwrap()));
            drop((endpoint, context));
            rank.barrier();
            rank.until(|| threads() == before);
        },
        |rank| {
            let endpoint = rank.worker().connect(&rank.addresses(rank.worker())[0]).unwrap();
            rank.barrier();
            pattern::check(1, &endpoint.start_recv(1, vec![0; LONG]).wait().unwrap().0);
            fails(endpoint.recv(2, &mut []), ErrorKind::Closed);
        },
    );
}

/// Rank 1 accesses a region again and again until rank 0 drops it, and then goes on to the next.
fn region_goes_in_mid_access(gets: bool) {
    pair().run(|rank| {
        rank.connect();
        for round in 0..6 {
            if rank.index() == 0 {
                let region =
                    expose(rank, filled(rank, Memory::HEAP, 1, 2 * LONG), Access::ReadWrite);
                rank.barrier();
                thread::sleep(GLANCE * round / 2);
                drop(region);
                rank.barrier();
                continue;
            }
            let (key, mut bytes) = (hear_key(rank), pattern::bytes(1, 2 * LONG));
            let mut access = || match gets {
                true => rank.endpoint().get(&mut bytes, &key),
                false => rank.endpoint().put(&bytes, &key),
            };
            access().unwrap();
            rank.barrier();
            fails(std::iter::repeat_with(access).find(Result::is_err).unwrap(), ErrorKind::DeadKey);
            rank.barrier();
        }
    });
}

#[test]
fn a_region_that_goes_in_mid_get_fails_only_that_get() {
    region_goes_in_mid_access(true);
}

#[test]
fn a_region_that_goes_in_mid_put_fails_only_that_put() {
    region_goes_in_mid_access(false);
}
