//! Random mixes of every operation on host memory agree with a simple model.

use ucxide::Memory;
use ucxide_tests::model::Game;
use ucxide_tests::{Job, machine};

fn play(job: Job, longest: usize, seeds: [u64; 3]) {
    let (longest, rounds) = (machine::size(longest), machine::count(60));
    let game = Game { memories: vec![Memory::HEAP, Memory::HOST], longest, rounds };
    job.run(|rank| seeds.into_iter().for_each(|seed| game.play(rank, seed)));
}

#[test]
fn random_operations_agree_with_the_model() {
    play(Job::pair(), 2 << 20, [1, 2, 3]);
}

#[test]
fn random_operations_agree_with_the_model_when_credit_is_scarce() {
    play(Job::pair().set("UCX_EAGER_WINDOW", "1k"), 64 << 10, [4, 5, 6]);
}

#[test]
fn random_operations_agree_with_the_model_when_nearly_all_are_eager() {
    play(Job::pair().set("UCX_RNDV_THRESH", "inf"), 1 << 20, [7, 8, 9]);
}
