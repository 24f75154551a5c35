//! Requests as futures on multi-threaded tokio.

use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use ucxide::{Access, Atomic, ConnectOptions, ErrorKind, Memory};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;
use crate::listening::{hear_port, publish};

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap()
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
            thread::sleep(GLANCE);
            rank.kill(0);
            fails(runtime.block_on(task).unwrap(), ErrorKind::PeerLost);
        },
    );
}

#[test]
fn a_task_connects_by_name_and_takes_active_messages_of_any_id_in_order() {
    const IDS: [u32; 3] = [7, 0, u32::MAX];
    Job::pair().unconnected().sides(
        |rank| {
            let listener = rank.worker().listen_with_secret("127.0.0.1:0", b"sesame").unwrap();
            let client = publish(rank, listener).accept().unwrap();
            IDS.into_iter().for_each(|id| client.send_active(id, &[], &[1]).unwrap());
            client.wait_closed().unwrap();
        },
        |rank| {
            let name = hear_port(rank).replace("127.0.0.1", "localhost");
            runtime().block_on(async {
                let connect = |options| rank.worker().start_connect_to(name.clone(), options);
                fails(connect(ConnectOptions::default()).await, ErrorKind::Forbidden);
                let server =
                    connect(ConnectOptions::default().secret(b"sesame").timeout(patience()));
                let server = server.await.unwrap();
                for id in IDS {
                    assert_eq!(
                        server.start_recv_any_active().await.unwrap().message().tag(),
                        id.into()
                    );
                }
                server.start_close().await.unwrap();
            });
        },
    );
}

#[test]
fn a_stream_is_read_and_written_as_a_socket_is_and_each_direction_ends_by_itself() {
    let length = machine::size(9 << 20) + 5;
    Job::pair().run(|rank| {
        let mut stream = rank.endpoint().clone().into_stream();
        runtime().block_on(async {
            rank.worker().attach_to_tokio().unwrap();
            // Neither side reads until both have written and flushed.
            stream.write_all(&pattern::bytes(1, LONG)).await.unwrap();
            stream.flush().await.unwrap();
            let mut bytes = vec![0; LONG];
            stream.read_exact(&mut bytes).await.unwrap();
            pattern::check(1, &bytes);

            bytes.clear();
            if rank.index() == 0 {
                assert!(timeout(GLANCE, stream.read_u8()).await.is_err());
                stream.write_all(&pattern::bytes(2, length)).await.unwrap();
                stream.shutdown().await.unwrap();
                assert!(stream.write_all(b"more").await.is_err());
            }
            assert_eq!(stream.read_to_end(&mut bytes).await.unwrap(), length);
            pattern::check(2, &bytes);
            if rank.index() == 1 {
                stream.write_all(&bytes).await.unwrap();
                stream.shutdown().await.unwrap();
            }
            fails(stream.endpoint().read_exact(&mut [0]), ErrorKind::Closed);
        });
    });
}

#[test]
fn both_sides_end_their_streams_before_either_reads_and_a_drop_ends_one_too() {
    Job::pair().run(|rank| {
        let mut stream = rank.endpoint().clone().into_stream();
        runtime().block_on(async {
            stream.write_all(&pattern::bytes(1, LONG)).await.unwrap();
            if rank.index() == 0 {
                drop(stream);
                stream = rank.endpoint().clone().into_stream();
            } else {
                stream.shutdown().await.unwrap();
            }
            let mut bytes = Vec::new();
            assert_eq!(stream.read_to_end(&mut bytes).await.unwrap(), LONG);
            pattern::check(1, &bytes);
        });
        fails(rank.endpoint().write(b"late"), ErrorKind::Closed);
    });
}

#[test]
fn a_stream_that_is_cut_gives_an_error_and_not_its_end() {
    Job::pair().sides(
        |_| {},
        |rank| {
            let mut stream = rank.endpoint().clone().into_stream();
            stream.endpoint().flush().unwrap();
            rank.kill(0);
            runtime().block_on(async {
                assert_eq!(
                    stream.read_u8().await.unwrap_err().kind(),
                    std::io::ErrorKind::ConnectionReset
                );
                assert!(
                    stream.write_all(b"late").await.is_err() && stream.shutdown().await.is_err()
                );
            });
        },
    );
}

/// Notes the name of the thread that wakes it.
#[derive(Default)]
struct Witness(Mutex<Option<String>>);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = thread::current().name().map(Into::into);
    }
}

#[test]
fn an_attached_workers_futures_are_woken_by_tokios_threads_and_by_its_own_once_those_have_gone() {
    Job::pair().sides(
        |rank| {
            while rank.hear(1) == b"send" {
                rank.endpoint().send(1, &[1]).unwrap();
            }
        },
        |rank| {
            let waking_thread = || {
                let witness = Arc::new(Witness::default());
                let (waker, mut receive) =
                    (Waker::from(Arc::clone(&witness)), rank.worker().start_recv(1, vec![0]));
                assert!(
                    std::pin::pin!(&mut receive)
                        .poll(&mut Context::from_waker(&waker))
                        .is_pending()
                );
                rank.tell(0, b"send");
                loop {
                    thread::sleep(GLANCE / 30);
                    if let Some(name) = witness.0.lock().unwrap().take() {
                        return name;
                    }
                }
            };
            fails(rank.worker().attach_to_tokio(), ErrorKind::InvalidInput);
            let runtime = runtime();
            runtime.block_on(async {
                rank.worker().attach_to_tokio().unwrap();
                fails(rank.worker().attach_to_tokio(), ErrorKind::InvalidInput);
            });
            // The service thread's regular visit can come first.
            assert!((0..200).any(|_| waking_thread().starts_with("tokio")));
            drop(runtime);
            assert_eq!(waking_thread(), "ucxide");
            rank.tell(0, b"stop");
        },
    );
}
