//! Packets that get nowhere.

use std::time::{Duration, Instant};

use crate::fixture::*;

fn reaches(pair: &Pair) -> bool {
    let start = Instant::now();
    match pair.access(IBV_WR_RDMA_READ, 1024) {
        IBV_WC_SUCCESS => true,
        status => {
            assert_eq!(status, IBV_WC_RETRY_EXC_ERR);
            assert!(start.elapsed() >= Duration::from_nanos(4096 << 8) * 8);
            false
        }
    }
}

/// Keeps a request alive for 8 s.
fn patient(attributes: &mut ibv_qp_attr) {
    attributes.timeout = 18;
}

#[test]
fn a_wrong_psn_lid_or_number_is_met_with_silence() {
    let spoilers: [fn(&mut ibv_qp_attr); 3] =
        [|bad| bad.sq_psn = 1, |bad| bad.ah_attr.dlid += 1, |bad| bad.dest_qp_num += 1];
    for spoil in spoilers {
        assert!(!reaches(&Pair::plain().connect(spoil, |_| {})));
    }
}

#[test]
fn faults_of_the_path_or_the_peer_are_met_with_silence() {
    let faults: [fn(&Pair); 6] = [
        |pair| pair.far.host.set_cable("mlx5_0", false),
        |pair| pair.near.host.set_link("mlx5_0", false),
        |pair| pair.far.host.renumber("mlx5_0"),
        |pair| pair.fabric.set_mtu(1023),
        |pair| assert_eq!(verb!(ibv_destroy_qp(pair.far.qp) -> i32), 0),
        |pair| assert_eq!(pair.far.modify(IBV_QPS_ERR, Default::default(), IBV_QP_STATE), 0),
    ];
    for fault in faults {
        let pair = Pair::connected();
        assert!(reaches(&pair));
        fault(&pair);
        assert!(!reaches(&pair));
    }
}

#[test]
fn partitions_rails_and_namespaces_keep_ends_apart() {
    let tenants = |near, far| {
        reaches(
            &Pair::of(Kind::Tenant, ["mlx5_0"; 2])
                .connect(|own| own.pkey_index = near, |own| own.pkey_index = far),
        )
    };
    assert_eq!([tenants(0, 0), tenants(1, 2), tenants(1, 1)], [false, false, true]);
    let rails = |kind, far| reaches(&Pair::of(kind, ["mlx5_2", far]).connect(|_| {}, |_| {}));
    assert!(rails(Kind::IsolatedRails, "mlx5_2") && rails(Kind::Dgx, "mlx5_3"));
    assert!(!rails(Kind::IsolatedRails, "mlx5_3"));
    let pods = |near, far| {
        let pair = Pair::of(Kind::Pod, ["mlx5_0"; 2]);
        pair.near.gid_index.set(Some(near));
        pair.far.gid_index.set(Some(far));
        reaches(&pair.connect(|_| {}, |_| {}))
    };
    assert_eq!([pods(1, 7), pods(7, 3), pods(6, 7), pods(7, 7)], [false, false, false, true]);
}

#[test]
fn a_retry_succeeds_once_the_peer_is_ready_and_wakes_the_channel() {
    let Pair { near, far, .. } = &Pair::plain();
    near.connect(&far.card(), patient);
    near.arm();
    near.post(access(IBV_WR_RDMA_READ, far.memory, far.rkey()), &[near.entry(8)]);
    assert_eq!(near.poll().0, 0);
    far.connect(&near.card(), |_| {});
    near.completion_event();
    assert_eq!(near.wait().status, IBV_WC_SUCCESS);
}

#[test]
fn a_send_waits_for_a_receive_buffer_as_long_as_it_may() {
    let Pair { near, far, .. } = &Pair::connected();
    near.post(send(0), &[]);
    eventually(|| (near.host.counts().receiver_not_ready > 10).then_some(()));
    far.post_receive(0, far.entry(8));
    assert_eq!([near.wait().status, far.wait().status], [IBV_WC_SUCCESS; 2]);

    let Pair { near, .. } = &Pair::plain().connect(|near| near.rnr_retry = 2, |_| {});
    assert_eq!(near.run(send(0), 0), IBV_WC_RNR_RETRY_EXC_ERR);
    assert_eq!(near.host.counts().receiver_not_ready, 3);
}

#[test]
fn the_request_in_flight_when_a_link_goes_down_arrives_unacknowledged() {
    let Pair { near, far, .. } = &Pair::connected();
    (0..2).for_each(|id| assert_eq!(far.post_receive(id, far.entry(8)), 0));
    far.host.set_link("mlx5_0", false);
    (1..3).for_each(|mark| assert_eq!(near.post(send(mark), &[]), 0));
    assert_eq!(
        [near.wait().status, near.wait().status],
        [IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR]
    );
    assert_eq!((far.wait().imm_data, far.poll().0), (1, 0));
}

#[test]
fn a_request_whose_acknowledgement_was_lost_takes_effect_once() {
    let Pair { near, far, .. } = &Pair::plain().connect(patient, |_| {});
    store(far.memory, 5);
    near.host.set_link("mlx5_0", false);
    near.post(access(IBV_WR_ATOMIC_FETCH_AND_ADD, far.memory, far.rkey()), &[near.entry(8)]);
    near.host.set_link("mlx5_0", true);
    assert_eq!((near.wait().status, load(near.memory)), (IBV_WC_SUCCESS, 5));
    near.run(access(IBV_WR_RDMA_READ, far.memory, far.rkey()), 8);
    assert_eq!(load(near.memory), 6);
}
