//! The conformance kit.

use uct::{Registry, conformance};

use crate::worker::settings;

fn conforms(values: &[(&str, &str)]) {
    let report = conformance::run(&Registry::linked(), "rc_verbs", &settings(values));
    report.assert_success();
    assert!(report.passed() >= 23, "{report}");
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn rc_verbs_conforms_on_two_rails() {
    conforms(&[]);
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn rc_verbs_conforms_on_one_port_with_the_fewest_buffers() {
    conforms(&[("NET_DEVICES", "rxe1:1"), ("RC_RX_QUEUE_LEN", "8"), ("RC_VERBS_POOL_SIZE", "1")]);
}
