//! One budget covers the unreceived messages of all of a worker's connections, ended ones included.

use std::sync::Arc;
use std::thread;

use ucxide::{Access, Endpoint, ErrorKind, Leftover, Request, Tags, Worker, WorkerOptions};
use ucxide_tests::usage::Usage;
use ucxide_tests::{Job, Rank, pattern};

use crate::fixture::*;

const BUDGET: usize = 2 << 20;
const WINDOW: usize = 512 << 10;
/// By how much each connection may exceed the budget.
const ALLOWANCE: usize = 64 << 10;
const LENGTH: usize = 4000;
/// So many messages nearly fill a window.
const BURST: usize = 120;
/// Their windows add up to eight times the budget.
const CLIENTS: usize = 32;
/// The tag of what waits for a receive, and that of what is expected.
const UNWANTED: u64 = 1;
const EXPECTED: u64 = 2;

type Bytes = Arc<Vec<u8>>;
type Start = fn(&Endpoint, Bytes) -> Request<Bytes>;

const TAGGED: Start = |endpoint, bytes| endpoint.start_send(UNWANTED, bytes);
const ACTIVE: Start = |endpoint, bytes| endpoint.start_send_active(1, &[], bytes);
const STREAM: Start = |endpoint, bytes| endpoint.start_write(bytes);

/// A worker with a small budget, whose clients are workers of the same process.
struct Server<'a> {
    rank: &'a Rank,
    worker: Worker,
}

impl Server<'_> {
    fn run(body: impl Fn(&Server<'_>)) {
        let job = Job::new(1).unconnected().set("UCX_RNDV_THRESH", "inf");
        job.set("UCX_MAX_UNRECEIVED", BUDGET).set("UCX_EAGER_WINDOW", WINDOW).run(|rank| {
            let options = WorkerOptions::default().background_progress(true);
            body(&Server { rank, worker: rank.context().worker_with(options).unwrap() });
        });
    }

    fn new_client(&self) -> Worker {
        self.rank.context().worker().unwrap()
    }

    fn connect(&self, client: &Worker) -> Endpoint {
        let endpoint = client.connect(&self.worker.address()).unwrap();
        endpoint.flush().unwrap();
        endpoint
    }

    /// Starts a burst of sends, and returns once the server has seen them all.
    fn burst(&self, endpoint: &Endpoint, start: Start) -> Vec<Request<Bytes>> {
        let bytes = Arc::new(pattern::bytes(1, LENGTH));
        let sends = (0..BURST).map(|_| start(endpoint, bytes.clone())).collect();
        let last = self.worker.start_recv(EXPECTED, Vec::new());
        endpoint.send_sync(EXPECTED, &[]).unwrap();
        last.wait().unwrap();
        sends
    }

    /// Ends a client's connection with `end`, and waits until the server knows.
    fn see_off(&self, client: &Worker, end: impl FnOnce()) {
        let watch = self.worker.endpoint(client.id()).start_recv(EXPECTED, Vec::new());
        end();
        watch.wait().unwrap_err();
    }

    /// Has clients come one after another, send a burst and go.
    fn be_visited(&self, clients: usize, start: Start) {
        for _ in 0..clients {
            let client = self.new_client();
            let endpoint = self.connect(&client);
            let _sends = self.burst(&endpoint, start);
            self.see_off(&client, || endpoint.abort());
        }
    }

    /// Takes every unwanted message, and counts the bytes that had come with them.
    fn take_buffered(&self) -> usize {
        let claims = std::iter::from_fn(|| self.worker.claim(UNWANTED).unwrap());
        claims.map(|message| message.payload().map_or(0, <[u8]>::len)).sum()
    }

    fn leftovers(&self) -> Vec<Leftover> {
        self.worker.leftovers().unwrap()
    }

    fn discard_all(&self) {
        for leftover in self.leftovers() {
            self.worker.discard_leftovers(leftover.peer).unwrap();
        }
    }
}

#[test]
fn clients_that_come_and_go_leave_no_more_than_the_budget() {
    Server::run(|server| {
        for start in [TAGGED, ACTIVE, STREAM] {
            server.be_visited(1, start);
            let before = Usage::now().heap_kib << 10;
            server.be_visited(CLIENTS - 1, start);
            let grown = (Usage::now().heap_kib << 10).saturating_sub(before);
            assert!(grown <= 3 * BUDGET, "the heap grew by {grown} bytes");
            let counted: usize = server.leftovers().iter().map(|leftover| leftover.bytes).sum();
            assert!((BUDGET / 2..=BUDGET + CLIENTS * ALLOWANCE).contains(&counted), "{counted}");
            server.discard_all();
            assert!(server.leftovers().is_empty());
        }
    });
}

