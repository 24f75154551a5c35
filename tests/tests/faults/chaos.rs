//! Peers are killed at random points.

use ucxide_tests::Job;
use ucxide_tests::chaos::Chaos;

#[test]
fn a_survivor_of_random_kills_has_exact_bytes_and_leaks_nothing() {
    let chaos = Chaos::on_host(60);
    chaos.job(Job::pair()).run(|rank| chaos.play(rank));
}
