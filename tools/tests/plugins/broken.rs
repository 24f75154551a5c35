//! Modules that are broken, or of another age.

use std::fs;

use crate::shelf::{Shelf, outcome, succeed};

/// Builds the fixture that does nothing as the module `name`, with the faults that `flags` choose.
fn inert(shelf: &Shelf, name: &str, flags: &[&str]) {
    let define = format!("-DNAME={name}");
    shelf.compile(name, "tools/tests/plugins/fixtures/inert.c", &[&[&*define], flags].concat());
}

#[test]
fn each_broken_module_is_skipped_with_its_reason_and_the_rest_works() {
    let shelf = Shelf::new();
    inert(&shelf, "newer", &["-DMAJOR=2"]);
    inert(&shelf, "unresolved", &["-DCALLS=absent_function"]);
    inert(&shelf, "twin", &["-DTRANSPORT=tcp"]);
    inert(&shelf, "other", &[]);
    fs::rename(shelf.file("other"), shelf.file("misnamed")).unwrap();
    inert(&shelf, "gone", &[]);
    inert(&shelf, "needy", &["-Wl,--no-as-needed", shelf.file("gone").to_str().unwrap()]);
    fs::remove_file(shelf.file("gone")).unwrap();
    fs::write(shelf.file("text"), "This is no library.\n").unwrap();
    shelf.cargo("panicky", "tools/tests/plugins/fixtures/panicky.rs");
    shelf.compile("seqpacket_c", "examples/plugins/c/seqpacket.c", &[]);

    let info = succeed(&mut shelf.ucxide("info -d"));
    for (module, reason) in [
        ("newer", "built for plugin ABI 2, and this Ucxide has ABI 1"),
        ("unresolved", "undefined symbol: absent_function"),
        ("twin", "module tcp already provides a transport named tcp"),
        ("misnamed", "does not export uct_module_misnamed"),
        ("needy", "libuct_gone.so: cannot open shared object file"),
        ("text", "not a readable shared library"),
        ("panicky", "the plugin panicked: the driver is on fire"),
    ] {
        assert!(info.contains(reason) && !info.contains(&format!("Transport: {module}")), "{info}");
        let (succeeded, text) = outcome(shelf.ucxide("check --module").arg(shelf.file(module)));
        assert!(!succeeded && text.contains(reason), "{module}: {text}");
    }
    for transports in ["all", "tcp", "seqpacket_c"] {
        shelf.perftest(transports, "-t tag_bw -s 100000");
    }
}

#[test]
fn a_module_with_shorter_tables_loads_and_nothing_past_their_ends_is_used() {
    let shelf = Shelf::new();
    inert(&shelf, "older", &["-DOLDER"]);
    let info = succeed(&mut shelf.ucxide("info -d"));
    assert!(info.contains("Transport: older\n"), "{info}");
    shelf.perftest("all", "-t tag_bw -s 100000");
}

#[test]
fn checking_a_module_fails_if_it_does_not_do_what_it_announces() {
    let shelf = Shelf::new();
    inert(&shelf, "boastful", &["-DCAPABILITIES=UctCapabilities_MESSAGES"]);
    let (succeeded, text) = outcome(shelf.ucxide("check --module").arg(shelf.file("boastful")));
    assert!(!succeeded && text.contains("does not offer this operation"), "{text}");
}

#[test]
fn checking_a_file_that_is_not_there_or_not_named_like_a_module_says_so() {
    let shelf = Shelf::new();
    let (succeeded, text) = outcome(shelf.ucxide("check --module").arg(shelf.file("absent")));
    assert!(!succeeded && text.contains("libuct_absent.so: No such file"), "{text}");
    let (succeeded, text) = outcome(&mut shelf.ucxide("check --module Cargo.toml"));
    assert!(!succeeded && text.contains("libuct_NAME.so"), "{text}");
}
