//! A thousand kills, and a million messages that nobody has asked for.

use std::sync::Arc;
use std::time::Duration;

use ucxide::Tags;
use ucxide_tests::chaos::Chaos;
use ucxide_tests::usage::Usage;
use ucxide_tests::{Job, pattern};

#[test]
#[ignore = "takes minutes: run cargo xtask test --long"]
fn a_survivor_of_a_thousand_kills_has_exact_bytes_and_leaks_nothing() {
    let chaos = Chaos::on_host(1000);
    chaos.job(Job::pair()).run(|rank| chaos.play(rank));
}

#[test]
#[ignore = "takes minutes: run cargo xtask test --long"]
fn the_last_of_a_million_sends_is_received_first_and_their_payload_stays_with_the_sender() {
    last_first(Job::pair(), 1_000_000);
}

/// Sends `count` messages, of which the receiver asks for the last before the others.
pub fn last_first(pair: Job, count: u64) {
    const LENGTH: usize = 1024;
    const SEEDS: u64 = 251;
    pair.limit(Duration::from_secs(600)).sides(
        |rank| {
            let payloads: Vec<_> =
                (0..SEEDS).map(|seed| Arc::new(pattern::bytes(seed, LENGTH))).collect();
            rank.barrier();
            for tag in 0..count {
                drop(rank.endpoint().start_send(tag, payloads[(tag % SEEDS) as usize].clone()));
            }
            rank.endpoint().flush().unwrap();
        },
        |rank| {
            let (before, mut bytes) = (Usage::now(), [0; LENGTH]);
            rank.barrier();
            rank.worker().recv(count - 1, &mut bytes).unwrap();
            pattern::check((count - 1) % SEEDS, &bytes);
            let each = (Usage::now().resident_kib - before.resident_kib) * 1024 / count as usize;
            rank.record(&format!("the receiver holds {each} bytes for each message of {LENGTH}"));
            assert!(each < LENGTH / 2);
            for first in (0..count - 1).step_by(1000) {
                let tags = first..(first + 1000).min(count - 1);
                let receives: Vec<_> = tags
                    .clone()
                    .map(|_| rank.worker().start_recv(Tags::ANY, vec![0; LENGTH]))
                    .collect();
                for (tag, receive) in tags.zip(receives) {
                    let (bytes, message) = receive.wait().unwrap();
                    assert_eq!(message.tag(), tag);
                    pattern::check(tag % SEEDS, &bytes);
                }
            }
        },
    );
}