#[test]
fn past_the_budget_senders_keep_their_bytes_and_service_goes_on() {
    Server::run(|server| {
        server.be_visited(CLIENTS, ACTIVE);
        let client = server.new_client();
        let (to_server, to_client) = (server.connect(&client), server.worker.endpoint(client.id()));
        let mut sends = server.burst(&to_server, TAGGED);
        let ended = sends.iter_mut().map(Request::test).filter(|&ended| ended).count();
        assert!(ended * LENGTH <= ALLOWANCE, "{ended} sends have ended");

        for length in LENGTHS {
            let request = server.worker.start_recv(EXPECTED, vec![0; length]);
            to_server.send(EXPECTED, &pattern::bytes(2, length)).unwrap();
            let reply = to_server.start_recv(EXPECTED, vec![0; length]);
            let replying = to_client.start_send(EXPECTED, request.wait().unwrap().0);
            pattern::check(2, &reply.wait().unwrap().0);
            replying.wait().unwrap();
        }

        thread::scope(|scope| {
            let sender = scope.spawn(|| to_server.send(3, &pattern::bytes(3, ALLOWANCE)).unwrap());
            server.rank.until(|| to_client.probe(3).unwrap().is_some());
            thread::sleep(GLANCE);
            assert!(!sender.is_finished(), "a blocking send did not wait for its receive");
            pattern::check(3, &to_client.start_recv(3, vec![0; ALLOWANCE]).wait().unwrap().0);
        });

        let receives = [(); BURST].map(|()| to_client.start_recv(UNWANTED, vec![0; LENGTH]));
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        receives.into_iter().for_each(|receive| pattern::check(1, &receive.wait().unwrap().0));
    });
}

#[test]
fn messages_are_eager_again_once_leftovers_are_received_or_discarded() {
    Server::run(|server| {
        for discards in [false, true] {
            server.be_visited(CLIENTS, TAGGED);
            let client = server.new_client();
            let endpoint = server.connect(&client);
            let mut held_back = server.burst(&endpoint, TAGGED);
            assert!(!held_back[BURST - 1].test(), "the budget is not used up");
            if discards {
                server.discard_all();
            }
            server.take_buffered();
            assert!(server.leftovers().is_empty());
            // The client may learn of the room only after a while.
            server.rank.until(|| {
                let _sends = server.burst(&endpoint, TAGGED);
                server.take_buffered() > 2 * ALLOWANCE
            });
            server.see_off(&client, || endpoint.abort());
        }
    });
}

#[test]
fn many_live_clients_stay_within_the_budget() {
    Server::run(|server| {
        let clients = [(); CLIENTS].map(|()| server.new_client());
        let endpoints = clients.each_ref().map(|client| server.connect(client));
        let _sends = thread::scope(|scope| {
            let bytes = Arc::new(pattern::bytes(1, LENGTH));
            let burst = |endpoint| (0..BURST).map(|_| TAGGED(endpoint, bytes.clone())).collect();
            let sends: [Vec<_>; CLIENTS] = endpoints.each_ref().map(burst);
            for endpoint in &endpoints {
                scope.spawn(|| endpoint.send_sync(EXPECTED, &[]).unwrap());
            }
            for _ in 0..CLIENTS {
                server.worker.recv(EXPECTED, &mut []).unwrap();
            }
            sends
        });
        let buffered = server.take_buffered();
        assert!(buffered <= BUDGET + CLIENTS * ALLOWANCE, "{buffered} bytes were buffered");
        endpoints.iter().for_each(Endpoint::abort);
    });
}

#[test]
fn any_of_many_clients_can_have_its_whole_window_buffered_while_the_budget_has_room() {
    Server::run(|server| {
        let clients = [(); CLIENTS].map(|()| server.new_client());
        let endpoints = clients.each_ref().map(|client| server.connect(client));
        for endpoint in &endpoints {
            for _ in 0..BURST {
                let mut send = endpoint.start_send(UNWANTED, vec![1; LENGTH]);
                assert!(send.wait_for(patience()), "a send waits for its receive");
            }
            endpoint.flush().unwrap();
            assert_eq!(server.take_buffered(), BURST * LENGTH);
        }
    });
}

