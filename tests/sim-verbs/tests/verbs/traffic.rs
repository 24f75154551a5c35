//! Requests that succeed, and when their bytes are visible.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::fixture::*;

fn memory_file(name: &std::ffi::CStr) -> File {
    // SAFETY: the descriptor is new.
    let file = unsafe { File::from_raw_fd(libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC)) };
    file.set_len(BYTES as u64).unwrap();
    file
}

fn import(end: &End, dmabuf: &File) -> Result<*mut ibv_mr, i32> {
    made(
        verb!(ibv_reg_dmabuf_mr(end.pd, 0u64, BYTES, 0u64, dmabuf.as_raw_fd(), ALL) -> *mut ibv_mr),
    )
}

/// GPU memory at iova 0, and where the test can see it.
fn gpu_memory(end: &End) -> (ibv_mr, u64) {
    let file = memory_file(c"gpu");
    (
        get(import(end, &file).unwrap()),
        map(BYTES, libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd()),
    )
}

#[test]
fn sends_reach_a_shared_receive_queue_and_vanish_with_their_queue_pair() {
    let mut pair = Pair::plain();
    let srq = pair.far.create_srq(2).unwrap();
    pair.far.qp = pair.far.create_qp(|wanted| wanted.srq = srq).unwrap();
    let Pair { near, far, .. } = &pair.connect(|_| {}, |_| {});
    (0..2).for_each(|id| assert_eq!(far.post_receive(id, far.entry(8)), 0));
    store(near.memory, 42);
    let inline = ibv_send_wr { send_flags: IBV_SEND_INLINE, ..send(9) };
    assert_eq!(near.post(inline, &[ibv_sge { lkey: 0, ..near.entry(8) }]), 0);
    let entry = far.wait();
    assert_eq!((entry.opcode, entry.byte_len, entry.imm_data), (IBV_WC_RECV, 8, 9));
    assert_eq!(
        (entry.qp_num, entry.wc_flags, load(far.memory)),
        (get(far.qp).qp_num, IBV_WC_WITH_IMM, 42)
    );
    assert_eq!(near.run(send(0), 0), IBV_WC_SUCCESS);
    verb!(ibv_destroy_qp(far.qp) -> i32);
    assert_eq!(far.poll().0, 0);
}

#[test]
fn arming_asks_only_for_later_completions() {
    let Pair { near, far, .. } = &Pair::connected();
    (0..2).for_each(|id| assert_eq!(far.post_receive(id, far.entry(8)), 0));
    near.run(send(0), 0);
    far.arm();
    assert!(!readable(get(far.channel).fd, 20));
    near.run(send(0), 0);
    far.completion_event();
    assert!(!readable(get(far.channel).fd, 0));
}

