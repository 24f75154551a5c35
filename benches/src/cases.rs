//! The lines of the comparison.

use crate::limits::{Device, Host, Limit};
use crate::machine::Placement;
use crate::tuning::{self, Settings};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The messages that a bandwidth test has outstanding.
const WINDOW: usize = 32;
const BLOCKS: usize = 4096;

/// The column of a perftest's row that a line compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Latency,
    Bandwidth,
    Rate,
}

impl Figure {
    /// How many times better `figure` is than `other`.
    pub fn ratio(self, figure: f64, other: f64) -> f64 {
        if self == Self::Latency { other / figure } else { figure / other }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency => "us",
            Self::Bandwidth => "MiB/s",
            Self::Rate => "M/s",
        }
    }

    /// With about three significant digits.
    pub fn format(value: f64) -> String {
        let digits = [100.0, 10.0, 1.0].iter().filter(|&&bound| value < bound).count();
        format!("{value:.digits$}")
    }
}

/// What the machine must have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Host,
    Gpu,
    Rdma,
}

/// A way between two processes.
#[derive(Clone, Copy)]
pub struct Path {
    pub name: &'static str,
    /// The value of `UCX_TLS`.
    pub transports: &'static str,
    /// The value of `-m`.
    pub memory: &'static str,
    /// What may make UCX faster here.
    pub tunings: &'static [Settings],
}

const fn path(
    name: &'static str,
    transports: &'static str,
    memory: &'static str,
    tunings: &'static [Settings],
) -> Path {
    Path { name, transports, memory, tunings }
}

pub const SHM: Path = path("shm", "sm", "host", tuning::SHM);
pub const TCP: Path = path("tcp", "tcp", "host", tuning::TCP);
pub const GPU: Path = path("gpu to gpu", "sm,cuda", "cuda", tuning::IPC);
pub const UPLOAD: Path = path("host to gpu", "sm,cuda", "host,cuda", tuning::IPC);
pub const DOWNLOAD: Path = path("gpu to host", "sm,cuda", "cuda,host", tuning::IPC);
pub const NO_IPC: Path = path("gpu to gpu, no IPC,", "sm,cuda_copy", "cuda", tuning::STAGED);
pub const TCP_GPU: Path = path("gpu to gpu, tcp,", "tcp,cuda_copy", "cuda", tuning::TCP);
// UCX needs `ud_verbs` to set its connections up. We pass over the name.
pub const VERBS: Path = path("rc_verbs", "rc_verbs,ud_verbs", "host", &[]);

/// What Ucxide is measured against.
pub enum Rival {
    /// UCX, with these flags.
    Ucx(String),
    /// The GPU driver, called with no library in between.
    Driver(Device),
}

/// One line: the same work for both programs.
pub struct Case {
    pub name: String,
    pub path: Path,
    pub figure: Figure,
    pub flags: String,
    pub rival: Rival,
    pub placement: Placement,
    /// How many times better than its rival Ucxide means to be.
    pub target: f64,
    pub limit: Option<Limit>,
}

pub fn size_name(size: usize) -> String {
    match size {
        MIB.. => format!("{} MiB", size / MIB),
        KIB.. => format!("{} KiB", size / KIB),
        _ => format!("{size} B"),
    }
}

pub fn flags(path: Path, test: &str, size: usize, count: usize) -> String {
    format!("-t {test} -m {} -s {size} -n {count} -w {}", path.memory, (count / 10).max(4))
}

/// `count` is chosen so that a run of UCX takes about half a second.
fn case(path: Path, test: &str, size: usize, count: usize, target: f64) -> Case {
    let figure = match size {
        _ if test.ends_with("_lat") => Figure::Latency,
        ..KIB => Figure::Rate,
        _ => Figure::Bandwidth,
    };
    let flags = flags(path, test, size, count);
    Case {
        name: format!("{} {test} {}", path.name, size_name(size)),
        path,
        figure,
        rival: Rival::Ucx(flags.clone()),
        flags,
        placement: Placement::Apart,
        target,
        limit: None,
    }
}

impl Case {
    fn up_to(self, limit: impl Into<Limit>) -> Self {
        Self { limit: Some(limit.into()), ..self }
    }

    /// Our host buffers are plain vectors. UCX's stay its own, which is the best that it can do.
    fn on_heap(self) -> Self {
        Self { name: self.name + ", heap", flags: self.flags + " --alloc heap", ..self }
    }

