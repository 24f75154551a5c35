//! Listening and connecting.

mod worker;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use uct::{ErrorKind, Link};
use worker::{Worker, until};

#[test]
fn workers_listen_within_the_port_range_until_it_is_used_up() {
    // The range lies below the ports that the kernel hands out, so other tests do not take them.
    let values = [("TCP_AF_PRIO", "inet"), ("TCP_PORT_RANGE", "21400-21409")];
    let mut workers = Vec::new();
    let error = loop {
        match Worker::open(&values) {
            Ok(worker) => workers.push(worker),
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("UCX_TCP_PORT_RANGE=21400-21409 is taken"), "{error}");
    assert!(workers.iter().all(|worker| (21400..=21409).contains(&worker.socket_address().port())));

    // A port is free again at once, although a connection to it lingers.
    let (mut last, mut client) = (workers.pop().unwrap(), Worker::on_loopback());
    client.connect(&mut last);
    drop(last);
    client.seen = Default::default();
    until(|| !client.step().closed.is_empty());
    Worker::open(&values).unwrap();
}

#[test]
fn allowing_no_device_names_the_setting_and_what_is_present() {
    let error = Worker::open(&[("NET_DEVICES", "nosuch0")]).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    let reason = error.to_string();
    assert!(reason.contains("UCX_NET_DEVICES") && reason.contains("lo (127.0.0.1)"), "{reason}");
}

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    for name in ["TCP_PORT_RANGE", "TCP_NODELAY", "TCP_SNDBUF", "TCP_RCVBUF", "TCP_AF_PRIO"] {
        let error = Worker::open(&[(name, "purple")]).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Setting);
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn a_peer_that_is_slow_to_accept_gets_one_connection_however_many_routes_were_tried() {
    let (mut client, mut server) = (Worker::open(&[]).unwrap(), Worker::open(&[]).unwrap());
    client.dial(&server).unwrap();
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(500) {
        assert!(client.step().closed.is_empty());
        std::thread::sleep(Duration::from_millis(10));
    }
    until(|| client.step().connected.len() + server.step().connected.len() >= 2);
    until(|| server.step().closed.is_empty() && !server.signalled());
    assert_eq!((client.seen.connected.len(), server.seen.connected.len()), (1, 1));
}

#[test]
fn another_worker_at_the_same_port_is_not_mistaken_for_the_peer() {
    let (mut client, mut other) = (Worker::on_loopback(), Worker::on_loopback());
    let mut address = other.interface.address();
    address[1] ^= 1;
    client.interface.connect(&address, &Link::default()).unwrap();
    until(|| other.step().connected.is_empty() && !client.step().closed.is_empty());
    let cause = &client.seen.closed[0];
    assert_eq!(cause.kind(), ErrorKind::Unreachable);
    let expected = format!("{}: another worker listens there", other.socket_address());
    assert!(cause.to_string().contains(&expected), "{cause}");
}

#[test]
fn a_route_that_hangs_up_is_tried_again_and_an_echo_is_no_welcome() {
    let (mut client, echo) = (Worker::on_loopback(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut address = client.interface.address();
    address[23..25].copy_from_slice(&echo.local_addr().unwrap().port().to_le_bytes());
    std::thread::spawn(move || {
        for echoes in [false, true] {
            let (mut stream, mut hello) = (echo.accept().unwrap().0, [0; 12]);
            stream.read_exact(&mut hello).unwrap();
            if echoes {
                stream.write_all(&hello).unwrap();
            }
        }
    });
    client.interface.connect(&address, &Link::default()).unwrap();
    until(|| !client.step().closed.is_empty());
    assert!(client.seen.closed[0].to_string().contains("another program listens there"));
}

#[test]
fn silent_and_babbling_sockets_are_dropped_and_starve_nobody() {
    let (mut client, mut server) = (Worker::on_loopback(), Worker::on_loopback());
    let mut strangers = Vec::new();
    for index in 0..300 {
        let mut stranger = TcpStream::connect(server.socket_address()).unwrap();
        if index % 3 == 2 {
            stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        }
        strangers.push(stranger);
        server.step();
    }
    client.connect(&mut server);
    assert_eq!(server.seen.connected.len(), 1);
    strangers[0].set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0, "the oldest silent socket is closed");
}
