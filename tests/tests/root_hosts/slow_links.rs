//! On a link so slow that one message outlasts the keepalive time-out, moving bytes are a sign of life.

use std::time::Duration;

use ucxide_tests::{Job, machine, network, pattern};

/// How many times the keepalive time-out a test's transfers take.
const TIMEOUTS: usize = 2;

fn timeout() -> Duration {
    machine::time(Duration::from_secs(2))
}

fn hosts() -> Job {
    network::apart(Job::pair().over("tcp"))
        .set("UCX_KEEPALIVE_INTERVAL", (timeout() / 20).as_secs_f64())
        .set("UCX_KEEPALIVE_TIMEOUT", timeout().as_secs_f64())
}

/// The bytes that keep a link of this rate busy for the length of a test.
fn bytes_at(bits_per_second: usize) -> usize {
    bits_per_second / 8 * TIMEOUTS * timeout().as_secs() as usize
}

/// Each of `senders` sends the other rank one long message.
fn send_slowly(senders: &[usize]) {
    const RATE: usize = 1_000_000;
    hosts().run(|rank| {
        network::join(rank);
        network::throttle(RATE);
        rank.connect();
        let (endpoint, length) = (rank.endpoint(), bytes_at(RATE));
        let receive =
            senders.contains(&rank.peer()).then(|| endpoint.start_recv(1, vec![0; length]));
        rank.barrier();
        if senders.contains(&rank.index()) {
            endpoint.send(1, &pattern::bytes(1, length)).unwrap();
        }
        if let Some(receive) = receive {
            pattern::check(1, &receive.wait().unwrap().0);
        }
        endpoint.flush().unwrap();
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_message_that_takes_longer_than_the_keepalive_time_out_arrives() {
    send_slowly(&[0]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn such_messages_arrive_in_both_directions_at_once() {
    send_slowly(&[0, 1]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn none_of_64_clients_that_share_a_link_is_declared_dead() {
    const CLIENTS: usize = 64;
    const RATE: usize = 100_000_000;
    let length = bytes_at(RATE) / CLIENTS;
    hosts().run(|rank| {
        network::join(rank);
        let server = rank.addresses(rank.worker()).swap_remove(0);
        if rank.index() == 0 {
            let receives = [(); CLIENTS].map(|()| rank.worker().start_recv(1, vec![0; length]));
            receives.into_iter().for_each(|receive| pattern::check(1, &receive.wait().unwrap().0));
            return;
        }
        network::throttle(RATE);
        let clients = [(); CLIENTS].map(|()| rank.context().worker().unwrap());
        let endpoints = clients.each_ref().map(|client| client.connect(&server).unwrap());
        endpoints.iter().for_each(|endpoint| endpoint.flush().unwrap());
        let bytes = pattern::bytes(1, length);
        std::thread::scope(|scope| {
            for endpoint in &endpoints {
                scope.spawn(|| endpoint.send(1, &bytes).and_then(|()| endpoint.flush()).unwrap());
            }
        });
    });
}
