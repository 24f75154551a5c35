//! The lines of the comparison.

/// The column of a perftest's row that a line compares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Latency,
    Bandwidth,
    Rate,
}

/// One line: the same work for both programs.
pub struct Case {
    pub name: String,
    pub gpu: bool,
    pub figure: Figure,
    /// The value of `UCX_TLS`.
    pub transports: &'static str,
    pub flags: String,
    /// The flags for UCX, where it has no name for our test.
    pub ucx_flags: Option<String>,
}

const SHM: &str = "sm";
const TCP: &str = "tcp";
const IPC: &str = "sm,cuda";
const NO_IPC: &str = "sm,cuda_copy";
const TCP_GPU: &str = "tcp,cuda_copy";

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn size_name(size: usize) -> String {
    match size {
        MIB.. => format!("{} MiB", size / MIB),
        KIB.. => format!("{} KiB", size / KIB),
        _ => format!("{size} B"),
    }
}

/// `memory` is the value of `-m`. `count` is chosen so that a run of UCX takes about half a second.
fn case(
    label: &str,
    transports: &'static str,
    test: &str,
    memory: &str,
    size: usize,
    count: usize,
) -> Case {
    let figure = match size {
        _ if test.ends_with("_lat") => Figure::Latency,
        ..KIB => Figure::Rate,
        _ => Figure::Bandwidth,
    };
    let flags = format!("-t {test} -m {memory} -s {size} -n {count} -w {}", (count / 10).max(4));
    Case {
        name: format!("{label} {test} {}", size_name(size)),
        gpu: memory != "host",
        figure,
        transports,
        flags,
        ucx_flags: None,
    }
}

/// Our buffers are plain vectors. UCX's stay its own, which is the best that it can do.
fn on_heap(case: Case) -> Case {
    Case {
        name: format!("{}, heap", case.name),
        flags: format!("{} --alloc heap", case.flags),
        ucx_flags: Some(case.flags.clone()),
        ..case
    }
}

/// We move 4,096 shuffled blocks a call. UCX puts as many blocks, one a call.
fn scattered(label: &str, transports: &'static str, memory: &str, block: usize) -> Case {
    let puts = case(label, transports, "ucp_put_bw", memory, block, 16 * 4096);
    Case {
        name: format!("{label} 4,096 blocks of {}", size_name(block)),
        flags: format!("-t ucp_put_list -m {memory} -s {block}:4096 -n 400 -w 40"),
        ucx_flags: Some(puts.flags.clone()),
        ..puts
    }
}

pub fn all() -> Vec<Case> {
    vec![
        case("shm", SHM, "tag_lat", "host", 8, 1_000_000),
        case("shm", SHM, "ucp_am_lat", "host", 8, 1_000_000),
        case("shm", SHM, "tag_bw", "host", 8, 5_000_000),
        case("shm", SHM, "tag_bw", "host", 64 * KIB, 50_000),
        case("shm", SHM, "tag_bw", "host", MIB, 4000),
        on_heap(case("shm", SHM, "tag_bw", "host", 64 * KIB, 50_000)),
        on_heap(case("shm", SHM, "tag_bw", "host", MIB, 4000)),
        case("shm", SHM, "tag_bw", "host", 64 * MIB, 40),
        case("shm", SHM, "ucp_put_bw", "host", MIB, 4000),
        case("shm", SHM, "ucp_get", "host", MIB, 4000),
        case("tcp", TCP, "tag_lat", "host", 8, 30_000),
        case("tcp", TCP, "tag_bw", "host", 8, 100_000),
        case("tcp", TCP, "tag_bw", "host", 64 * KIB, 8000),
        case("tcp", TCP, "tag_bw", "host", MIB, 500),
        case("tcp", TCP, "ucp_get", "host", MIB, 400),
        case("gpu to gpu", IPC, "tag_bw", "cuda", 64 * MIB, 5000),
        case("host to gpu", IPC, "tag_bw", "host,cuda", 64 * MIB, 300),
        case("gpu to host", IPC, "tag_bw", "cuda,host", 64 * MIB, 300),
        case("gpu to gpu", IPC, "tag_bw", "cuda", 64 * KIB, 50_000),
        case("gpu to gpu", IPC, "tag_bw", "cuda", MIB, 50_000),
        case("gpu to gpu", IPC, "tag_lat", "cuda", 4 * KIB, 1500),
        case("gpu to gpu", IPC, "tag_lat", "cuda", 64 * KIB, 1500),
        case("gpu to gpu, no IPC,", NO_IPC, "tag_bw", "cuda", 64 * MIB, 24),
        case("gpu to gpu, tcp,", TCP_GPU, "tag_bw", "cuda", 64 * MIB, 6),
        scattered("gpu to gpu,", IPC, "cuda", 4 * KIB),
        scattered("gpu to gpu,", IPC, "cuda", 32 * KIB),
    ]
}
