//! Which default stream a transfer waits for, and when it waits for none. These need CUDA.

use ucxide_tests::cuda::trial::{carry, send_after_default_stream};
use ucxide_tests::cuda::{Allocation, DefaultStream, DriverContext, Kind};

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

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_transfer_does_not_wait_for_unrelated_work_in_the_default_stream() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let adopt = |kind| Allocation::new(kind, LONG).adopt(rank.context());
        let mut buffers = [Kind::Device, Kind::Vmm, Kind::Pool].map(adopt);
        let mut move_all = |seed| buffers.iter_mut().for_each(|it| _ = carry(rank, 0, seed, it));
        // The first transfer pins and maps, for which a driver may wait for every stream.
        move_all(1);
        let stall = DefaultStream::stall();
        move_all(2);
        stall.end();
    });
}
