//! The two example transports.

use crate::shelf::{Shelf, outcome, succeed};

fn is_listed_conforms_and_carries_traffic(shelf: &Shelf, name: &str) {
    let info = succeed(&mut shelf.ucxide("info -d"));
    assert!(info.contains(&format!("Transport: {name}\n")), "{info}");

    let checked = succeed(Shelf::new().ucxide("check --module").arg(shelf.file(name)));
    assert!(checked.contains(name) && checked.contains(" 0 failed"), "{checked}");

    // No other transport is allowed, so this one carries every byte.
    let tests = ["tag_lat -s 8", "tag_bw -s 1000003", "ucp_am_bw -s 5000", "ucp_put_bw -s 100000"];
    for test in tests.into_iter().chain(["ucp_get -s 100000", "tag_lat -s 8 -E sleep"]) {
        shelf.perftest(name, &format!("-t {test}"));
    }
    let (succeeded, text) = outcome(Shelf::new().ucxide("explain").env("UCX_TLS", name));
    assert!(!succeeded && text.contains(&format!("no transport is called {name}")), "{text}");
}

#[test]
fn the_c_example_works_once_it_is_on_the_plugin_path() {
    let shelf = Shelf::new();
    shelf.make_c_example();
    is_listed_conforms_and_carries_traffic(&shelf, "seqpacket_c");
}

#[test]
fn the_rust_example_works_once_it_is_on_the_plugin_path() {
    let shelf = Shelf::new();
    shelf.cargo("seqpacket_rs", "examples/plugins/rust/src/lib.rs");
    is_listed_conforms_and_carries_traffic(&shelf, "seqpacket_rs");

    assert!(succeed(&mut shelf.ucxide("info -c")).contains("UCX_SEQPACKET_RS_BATCH=16"));
    let (succeeded, text) = outcome(shelf.ucxide("explain").env("UCX_SEQPACKET_RS_BATCH", "0"));
    assert!(!succeeded && text.contains("UCX_SEQPACKET_RS_BATCH=0"), "{text}");
}
