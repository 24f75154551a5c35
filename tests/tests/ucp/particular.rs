//! Behaviour of particular transports: self, shm, cma and tcp.

use std::net::TcpListener;
use std::sync::Arc;

use ucxide::{Access, Atomic, Context, Endpoint, ErrorKind, Memory, Operation, Proximity};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;
use crate::listening::{hear_port, publish};
use crate::settings::first_rendezvous;

/// Those of the built-in transports that a context allows.
fn built_in(context: &Context) -> Vec<&'static str> {
    let text = format!("{context:?}");
    let names: Vec<&str> = text.split(['(', ')', ',', ' ']).collect();
    ["self", "shm", "cma", "tcp"].into_iter().filter(|name| names.contains(name)).collect()
}

fn carrier(endpoint: &Endpoint) -> String {
    let explanation = endpoint.explain(Operation::Send, Memory::HEAP, Memory::HEAP).unwrap();
    explanation.choices[0].transports.join(",")
}

#[test]
fn a_program_that_names_only_ucxide_has_the_built_in_transports_that_ucx_tls_allows() {
    Job::new(1).over("all").unconnected().run(|rank| {
        let allowed = |value| built_in(&context_with(&[("UCX_TLS", value)]).unwrap()).join(" ");
        for (value, expected) in [
            ("", "self shm cma tcp"),
            ("tcp, sm", "shm cma tcp"),
            ("TCP", "tcp"),
            ("mm", "shm"),
            ("^gdr_copy", "self shm cma tcp"),
            ("^ib,ud:aux", "self shm cma tcp"),
            ("^tcp,^cma", "self shm"),
        ] {
            assert_eq!(allowed(value), expected, "UCX_TLS={value}");
        }
        assert!(!rank.log().contains("ucxide"), "{}", rank.log());
        assert_eq!(allowed("rc,tcp,sockcm,cuda_copy"), "tcp");
        assert_eq!(rank.log().matches(" ucxide ").count(), 1, "{}", rank.log());
        assert_eq!(allowed("sm,self,rocm_copy,rocm_ipc"), "self shm cma");
    });
}

#[test]
fn asking_only_for_an_absent_transport_lists_those_present() {
    Job::new(1).over("rc,").set("UCX_MODULES", "^*").unconnected().run(|_| {
        let text = fails(Context::new(), ErrorKind::Setting);
        assert_mentions(&text, &["UCX_TLS", "rc", "shm", "tcp"]);
    });
}

#[test]
fn peers_with_no_transport_in_common_get_a_reason_for_each() {
    Job::pair().over("mm").set_on(1, "UCX_TLS", "tcp").unconnected().run(|rank| {
        let address = &rank.addresses(rank.worker())[rank.peer()];
        let flushed = rank.worker().connect(address).and_then(|endpoint| endpoint.flush());
        assert_mentions(&fails(flushed, ErrorKind::Unreachable), &["shm: ", "tcp: ", "UCX_TLS"]);
    });
}

#[test]
fn thresholds_differ_within_and_between_hosts() {
    Job::new(1).over("sm,tcp").unconnected().run(|_| {
        let thresholds = |value| {
            let context = context_with(&[("UCX_RNDV_THRESH", value)]).unwrap();
            [Proximity::SameHost, Proximity::OtherHost].map(|peer| first_rendezvous(&context, peer))
        };
        assert_eq!(thresholds("intra:32kb,inter:128kb"), [32_768, 131_072]);
        assert_eq!(thresholds("intra:64k"), [65_536, thresholds("auto")[1]]);
    });
}

#[test]
fn each_scheme_picks_its_protocol() {
    Job::new(1).over("sm").unconnected().run(|_| {
        for (scheme, on_heap, on_library) in [
            ("get_zcopy", "zero-copy get", "mapped get"),
            ("put_zcopy", "zero-copy put", "mapped put"),
            ("split", "split copy", "split copy"),
            ("am", "copied stream", "copied stream"),
        ] {
            let context = context_with(&[("UCX_RNDV_SCHEME", scheme)]).unwrap();
            let chosen = MEMORIES.map(|memory| {
                let table = context.explain(Operation::Send, memory, memory, Proximity::SameHost);
                table.unwrap().choice(LONG).unwrap().protocol
            });
            assert_eq!(chosen, [on_heap, on_library]);
        }
    });
}

#[test]
fn a_run_of_long_heap_messages_tries_the_copied_stream_too_unless_a_scheme_is_set() {
    for (scheme, tries_stream) in [("auto", true), ("split", false)] {
        Job::pair().over("sm").set("UCX_RNDV_SCHEME", scheme).sides(
            |rank| {
                (0..40).for_each(|seed| {
                    rank.endpoint().send(1, &pattern::bytes(seed, 1 << 20)).unwrap()
                })
            },
            |rank| {
                let receive = |seed| {
                    let (bytes, message) =
                        rank.endpoint().start_recv(1, vec![0; 1 << 20]).wait().unwrap();
                    pattern::check(seed, &bytes);
                    message.protocol()
                };
                let protocols: Vec<_> = (0..40).map(receive).collect();
                // Where cma is refused, the copied stream is all that there is.
                if rank.endpoint().counters().fallbacks == 0 {
                    assert_eq!(protocols[0], "split copy");
                    assert_eq!(protocols.contains(&"copied stream"), tries_stream);
                }
            },
        );
    }
}

