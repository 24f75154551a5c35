//! Those who do not know a worker's secret gain nothing, and keep nobody out.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::thread;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use ucxide::{Address, ErrorKind, Tags, Worker};
use ucxide_tests::Job;
use ucxide_tests::crowd::Crowd;

use crate::fixture::*;

pub const SECRET: Range<usize> = 11..27;
/// Where a tcp address has the interface's id, and the port of its first route.
const TCP_ID: Range<usize> = 1..9;
const TCP_PORT: Range<usize> = 23..25;

/// Where the address of a transport lies in that of its worker.
fn lane(address: &[u8], name: &str) -> Range<usize> {
    let label = [&[name.len() as u8, 0], name.as_bytes()].concat();
    let after = address[SECRET.end..].windows(label.len()).position(|window| window == label);
    let start = SECRET.end + after.unwrap() + label.len() + 2;
    start..start + usize::from(address[start - 2])
}

fn edited(address: &Address, edit: impl FnOnce(&mut [u8])) -> Address {
    let mut bytes = address.to_bytes();
    let (fields, checksum) = bytes.split_last_chunk_mut::<4>().unwrap();
    edit(fields);
    checksum.copy_from_slice(&blake3::hash(fields).as_bytes()[..4]);
    Address::from_bytes(&bytes).unwrap()
}

/// Where a worker's tcp transport listens, and what gets a socket past it to the handshake.
pub fn tcp_door(address: &Address) -> (SocketAddr, Vec<u8>) {
    let bytes = address.to_bytes();
    let tcp = &bytes[lane(&bytes, "tcp")];
    let port = u16::from_le_bytes(tcp[TCP_PORT].try_into().unwrap());
    ((Ipv4Addr::LOCALHOST, port).into(), [b"UX?\x01", &tcp[TCP_ID], b"!"].concat())
}

fn over(transports: &str, ranks: usize) -> Job {
    Job::new(ranks).over(transports).unconnected().set("UCX_TCP_AF_PRIO", "inet")
}

/// Writes `bytes` to a worker, which must get nothing from them and hang up. Gives its answer.
pub fn assert_turned_away(worker: &Worker, bytes: &[u8]) -> Vec<u8> {
    let mut socket = TcpStream::connect(tcp_door(&worker.address()).0).unwrap();
    socket.set_read_timeout(Some(patience())).unwrap();
    socket.write_all(bytes).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = socket.read_to_end(&mut answer) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    assert!(worker.probe(Tags::ANY).unwrap().is_none());
    answer
}

#[test]
fn an_address_with_the_wrong_secret_leads_nowhere() {
    Job::pair().unconnected().run(|rank| {
        let (worker, address) = (rank.worker(), &rank.addresses(rank.worker())[0]);
        if rank.index() == 1 {
            let endpoint = worker.connect(&edited(address, |bytes| bytes[SECRET.start] ^= 1));
            let sent = endpoint.and_then(|endpoint| endpoint.send(1, &[1]));
            assert_mentions(&fails(sent, ErrorKind::Unreachable), &["secret"]);
            worker.connect(address).unwrap().send(2, &[2]).unwrap();
        } else {
            assert_eq!(worker.recv(Tags::ANY, &mut [0]).unwrap().tag(), 2);
        }
    });
}

#[test]
fn an_address_whose_route_was_changed_to_a_relay_leads_nowhere() {
    over("tcp", 1).run(|rank| {
        let (server, client) = (rank.worker(), rank.context().worker().unwrap());
        let (door, relay) =
            (tcp_door(&server.address()).0, TcpListener::bind("127.0.0.1:0").unwrap());
        let relayed = edited(&server.address(), |bytes| {
            let (tcp, port) = (lane(bytes, "tcp"), relay.local_addr().unwrap().port());
            bytes[tcp][TCP_PORT].copy_from_slice(&port.to_le_bytes());
        });
        thread::spawn(move || {
            let (near, far) = (relay.accept().unwrap().0, TcpStream::connect(door).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &far, &mut &near));
                io::copy(&mut &near, &mut &far).and_then(|_| far.shutdown(Shutdown::Both))
            })
        });
        let sent = client.connect(&relayed).and_then(|endpoint| endpoint.send(7, b"pay me"));
        assert_mentions(&fails(sent, ErrorKind::Unreachable), &["secret"]);
        assert!(server.probe(Tags::ANY).unwrap().is_none());
    });
}

fn among_a_thousand(job: Job, kept: usize, open: fn(&Address, SocketAddr) -> OwnedFd) {
    Crowd { callers: 1000, kept, open }.besiege(job);
}

#[test]
fn a_thousand_silent_callers_at_a_listener_starve_nobody() {
    among_a_thousand(over("tcp", 2), 128, |_, listener| {
        TcpStream::connect(listener).unwrap().into()
    });
}

#[test]
fn a_thousand_silent_tcp_sockets_starve_nobody() {
    among_a_thousand(over("tcp", 2), 128, |address, _| {
        TcpStream::connect(tcp_door(address).0).unwrap().into()
    });
}

#[test]
fn a_thousand_handshakes_that_never_start_starve_nobody() {
    among_a_thousand(over("tcp", 2), 1000, |address, _| {
        let (door, opening) = tcp_door(address);
        let mut socket = TcpStream::connect(door).unwrap();
        socket.write_all(&opening).unwrap();
        socket.into()
    });
}

#[test]
fn a_thousand_silent_shm_sockets_starve_nobody() {
    among_a_thousand(over("mm", 2), 256, |address, _| {
        let bytes = address.to_bytes();
        let name = u128::from_be_bytes(bytes[lane(&bytes, "shm")][..16].try_into().unwrap());
        let name = SocketAddrUnix::new_abstract_name(format!("ucxide-shm-{name:032x}").as_bytes());
        let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        net::connect(&socket, &name.unwrap()).unwrap();
        socket
    });
}

#[test]
fn a_handshake_that_never_starts_is_ended_in_time() {
    over("tcp", 1).set("UCX_CONNECT_TIMEOUT", "100ms").run(|rank| {
        assert_turned_away(rank.worker(), &tcp_door(&rank.worker().address()).1);
    });
}
