//! An `rc_verbs` domain in another process, which the conformance kit can call as a component.
//!
//! The `proxy` sends each call as a `note` to the `server` in that process. The kit checks the
//! memory that it has the peer register, so its `heap` is mapped there too.

mod heap;
mod note;
mod proxy;
mod server;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::{env, io, thread};

pub const NAME: &str = "remote";

/// Tells the peer where the heap's file is.
const HEAP: &str = "UCXIDE_TEST_HEAP";

/// Runs `body` while a peer with these settings serves the component. The peer is the calling test,
/// started again, which goes no further than this call.
pub fn with_peer<T>(settings: &[(&str, &str)], body: impl FnOnce() -> T) -> T {
    if let Ok(path) = env::var(HEAP) {
        heap::map(&path);
        server::serve(io::stdin().as_fd().try_clone_to_owned().unwrap().into(), settings);
        process::exit(0);
    }
    let ((here, there), path) = (UnixStream::pair().unwrap(), heap::create());
    let mut peer = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
        .env(HEAP, path)
        .stdin(OwnedFd::from(there))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    proxy::attach(here, &peer);
    let result = heap::shared(body);
    proxy::detach();
    assert!(peer.wait().unwrap().success());
    result
}
