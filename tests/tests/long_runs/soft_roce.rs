//! The heavy tests on `rc_verbs`, scaled down for the emulated guest of `tests/with-soft-roce`.

use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use ucxide_tests::Job;
use ucxide_tests::crowd::Crowd;

use crate::{sizes, volumes};

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test --long soft_roce"]
fn the_last_of_10_000_sends_is_received_first_and_their_payload_stays_with_the_sender() {
    volumes::last_first(Job::pair().set("UCX_EAGER_WINDOW", "256k"), 10_000);
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test --long soft_roce"]
fn a_message_that_is_longer_than_verbs_allow_is_exact() {
    // A worker answers nobody while it pins the pages, which is slow here.
    let pair = Job::pair().set("UCX_KEEPALIVE_INTERVAL", "inf");
    pair.limit(Duration::from_secs(600)).run(|rank| sizes::send_one(rank, (1 << 31) + 1));
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test --long soft_roce"]
fn silent_callers_at_the_side_channel_starve_nobody() {
    // Nothing else listens in the guest.
    const PORT: u16 = 7000;
    let pair = Job::pair().set("UCX_RC_VERBS_WIREUP_DEVICES", "lo");
    let pair = pair.set_on(0, "UCX_RC_VERBS_WIREUP_PORT_RANGE", PORT);
    let open = |_: &_, _| TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)).unwrap().into();
    // The host has fewer descriptors than the most callers that it could otherwise keep.
    Crowd { callers: 1500, kept: 256, open }.besiege(pair);
}
