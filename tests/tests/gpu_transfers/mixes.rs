//! Random mixes of every operation and memory agree with a simple model.

use ucxide_tests::model::Game;
use ucxide_tests::{Job, machine};

use crate::{distinct_transports, matrix, pair};

fn play(job: Job, longest: usize, seed: u64) {
    for (transports, seed) in distinct_transports().iter().zip(seed..) {
        job.clone().over(transports).run(|rank| {
            let (longest, rounds) = (machine::size(longest), machine::count(80));
            Game { memories: matrix::memories(rank), longest, rounds }.play(rank, seed);
        });
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn random_operations_agree_with_the_model_with_ipc() {
    play(pair(true), 1 << 20, 100);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn random_operations_agree_with_the_model_when_staged_in_small_fragments() {
    play(pair(false).set("UCX_RNDV_FRAG_SIZE", "32k"), 512 << 10, 200);
}
