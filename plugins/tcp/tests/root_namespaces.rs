//! Hosts with several devices, as network namespaces that are joined only to each other.

mod worker;

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use uct::{ErrorKind, Posted, Span, Token};
use worker::{Worker, until};

/// A network namespace. The test's thread enters it to act as that host.
struct Host {
    namespace: File,
    /// The far ends of its bridges, which would take the devices with them.
    dead_ends: RefCell<Vec<Host>>,
}

impl Host {
    fn new() -> Self {
        // SAFETY: a new network namespace does not affect the descriptors of other threads.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let namespace = File::open("/proc/thread-self/ns/net").unwrap();
        let host = Self { namespace, dead_ends: RefCell::default() };
        host.ip("link set lo up");
        host
    }

    fn enter(&self) {
        move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .unwrap();
    }

    fn ip(&self, arguments: &str) -> String {
        self.run("ip", arguments)
    }

    fn run(&self, tool: &str, arguments: &str) -> String {
        self.enter();
        let output =
            Command::new(tool).args(arguments.split(' ')).output().expect("needs iproute2");
        assert!(output.status.success(), "{tool} {arguments}: {}", output.stderr.escape_ascii());
        String::from_utf8(output.stdout).unwrap()
    }

    /// Lays a cable called `name` to `other`, with an address at each end.
    fn join(&self, other: &Self, name: &str, addresses: [&str; 2]) {
        let namespace = format!("/proc/{}/fd/{}", std::process::id(), other.namespace.as_raw_fd());
        self.ip(&format!("link add {name} type veth peer name {name} netns {namespace}"));
        for (host, address) in [self, other].into_iter().zip(addresses) {
            let skip_detection = if address.contains(':') { " nodad" } else { "" };
            host.ip(&format!("address add {address} dev {name}{skip_detection}"));
            host.ip(&format!("link set {name} up"));
        }
        for host in [self, other] {
            until(|| host.ip(&format!("link show {name}")).contains("state UP"));
        }
    }

    /// Adds a device that leads to no other host, as a container bridge does.
    fn bridge(&self, name: &str, address: &str) {
        let dead_end = Self::new();
        self.join(&dead_end, name, [address, "192.0.2.1/32"]);
        self.dead_ends.borrow_mut().push(dead_end);
    }

    /// A worker on `devices`. Each host's first worker gets the same port.
    fn worker(&self, devices: &str) -> Worker {
        self.enter();
        let values = [("NET_DEVICES", devices), ("TCP_PORT_RANGE", "7000-7009")];
        let worker = Worker::open(&values).unwrap();
        // It listens from now on, though nobody may ever dial it on purpose.
        worker.interface.address();
        worker
    }
}

fn talk(host: &Host, client: &mut Worker, server: &mut Worker) {
    host.enter();
    let (connection, _) = client.connect(server);
    let _ = client.interface.send(connection, b"hello", &[], Token::NONE).unwrap();
    until(|| server.step().messages == [b"hello"]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn hosts_with_the_same_bridge_address_connect_by_the_route_that_works() {
    let (here, there) = (Host::new(), Host::new());
    here.bridge("docker0", "172.17.0.1/16");
    there.bridge("docker0", "172.17.0.1/16");
    here.join(&there, "eth0", ["10.0.0.1/24", "10.0.0.2/24"]);
    let (mut decoy, mut client) = (here.worker("all"), here.worker("all"));
    talk(&here, &mut client, &mut there.worker("all"));
    assert_eq!(decoy.step().connected, []);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn routes_that_are_silent_or_lead_to_a_third_host_are_passed_over() {
    let (here, there, third) = (Host::new(), Host::new(), Host::new());
    here.join(&third, "eth1", ["10.1.0.1/24", "10.1.0.2/24"]);
    // The third host accepts the first route but is too busy to answer; nobody has the second.
    there.bridge("bridge0", "10.1.0.2/24");
    there.bridge("bridge1", "10.1.0.99/24");
    here.join(&there, "eth0", ["fd00:1::1/64", "fd00:1::2/64"]);
    let mut decoy = third.worker("all");
    talk(&here, &mut here.worker("all"), &mut there.worker("all"));
    until(|| decoy.step().connected.is_empty() && !decoy.signalled());
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn when_no_route_works_the_reason_lists_each() {
    let (here, there) = (Host::new(), Host::new());
    here.bridge("docker0", "172.17.0.1/16");
    there.bridge("docker0", "172.17.0.1/16");
    there.bridge("private0", "10.5.0.1/24");
    let (mut decoy, mut client, server) =
        (here.worker("all"), here.worker("all"), there.worker("all"));
    here.enter();
    client.dial(&server).unwrap();
    until(|| decoy.step().connected.is_empty() && !client.step().closed.is_empty());
    let cause = &client.seen.closed[0];
    assert_eq!(cause.kind(), ErrorKind::Unreachable);
    for expected in [
        "10.5.0.1:7000: cannot connect: Network is unreachable",
        "172.17.0.1:7000: another worker listens there",
        "127.0.0.1:7000: not tried, as the peer is on another host",
    ] {
        assert!(cause.to_string().contains(expected), "{cause}");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn traffic_keeps_to_the_devices_that_either_side_allows() {
    for (client_devices, server_devices) in [("eth1", "all"), ("all", "^eth0")] {
        let (here, there) = (Host::new(), Host::new());
        here.join(&there, "eth0", ["10.0.0.1/24", "10.0.0.2/24"]);
        here.join(&there, "eth1", ["10.0.1.1/24", "10.0.1.2/24"]);
        talk(&here, &mut here.worker(client_devices), &mut there.worker(server_devices));
        assert_eq!(here.ip("-4 neighbour show dev eth0"), "");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_long_payload_on_a_slow_link_shows_life_both_ways_until_the_receiver_freezes() {
    const ROUND: Duration = Duration::from_secs(1);
    let (source, mut sink) = (vec![1_u8; 6 << 20], vec![0_u8; 6 << 20]);
    let (here, there) = (Host::new(), Host::new());
    here.join(&there, "eth0", ["10.0.0.1/24", "10.0.0.2/24"]);
    here.run("tc", "qdisc add dev eth0 root tbf rate 1mbit burst 4kb latency 100ms");
    let (mut receiver, mut sender) = (there.worker("eth0"), here.worker("eth0"));
    let (near, far) = sender.connect(&mut receiver);
    let span = |start: *const u8| Span { address: start.expose_provenance(), length: source.len() };
    receiver.seen.landing = vec![span(sink.as_mut_ptr())];
    // SAFETY: both buffers outlive the workers.
    let posted =
        unsafe { sender.interface.send_bulk(near, b"long", &[span(source.as_ptr())], Token(1)) };
    assert_eq!(posted, Ok(Posted::Pending));

    let mut counts = [0; 2];
    let mut round = |receiver_runs: bool| {
        let start = Instant::now();
        while start.elapsed() < ROUND {
            sender.step();
            if receiver_runs {
                receiver.step();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(sender.seen.completed, [], "the link is not slow");
        let now = [sender.interface.bytes_moved(near), receiver.interface.bytes_moved(far)];
        let before = std::mem::replace(&mut counts, now);
        [0, 1].map(|side| now[side] != before[side])
    };
    for _ in 0..4 {
        assert_eq!(round(true), [true, true]);
    }
    // The frozen receiver's kernel acknowledges bytes until its buffer is full.
    assert!((0..20).any(|_| !round(false)[0]), "a frozen peer still shows life");
    until(|| round(true) == [true, true]);
}
