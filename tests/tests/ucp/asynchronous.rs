//! Requests as futures on multi-threaded tokio.

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use ucxide::{Access, Atomic, ErrorKind, Memory};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;
use crate::listening::{hear_port, publish};

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(3).enable_time().build().unwrap()
}

#[test]
fn many_tasks_share_one_endpoint() {
    Job::pair().run(|rank| {
        let converse = |tag: u64| {
            let endpoint = rank.endpoint().clone();
            async move {
                for round in 0..machine::count(12) {
                    let (seed, length) = (tag + round as u64, [SHORT, 20_001, 300_000][round % 3]);
                    let send = endpoint.start_send(tag, pattern::bytes(seed, length));
                    let (bytes, _) = endpoint.start_recv(tag, vec![0; length]).await.unwrap();
                    pattern::check(seed, &bytes);
                    send.await.unwrap();
                }
                endpoint.start_flush().await.unwrap();
            }
        };
        runtime()
            .block_on(async { (0..16).map(converse).collect::<JoinSet<_>>().join_all().await });
    });
}

#[test]
fn a_server_task_accepts_and_a_client_task_uses_its_memory() {
    Job::pair().unconnected().sides(
        |rank| {
            let listener = publish(rank, rank.worker().listen("127.0.0.1:0").unwrap());
            let region = expose(rank, zeros(rank, Memory::HEAP, LONG), Access::ReadWrite);
            let runtime = runtime();
            let server = runtime.spawn(async move {
                let client = listener.start_accept().await.unwrap();
                client.start_recv_active(1).await.unwrap();
                pattern::check(1, &contents(&region));
                assert_eq!(client.start_read(vec![0]).await.unwrap().1, 0);
            });
            runtime.block_on(server).unwrap();
        },
        |rank| {
            let (server, key) =
                (rank.worker().connect_to(hear_port(rank)).unwrap(), hear_key(rank));
            let runtime = runtime();
            let client = runtime.spawn(async move {
                assert_eq!(server.start_fetch_atomic(Atomic::Add(1u32), &key).await.unwrap(), 0);
                let put = server.start_put(pattern::bytes(1, LONG), key.at(0).notify(1, &[]));
                put.await.unwrap();
                pattern::check(1, &server.start_get(vec![0; LONG], &key).await.unwrap());
                server.start_close().await.unwrap();
            });
            runtime.block_on(client).unwrap();
        },
    );
}

#[test]
fn a_request_outlives_a_time_out_and_moves_to_another_task() {
    Job::pair().sides(
        |rank| {
            rank.barrier();
            rank.endpoint().send(1, &pattern::bytes(1, LONG)).unwrap();
        },
        |rank| {
            let (runtime, mut receive) = (runtime(), rank.worker().start_recv(1, vec![0; LONG]));
            assert!(runtime.block_on(async { timeout(GLANCE, &mut receive).await }).is_err());
            let task = runtime.spawn(receive);
            rank.passive_barrier();
            pattern::check(1, &runtime.block_on(task).unwrap().unwrap().0);
        },
    );
}

#[test]
fn a_peers_death_wakes_a_task() {
    Job::pair().sides(
        |_| {},
        |rank| {
            let runtime = runtime();
            let task = runtime.spawn(rank.endpoint().start_recv(1, vec![0]));
            std::thread::sleep(GLANCE);
            rank.kill(0);
            fails(runtime.block_on(task).unwrap(), ErrorKind::PeerLost);
        },
    );
}
