//! A long transfer is done in slices, between which its worker serves others.

use std::thread;

use ucxide::{Access, Buffer, Endpoint, Memory, Output, Owned, Region, Request, Worker};
use ucxide_tests::{Job, Rank};

use crate::fixture::*;

const LENGTH: usize = 512 << 20;
/// The fewest things that must get done during a transfer. In one piece or two, it lets in three.
const TURNS: usize = 8;
/// The distance between the bytes that show how far a transfer has come.
const STRIDE: usize = 1 << 20;

fn marked(rank: &Rank, memory: Memory) -> Buffer {
    let mut buffer = zeros(rank, memory, LENGTH);
    (0..LENGTH).step_by(STRIDE).for_each(|offset| buffer.write(offset, &[1]).unwrap());
    buffer
}

fn marks_in(region: &Region) -> usize {
    let is_marked = |&offset: &usize| {
        let mut byte = [0];
        region.read(offset, &mut byte).unwrap();
        byte == [1]
    };
    (0..LENGTH).step_by(STRIDE).filter(is_marked).count()
}

fn empty_region(rank: &Rank, memory: Memory) -> Region {
    rank.context().register(zeros(rank, memory, LENGTH), Access::ReadWrite).unwrap()
}

/// Other threads can copy while a loaded machine holds this one up, so `turns` has several tries.
#[track_caller]
fn assert_takes_turns(name: &str, mut turns: impl FnMut() -> usize) {
    let mut tries = (0..5).map(|_| turns()).inspect(|turns| eprintln!("{name}: {turns} turns"));
    assert!(tries.any(|turns| turns >= TURNS), "{name} kept its worker to itself");
}

/// Three workers that only this thread advances, so that the order of events is theirs alone.
struct Trio {
    server: Worker,
    /// The other side of the server's long transfer.
    partner: Worker,
    /// It makes round trips with the server.
    client: Worker,
}

impl Trio {
    fn run(body: impl Fn(&Rank, &Self, Memory)) {
        Job::new(1).over("sm").unconnected().set("UCX_SERVICE_THREAD", "n").run(|rank| {
            let [server, partner, client] = [(); 3].map(|()| rank.context().worker().unwrap());
            let trio = Self { server, partner, client };
            let endpoints = [&trio.partner, &trio.client].map(|it| trio.connect(it));
            MEMORIES.into_iter().for_each(|memory| body(rank, &trio, memory));
            endpoints.iter().for_each(Endpoint::abort);
        });
    }

    fn connect(&self, worker: &Worker) -> Endpoint {
        let endpoint = worker.connect(&self.server.address()).unwrap();
        self.finish(endpoint.start_flush());
        endpoint
    }

    fn finish<B: Owned, O: Output<B>>(&self, mut request: Request<B, O>) {
        while !request.test() {
            for worker in [&self.server, &self.partner, &self.client] {
                worker.progress();
            }
        }
        request.wait().map_err(ucxide::Error::from).unwrap();
    }

    /// Counts the round trips that end while some of the marks have reached `sink`, and others not.
    fn round_trips_while_filling(&self, sink: &Region) -> usize {
        let to_server = self.client.endpoint(self.server.id());
        let to_client = self.server.endpoint(self.client.id());
        let mut round_trips = 0;
        loop {
            for (from, to) in [(&to_server, &to_client), (&to_client, &to_server)] {
                drop(from.start_send(2, vec![0; 8]));
                self.finish(to.start_recv(2, vec![0; 8]));
            }
            self.partner.progress();
            match marks_in(sink) {
                0 => {}
                marks if marks < LENGTH / STRIDE => round_trips += 1,
                _ => return round_trips,
            }
        }
    }
}

#[test]
fn round_trips_with_another_peer_go_on_during_a_long_receive() {
    Trio::run(|rank, trio, memory| {
        assert_takes_turns(&format!("a receive into {memory}"), || {
            let sink = empty_region(rank, memory);
            let receive = trio.server.start_recv(1, sink.clone());
            let send = trio.partner.endpoint(trio.server.id()).start_send(1, marked(rank, memory));
            let round_trips = trio.round_trips_while_filling(&sink);
            trio.finish(receive);
            trio.finish(send);
            round_trips
        });
    });
}

#[test]
fn round_trips_with_another_peer_go_on_during_a_long_put_or_get() {
    Trio::run(|rank, trio, memory| {
        let endpoint = trio.server.endpoint(trio.partner.id());
        let source = rank.context().register(marked(rank, memory), Access::Read).unwrap();
        for is_put in [true, false] {
            let name = if is_put { "a put" } else { "a get" };
            assert_takes_turns(&format!("{name} of {memory}"), || {
                let sink = empty_region(rank, memory);
                let transfer = if is_put {
                    endpoint.start_put(source.clone(), &sink.key())
                } else {
                    endpoint.start_get(sink.clone(), &source.key())
                };
                let round_trips = trio.round_trips_while_filling(&sink);
                trio.finish(transfer);
                round_trips
            });
        }
    });
}

/// Counts the calls on `worker` after which `sink` has more of the marks than before, but not all.
fn calls_while_filling(worker: &Worker, sink: &Region) -> usize {
    let (mut calls, mut seen) = (0, 0);
    loop {
        assert!(worker.probe(2).unwrap().is_none());
        let marks = marks_in(sink);
        if marks == LENGTH / STRIDE {
            return calls;
        }
        calls += usize::from(marks > seen);
        seen = marks;
    }
}

#[test]
fn another_thread_can_call_a_worker_during_its_long_receive() {
    Job::pair().over("sm").set("UCX_RNDV_SCHEME", "get_zcopy").sides(
        |rank| {
            assert_takes_turns("a blocking receive", || {
                let (worker, sink) = (rank.worker(), empty_region(rank, Memory::HEAP));
                thread::scope(|scope| {
                    let caller = scope.spawn(|| calls_while_filling(worker, &sink));
                    rank.tell(1, b"send");
                    worker.start_recv(1, sink.clone()).wait().unwrap();
                    caller.join().unwrap()
                })
            });
            rank.tell(1, b"stop");
        },
        |rank| {
            let source = marked(rank, Memory::HEAP);
            while rank.hear(0) == b"send" {
                rank.endpoint().send(1, &source).unwrap();
            }
        },
    );
}
