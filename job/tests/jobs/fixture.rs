//! Making groups in tests.

use std::env;
use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use ucxide::job::Group;
use ucxide::{Context, ErrorKind, Result, Settings};
use ucxide_tests::{Job, Rank};

pub const LAUNCHED: &str = "UCXIDE_TEST_LAUNCHED";

/// A loopback port that the system gives to nobody else, and at which rank 0 can still listen.
pub struct Port {
    pub address: String,
    _socket: OwnedFd,
}

impl Port {
    pub fn reserve() -> Self {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                .unwrap();
        net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap();
        Self { address: address.to_string(), _socket: socket }
    }
}

/// A context for a place in a job that meets at `address`.
pub fn context(address: &str, rank: usize, size: usize, more: &[(&str, &str)]) -> Context {
    let mut settings = Settings::load().unwrap();
    settings.set("JOB_ADDRESS", address).set("NET_DEVICES", "lo");
    settings.set("JOB_RANK", rank.to_string()).set("JOB_SIZE", size.to_string());
    more.iter().for_each(|(name, value)| _ = settings.set(name, value));
    Context::with_settings(&settings).unwrap()
}

/// The group of a test's ranks.
pub fn join(rank: &Rank) -> Group {
    let port = Port::reserve();
    let address = String::from_utf8(rank.gather(port.address.as_bytes()).remove(0)).unwrap();
    Group::join(&context(&address, rank.index(), rank.count(), &[])).unwrap()
}

/// The group of the launcher that started this process. It is never dropped.
pub fn launched() -> Option<&'static (Context, Group)> {
    static JOB: OnceLock<(Context, Group)> = OnceLock::new();
    let join = || {
        let context = Context::new().unwrap();
        #[cfg(feature = "mpi")]
        if env::var(LAUNCHED).unwrap() == "mpi" {
            let group = Group::new(&context, &ucxide::job::Mpi::world(&context).unwrap());
            return (context, group.unwrap());
        }
        assert_eq!(env::var(LAUNCHED).unwrap(), "environment");
        let group = Group::join(&context).unwrap();
        (context, group)
    };
    env::var_os(LAUNCHED).map(|_| JOB.get_or_init(join))
}

/// Runs `body` on four ranks, which then pass a barrier.
#[track_caller]
pub fn in_group(body: impl Fn(&Group)) {
    let run = |group: &Group| {
        assert_eq!(group.size(), 4);
        body(group);
        group.barrier().unwrap();
    };
    if let Some((_, group)) = launched() {
        return run(group);
    }
    for transports in ["self,sm", "tcp"] {
        let job = Job::new(4).over(transports).unconnected();
        let job = if env::var_os("UCXIDE_TEST_HEAP").is_some() { job.also("cuda") } else { job };
        job.run(|rank| run(&join(rank)));
    }
}

/// Checks an error's kind, and words in its text.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
