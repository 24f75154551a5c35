//! Each model passes, and fails once any ordering that it rests on is taken away.

use std::model::fault_without;

use ucxide_loom::{driver, shm};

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
    check(driver::a_plain_lock_excludes, &[("lock.rs", "swap"), ("lock.rs", "store")]);
}

#[test]
fn a_favour_is_withdrawn_safely() {
    let needs = ["membarrier", "compiler_fence", "load", "store"].map(|it| ("bias.rs", it));
    check(driver::a_favour_is_withdrawn_safely, &needs);
}

#[test]
fn a_favour_is_given_back_safely() {
    check(driver::a_favour_is_given_back_safely, &[("bias.rs", "membarrier")]);
}

#[test]
fn two_sleepers_both_wake() {
    check(driver::two_sleepers_both_wake, &[("flag.rs", "fence")]);
}

#[test]
fn a_passing_caller_leaves_the_sleeper_wakeable() {
    check(driver::a_passing_caller_leaves_the_sleeper_wakeable, &[("flag.rs", "fence")]);
}
