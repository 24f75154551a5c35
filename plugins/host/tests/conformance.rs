//! Each transport keeps the contracts of the plugin traits.

use ucs::settings::Settings;
use uct::Registry;
use uct_host as _;

fn conforms(name: &str) {
    uct::conformance::run(&Registry::linked(), name, &Settings::empty()).assert_success();
}

#[test]
fn self_conforms() {
    conforms("self");
}

#[test]
fn shm_conforms() {
    conforms("shm");
}

#[test]
fn cma_conforms() {
    conforms("cma");
}
