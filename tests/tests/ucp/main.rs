//! Ucxide's public API between real processes, on host memory.

use ucxide_tests::{Job, pattern};

#[test]
fn a_message_arrives() {
    Job::pair().run(|rank| match rank.index() {
        0 => rank.endpoint().send(7, &pattern::bytes(1, 1 << 20)).unwrap(),
        _ => {
            let mut bytes = vec![0; 1 << 20];
            rank.worker().recv(7, &mut bytes).unwrap();
            pattern::check(1, &bytes);
        }
    });
}
