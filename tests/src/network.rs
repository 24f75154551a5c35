//! Two hosts, as network namespaces that are joined only to each other. This needs root.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Job, Rank};

/// Gives each rank of a pair a network of its own, which [`join`] then wires up.
pub fn apart(pair: Job) -> Job {
    let pair = pair.within(0, "unshare --net").within(1, "unshare --net");
    pair.set("UCX_NET_DEVICES", "all").unconnected()
}

/// Lays the cable `eth0` between the two. Both ranks call it.
pub fn join(rank: &Rank) {
    if rank.index() == 0 {
        configure(&format!("ip link add eth0 type veth peer name eth0 netns {}", rank.pid(1)));
    }
    rank.barrier();
    configure(&format!("ip address add 10.0.0.{}/24 dev eth0", rank.index() + 1));
    configure("ip link set lo up");
    bring_up(rank, &["eth0"]);
}

/// Adds a device that leads to no other host, as a container bridge does.
pub fn add_bridge(rank: &Rank, address: &str) {
    configure("ip link add docker0 type veth peer name container0");
    configure(&format!("ip address add {address} dev docker0"));
    bring_up(rank, &["docker0", "container0"]);
}

/// Brings loopback up, which [`join`] does too.
pub fn add_loopback() {
    configure("ip link set lo up");
}

/// Moves this thread, and those that it starts from now on, into the network of the rank `owner`.
pub fn enter(rank: &Rank, owner: usize) {
    let network = fs::File::open(format!("/proc/{}/ns/net", rank.pid(owner))).unwrap();
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

fn bring_up(rank: &Rank, devices: &[&str]) {
    devices.iter().for_each(|device| drop(configure(&format!("ip link set {device} up"))));
    rank.until(|| configure(&format!("ip link show {}", devices[0])).contains("state UP"));
}

/// Limits the rate at which this host sends. Packets wait and are not dropped, so that no connection
/// stalls on a retransmission. Call it before connecting.
pub fn throttle(bits_per_second: usize) {
    configure(&format!("tc qdisc add dev eth0 root tbf rate {bits_per_second} burst 4k limit 64m"));
    // Each connection may queue only a few packets, or the wait in the queue would near a second.
    configure("ip link set eth0 gso_max_segs 2");
    fs::write("/proc/sys/net/ipv4/tcp_limit_output_bytes", "8192").unwrap();
}

/// Has this host's firewall drop every packet that comes in, so that neither side gets an error.
pub fn cut() {
    configure(
        "nft add table inet cut ; \
         add chain inet cut arrivals { type filter hook input priority 0 ; policy drop ; }",
    );
}

/// Has this host's firewall drop every new connection but those to its address and port `outside`, which
/// go to the port `inside`.
pub fn publish(outside: &str, inside: &str) {
    let (ip, port) = outside.split_once(':').unwrap();
    configure(&format!(
        "nft add table ip published ; \
         add chain ip published translation {{ type nat hook prerouting priority -100 ; }} ; \
         add rule ip published translation ip daddr {ip} tcp dport {port} dnat to {inside} ; \
         add chain ip published arrivals {{ type filter hook input priority 0 ; policy drop ; }} ; \
         add rule ip published arrivals ct status dnat accept"
    ));
}

/// Has this host's firewall drop all that comes in for other ports than `port`.
pub fn allow_only(port: u16) {
    cut();
    configure(&format!("nft add rule inet cut arrivals tcp dport {port} accept"));
}

/// After [`cut`], lets in what comes for one address of this host.
pub fn allow_address(ip: &str) {
    configure(&format!("nft add rule inet cut arrivals ip daddr {ip} accept"));
}

/// Gives `eth0` another address, such as `10.1.0.1/24`.
pub fn add_address(address: &str) {
    configure(&format!("ip address add {address} dev eth0"));
}

/// Has `eth0` lead to every address that no other route does.
pub fn add_default_route() {
    configure("ip route add default dev eth0");
}

/// Undoes [`cut`].
pub fn mend() {
    configure("nft delete table inet cut");
}

fn configure(line: &str) -> String {
    let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
    assert_ne!(
        network("self"),
        network(&parent_id().to_string()),
        "the network is not the rank's own"
    );
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().expect(line);
    assert!(output.status.success(), "{line}: {}", output.stderr.escape_ascii());
    String::from_utf8(output.stdout).unwrap()
}
