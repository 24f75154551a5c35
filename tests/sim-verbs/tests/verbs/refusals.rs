//! What the kernel or a card refuses.

use libc::{EBUSY, EFAULT, EINVAL, ENOMEM, EOPNOTSUPP, EPERM};

use crate::fixture::*;

#[test]
fn transitions_need_their_order_their_masks_and_valid_values() {
    let Pair { near, far, .. } = &Pair::plain();
    let good = near.attributes(&far.card());
    assert_eq!(near.modify(IBV_QPS_RTR, good, TO_RTR), EINVAL);
    assert_eq!(near.post_receive(0, near.entry(8)), EINVAL);
    type Spoil = fn(&mut ibv_qp_attr);
    let steps: [(u32, u32, &[Spoil]); 3] = [
        (IBV_QPS_INIT, TO_INIT, &[|bad| bad.port_num = 2, |bad| bad.pkey_index = 4]),
        (
            IBV_QPS_RTR,
            TO_RTR,
            &[
                |bad| bad.path_mtu = 6,
                |bad| bad.max_dest_rd_atomic = 17,
                |bad| bad.ah_attr.port_num = 0,
                |bad| (bad.ah_attr.is_global, bad.ah_attr.grh.sgid_index) = (1, 1),
            ],
        ),
        (IBV_QPS_RTS, TO_RTS, &[|bad| bad.max_rd_atomic = 17, |bad| bad.retry_cnt = 8]),
    ];
    for (state, mask, spoilers) in steps {
        assert_eq!(near.post(send(0), &[]), EINVAL);
        assert_eq!(near.modify(state, good, mask & !(1 << mask.ilog2())), EINVAL);
        assert_eq!(near.modify(state, good, mask | IBV_QP_TIMEOUT | IBV_QP_PORT), EINVAL);
        for spoil in spoilers {
            let mut bad = good;
            spoil(&mut bad);
            assert_eq!(near.modify(state, bad, mask), EINVAL);
        }
        assert_eq!(near.modify(state, good, mask), 0);
    }
}

#[test]
fn virtual_functions_and_roce_need_a_grh() {
    for (kind, gid) in [(Kind::VirtualFunction, 0), (Kind::NoSharedReceiveQueue, 3)] {
        let pair = Pair::of(kind, ["mlx5_0"; 2]);
        let mut port = compat_ibv_port_attr::default();
        assert_eq!(verb!(ibv_query_port(pair.near.context, 1u8, &raw mut port) -> i32), 0);
        assert_eq!(port.flags, IBV_QPF_GRH_REQUIRED);
        let local = pair.near.attributes(&pair.far.card());
        assert_eq!(pair.near.modify(IBV_QPS_INIT, local, TO_INIT), 0);
        assert_eq!(pair.near.modify(IBV_QPS_RTR, local, TO_RTR), EINVAL);
        [&pair.near, &pair.far].iter().for_each(|end| end.gid_index.set(Some(gid)));
        let pair = pair.connect(|_| {}, |_| {});
        assert_eq!(pair.access(IBV_WR_RDMA_READ, 8), IBV_WC_SUCCESS);
        let [path] = &pair.near.host.connected_queue_pairs()[..] else { panic!() };
        assert_eq!(
            (path.is_global, path.sgid_index, path.hop_limit, path.mtu),
            (true, gid, 9, 1024)
        );
    }
}

#[test]
fn queues_keep_to_their_limits() {
    let Pair { near, far, .. } = &Pair::connected();
    assert_eq!(near.create_qp(|wanted| wanted.cap.max_inline_data = 1024), Err(EINVAL));
    assert_eq!(near.create_qp(|wanted| wanted.cap.max_send_sge = 31), Err(EINVAL));
    assert_eq!(near.create_qp(|wanted| wanted.cap.max_send_wr = 1 << 16), Err(EINVAL));
    assert_eq!(near.create_qp(|wanted| wanted.send_cq = far.cq), Err(EINVAL));
    assert_eq!(
        Pair::of(Kind::NoSharedReceiveQueue, ["mlx5_0"; 2]).near.create_srq(1),
        Err(EOPNOTSUPP)
    );

    let write = access(IBV_WR_RDMA_WRITE, far.memory, far.rkey());
    let quiet = ibv_send_wr { send_flags: 0, ..write };
    assert_eq!(near.post(write, &[near.entry(1); 3]), ENOMEM);
    assert_eq!(
        near.post(ibv_send_wr { send_flags: IBV_SEND_INLINE, ..write }, &[near.entry(65)]),
        ENOMEM
    );
    assert_eq!(
        [quiet, quiet, write, quiet, write].map(|request| near.post(request, &[])),
        [0, 0, 0, 0, ENOMEM]
    );
    near.wait();
    assert_eq!([quiet; 4].map(|request| near.post(request, &[])), [0, 0, 0, ENOMEM]);
    (0..16).for_each(|id| assert_eq!(far.post_receive(id, far.entry(8)), 0));
    assert_eq!(far.post_receive(16, far.entry(8)), ENOMEM);
}

#[test]
fn a_completion_queue_overruns() {
    let Pair { near, far, .. } = &Pair::connected();
    for id in 0..9 {
        far.post_receive(id, far.entry(8));
        assert_eq!(near.run(send(0), 8), IBV_WC_SUCCESS);
    }
    assert!(far.poll().0 < 0);
    assert_eq!(far.async_event(), IBV_EVENT_CQ_ERR);
}

