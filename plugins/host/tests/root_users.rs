//! Processes of different users share no memory.

#[expect(dead_code, reason = "this suite sends no messages")]
#[path = "processes/node.rs"]
mod node;

use node::{Node, domain};
use rustix::process::Uid;
use uct::{ErrorKind, Link};
use uct_host as _;

/// Runs `body` in a thread of another user: to the kernel, each thread has its own.
fn as_another_user(body: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            rustix::thread::set_thread_uid(Uid::from_raw(12345)).unwrap();
            body();
        });
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_dialler_refuses_another_user() {
    let listener = domain("shm").interface().unwrap();
    let address = listener.address();
    as_another_user(|| {
        let error = Node::new().interface.connect(&address, &Link::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        assert!(error.to_string().contains("uid 12345"), "{error}");
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_acceptor_refuses_another_user() {
    let (mut dialler, mut acceptor) = (Node::new(), Node::new());
    dialler.interface.connect(&acceptor.interface.address(), &Link::default()).unwrap();
    as_another_user(|| acceptor.progress(true));
    assert!(acceptor.record.connected.is_empty());
    assert_eq!(dialler.closed().1.kind(), ErrorKind::Unreachable);
}
