//! The conformance kit.

use uct::Registry;
use uct::conformance::{self, Report};

use crate::remote;
use crate::worker::settings;

fn assert_conforms(report: Report) {
    report.assert_success();
    assert!(report.passed() >= 23, "{report}");
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn rc_verbs_conforms_on_two_rails() {
    assert_conforms(conformance::run(&Registry::linked(), "rc_verbs", &settings(&[])));
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn rc_verbs_conforms_between_two_processes_on_two_devices_with_the_fewest_buffers() {
    let on = |port| [("NET_DEVICES", port), ("RC_RX_QUEUE_LEN", "8"), ("RC_VERBS_POOL_SIZE", "1")];
    assert_conforms(remote::with_peer(&on("rxe1:1"), || {
        let names = ["rc_verbs", remote::NAME];
        conformance::run_between(&Registry::linked(), names, &settings(&on("rxe0:1")))
    }));
}
