//! Threads that a GPU driver starts for the library inherit a mask that blocks signals.

use ucxide::Memory;
use ucxide_tests::threads::{assert_signals_blocked, own_mask};
use ucxide_tests::{Job, pattern};

#[test]
#[ignore = "needs the simulated driver: run cargo xtask test"]
fn the_drivers_threads_block_signals_and_the_caller_keeps_its_mask() {
    const LONG: usize = 1 << 20;
    // A worker that sleeps on a copy has the driver call back, from a stream of its own.
    let job = Job::pair().over("sm").also("cuda").set("UCX_WAIT_SPIN", 0);
    job.set("SIM_CUDA_DELAY_US", 5000).run(|rank| {
        let before = own_mask();
        let source = pattern::buffer(rank.context(), Memory::CUDA, 1, LONG);
        let sink = rank.context().allocate(Memory::CUDA, LONG).unwrap();
        let receive = rank.endpoint().start_recv(0, sink);
        rank.endpoint().send(0, &source).unwrap();
        pattern::check_buffer(1, &receive.wait().unwrap().0);

        assert_signals_blocked(rank, "sim-cuda-stream");
        assert_eq!(own_mask(), before);
    });
}