#[test]
fn notifications_ask_for_credit_as_other_messages_do() {
    Server::run(|server| {
        let region = server.rank.context().register(vec![0; 8].into(), Access::ReadWrite).unwrap();
        let clients = [(); CLIENTS].map(|()| server.new_client());
        let endpoints = clients.each_ref().map(|client| server.connect(client));
        let (last, key) = (&endpoints[CLIENTS - 1], region.key());
        for _ in 0..BURST {
            let mut put = last.start_put(vec![1; 8], key.at(0).notify(1, &[2; LENGTH]));
            assert!(put.wait_for(patience()), "a notification waits for its receive");
        }
    });
}

/// Sends three messages, two active messages, and 100 bytes of the stream.
fn send_some_of_each(endpoint: &Endpoint, text: &[u8]) {
    (0..3).for_each(|_| endpoint.send(UNWANTED, text).unwrap());
    (0..2).for_each(|_| endpoint.send_active(1, &[], text).unwrap());
    endpoint.write(&[0; 100]).and_then(|()| endpoint.flush()).unwrap();
}

fn counts(leftover: &Leftover) -> [usize; 3] {
    [leftover.messages, leftover.active_messages, leftover.stream_bytes]
}

#[test]
fn leftovers_count_what_an_ended_connection_still_has_to_give() {
    Server::run(|server| {
        let (tidy, client) = (server.new_client(), server.new_client());
        let endpoint = server.connect(&tidy);
        server.see_off(&tidy, || endpoint.close().unwrap());
        let endpoint = server.connect(&client);
        send_some_of_each(&endpoint, &[0; LENGTH]);
        assert!(server.leftovers().is_empty());
        server.see_off(&client, || endpoint.close().unwrap());

        let [whole] = &server.leftovers()[..] else { panic!("one connection has left something") };
        assert_eq!((whole.peer, counts(whole)), (client.id(), [3, 2, 100]));
        assert!((5 * LENGTH + 100..ALLOWANCE).contains(&whole.bytes), "{}", whole.bytes);

        let ended = server.worker.endpoint(client.id());
        let take = |[messages, active_messages, stream_bytes]: [usize; 3]| {
            (0..messages).for_each(|_| drop(ended.claim(UNWANTED).unwrap().unwrap()));
            (0..active_messages).for_each(|_| drop(ended.recv_active(1).unwrap()));
            ended.read_exact(&mut vec![0; stream_bytes]).unwrap();
        };
        take([1, 1, 30]);
        let [rest] = &server.leftovers()[..] else { panic!("it has still left something") };
        assert_eq!(counts(rest), [2, 1, 70]);
        assert!(rest.bytes <= whole.bytes - 2 * LENGTH, "{}", rest.bytes);
        take(counts(rest));
        assert!(server.leftovers().is_empty());
    });
}

#[test]
fn discarding_drops_all_that_one_peers_ended_connections_left_and_nothing_else() {
    Server::run(|server| {
        let (client, other) = (server.new_client(), server.new_client());
        let visit = |worker: &Worker, text: &[u8]| {
            let endpoint = server.connect(worker);
            send_some_of_each(&endpoint, text);
            let servers_end = server.worker.endpoint(worker.id());
            server.see_off(worker, || endpoint.close().unwrap());
            servers_end
        };
        let discarded = [visit(&client, b"first"), visit(&client, b"again")];
        let kept = visit(&other, b"other");
        let to_server = server.connect(&client);
        send_some_of_each(&to_server, b"alive");
        let peers = || server.leftovers().iter().map(|it| it.peer).collect::<Vec<_>>();
        assert_eq!(peers().iter().filter(|&&peer| peer == client.id()).count(), 2);

        for _ in 0..2 {
            server.worker.discard_leftovers(client.id()).unwrap();
            assert_eq!(peers(), [other.id()]);
        }
        for endpoint in discarded {
            fails(endpoint.recv(Tags::ANY, &mut [0; 5]), ErrorKind::Closed);
            fails(endpoint.recv_active(1), ErrorKind::Closed);
            assert!(!matches!(endpoint.read(&mut [0; 100]), Ok(1..)));
        }
        for (endpoint, text) in [(kept, b"other"), (server.worker.endpoint(client.id()), b"alive")]
        {
            assert_eq!(server.worker.start_recv(UNWANTED, vec![0; 5]).wait().unwrap().0, b"other");
            assert_eq!(endpoint.start_recv(UNWANTED, vec![0; 5]).wait().unwrap().0, text);
            assert_eq!(endpoint.recv_active(1).unwrap().payload().unwrap(), text);
            endpoint.read_exact(&mut [0; 100]).unwrap();
        }
    });
}
