//! A new endpoint starts empty. What the old one left is the old endpoint's and the worker's.

use ucxide::{Endpoint, ErrorKind, Listener, Tags, Worker};
use ucxide_tests::Job;
use ucxide_tests::usage::Usage;

use crate::fixture::*;

/// The client's and the server's ends of a connection, over which the client has sent one of each.
fn visit(client: &Worker, listener: &Listener, text: &[u8; 3]) -> [Endpoint; 2] {
    let to_server = client.connect_to(listener.local_addr()).unwrap();
    to_server.write(text).unwrap();
    (1..=2).for_each(|tag| to_server.send(tag, text).unwrap());
    to_server.send_active(1, text, &[]).unwrap();
    to_server.flush().unwrap();
    [to_server, listener.accept().unwrap()]
}

fn leave([to_server, to_client]: &[Endpoint; 2]) {
    to_server.close().unwrap();
    to_client.recv_active(u32::MAX).unwrap_err();
}

/// The stream's bytes, the message of tag 1 and the active message's header.
fn take_one_of_each(endpoint: &Endpoint) -> [Vec<u8>; 3] {
    let (stream, count) = endpoint.start_read(vec![0; 64]).wait().unwrap();
    let tagged = endpoint.start_recv(1, vec![0; 3]).wait().unwrap().0;
    [stream[..count].to_vec(), tagged, endpoint.recv_active(1).unwrap().header().to_vec()]
}

#[test]
fn each_endpoint_of_two_workers_gives_what_came_by_it() {
    Job::new(1).unconnected().run(|rank| {
        let (server, other) = (rank.worker(), rank.context().worker().unwrap());
        let listener = server.listen("127.0.0.1:0").unwrap();
        let old = visit(&other, &listener, b"old");
        leave(&old);
        let ([_, new], [_, old]) = (visit(&other, &listener, b"new"), old);

        assert_eq!(take_one_of_each(&new), [b"new"; 3]);
        assert!(new.probe(1).unwrap().is_none());
        assert_eq!(take_one_of_each(&old), [b"old"; 3]);
        fails(old.recv(1, &mut [0; 3]), ErrorKind::Closed);
        assert_eq!(old.read(&mut [0; 3]).unwrap(), 0);
        for text in [b"old", b"new"] {
            assert_eq!(server.start_recv(2, vec![0; 3]).wait().unwrap().0, text);
        }
    });
}

#[test]
fn a_worker_that_connects_to_itself_again_starts_empty() {
    Job::new(1).unconnected().also("self").run(|rank| {
        let worker = rank.worker();
        let listener = worker.listen("127.0.0.1:0").unwrap();
        let old = visit(worker, &listener, b"old");
        leave(&old);
        assert_eq!(take_one_of_each(&visit(worker, &listener, b"new")[1]), [b"new"; 3]);
        assert_eq!(take_one_of_each(&old[1]), [b"old"; 3]);
    });
}

#[test]
fn a_reply_to_a_message_of_the_old_endpoint_does_not_reach_the_new_one() {
    Job::new(1).unconnected().run(|rank| {
        let (server, client) = (rank.worker(), rank.context().worker().unwrap());
        let listener = server.listen("127.0.0.1:0").unwrap();
        leave(&visit(&client, &listener, b"old"));
        let [to_server, _] = visit(&client, &listener, b"new");

        fails(server.recv_active(1).unwrap().reply().send(5, b"old"), ErrorKind::Closed);
        server.recv_active(1).unwrap().reply().send(5, b"new").unwrap();
        assert_eq!(to_server.start_recv(Tags::ANY, vec![0; 3]).wait().unwrap().0, b"new");
    });
}

#[test]
fn clients_that_have_come_and_gone_are_accepted_with_what_each_sent() {
    Job::new(1).unconnected().run(|rank| {
        let (server, client) = (rank.worker(), rank.context().worker().unwrap());
        let listener = server.listen("127.0.0.1:0").unwrap();
        for text in [b"one", b"two"] {
            let endpoint = client.connect_to(listener.local_addr()).unwrap();
            endpoint.write(text).and_then(|()| endpoint.send(1, text)).unwrap();
            endpoint.send_active(1, text, &[]).and_then(|()| endpoint.close()).unwrap();
        }
        for text in [b"one", b"two"] {
            let endpoint = listener.accept().unwrap();
            assert_eq!(take_one_of_each(&endpoint), [text; 3]);
            assert_eq!(endpoint.read(&mut [0; 3]).unwrap(), 0);
        }
    });
}

#[test]
fn the_id_of_a_peer_that_has_gone_leads_to_what_it_left() {
    Job::new(1).unconnected().run(|rank| {
        let (server, client) = (rank.worker(), rank.context().worker().unwrap());
        leave(&visit(&client, &server.listen("127.0.0.1:0").unwrap(), b"old"));
        assert_eq!(take_one_of_each(&server.endpoint(client.id())), [b"old"; 3]);
        assert_eq!(server.endpoint(client.id()).recv(2, &mut [0; 3]).unwrap().len(), 3);
    });
}

#[test]
fn connecting_to_a_peer_that_has_been_and_gone_unseen_gives_what_it_sent_and_then_connects_anew() {
    Job::new(1).unconnected().run(|rank| {
        let (late, early) = (rank.worker(), rank.context().worker().unwrap());
        let endpoint = early.connect(&late.address()).unwrap();
        endpoint.write(b"old").and_then(|()| endpoint.send(1, b"old")).unwrap();
        endpoint.send_active(1, b"old", &[]).and_then(|()| endpoint.send(2, b"old")).unwrap();
        endpoint.close().unwrap();
        let address = early.address();
        // This waits for the other side's goodbye.
        drop((endpoint, early));

        let first = late.connect(&address).unwrap();
        assert_eq!(take_one_of_each(&first), [b"old"; 3]);
        assert_eq!(first.read(&mut [0; 3]).unwrap(), 0);
        let second = late.connect(&address).and_then(|it| it.recv(2, &mut [0; 3]));
        fails(second, ErrorKind::Unreachable);
    });
}

#[test]
fn bytes_that_no_endpoint_can_read_any_more_are_freed() {
    Job::new(1).once().unconnected().set("UCX_RNDV_THRESH", "inf").run(|rank| {
        let (server, client) = (rank.worker(), rank.context().worker().unwrap());
        let (listener, bytes) = (server.listen("127.0.0.1:0").unwrap(), vec![1; 1 << 18]);
        let heap_after_visits = |visits| {
            for _ in 0..visits {
                let to_server = client.connect_to(listener.local_addr()).unwrap();
                to_server.write(&bytes).unwrap();
                leave(&[to_server, listener.accept().unwrap()]);
            }
            Usage::now().heap_kib
        };
        let (before, after) = (heap_after_visits(4), heap_after_visits(20));
        assert!(after < before + 2048, "the heap went from {before} to {after} KiB");
    });
}
