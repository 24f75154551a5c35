//! Buffers that peers map.

use std::os::fd::AsFd;
use std::slice;

use rustix::process::{Resource, Rlimit, setrlimit};
use ucs::memory::MemoryKind;
use uct::{ErrorKind, Posted};

use crate::node::{Node, domain};
use crate::process::{Process, pause, say};

#[test]
fn a_mapping_cannot_be_shrunk_and_outlives_its_exporter() {
    const LENGTH: usize = (5 << 20) + 1;
    let mut peer = Process::spawn(|| {
        let (mut node, shm) = (Node::new(), domain("shm"));
        say(&node.interface.address());
        let (connection, _) = node.connected();
        let buffer = shm.allocate(MemoryKind::PLAIN, None, LENGTH).unwrap();
        // SAFETY: the buffer is live, and that long.
        let export = unsafe {
            (buffer.info().base as *mut u8).write_bytes(7, LENGTH);
            shm.export(buffer.info()).unwrap()
        };
        let posted = node.interface.send_descriptor(connection, export.descriptor.unwrap().as_fd());
        assert_eq!(posted, Ok(Posted::Done));
        node.send(connection, &export.key);
        pause();
    });
    let mut node = Node::new();
    node.connect(&peer.hear());
    let (key, file) = (node.receive(), node.record.descriptors.pop_front().unwrap());
    let mapping = domain("shm").import(&key, Some(file.as_fd()), None).unwrap();
    peer.kill();

    assert!(rustix::fs::ftruncate(&file, 0).is_err());
    assert!(mapping.span().length >= LENGTH);
    // SAFETY: the mapping is that long, and its only writer has gone.
    let bytes = unsafe { slice::from_raw_parts(mapping.span().address as *const u8, LENGTH) };
    assert!(bytes.iter().all(|&byte| byte == 7));
}

#[test]
fn impossible_lengths_are_errors() {
    for length in [1 << 60, usize::MAX - 8192, usize::MAX] {
        let error = domain("shm").allocate(MemoryKind::PLAIN, None, length).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
    }
}

#[test]
fn the_file_size_limit_is_an_error_and_no_signal() {
    Process::spawn(|| {
        setrlimit(Resource::Fsize, Rlimit { current: Some(4096), maximum: Some(4096) }).unwrap();
        let error = domain("shm").allocate(MemoryKind::PLAIN, None, 1 << 20).unwrap_err();
        assert!(error.to_string().contains("ulimit -f"), "{error}");
    })
    .join();
}
