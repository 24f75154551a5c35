//! Running out of descriptors. The limit is the whole process's, so this test has its own.

mod worker;

use std::fs::File;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uct::ErrorKind;
use worker::{Worker, until};

#[test]
fn with_no_descriptor_left_a_listener_rests_and_later_recovers() {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    client.dial(&server).unwrap();
    until(|| server.signalled());

    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let hoard: Vec<File> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    assert_eq!(client.dial(&server).unwrap_err().kind(), ErrorKind::Exhausted);
    until(|| server.step().connected.is_empty() && server.interface.arm() && !server.signalled());

    drop(hoard);
    until(|| client.step().connected.len() + server.step().connected.len() == 2);
}
