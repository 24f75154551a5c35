//! Callers that connect and say nothing, beside a real peer.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::process::Resource;
use ucxide::Address;

use crate::usage::{Usage, limit};
use crate::{Job, Rank, pattern};

const LENGTH: usize = (1 << 20) + 3;

/// The silent callers of one trial.
#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    /// How many there are.
    pub callers: usize,
    /// The most of them that their host may keep.
    pub kept: usize,
    /// Opens one's connection, given the host's address and that of its listener.
    pub open: fn(&Address, SocketAddr) -> OwnedFd,
}

impl Crowd {
    /// Rank 1 of `pair` opens the connections to rank 0, and keeps them while it talks to it as a
    /// real peer.
    #[track_caller]
    pub fn besiege(&self, pair: Job) {
        let pair = pair.unconnected().set("UCX_CONNECT_TIMEOUT", "inf");
        pair.sides(|rank| self.host(rank), |rank| self.call(rank));
    }

    fn host(&self, rank: &Rank) {
        limit(Resource::Nofile, Some(self.kept as u64 + 100));
        let listener = rank.worker().listen("127.0.0.1:0").unwrap();
        rank.addresses(rank.worker());
        let before = Usage::now().descriptors;
        rank.tell(1, listener.local_addr().to_string().as_bytes());
        let client = listener.accept().unwrap();
        let (bytes, _) = client.start_recv(1, vec![0; LENGTH]).wait().unwrap();
        let added = Usage::now().descriptors - before;
        rank.record(&format!(
            "{} silent callers and a peer hold {added} descriptors",
            self.callers
        ));
        assert!(added <= self.kept + 8);
        assert!(!listener.start_accept().test());
        client.send(2, &bytes).unwrap();
    }

    fn call(&self, rank: &Rank) {
        limit(Resource::Nofile, None);
        let address = &rank.addresses(rank.worker())[0];
        let listener = String::from_utf8(rank.hear(0)).unwrap().parse().unwrap();
        let _silent: Vec<_> = (0..self.callers).map(|_| (self.open)(address, listener)).collect();
        let server = rank.worker().connect_to(listener).unwrap();
        server.send(1, &pattern::bytes(1, LENGTH)).unwrap();
        pattern::check(1, &server.start_recv(2, vec![0; LENGTH]).wait().unwrap().0);
    }
}
