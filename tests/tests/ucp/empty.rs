//! Length zero, in every operation.

use ucxide::{Access, Blocks, RemoteKey};
use ucxide_tests::{Job, Rank};

use crate::fixture::*;

fn every_operation(rank: &Rank) {
    let (worker, endpoint) = (rank.worker(), rank.endpoint());
    for memory in memories() {
        let none = || zeros(rank, memory, 0);
        let sends = [
            endpoint.start_send(1, none()),
            endpoint.start_send_sync(2, none()),
            endpoint.start_send_active(3, &[], none()),
            endpoint.start_write(none()),
        ];
        assert!(worker.start_recv(1, none()).wait().unwrap().1.is_empty());
        assert!(worker.start_claim(2).wait().unwrap().recv(&mut none()).unwrap().is_empty());
        assert!(worker.recv_active(3).unwrap().recv(&mut none()).unwrap().is_empty());
        assert_eq!(endpoint.read(&mut none()).unwrap(), 0);
        endpoint.read_exact(&mut none()).unwrap();
        sends.into_iter().for_each(|send| assert!(send.wait().unwrap().is_empty()));

        endpoint.send(4, &Blocks::new()).unwrap();
        assert!(worker.recv(4, &mut Blocks::new()).unwrap().is_empty());

        for length in [0, 16] {
            let region = expose(rank, zeros(rank, memory, length), Access::ReadWrite);
            let key = RemoteKey::from_bytes(&rank.hear(rank.peer())).unwrap();
            let (mut local, mut remote) = (Blocks::new(), Blocks::new());
            local.push(&region, length, 0).unwrap();
            remote.push_strided(&key, 0, 0, 8, 5).unwrap().push_pages(&key, 8, []).unwrap();
            endpoint.put(&none(), &key).unwrap();
            endpoint.get(&mut none(), key.at(length)).unwrap();
            endpoint.put(&local, &remote).unwrap();
            endpoint.get(&mut local, &remote).unwrap();
            endpoint.fence().unwrap();
            endpoint.put(&none(), key.at(length).notify(5, &[])).unwrap();
            assert!(worker.recv_active(5).unwrap().message().is_empty());
            endpoint.flush().unwrap();
            rank.barrier();
            assert_all(&contents(&region), 0);
        }
    }
    assert!(worker.probe(ucxide::Tags::ANY).unwrap().is_none());
    assert!(!worker.start_recv_active(5).test());
    assert!(!endpoint.start_read(vec![0]).test());
}

#[test]
fn every_empty_operation_completes_once() {
    Job::pair().run(every_operation);
}

#[test]
fn every_empty_operation_completes_at_trace_level_with_rendezvous_forced() {
    Job::pair().set("UCX_LOG_LEVEL", "trace").set("UCX_RNDV_THRESH", 0).run(|rank| {
        every_operation(rank);
        assert_mentions(&rank.log(), &["connected to worker"]);
    });
}

#[test]
fn empty_writes_need_no_reader_however_many_there_are() {
    Job::pair().set("UCX_EAGER_WINDOW", "1k").run(|rank| {
        (0..200).for_each(|_| rank.endpoint().write(&[]).unwrap());
        rank.endpoint().write(&[1]).unwrap();
        assert_eq!(rank.endpoint().read(&mut [0; 8]).unwrap(), 1);
    });
}
