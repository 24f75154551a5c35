//! Each protocol moves every byte, and is used where `explain` says.

use std::collections::BTreeSet;

use ucxide::{Endpoint, ErrorKind, Memory, Operation, Proximity};
use ucxide_tests::{Job, Rank, machine, pattern};

use crate::fixture::*;

const MARGIN: usize = 61;

/// Sends `length` bytes between unaligned views, and checks them, their margins and the protocol.
fn transfer(rank: &Rank, source: Memory, sink: Memory, length: usize) {
    let (endpoint, seed) = (rank.endpoint(), length as u64);
    if rank.index() == 0 {
        let mut buffer = zeros(rank, source, length + 3).split_off(3).unwrap();
        match buffer.as_mut_slice() {
            Some(bytes) => pattern::fill_at(seed, 0, bytes),
            None => buffer.write(0, &pattern::bytes(seed, length)).unwrap(),
        }
        return endpoint.send(0, &buffer).unwrap();
    }
    let mut before = zeros(rank, sink, length + 2 * MARGIN);
    let mut buffer = before.split_off(MARGIN).unwrap();
    let after = buffer.split_off(length).unwrap();
    let (buffer, message) = endpoint.start_recv(0, buffer).wait().unwrap();
    pattern::check_buffer(seed, &buffer);
    [before, after].iter().for_each(|margin| assert_all(&margin.to_vec().unwrap(), 0));
    let explanation = endpoint.explain(Operation::Send, source, sink).unwrap();
    let explained = explanation.choice(length).unwrap().protocol;
    assert_eq!(message.protocol(), explained, "{length} bytes\n{explanation}");
}

/// The lengths at which the protocol changes, and their neighbours.
fn thresholds(endpoint: &Endpoint, source: Memory, sink: Memory) -> BTreeSet<usize> {
    let explanation = endpoint.explain(Operation::Send, source, sink).unwrap();
    let starts = explanation.choices.iter().map(|choice| *choice.lengths.start());
    let starts = starts.filter(|&start| start <= machine::size(64 << 20));
    starts.flat_map(|start| [start.saturating_sub(1), start, start + 1]).collect()
}

pub fn transfer_at_thresholds(rank: &Rank) {
    for (source, sink) in memories().into_iter().flat_map(|from| memories().map(|to| (from, to))) {
        for length in thresholds(rank.endpoint(), source, sink).into_iter().chain([LONG]) {
            transfer(rank, source, sink, length);
            rank.barrier();
        }
    }
    assert_eq!(rank.endpoint().counters().fallbacks, 0);
}

#[test]
fn the_explained_protocol_is_used_at_each_threshold_and_its_neighbours() {
    Job::pair().run(transfer_at_thresholds);
}

#[test]
fn every_rendezvous_scheme_moves_every_length() {
    for scheme in ["get_zcopy", "rkey_ptr", "put_zcopy", "split", "get_ppln", "put_ppln", "am"] {
        let job = Job::pair().set("UCX_RNDV_SCHEME", scheme).set("UCX_RNDV_THRESH", 0);
        job.run(transfer_at_thresholds);
    }
}

#[test]
fn zero_copy_can_be_limited_or_turned_off() {
    for threshold in ["700k", "inf"] {
        Job::pair().set("UCX_ZCOPY_THRESH", threshold).run(transfer_at_thresholds);
    }
}

#[test]
fn lengths_near_each_power_of_two_arrive() {
    Job::pair().run(|rank| {
        // Headers take up to some dozens of bytes, so a transport's limit lies a little below one.
        for power in (3..18).map(|shift| 1usize << shift) {
            for length in [0, 1, 8, 15, 16, 17, 24, 32, 33, 64].map(|less| power.abs_diff(less)) {
                transfer(rank, memories()[0], memories()[0], length);
            }
            rank.barrier();
        }
    });
}

#[test]
fn a_very_long_message_arrives() {
    let length = machine::size((256 << 20) + 1);
    Job::pair().run(|rank| transfer(rank, memories()[0], usual(), length));
}

#[test]
fn peers_with_different_settings_understand_each_other() {
    let job = Job::pair().set_on(0, "UCX_RNDV_THRESH", "inf").set_on(1, "UCX_RNDV_THRESH", 0);
    let job = job.set_on(0, "UCX_RNDV_SCHEME", "put_zcopy").set_on(0, "UCX_ZCOPY_THRESH", "64k");
    job.set_on(1, "UCX_ZCOPY_THRESH", "inf").set_on(1, "UCX_EAGER_WINDOW", "16k").run(|rank| {
        for length in LENGTHS {
            let send = rank.endpoint().start_send(0, pattern::bytes(1, length));
            pattern::check(1, &rank.endpoint().start_recv(0, vec![0; length]).wait().unwrap().0);
            send.wait().unwrap();
        }
    });
}

#[test]
fn a_context_explains_what_an_endpoint_will_do() {
    Job::pair().run(|rank| {
        for operation in [Operation::Send, Operation::Put, Operation::Get] {
            let (from, to) = (usual(), memories()[0]);
            let foreseen = rank.context().explain(operation, from, to, Proximity::SameHost);
            let actual = rank.endpoint().explain(operation, from, to);
            assert_eq!(foreseen.unwrap().to_string(), actual.unwrap().to_string());
        }
    });
}

#[test]
fn counters_give_each_protocol_its_operations_and_bytes() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        assert_eq!(endpoint.counters().protocols, []);
        rank.barrier();
        for length in [SHORT, SHORT, SHORT, LONG, LONG] {
            transfer(rank, Memory::HOST, Memory::HOST, length);
        }
        rank.barrier();
        let counters = endpoint.counters();
        let found: Vec<_> = (counters.protocols.iter())
            .map(|counted| {
                let (used, unused) = match rank.index() {
                    0 => (counted.sent, counted.received),
                    _ => (counted.received, counted.sent),
                };
                assert_eq!(unused, Default::default());
                (counted.protocol, used.operations, used.bytes as usize)
            })
            .collect();
        let explanation = endpoint.explain(Operation::Send, Memory::HOST, Memory::HOST).unwrap();
        let rendezvous = explanation.choice(LONG).unwrap().protocol;
        assert_eq!(found, [("eager", 3, 3 * SHORT), (rendezvous, 2, 2 * LONG)]);
        rank.barrier();
        endpoint.close().unwrap();
        assert_eq!(endpoint.counters(), counters);
    });
}

#[test]
fn memory_that_cannot_exist_is_not_explained() {
    Job::new(1).once().unconnected().run(|rank| {
        for name in ["host-vmm", "host-pinned", "host:1"] {
            let memory = name.parse().unwrap();
            for (from, to) in [(memory, Memory::HEAP), (Memory::HOST, memory)] {
                let path = rank.context().explain(Operation::Send, from, to, Proximity::SameHost);
                assert_mentions(&fails(path, ErrorKind::Unsupported), &[name]);
            }
        }
    });
}
