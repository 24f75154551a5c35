//! What a NIC's keys cover, and for how long. The pages under a key count as pinned while it lives.

use ucxide::{Access, Blocks, ErrorKind, Memory, RemoteKey};
use ucxide_tests::cuda::simulator;
use ucxide_tests::cuda::trial::{carry, contents, zeros};
use ucxide_tests::usage::status_kib;
use ucxide_tests::{Job, Rank, pattern};

use crate::{MIB, is_zero_copy, pair};

const PAGE: usize = 4096;

/// A pair whose receivers read each message by themselves, if they have its keys.
fn reading_pair() -> Job {
    pair().set("UCX_RNDV_THRESH", 1).set("UCX_RNDV_SCHEME", "get_zcopy")
}

/// Rank 0 sends `blocks` of one region, each an offset and a length. It checks that keys cover
/// `pages` while the message is offered, and none afterwards.
fn send_blocks(rank: &Rank, blocks: &[(usize, usize)], pages: usize) {
    if rank.index() == 1 {
        let whole = pattern::bytes(1, MIB);
        let parts = blocks.iter().flat_map(|&(offset, length)| &whole[offset..][..length]);
        let expected: Vec<u8> = parts.copied().collect();
        rank.barrier();
        let (bytes, message) =
            rank.endpoint().start_recv(0, vec![0; expected.len()]).wait().unwrap();
        pattern::assert_same(&bytes, &expected);
        assert_eq!(is_zero_copy(Some(message.protocol())), pages > 0);
        return rank.barrier();
    }
    let buffer = pattern::buffer(rank.context(), Memory::HOST, 1, MIB);
    let region = rank.context().register(buffer, Access::Local).unwrap();
    let mut list = Blocks::new();
    blocks.iter().for_each(|&(offset, length)| _ = list.push(&region, offset, length).unwrap());
    rank.endpoint().flush().unwrap();
    // The receiver's first read makes a queue pair here, which pins nothing on Soft-RoCE.
    let pinned = || (status_kib("VmPin") << 10) / PAGE;
    let earlier = pinned();
    let send = rank.endpoint().start_send(0, list);
    let offered = pinned() - earlier;
    rank.barrier();
    send.wait().unwrap();
    assert_eq!([offered, pinned() - earlier], [pages, 0]);
    rank.barrier();
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn the_key_of_a_sent_buffer_dies_with_the_transfer() {
    reading_pair().run(|rank| send_blocks(rank, &[(PAGE, 50 * PAGE)], 50));
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn no_key_of_a_sent_list_covers_a_gap() {
    reading_pair().run(|rank| {
        let long = [200, 20, 0, 100].map(|page| (page * PAGE, 20 * PAGE));
        send_blocks(rank, &long, 80);
        let short: Vec<_> = (0..1000).map(|index| (index * 100, 50)).collect();
        send_blocks(rank, &short, 0);
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_list_that_names_a_region_which_has_just_gone_writes_no_byte() {
    const LENGTH: usize = 20_000;
    const CASES: [(Access, bool); 3] =
        [(Access::ReadWrite, true), (Access::Write, true), (Access::Read, false)];
    // With no service thread, the owner says nothing of the region's end until it is called again.
    pair().set("UCX_SERVICE_THREAD", "n").set("UCX_KEEPALIVE_INTERVAL", "inf").sides(
        |rank| {
            for (access, _) in CASES {
                let region = || {
                    let buffer = pattern::buffer(rank.context(), Memory::HOST, 1, LENGTH);
                    let region = rank.context().register(buffer, access).unwrap();
                    rank.tell(1, &region.key().to_bytes());
                    region
                };
                let (kept, gone) = (region(), region());
                rank.barrier();
                drop(gone);
                rank.passive_barrier();
                rank.passive_barrier();
                rank.barrier();
                pattern::check(1, &contents(&kept));
            }
        },
        |rank| {
            for (_, is_put) in CASES {
                let (endpoint, mut list) = (rank.endpoint(), Blocks::new());
                for _ in 0..2 {
                    list.push(&RemoteKey::from_bytes(&rank.hear(0)).unwrap(), 0, LENGTH).unwrap();
                }
                let start = |bytes: Vec<u8>| match is_put {
                    true => endpoint.start_put(bytes, &list),
                    false => endpoint.start_get(bytes, &list),
                };
                start(pattern::bytes(1, LENGTH).repeat(2)).wait().unwrap();
                endpoint.flush().unwrap();
                rank.barrier();
                rank.passive_barrier();
                let access = start(vec![0; 2 * LENGTH]);
                rank.passive_barrier();
                let failure = access.wait().unwrap_err();
                rank.barrier();
                assert_eq!(failure.error().kind(), ErrorKind::DeadKey);
                assert!(failure.into_buffer().unwrap().iter().all(|&byte| byte == 0));
            }
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn gpu_memory_that_a_peer_may_only_write_gets_no_key_and_is_written_with_no_staging() {
    let job = pair().also("cuda_copy").set("UCX_IB_GPU_DIRECT_RDMA", "yes");
    job.set("UCX_RNDV_SCHEME", "put_zcopy").run(|rank| {
        let [mut buffer, exposed] = [(); 2].map(|()| {
            let buffer = zeros(rank, Memory::CUDA, MIB / 4);
            simulator::open_to_peers(buffer.as_ptr());
            buffer
        });
        assert_eq!(carry(rank, 0, 1, &mut buffer), "zero-copy get");

        let region = rank.context().register(exposed, Access::Write).unwrap();
        let key = RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap();
        rank.endpoint().put(&buffer, &key).unwrap();
        rank.barrier();
        pattern::check(1, &contents(&region));
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn short_gpu_blocks_get_a_key_each_if_staging_is_forbidden() {
    const BLOCKS: usize = 200;
    pair().also("cuda_copy").set("UCX_IB_GPU_DIRECT_RDMA", "yes").run(|rank| {
        if rank.index() == 1 {
            let (bytes, message) =
                rank.endpoint().start_recv(0, vec![0; BLOCKS * 8]).wait().unwrap();
            assert_eq!(message.protocol(), "zero-copy get");
            for (index, block) in bytes.chunks(8).enumerate() {
                pattern::check_at(1, index * 64, block);
            }
            return;
        }
        let buffer = pattern::buffer(rank.context(), Memory::CUDA, 1, MIB);
        simulator::open_to_peers(buffer.as_ptr());
        let region = rank.context().register(buffer, Access::Local).unwrap();
        let mut list = Blocks::new();
        (0..BLOCKS).for_each(|index| _ = list.push(&region, index * 64, 8).unwrap());
        rank.endpoint().send(0, &list).unwrap();
    });
}
