//! The promised times, with the default settings.

use std::thread;
use std::time::Duration;

use ucxide_tests::Job;
use ucxide_tests::loss::{Fault, Loss};

const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(30);

#[test]
#[ignore = "holds to exact times: run cargo xtask test --long"]
fn a_killed_peer_is_reported_within_a_second() {
    for loss in Loss::both_ways(Duration::from_secs(1)).repeat(10) {
        loss.run(Job::pair(), Fault::Kill);
    }
}

#[test]
#[ignore = "takes minutes: run cargo xtask test --long"]
fn a_frozen_peer_is_reported_within_30_seconds() {
    for (transports, loss) in ["sm", "tcp"].into_iter().zip(Loss::both_ways(KEEPALIVE_TIMEOUT)) {
        loss.run(Job::pair().over(transports), Fault::Freeze);
    }
}

#[test]
#[ignore = "takes minutes: run cargo xtask test --long"]
fn a_cut_link_is_reported_within_30_seconds() {
    for loss in Loss::both_ways(KEEPALIVE_TIMEOUT) {
        loss.run(Job::pair().over("tcp").limit(4 * KEEPALIVE_TIMEOUT), Fault::Cut);
    }
}

#[test]
#[ignore = "takes minutes: run cargo xtask test --long"]
fn peers_that_make_no_call_for_two_minutes_are_not_declared_dead() {
    let job = Job::new(3).over("all").set_on(2, "UCX_TLS", "tcp").limit(6 * KEEPALIVE_TIMEOUT);
    job.sides(
        |rank| {
            let sends = [1, 2].map(|peer| rank.endpoint_to(peer).start_send(1, vec![1; 1 << 20]));
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        },
        |rank| {
            thread::sleep(4 * KEEPALIVE_TIMEOUT);
            assert_eq!(rank.endpoint_to(0).recv(1, &mut vec![0; 1 << 20]).unwrap().len(), 1 << 20);
        },
    );
}
