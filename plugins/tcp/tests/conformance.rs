//! The conformance kit, on the loopback device.

mod worker;

use uct::{Registry, conformance};

fn conforms(values: &[(&str, &str)]) {
    conformance::run(&Registry::linked(), "tcp", &worker::settings(values)).assert_success();
}

#[test]
fn tcp_conforms_over_ipv4() {
    conforms(&[("TCP_AF_PRIO", "inet")]);
}

#[test]
fn tcp_conforms_over_ipv6() {
    if std::net::TcpListener::bind("[::1]:0").is_ok() {
        conforms(&[("TCP_AF_PRIO", "inet6")]);
    } else {
        assert!(worker::Worker::open(&[("TCP_AF_PRIO", "inet6")]).is_err());
    }
}

#[test]
fn tcp_conforms_when_a_small_send_buffer_cuts_writes_short() {
    conforms(&[("TCP_SNDBUF", "100k"), ("TCP_RCVBUF", "inf")]);
}
