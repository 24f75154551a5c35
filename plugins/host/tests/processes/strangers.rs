//! Peers of `shm` that break its rules.

use std::fs::File;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrUnix, SocketFlags, SocketType,
};
use uct::ErrorKind;

use crate::node::Node;

const GREETING: &[u8] = b"ucxshm2\0";
const ENOUGH: u64 = 1 << 20;

fn dial(node: &Node) -> OwnedFd {
    let hex: String =
        node.interface.address()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let name = SocketAddrUnix::new_abstract_name(format!("ucxide-shm-{hex}").as_bytes()).unwrap();
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
    socket.inspect(|socket| net::connect(socket, &name).unwrap()).unwrap()
}

fn memory(length: u64, seals: SealFlags) -> File {
    let file = fs::memfd_create("test", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap();
    fs::ftruncate(&file, length).unwrap();
    fs::fcntl_add_seals(&file, seals).unwrap();
    file.into()
}

fn greet(node: &Node, greeting: &[u8], rings: &File) -> OwnedFd {
    let (socket, bell) = (dial(node), memory(ENOUGH, SealFlags::SHRINK));
    let descriptors = [bell.as_fd(), rings.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    net::sendmsg(&socket, &[IoSlice::new(greeting)], &mut control, SendFlags::empty()).unwrap();
    socket
}

fn was_dropped(socket: &OwnedFd) -> bool {
    net::recv(socket, &mut [0; 8], RecvFlags::DONTWAIT).is_ok_and(|(_, length)| length == 0)
}

fn assert_serves_real_peers(node: &mut Node) {
    let mut peer = Node::new();
    let (connection, _) = peer.join(node);
    peer.send(connection, b"real");
    assert_eq!(node.receive(), b"real");
}

#[test]
fn bad_greetings_are_dropped_unreported() {
    let mut node = Node::new();
    for (greeting, rings) in [
        (&b"ucxshm9\0"[..], memory(ENOUGH, SealFlags::SHRINK)),
        (GREETING, memory(ENOUGH, SealFlags::empty())),
        (GREETING, memory(4096, SealFlags::SHRINK)),
    ] {
        let socket = greet(&node, greeting, &rings);
        node.wait(|_| was_dropped(&socket).then_some(()));
        assert!(node.record.connected.is_empty() && node.record.closed.is_empty());
    }
    assert_serves_real_peers(&mut node);
}

#[test]
fn a_corrupt_ring_ends_only_its_connection() {
    let (mut node, rings) = (Node::new(), memory(ENOUGH, SealFlags::SHRINK));
    let _socket = greet(&node, GREETING, &rings);
    let (connection, _) = node.connected();
    rings.write_all_at(&[0xff; ENOUGH as usize], 0).unwrap();
    let (closed, cause) = node.closed();
    assert_eq!((closed, cause.kind()), (connection, ErrorKind::Invalid));
    assert_serves_real_peers(&mut node);
}

#[test]
fn a_corrupt_ring_is_found_by_polling_alone() {
    let (mut node, rings) = (Node::new(), memory(ENOUGH, SealFlags::SHRINK));
    let _socket = greet(&node, GREETING, &rings);
    node.connected();
    rings.write_all_at(&[0xff; ENOUGH as usize], 0).unwrap();
    (0..10_000).for_each(|_| node.progress(false));
    assert_eq!(node.record.closed.pop_front().unwrap().1.kind(), ErrorKind::Invalid);
}

#[test]
fn silent_connections_are_bounded_and_starve_nobody() {
    let mut node = Node::new();
    let mut dial_and_accept = || {
        let socket = dial(&node);
        node.progress(true);
        socket
    };
    let silent: Vec<_> = (0..300).map(|_| dial_and_accept()).collect();
    assert_serves_real_peers(&mut node);
    assert!(was_dropped(&silent[0]) && !was_dropped(&silent[299]));
}
