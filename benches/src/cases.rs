//! The lines of the comparison.

use crate::limits::{Device, Host, Limit};
use crate::machine::Placement;
use crate::tuning::{self, Settings};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

const GIB: usize = 1 << 30;

pub const HEAP: &str = " --alloc heap";

/// The messages that a bandwidth test has outstanding.
const WINDOW: usize = 32;
const BLOCKS: usize = 4096;

/// The column of a perftest's row that a line compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Latency,
    Bandwidth,
    Rate,
    Instructions,
}

impl Figure {
    /// How many times better `figure` is than `other`.
    pub fn ratio(self, figure: f64, other: f64) -> f64 {
        if matches!(self, Self::Latency | Self::Instructions) {
            other / figure
        } else {
            figure / other
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency => "us",
            Self::Bandwidth => "MiB/s",
            Self::Rate => "M/s",
            Self::Instructions => "each",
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
    RdmaInstructions,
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
// UCX needs `ud_verbs` to set its connections up. Here that is another name for RDMA.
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
    pub limit: Option<Limit>,
}

pub fn size_name(size: usize) -> String {
    match size {
        GIB.. => format!("{} GiB", size / GIB),
        MIB.. => format!("{} MiB", size / MIB),
        KIB.. => format!("{} KiB", size / KIB),
        _ => format!("{size} B"),
    }
}

pub fn flags(path: Path, test: &str, size: usize, count: usize) -> String {
    format!(
        "-t {test} -m {} -s {size} -n {count} -w {}",
        path.memory,
        (count / 10).max(count.min(4))
    )
}

/// `count` is chosen so that a run of UCX takes about half a second.
fn case(path: Path, test: &str, size: usize, count: usize) -> Case {
    let figure = match size {
        _ if test.ends_with("_instructions") => Figure::Instructions,
        _ if !["_bw", "put", "get"].iter().any(|end| test.ends_with(end)) => Figure::Latency,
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
        limit: None,
    }
}

impl Case {
    fn up_to(self, limit: impl Into<Limit>) -> Self {
        Self { limit: Some(limit.into()), ..self }
    }

    /// Both programs' host buffers come from the heap, and not from their libraries.
    fn on_heap(self) -> Self {
        let flags = self.flags + HEAP;
        let rival = match self.rival {
            Rival::Ucx(_) => Rival::Ucx(flags.clone()),
            driver => driver,
        };
        Self { name: self.name + ", heap", flags, rival, ..self }
    }

    fn on_one_core(self) -> Self {
        Self { name: self.name + ", one core", placement: Placement::Together, ..self }
    }
}

/// We move shuffled blocks as one list. UCX puts as many blocks, one a call.
fn scattered(block: usize) -> Case {
    Case {
        name: format!("{}, 4,096 blocks of {}", GPU.name, size_name(block)),
        flags: format!("-t ucp_put_list -m cuda -s {block}:{BLOCKS} -n 1000 -w 100"),
        ..case(GPU, "ucp_put_bw", block, 16 * BLOCKS).up_to(Device::Copy(BLOCKS * block))
    }
}

/// Each process gets half of the CPUs, since this is the work for which we start copy threads.
fn from_pageable_memory(size: usize) -> Case {
    Case {
        name: format!("heap to gpu {}, against the driver", size_name(size)),
        rival: Rival::Driver(Device::UploadPageable(size)),
        placement: Placement::Halves,
        ..case(UPLOAD, "tag_bw", size, 24).on_heap().up_to(Device::Upload(size))
    }
}

pub fn lines(group: Group) -> Vec<Case> {
    const LARGE: usize = 64 * MIB;
    match group {
        Group::Host => vec![
            case(SHM, "tag_lat", 8, 500_000).on_heap().up_to(Host::CacheLine),
            case(SHM, "am_lat", 8, 500_000).on_heap().up_to(Host::CacheLine),
            case(SHM, "tag_p99", 8, 300_000).on_heap(),
            case(SHM, "tag_bw", 8, 2_000_000).on_heap().up_to(Host::Ring),
            case(SHM, "send_instructions", 8, 1).on_heap(),
            case(SHM, "recv_instructions", 8, 1).on_heap(),
            case(SHM, "window", 8, 20_000).on_heap(),
            case(SHM, "window", 256, 10_000).on_heap(),
            case(SHM, "window", 4 * KIB, 3000).on_heap(),
            case(SHM, "tag_bw", 64 * KIB, 20_000).on_heap().up_to(Host::Copier(64 * KIB)),
            case(SHM, "tag_bw", MIB, 1500).on_heap().up_to(Host::KernelCopiers(MIB)),
            case(SHM, "tag_bw", 16 * MIB, 64).on_heap(),
            case(SHM, "tag_bw", 64 * KIB, 20_000).up_to(Host::TwoCopiers(64 * KIB)),
            case(SHM, "tag_bw", MIB, 1500).up_to(Host::TwoCopiers(MIB)),
            case(SHM, "tag_bw", 16 * MIB, 64).up_to(Host::TwoCopiers(16 * MIB)),
            case(SHM, "put", MIB, 1500).up_to(Host::Copier(MIB)),
            case(SHM, "get", MIB, 1500).up_to(Host::Copier(MIB)),
            case(SHM, "overlap", MIB, 7).on_heap(),
            case(SHM, "beside", GIB, 1).on_heap(),
            case(SHM, "tag_lat", 8, 50).on_heap().on_one_core(),
            case(TCP, "tag_lat", 8, 15_000).on_heap().up_to(Host::SocketPingPong),
            case(TCP, "tag_bw", 8, 50_000).on_heap().up_to(Host::SocketRate(WINDOW)),
            case(TCP, "tag_bw", MIB, 300).on_heap().up_to(Host::SocketStream(MIB)),
            case(TCP, "tag_bw", MIB, 300).up_to(Host::SocketStream(MIB)),
            case(TCP, "get", MIB, 200).up_to(Host::SocketStream(MIB)),
            case(TCP, "overlap_two", 8, 7).on_heap(),
        ],
        Group::Gpu => vec![
            case(GPU, "tag_bw", LARGE, 5000).up_to(Device::Copy(LARGE)),
            case(UPLOAD, "tag_bw", LARGE, 300).up_to(Device::Upload(LARGE)),
            case(DOWNLOAD, "tag_bw", LARGE, 300).up_to(Device::Download(LARGE)),
            case(GPU, "tag_bw", 64 * KIB, 50_000).up_to(Device::Copy(WINDOW * 64 * KIB)),
            case(GPU, "tag_bw", MIB, 50_000).up_to(Device::Copy(WINDOW * MIB)),
            case(GPU, "tag_lat", 4 * KIB, 1500).up_to(Device::CopyAndWait(4 * KIB)),
            case(GPU, "tag_lat", 64 * KIB, 1500).up_to(Device::CopyAndWait(64 * KIB)),
            case(NO_IPC, "tag_bw", LARGE, 24).up_to(Device::Upload(LARGE)),
            case(TCP_GPU, "tag_bw", LARGE, 6).up_to(Host::SocketStream(MIB)),
            scattered(4 * KIB),
            scattered(32 * KIB),
            from_pageable_memory(256 * MIB),
        ],
        Group::Rdma => {
            vec![case(VERBS, "tag_lat", 8, 4000), case(VERBS, "tag_bw", MIB, 32)]
        }
        Group::RdmaInstructions => vec![
            case(VERBS, "send_instructions", 8, 1).on_heap(),
            case(VERBS, "recv_instructions", 8, 1).on_heap(),
            case(VERBS, "put_instructions", 8, 1).on_heap(),
        ],
    }
}
