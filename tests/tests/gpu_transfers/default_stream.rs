//! Which default stream a transfer waits for, and when it waits for none. These need CUDA.

use ucxide_tests::cuda::trial::{carry, send_after_default_stream};
use ucxide_tests::cuda::{Allocation, DefaultStream, DriverContext, Kind};
use ucxide_tests::{Job, pattern};

use crate::{LONG, over_shm};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_default_stream_is_that_of_the_buffers_context_whichever_thread_posts() {
    over_shm().run(|rank| {
        let (primary, own) = (DriverContext::primary(0), DriverContext::create());
        for (handle, poster) in [(0, None), (1, Some(primary))] {
            let buffer = Allocation::new(Kind::Device, LONG).adopt(rank.context());
            send_after_default_stream(rank, own, poster, handle, buffer);
        }
    });
}

/// Checks that transfers of `kinds` end while the default stream is held.
#[track_caller]
fn overtake_the_default_stream(job: Job, context_syncs_memops: bool, kinds: &[Kind]) {
    job.run(|rank| {
        DriverContext::primary(0);
        DefaultStream::set_sync_memops(context_syncs_memops);
        let adopt = |&kind| Allocation::new(kind, LONG).adopt(rank.context());
        let mut buffers: Vec<_> = kinds.iter().map(adopt).collect();
        let mut move_all = |seed| buffers.iter_mut().for_each(|it| _ = carry(rank, 0, seed, it));
        // The first transfer pins and maps, for which a driver may wait for every stream.
        move_all(1);
        let stall = DefaultStream::stall();
        move_all(2);
        stall.end();
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_transfer_of_plain_memory_does_not_wait_for_unrelated_work_in_the_default_stream() {
    overtake_the_default_stream(over_shm(), false, &[Kind::Device]);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn no_kind_waits_for_unrelated_work_if_the_context_is_synchronous_or_the_ordering_is_off() {
    let kinds = [Kind::Device, Kind::Vmm, Kind::Pool];
    overtake_the_default_stream(over_shm(), true, &kinds);
    overtake_the_default_stream(over_shm().set("UCX_CUDA_COPY_SYNC_MEMOPS", "n"), false, &kinds);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn adopting_memory_does_not_block_on_the_applications_work() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let allocations = Kind::ALL.map(|kind| Allocation::new(kind, LONG));
        let stall = DefaultStream::stall();
        let _buffers = allocations.map(|allocation| allocation.adopt(rank.context()));
        stall.end();
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_copy_in_another_context_than_the_memorys_comes_before_that_threads_send() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let mut buffer = Allocation::new(Kind::Device, LONG).adopt(rank.context());
        carry(rank, 0, 1, &mut buffer);
        if rank.index() == 1 {
            rank.endpoint().recv(2, &mut buffer).unwrap();
            return pattern::check_buffer(2, &buffer);
        }
        DriverContext::create();
        let new = Allocation::holding(Kind::Device, &pattern::bytes(2, LONG));
        DefaultStream::delay();
        // SAFETY: both are kept until the stream is synchronised.
        unsafe { DefaultStream::memcpy(buffer.as_ptr(), new.pointer(), LONG) };
        rank.endpoint().send(2, &buffer).unwrap();
        DefaultStream::synchronize();
    });
}
