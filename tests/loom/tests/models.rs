//! Each model passes, and fails once any ordering that it rests on is taken away.

use std::model::fault_without;

use ucxide_loom::runtime::{locking, waking};
use ucxide_loom::shm;

/// `needs` are files of the product, each with an operation whose ordering matters there.
fn check(model: fn(), needs: &[(&'static str, &'static str)]) {
    model();
    for (file, operation) in needs {
        let fault = fault_without(file, operation, model).unwrap_or_default();
        assert!(
            fault.contains("Causality violation") || fault.contains("deadlock"),
            "with a relaxed {operation} in {file}, loom says {fault:?}"
        );
    }
}

#[test]
fn messages_wake_the_reader() {
    let needs = [("writer.rs", "store"), ("reader.rs", "load"), ("flag.rs", "fence")];
    check(shm::messages_wake_the_reader, &needs);
}

#[test]
fn credit_wakes_the_writer() {
    let needs = [("reader.rs", "store"), ("writer.rs", "load"), ("flag.rs", "fence")];
    check(shm::credit_wakes_the_writer, &needs);
}

#[test]
fn a_plain_lock_excludes() {
    check(locking::a_plain_lock_excludes, &[("lock.rs", "swap"), ("lock.rs", "store")]);
}

#[test]
fn a_bias_is_withdrawn_safely() {
    let needs = ["membarrier", "compiler_fence", "load"].map(|it| ("bias.rs", it));
    check(locking::a_bias_is_withdrawn_safely, &[&needs[..], &[("lock.rs", "store")]].concat());
}

#[test]
fn a_leader_that_leaves_hands_over() {
    check(waking::a_leader_that_leaves_hands_over, &[("flag.rs", "fence")]);
}

#[test]
fn a_spinner_that_leaves_hands_over() {
    check(waking::a_spinner_that_leaves_hands_over, &[("flag.rs", "fence")]);
}

#[test]
fn any_event_wakes_a_thread_with_no_operation() {
    check(waking::any_event_wakes_a_thread_with_no_operation, &[("flag.rs", "fence")]);
}

#[test]
fn a_passing_caller_leaves_the_sleeper_wakeable() {
    check(waking::a_passing_caller_leaves_the_sleeper_wakeable, &[("flag.rs", "fence")]);
}

#[test]
fn a_passing_caller_leaves_an_event_loop_wakeable() {
    check(waking::a_passing_caller_leaves_an_event_loop_wakeable, &[("flag.rs", "fence")]);
}

#[test]
fn a_sleeper_takes_over_from_a_busy_caller() {
    check(waking::a_sleeper_takes_over_from_a_busy_caller, &[("flag.rs", "fence")]);
}

#[test]
fn a_future_is_woken_after_a_blocked_thread_has_left() {
    check(waking::a_future_is_woken_after_a_blocked_thread_has_left, &[("flag.rs", "fence")]);
}

#[test]
fn a_future_is_woken_after_a_busy_caller_has_left() {
    check(waking::a_future_is_woken_after_a_busy_caller_has_left, &[("flag.rs", "fence")]);
}

#[test]
fn a_transfer_that_is_left_is_finished() {
    check(waking::a_transfer_that_is_left_is_finished, &[]);
}
