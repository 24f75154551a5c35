//! Peers with GPU buffers are killed at random points, and the survivor's GPU memory stays flat.

use ucxide::{Memory, MemoryKind};
use ucxide_tests::chaos::{Chaos, Gauge};
use ucxide_tests::cuda::{self, DriverContext, simulator};
use ucxide_tests::machine;

use crate::{over_each, pair};

fn simulated_objects() -> usize {
    simulator::live(c"allocations") + simulator::live(c"imports")
}

fn mebibytes_in_use() -> usize {
    DriverContext::primary(0);
    let (free, total) = cuda::memory_info();
    (total - free) >> 20
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_survivor_of_random_kills_has_exact_bytes_and_no_more_gpu_memory() {
    let real_driver = !simulator::is_in_use();
    let gauge = match real_driver {
        // One mapping leaked for each victim would take 2 MiB or more.
        true => Gauge {
            unit: "MiB of the GPU in use",
            read: mebibytes_in_use,
            slack: Chaos::runs_alone().then_some(64),
            real_driver,
        },
        false => Gauge {
            unit: "GPU allocations and mappings",
            read: simulated_objects,
            slack: Some(8),
            real_driver,
        },
    };
    let (gpu, vmm) = (Memory::CUDA, Memory::CUDA.with_kind(MemoryKind::VMM));
    let chaos = Chaos {
        memories: vec![Memory::HEAP, Memory::HOST, vmm, gpu, gpu, gpu],
        longest: machine::size(3 << 20),
        // A process takes half a second to start a real driver, so more of them start at once.
        kills: if real_driver { 15 } else { 40 },
        at_once: if real_driver { 8 } else { 3 },
        gauge: Some(gauge),
    };
    over_each(chaos.job(pair(true)), |rank| chaos.play(rank));
}
