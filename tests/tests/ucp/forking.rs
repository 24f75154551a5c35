//! `fork` in a process that uses Ucxide.

use ucxide::{Access, Context, ErrorKind, Memory, RemoteKey};
use ucxide_tests::fork::in_child;
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

#[test]
fn a_child_gets_errors_and_drops_its_handles_while_the_parents_transfers_go_on() {
    Job::pair().unconnected().run(|rank| {
        let context = Context::new().unwrap();
        let worker = context.worker().unwrap();
        let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
        let library = |seed| pattern::buffer(&context, Memory::HOST, seed, LONG);
        let region = context.register(library(2), Access::Read).unwrap();
        let key = RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap();
        endpoint.get(&mut [0; 8], &key).unwrap();
        let (receive, send) =
            (endpoint.start_recv(1, library(0)), endpoint.start_send(1, library(1)));
        let pending = endpoint.start_recv(2, vec![0]);

        let state = (library(3), context, worker, endpoint, region, receive, send, pending);
        let (buffer, _context, _worker, endpoint, _region, receive, send, pending) =
            in_child(state, |(mut buffer, context, worker, endpoint, region, _, _, pending)| {
                fails(endpoint.send(1, &[0]), ErrorKind::Forked);
                fails(endpoint.get(&mut [0; 8], &key), ErrorKind::Forked);
                fails(pending.wait(), ErrorKind::Forked);
                fails(context.worker(), ErrorKind::Forked);
                fails(context.allocate(Memory::HOST, 1), ErrorKind::Forked);
                fails(region.write(0, &[0]), ErrorKind::Forked);
                assert!(buffer.as_mut_slice().is_none() && !worker.progress());
                endpoint.abort();
            });

        pattern::check_buffer(1, &receive.wait().unwrap().0);
        send.wait().unwrap();
        pattern::check_buffer(3, &buffer);
        rank.barrier();
        pattern::check(2, &endpoint.start_get(vec![0; LONG], &key).wait().unwrap());
        endpoint.send(2, &[2]).unwrap();
        assert_eq!(pending.wait().unwrap().0, [2]);
        rank.barrier();
    });
}

#[test]
fn a_child_talks_to_its_parent_through_a_context_of_its_own() {
    Job::new(1).run(|rank| {
        let (address, receive) =
            (rank.worker().address(), rank.worker().start_recv(1, vec![0; LONG]));
        in_child((), |()| {
            let endpoint = Context::new().unwrap().worker().unwrap().connect(&address).unwrap();
            endpoint.send(1, &pattern::bytes(1, LONG)).unwrap();
        });
        pattern::check(1, &receive.wait().unwrap().0);
    });
}
