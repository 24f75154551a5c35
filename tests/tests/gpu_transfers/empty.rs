//! Transfers of no bytes.

use ucxide::{Blocks, Buffer, Tags};
use ucxide_tests::cuda::trial::{contents, expose, zeros};
use ucxide_tests::{Rank, pattern};

use crate::{matrix, over_each, pair};

/// Both ranks send and receive `empty` in every way, and access the end of a region with it.
fn use_in_every_operation(rank: &Rank, empty: impl Fn() -> Buffer) {
    let endpoint = rank.endpoint();
    let sends = [
        endpoint.start_send(1, empty()),
        endpoint.start_send_sync(2, empty()),
        endpoint.start_send_active(3, b"header", empty()),
        endpoint.start_write(empty()),
    ];
    assert!(endpoint.recv(1, &mut empty()).unwrap().is_empty());
    assert!(endpoint.start_recv(2, empty()).wait().unwrap().1.is_empty());
    assert!(endpoint.recv_active(3).unwrap().recv(&mut empty()).unwrap().is_empty());
    assert_eq!(endpoint.read(&mut empty()).unwrap(), 0);
    endpoint.read_exact(&mut empty()).unwrap();
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));

    let memory = empty().memory();
    let (full, full_key) = expose(rank, pattern::buffer(rank.context(), memory, 1, 64));
    let (mut hollow, hollow_key) = expose(rank, empty());
    for target in [full_key.at(0), full_key.at(64), hollow_key.at(0), (&Blocks::new()).into()] {
        endpoint.put(&hollow, target.notify(4, &[])).unwrap();
        endpoint.get(&mut hollow, target).unwrap();
        endpoint.start_put(Blocks::new(), target).wait().unwrap();
        endpoint.start_get(empty(), target).wait().unwrap();
        endpoint.recv_active(4).unwrap();
    }
    endpoint.flush().unwrap();
    rank.barrier();
    pattern::check(1, &contents(&full));
    assert!(endpoint.probe(Tags::ANY).unwrap().is_none());
    assert!([3, 4].into_iter().all(|id| !endpoint.start_recv_active(id).test()));
    rank.barrier();
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn no_bytes_complete_once_in_every_operation_and_memory_with_every_log_line_on() {
    let job = pair(true).set_on(0, "UCX_LOG_LEVEL", "trace").set_on(0, "UCX_PROTO_INFO", "y");
    over_each(job, |rank| {
        for memory in matrix::memories(rank) {
            eprintln!("{memory}");
            use_in_every_operation(rank, || zeros(rank, memory, 0));
            use_in_every_operation(rank, || zeros(rank, memory, 4096).split_off(4096).unwrap());
        }
    });
}