#[test]
fn registration_checks_pages_rights_and_iova() {
    let Pair { near, .. } = &Pair::plain();
    let read_only = map(4096, libc::PROT_READ, -1);
    assert_eq!(near.register(4096, 8, 0), Err(EFAULT));
    assert_eq!(near.register(map(4096, libc::PROT_NONE, -1), 8, 0), Err(EFAULT));
    assert_eq!(near.register(read_only, 8, IBV_ACCESS_LOCAL_WRITE), Err(EFAULT));
    assert!(near.register(read_only, 8, IBV_ACCESS_REMOTE_READ).is_ok());
    assert_eq!(near.register(near.memory, 8, IBV_ACCESS_REMOTE_WRITE), Err(EINVAL));
    assert_eq!(near.register(near.memory, 8, IBV_ACCESS_REMOTE_ATOMIC), Err(EINVAL));
    let at = |iova: u64| {
        made(verb!(ibv_reg_mr_iova2(near.pd, near.memory + 8, 8usize, iova, ALL) -> *mut ibv_mr))
    };
    assert_eq!(at(16), Err(EINVAL));
    near.host.refuse("ibv_reg_mr_iova2", Some("mlx5_0"), EPERM);
    assert_eq!(at(8), Err(EPERM));
    near.host.clear_refusals();
    assert!(at(8).is_ok());
    let last = near.host.registrations().pop().unwrap();
    assert_eq!(
        (last.verb, last.iova, last.length, last.dmabuf_offset),
        ("ibv_reg_mr_iova2", 8, 8, None)
    );
}

#[test]
fn objects_in_use_stay() {
    let Pair { near, .. } = &Pair::plain();
    let srq = near.create_srq(4).unwrap();
    let qp = near.create_qp(|wanted| wanted.srq = srq).unwrap();
    let destroy = || {
        [
            verb!(ibv_destroy_srq(srq) -> i32),
            verb!(ibv_destroy_cq(near.cq) -> i32),
            verb!(ibv_destroy_comp_channel(near.channel) -> i32),
            verb!(ibv_dealloc_pd(near.pd) -> i32),
            verb!(ibv_close_device(near.context) -> i32),
        ]
    };
    assert_eq!(destroy(), [EBUSY, EBUSY, EBUSY, EBUSY, -1]);
    assert_eq!([qp, near.qp].map(|qp| verb!(ibv_destroy_qp(qp) -> i32)), [0; 2]);
    assert_eq!(verb!(ibv_dereg_mr(near.mr) -> i32), 0);
    assert_eq!(destroy(), [0; 5]);
}

#[test]
fn a_bad_remote_access_stops_both_ends() {
    type AddressAndKey = (u64, u32);
    let spoilers: [fn(&End) -> AddressAndKey; 5] = [
        |far| (far.memory, get(far.mr).lkey),
        |far| (far.memory + BYTES as u64 - 7, far.rkey()),
        |far| (far.memory, get(far.register(far.memory, 8, IBV_ACCESS_REMOTE_READ).unwrap()).rkey),
        |far| {
            let other = verb!(ibv_alloc_pd(far.context) -> *mut ibv_pd);
            (far.memory, get(verb!(ibv_reg_mr(other, far.memory, 8usize, ALL) -> *mut ibv_mr)).rkey)
        },
        |far| {
            let key = far.rkey();
            verb!(ibv_dereg_mr(far.mr) -> i32);
            (far.memory, key)
        },
    ];
    for spoil in spoilers {
        let Pair { near, far, .. } = &Pair::connected();
        far.post_receive(5, far.entry(8));
        let (address, key) = spoil(far);
        assert_eq!(near.run(access(IBV_WR_RDMA_WRITE, address, key), 8), IBV_WC_REM_ACCESS_ERR);
        assert_eq!(near.run(send(0), 8), IBV_WC_WR_FLUSH_ERR);
        assert_eq!(far.async_event(), IBV_EVENT_QP_ACCESS_ERR);
        let flushed = far.wait();
        assert_eq!((flushed.wr_id, flushed.status), (5, IBV_WC_WR_FLUSH_ERR));
    }
}

#[test]
fn the_responder_checks_its_own_attributes() {
    let status = |far: fn(&mut ibv_qp_attr)| {
        Pair::plain().connect(|_| {}, far).access(IBV_WR_RDMA_READ, 2000)
    };
    assert_eq!(status(|far| far.qp_access_flags = IBV_ACCESS_REMOTE_WRITE), IBV_WC_REM_ACCESS_ERR);
    assert_eq!(status(|far| far.max_dest_rd_atomic = 0), IBV_WC_REM_INV_REQ_ERR);
    assert_eq!(status(|far| far.path_mtu = IBV_MTU_4096), IBV_WC_REM_INV_REQ_ERR);
}

#[test]
fn local_keys_lengths_and_alignment_are_checked() {
    let Pair { near, .. } = &Pair::connected();
    near.post(send(0), &[ibv_sge { lkey: near.rkey(), ..near.entry(8) }]);
    assert_eq!(near.wait().status, IBV_WC_LOC_PROT_ERR);

    let Pair { near, far, .. } = &Pair::connected();
    let misaligned = access(IBV_WR_ATOMIC_FETCH_AND_ADD, far.memory + 4, far.rkey());
    assert_eq!(near.run(misaligned, 8), IBV_WC_REM_INV_REQ_ERR);

    let Pair { near, far, .. } = &Pair::connected();
    far.post_receive(0, far.entry(8));
    assert_eq!(near.run(send(0), 9), IBV_WC_REM_INV_REQ_ERR);
    assert_eq!(far.wait().status, IBV_WC_LOC_LEN_ERR);
}