#[test]
fn tcp_listens_within_its_port_range_and_says_when_that_is_full() {
    Job::new(1).over("tcp").unconnected().run(|_| {
        // Below the ephemeral ports, so that no other test is given one meanwhile.
        let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
        let start = 10_000 + (std::process::id() % 10_000) as u16 * 2;
        let first = (start..).find(|&port| is_free(port) && is_free(port + 1)).unwrap();
        let range = format!("{first}-{}", first + 1);
        let context = context_with(&[("UCX_TCP_PORT_RANGE", &range)]).unwrap();
        let workers = [0; 2].map(|_| context.worker().unwrap());
        assert!(!is_free(first) && !is_free(first + 1));
        assert_mentions(&context.worker().unwrap_err().to_string(), &["UCX_TCP_PORT_RANGE"]);
        drop(workers);
        context.worker().unwrap();
    });
}

#[test]
fn a_client_moves_from_the_listeners_port_to_the_best_transport() {
    Job::new(3).over("sm,tcp").set_on(2, "UCX_TLS", "tcp").unconnected().sides(
        |rank| {
            let listener = publish(rank, rank.worker().listen("127.0.0.1:0").unwrap());
            let mut carriers = [0; 2].map(|_| carrier(&listener.accept().unwrap()));
            carriers.sort();
            assert_eq!(carriers, ["shm", "tcp"]);
        },
        |rank| {
            let server = rank.worker().connect_to(hear_port(rank)).unwrap();
            assert_eq!(carrier(&server), if rank.index() == 1 { "shm" } else { "tcp" });
        },
    );
}

#[test]
fn atomics_are_atomic_among_peers_on_different_transports() {
    let job = Job::new(4).over("sm,tcp").set_on(2, "UCX_TLS", "tcp").set_on(3, "UCX_TLS", "mm");
    job.unconnected().run(crate::atomics::contend);
}

#[test]
fn over_shared_memory_a_target_takes_no_part_after_the_first_access() {
    Job::pair().over("mm").sides(
        |rank| {
            let region = expose(rank, zeros(rank, Memory::HOST, LONG), Access::ReadWrite);
            rank.barrier();
            pattern::check(1, &contents(&region));
        },
        |rank| {
            let (endpoint, key) = (rank.endpoint(), hear_key(rank));
            endpoint.get(&mut [0], &key).unwrap();
            rank.freeze(0);
            assert_eq!(endpoint.fetch_atomic(Atomic::Add(1u64), &key).unwrap(), 0);
            endpoint.put(&pattern::bytes(1, LONG), &key).unwrap();
            pattern::check(1, &endpoint.start_get(vec![0; LONG], &key).wait().unwrap());
            endpoint.flush().unwrap();
            rank.thaw(0);
            rank.barrier();
        },
    );
}

#[test]
fn a_buffer_that_is_sent_again_is_mapped_once() {
    Job::pair().over("mm").set("UCX_RNDV_SCHEME", "get_zcopy").sides(
        |rank| {
            let buffer = zeros(rank, Memory::HOST, LONG);
            (0..5).for_each(|_| rank.endpoint().send(1, &buffer).unwrap());
        },
        |rank| {
            (0..5).for_each(|_| _ = rank.worker().recv(1, &mut vec![0; LONG]).unwrap());
            let counters = rank.endpoint().counters();
            assert_eq!((counters.mapping_misses, counters.mapping_hits), (1, 4));
        },
    );
}

#[test]
fn a_buffer_that_a_frozen_peer_can_reach_is_set_aside_until_it_thaws_or_dies() {
    for dies in [false, true] {
        Job::pair().over("sm").sides(
            |rank| {
                let bytes = Arc::new(pattern::bytes(1, LONG));
                rank.freeze(1);
                let send = rank.endpoint().start_send(1, Arc::clone(&bytes));
                rank.endpoint().abort();
                assert!(send.wait().unwrap_err().into_buffer().is_none());
                assert_eq!(Arc::strong_count(&bytes), 2);
                if dies {
                    rank.kill(1)
                } else {
                    rank.thaw(1)
                }
                rank.until(|| Arc::strong_count(&bytes) == 1);
            },
            |_| {},
        );
    }
}

#[test]
fn copy_threads_start_for_long_copies_only_and_within_the_cpu_set() {
    let copy_threads = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let names =
            tasks.flat_map(|task| std::fs::read_to_string(task.unwrap().path().join("comm")));
        names.filter(|name| name.trim() == "ucxide-copy").count()
    };
    Job::new(1).once().unconnected().run(move |_| {
        let mut one_cpu = rustix::thread::CpuSet::new();
        one_cpu.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one_cpu).unwrap();
        for (setting, expected) in [("auto", 0), ("2", 2)] {
            let context =
                context_with(&[("UCX_TLS", "shm"), ("UCX_COPY_THREADS", setting)]).unwrap();
            let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
            let endpoint = sender.connect(&receiver.address()).unwrap();
            for (length, expected) in [(1 << 20, 0), ((5 << 20) + 1, expected)] {
                let mut source = context.allocate(Memory::HOST, length).unwrap();
                let bytes: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
                source.write(0, &bytes).unwrap();
                let (send, mut sink) = (endpoint.start_send(1, source), vec![0; length]);
                assert_eq!(receiver.recv(1, &mut sink).unwrap().protocol(), "mapped get");
                send.wait().unwrap();
                assert!(sink == bytes);
                // A thread names itself once it runs.
                let start = std::time::Instant::now();
                while copy_threads() < expected && start.elapsed() < patience() {
                    std::thread::sleep(GLANCE);
                }
                assert_eq!(copy_threads(), expected, "{setting}, {length} bytes");
            }
        }
    });
}
