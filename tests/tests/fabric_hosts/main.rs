//! RDMA between made-up hosts, on the simulated libibverbs and the simulated GPU driver: what Soft-RoCE
//! cannot show.

mod allocations;
mod choice;
mod connecting;
mod costs;
mod failover;
mod gpu;

use ucxide::Memory;
use ucxide_tests::Rank;
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::hosts::{Counts, Host};
use ucxide_tests::pattern;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Sends short and long messages both ways, and puts and gets, all checked and none by a detour.
fn exercise(rank: &Rank) {
    for from in [0, 1] {
        carry(rank, from, 1, &mut zeros(rank, Memory::HOST, 8));
        assert_eq!(carry(rank, from, 2, &mut zeros(rank, Memory::HOST, MIB)), "zero-copy get");
    }
    let (region, key) = expose(rank, zeros(rank, Memory::HOST, MIB));
    let mut bytes = pattern::bytes(3, MIB);
    rank.endpoint().put(&bytes, &key).unwrap();
    bytes.fill(0);
    rank.endpoint().get(&mut bytes, &key).unwrap();
    rank.barrier();
    pattern::check(3, &bytes);
    pattern::check(3, &contents(&region));
    assert_eq!(rank.endpoint().counters().fallbacks, 0);
}

/// What this process asks of its NICs during `work`.
fn cost(work: impl FnOnce()) -> Counts {
    let host = Host::current();
    let before = host.counts();
    work();
    host.counts() - before
}

/// The devices that have carried at least `least` bytes for this process.
fn devices_used(least: usize) -> Vec<String> {
    let host = Host::current();
    let devices = std::fs::read_dir(host.sysfs().join("class/infiniband")).unwrap();
    let mut used: Vec<String> =
        devices.map(|device| device.unwrap().file_name().into_string().unwrap()).collect();
    used.retain(|device| host.bytes_carried(device) >= least as u64);
    used.sort();
    used
}

/// Checks that a rank has warned, that neither has done so twice, and that each warning has these words.
#[track_caller]
fn assert_one_warning(rank: &Rank, words: &[&str]) {
    let all = ucxide_tests::cuda::trial::warnings(rank);
    assert!(!all.is_empty() && rank.log().matches("ucxide WARN").count() <= 1, "{all:#?}");
    assert!(all.iter().all(|warning| words.iter().all(|word| warning.contains(word))), "{all:#?}");
}
