//! Posting allocates nothing. The module has an allocator of its own, so this counts calls of `malloc`.

use std::cell::Cell;
use std::ffi::c_void;

use ucxide::{Access, Memory};
use ucxide_tests::cuda::trial::{expose, zeros};
use ucxide_tests::hosts::Kind;

use crate::KIB;
use crate::costs::quiet_pair;

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut c_void;
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    CALLS.set(CALLS.get() + 1);
    __libc_malloc(size)
}

/// The calls of the best of many batches: the first ones fill pools, and timers run in a few.
fn fewest_calls(mut round: impl FnMut()) -> Option<u64> {
    let batch = |_| {
        let before = CALLS.get();
        (0..8).for_each(|_| round());
        CALLS.get() - before
    };
    (0..25).map(batch).min()
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn sends_puts_and_gets_allocate_nothing() {
    quiet_pair(Kind::Plain).run(|rank| {
        let (endpoint, (_target, key)) =
            (rank.endpoint(), expose(rank, zeros(rank, Memory::HOST, 512 * KIB)));
        let region =
            rank.context().register(zeros(rank, Memory::HOST, 512 * KIB), Access::Local).unwrap();
        let mut bytes = vec![0; 4 * KIB];
        assert!(fewest_calls(|| drop(rank.worker().address())) > Some(0));
        let calls = [
            fewest_calls(|| endpoint.put(&[0; 8], &key).unwrap()),
            fewest_calls(|| endpoint.get(&mut bytes, &key).unwrap()),
            fewest_calls(|| endpoint.put(&region, &key).unwrap()),
            fewest_calls(|| {
                endpoint.send(0, &[0; 8]).unwrap();
                endpoint.recv(0, &mut [0; 8]).unwrap();
            }),
        ];
        assert_eq!(calls, [Some(0); 4]);
        rank.barrier();
    });
}