#[test]
fn a_write_is_out_of_memory_until_something_pushes_it_in() {
    let pushes: [fn(&Pair); 5] = [
        |pair| assert_eq!(pair.access(IBV_WR_RDMA_READ, 1), IBV_WC_SUCCESS),
        |pair| assert_eq!(pair.near.run(send(0), 0), IBV_WC_SUCCESS),
        |pair| assert_eq!(verb!(ibv_dereg_mr(pair.far.mr) -> i32), 0),
        |pair| assert_eq!(verb!(ibv_destroy_qp(pair.far.qp) -> i32), 0),
        |pair| {
            pair.far.host.hold_writes(false);
            eventually(|| (load(pair.far.memory) == 2).then_some(()));
        },
    ];
    for push in pushes {
        let pair = Pair::connected();
        pair.far.post_receive(0, pair.far.entry(0));
        for value in 1..3 {
            store(pair.near.memory, value);
            assert_eq!(pair.access(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
        }
        assert_eq!(pair.access(IBV_WR_RDMA_READ, 0), IBV_WC_SUCCESS);
        assert_eq!(load(pair.far.memory), 0);
        push(&pair);
        assert_eq!(load(pair.far.memory), 2);
    }
}

#[test]
fn writes_of_any_size_and_number_keep_their_order() {
    let pair = Pair::connected();
    let lengths = [8; 300].into_iter().chain([200 << 10; 9]).chain([8, BYTES as u32]);
    for (value, length) in (1..).zip(lengths) {
        store(pair.near.memory, value);
        store(pair.near.memory + u64::from(length) - 8, value);
        assert_eq!(pair.access(IBV_WR_RDMA_WRITE, length), IBV_WC_SUCCESS);
    }
    let last = pair.far.memory + BYTES as u64 - 8;
    assert_eq!(load(last), 0);
    pair.access(IBV_WR_RDMA_READ, 8);
    assert_eq!([load(pair.far.memory), load(last)], [311; 2]);
}

#[test]
fn atomics_see_one_another() {
    let pair = Pair::connected();
    let (add, swap) = (IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP);
    let found = [swap, add, swap, add].map(|opcode| {
        assert_eq!(pair.access(opcode, 8), IBV_WC_SUCCESS);
        load(pair.near.memory)
    });
    assert_eq!((found, load(pair.far.memory)), ([0, 0, 1, 99], 99));
}

#[test]
fn only_a_read_of_gpu_memory_pushes_a_write_to_it() {
    let pair = Pair::connected();
    let (mr, gpu) = gpu_memory(&pair.far);
    store(pair.near.memory, 3);
    pair.near.run(access(IBV_WR_RDMA_WRITE, 16, mr.rkey), 8);
    pair.access(IBV_WR_RDMA_READ, 8);
    assert_eq!(load(gpu + 16), 0);
    pair.near.run(access(IBV_WR_RDMA_READ, 4096, mr.rkey), 1);
    assert_eq!(load(gpu + 16), 3);
}

#[test]
fn a_read_into_gpu_memory_needs_a_loopback_flush() {
    for opcode in [IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE] {
        let mut pair = Pair::connected();
        let Pair { near, far, .. } = &mut pair;
        let ((mr, gpu), last) = (gpu_memory(near), BYTES as u64 - 8);
        store(far.memory, 3);
        store(far.memory + last, 4);
        let whole = ibv_sge { addr: 0, length: BYTES as u32, lkey: mr.lkey };
        near.post(access(IBV_WR_RDMA_READ, far.memory, far.rkey()), &[whole]);
        assert_eq!((near.wait().status, load(gpu + last)), (IBV_WC_SUCCESS, 0));

        near.qp = near.create_qp(|_| {}).unwrap();
        near.connect(&near.card(), |_| {});
        match opcode {
            IBV_WR_RDMA_READ => near.post(access(opcode, 0, mr.rkey), &[near.entry(1)]),
            _ => near
                .post(access(opcode, near.memory, near.rkey()), &[ibv_sge { length: 1, ..whole }]),
        };
        assert_eq!((near.wait().status, load(gpu), load(gpu + last)), (IBV_WC_SUCCESS, 3, 4));
        assert_eq!((near.host.counts().loopback_requests, near.host.counts().hops), (1, 2));
    }
}

#[test]
fn a_dmabuf_of_the_simulated_driver_lists_its_pages() {
    let Pair { near, far, .. } = &Pair::connected();
    let mut dmabuf = memory_file(c"sim-cuda-dmabuf");
    assert_eq!(import(far, &dmabuf), Err(libc::EOPNOTSUPP));
    let halves = [gpu_memory(far).1, gpu_memory(far).1];
    for half in halves {
        dmabuf.write_all([half, BYTES as u64 / 2].map(u64::to_ne_bytes).as_flattened()).unwrap();
    }
    store(halves[1], 6);
    near.run(
        access(IBV_WR_RDMA_READ, BYTES as u64 / 2, get(import(far, &dmabuf).unwrap()).rkey),
        8,
    );
    assert_eq!(load(near.memory), 6);
}

#[test]
fn counts_follow_the_traffic() {
    let Pair { near, far, .. } = &Pair::connected();
    let (before, read) = (near.host.counts(), access(IBV_WR_RDMA_READ, far.memory, far.rkey()));
    let fenced = ibv_send_wr { send_flags: IBV_SEND_SIGNALED | IBV_SEND_FENCE, ..read };
    assert_eq!([read, read, fenced].map(|request| near.post(request, &[near.entry(8)])), [0; 3]);
    (0..3).for_each(|_| assert_eq!(near.wait().status, IBV_WC_SUCCESS));
    far.post_receive(0, far.entry(8));
    near.run(send(0), 4);
    far.wait();
    let expected = sim_verbs::Counts {
        posts: 4,
        requests: 4,
        reads: 3,
        sends: 1,
        fences: 1,
        hops: 2,
        ..Default::default()
    };
    assert_eq!(near.host.counts() - before, expected);
    assert_eq!((far.host.counts().hops, near.host.most_reads_in_flight()), (3, 2));
    assert_eq!([near, far].map(|end| end.host.bytes_carried("mlx5_0")), [28; 2]);
}