    fn on_one_core(self) -> Self {
        Self { name: self.name + ", one core", placement: Placement::Together, ..self }
    }
}

/// We move shuffled blocks as one list. UCX puts as many blocks, one a call.
fn scattered(block: usize, target: f64) -> Case {
    Case {
        name: format!("{}, 4,096 blocks of {}", GPU.name, size_name(block)),
        flags: format!("-t ucp_put_list -m cuda -s {block}:{BLOCKS} -n 1000 -w 100"),
        ..case(GPU, "ucp_put_bw", block, 16 * BLOCKS, target).up_to(Device::Copy(BLOCKS * block))
    }
}

/// Each process gets half of the CPUs, since this is the work for which we start copy threads.
fn from_pageable_memory(size: usize, target: f64) -> Case {
    Case {
        name: format!("heap to gpu {}, against the driver", size_name(size)),
        rival: Rival::Driver(Device::UploadPageable(size)),
        placement: Placement::Halves,
        ..case(UPLOAD, "tag_bw", size, 24, target).on_heap().up_to(Device::Upload(size))
    }
}

pub fn lines(group: Group) -> Vec<Case> {
    const LARGE: usize = 64 * MIB;
    match group {
        Group::Host => vec![
            case(SHM, "tag_lat", 8, 1_000_000, 1.1).up_to(Host::CacheLine),
            case(SHM, "ucp_am_lat", 8, 1_000_000, 1.1).up_to(Host::CacheLine),
            case(SHM, "tag_bw", 8, 5_000_000, 2.0).up_to(Host::Ring),
            case(SHM, "tag_bw", 64 * KIB, 50_000, 2.5).up_to(Host::TwoCopiers(64 * KIB)),
            case(SHM, "tag_bw", MIB, 4000, 2.5).up_to(Host::TwoCopiers(MIB)),
            case(SHM, "tag_bw", 64 * KIB, 50_000, 1.6).on_heap().up_to(Host::Copier(64 * KIB)),
            case(SHM, "tag_bw", MIB, 4000, 1.6).on_heap().up_to(Host::KernelCopiers(MIB)),
            case(SHM, "tag_bw", LARGE, 40, 1.5).up_to(Host::TwoCopiers(LARGE)),
            case(SHM, "ucp_put_bw", MIB, 4000, 2.2).up_to(Host::Copier(MIB)),
            case(SHM, "ucp_get", MIB, 4000, 2.2).up_to(Host::Copier(MIB)),
            case(SHM, "tag_lat", 8, 100, 1.0).on_one_core(),
            case(TCP, "tag_lat", 8, 30_000, 1.05).up_to(Host::SocketPingPong),
            case(TCP, "tag_bw", 8, 100_000, 8.0).up_to(Host::SocketRate(WINDOW)),
            case(TCP, "tag_bw", MIB, 500, 5.0).up_to(Host::SocketStream(MIB)),
            case(TCP, "ucp_get", MIB, 400, 5.0).up_to(Host::SocketStream(MIB)),
        ],
        Group::Gpu => vec![
            case(GPU, "tag_bw", LARGE, 5000, 0.98).up_to(Device::Copy(LARGE)),
            case(UPLOAD, "tag_bw", LARGE, 300, 0.98).up_to(Device::Upload(LARGE)),
            case(DOWNLOAD, "tag_bw", LARGE, 300, 0.98).up_to(Device::Download(LARGE)),
            case(GPU, "tag_bw", 64 * KIB, 50_000, 5.0).up_to(Device::Copy(WINDOW * 64 * KIB)),
            case(GPU, "tag_bw", MIB, 50_000, 3.0).up_to(Device::Copy(WINDOW * MIB)),
            case(GPU, "tag_lat", 4 * KIB, 1500, 5.0).up_to(Device::CopyAndWait(4 * KIB)),
            case(GPU, "tag_lat", 64 * KIB, 1500, 5.0).up_to(Device::CopyAndWait(64 * KIB)),
            case(NO_IPC, "tag_bw", LARGE, 24, 15.0).up_to(Device::Upload(LARGE)),
            case(TCP_GPU, "tag_bw", LARGE, 6, 6.0).up_to(Host::SocketStream(MIB)),
            scattered(4 * KIB, 200.0),
            scattered(32 * KIB, 120.0),
            from_pageable_memory(256 * MIB, 2.5),
        ],
        Group::Rdma => {
            vec![case(VERBS, "tag_lat", 8, 4000, 1.0), case(VERBS, "tag_bw", MIB, 32, 1.0)]
        }
    }
}
