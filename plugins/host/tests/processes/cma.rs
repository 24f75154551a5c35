//! Put and get between processes.

use uct::{Access, ConnectionId, Direction, ErrorKind, Interface, Link, Piece, Posted, Token};

use crate::node::domain;
use crate::process::{Process, pause, say};

const LENGTH: usize = 1 << 20;

fn interface() -> Interface {
    domain("cma").interface().unwrap()
}

/// The link of a connection to process `pid`.
fn link(pid: u32) -> Link {
    let mut link = Link::default();
    link.peer_pid = pid;
    link
}

fn address_of(bytes: &mut [u8]) -> u64 {
    bytes.as_mut_ptr().expose_provenance() as u64
}

fn access(
    interface: &mut Interface,
    connection: ConnectionId,
    direction: Direction,
    pieces: &[Piece],
) -> Result<Posted, ErrorKind> {
    // SAFETY: each test's pieces lie in buffers that it holds for the purpose, or in no mapping.
    unsafe { interface.access(connection, &Access::new(direction, pieces), Token(1)) }
        .map_err(|error| error.kind())
}

/// A process that offers `LENGTH` bytes and, when resumed, drops its interface and shows the first.
/// Gives its address and that of the bytes.
fn target() -> (Process, Vec<u8>, u64) {
    let mut peer = Process::spawn(|| {
        let (interface, mut buffer) = (interface(), vec![0; LENGTH]);
        say(&interface.address());
        say(&address_of(&mut buffer).to_le_bytes());
        pause();
        drop(interface);
        say(&[]);
        pause();
        say(&std::hint::black_box(buffer)[..1]);
    });
    let (address, buffer) = (peer.hear(), u64::from_le_bytes(peer.hear().try_into().unwrap()));
    (peer, address, buffer)
}

#[test]
fn thousands_of_pieces_go_to_a_peer_and_come_back() {
    let ((peer, address, remote), mut interface) = (target(), interface());
    let connection = interface.connect(&address, &link(peer.id())).unwrap();
    let mut sent: Vec<u8> = (0..LENGTH).map(|index| (index % 251) as u8).collect();
    let mut received = vec![0; LENGTH];
    let local = address_of(&mut sent);
    let piece = |at| Piece { destination: remote + at, source: local + at, length: 256 };
    let pieces: Vec<_> = (0..LENGTH as u64).step_by(256).map(piece).collect();
    assert_eq!(access(&mut interface, connection, Direction::Put, &pieces), Ok(Posted::Done));
    let whole =
        Piece { destination: address_of(&mut received), source: remote, length: LENGTH as u64 };
    assert_eq!(access(&mut interface, connection, Direction::Get, &[whole]), Ok(Posted::Done));
    assert!(received == sent);
}

#[test]
fn one_get_moves_more_than_a_system_call_can() {
    let mut interface = interface();
    let connection = interface.connect(&interface.address(), &link(std::process::id())).unwrap();
    // An odd length, so that a call ends in the middle of a piece.
    let mut source: Vec<u8> = (0..3 * LENGTH + 1).map(|index| (index % 251) as u8).collect();
    let (mut first, mut last) = (vec![0; source.len()], vec![0; source.len()]);
    let length = source.len() as u64;
    let piece =
        Piece { destination: address_of(&mut first), source: address_of(&mut source), length };
    let mut pieces = vec![piece; 700];
    pieces.push(Piece { destination: address_of(&mut last), ..piece });
    assert_eq!(access(&mut interface, connection, Direction::Get, &pieces), Ok(Posted::Done));
    assert!(first == source && last == source);
}

#[test]
fn the_peer_is_the_process_of_the_link_and_must_hold_the_cookie() {
    let ((peer, address, _), mut interface) = (target(), interface());
    assert!(interface.connect(&address, &link(peer.id())).is_ok());

    let (own, mut forged) = (interface.address(), address.clone());
    *forged.last_mut().unwrap() ^= 1;
    for (address, pid) in [(&forged, peer.id()), (&own, peer.id()), (&own, 0), (&address, 0)] {
        let refusal = interface.connect(address, &link(pid)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unreachable);
    }
}

#[test]
fn nothing_is_written_to_a_process_that_no_longer_holds_the_cookie() {
    let ((mut peer, address, remote), mut interface) = (target(), interface());
    let connection = interface.connect(&address, &link(peer.id())).unwrap();
    peer.resume();
    peer.hear();
    let mut byte = [9];
    let put = [Piece { destination: remote, source: address_of(&mut byte), length: 1 }];
    assert_eq!(access(&mut interface, connection, Direction::Put, &put), Err(ErrorKind::Closed));
    peer.resume();
    assert_eq!(peer.hear(), [0]);
    peer.join();
    assert_eq!(access(&mut interface, connection, Direction::Put, &put), Err(ErrorKind::Closed));
}

#[test]
fn a_bad_address_fails_the_access_and_not_the_connection() {
    let ((peer, address, remote), mut interface) = (target(), interface());
    let connection = interface.connect(&address, &link(peer.id())).unwrap();
    let mut byte = [9];
    let good = Piece { destination: address_of(&mut byte), source: remote, length: 1 };
    let mut get = |pieces: &[Piece]| access(&mut interface, connection, Direction::Get, pieces);
    assert_eq!(get(&[good, Piece { source: 8, ..good }]), Err(ErrorKind::Invalid));
    assert_eq!(get(&[good]), Ok(Posted::Done));
}
