//! The short tagged path does not allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ucxide_tests::Job;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The allocations of the best of many batches: the first ones fill pools, and timers run in a few.
fn fewest_allocations(mut round: impl FnMut()) -> Option<u64> {
    let batch = |_| {
        let before = ALLOCATIONS.get();
        (0..8).for_each(|_| round());
        ALLOCATIONS.get() - before
    };
    (0..25).map(batch).min()
}

#[test]
fn short_tagged_messages_allocate_nothing() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        let blocking = fewest_allocations(|| {
            endpoint.send(1, &[0; 8]).unwrap();
            rank.worker().recv(1, &mut [0; 8]).unwrap();
        });
        let mut buffers = Some((vec![0; 8], vec![0; 8]));
        let with_requests = fewest_allocations(|| {
            let (outgoing, incoming) = buffers.take().unwrap();
            let (receive, send) =
                (endpoint.start_recv(2, incoming), endpoint.start_send(2, outgoing));
            buffers = Some((send.wait().unwrap(), receive.wait().unwrap().0));
        });
        assert_eq!((blocking, with_requests), (Some(0), Some(0)));
        assert_eq!(fewest_allocations(|| drop(std::hint::black_box(Box::new(0)))), Some(8));
    });
}
