//! The limits that real sockets and allocations are too heavy to reach. At each, the worker goes on.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;
use std::{env, thread};

use zerocopy::IntoBytes;

use super::forgery::Forger;
use super::mock::DEVICE;
use super::network::{End, NETWORK, Packet, pass};
use super::session::Pair;
use crate::{Access, Blocks, ErrorKind, Memory, Owned, Source};
use ucp_proto::wire::{Channel, Frame, Header, Invitation, Kind, heads};

const HANDSHAKES: usize = 4096;
const BACKLOG: usize = 65_536;
const EXPORTS: usize = 262_144;

const WARN: (&str, &str) = ("LOG_LEVEL", "warn");

/// Runs the calling test in a process of its own, where this gives false, and checks its log.
fn warns_once_alone(warning: &str) -> bool {
    const ALONE: &str = "UCXIDE_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        return false;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(ALONE, "1");
    let output = command.output().unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(report.contains(" 1 passed"), "{report}");
    assert_eq!(report.matches(warning).count(), 1, "{report}");
    true
}

/// Sends `source` to GPU memory of worker 1, and gives what arrived and by which protocol.
fn carry(pair: &Pair, source: impl Source + Owned, length: usize) -> (Vec<u8>, &'static str) {
    let sink = pair.context.allocate(Memory::new(DEVICE), length).unwrap();
    let mut send = pair.endpoints[0].start_send(1, source);
    let mut receive = pair.endpoints[1].start_recv(1, sink);
    pair.settle(&mut Forger::default());
    assert!(send.test() && receive.test() && send.wait().is_ok());
    let (sink, message) = receive.wait().unwrap();
    (sink.to_vec().unwrap(), message.protocol())
}

fn assert_goes_on(pair: &Pair) {
    let mut receive = pair.endpoints[1].start_recv(1, vec![0]);
    pair.endpoints[0].send(1, &[7]).unwrap();
    pair.settle(&mut Forger::default());
    assert!(receive.test() && receive.wait().unwrap().0 == [7]);
}

/// Has a frame arrive at worker 1 as if worker 0 had sent it.
fn slip_in(pair: &Pair, frame: &[u8], times: usize) {
    NETWORK.with_borrow_mut(|network| {
        let (end, packet) = (network.open_ends()[1], Packet { bytes: frame.into(), bulk: None });
        network.ends[end].arrived.extend(std::iter::repeat_n(packet, times));
    });
    pair.settle(&mut Forger::default());
}

#[test]
fn past_4096_handshakes_the_oldest_goes_and_a_real_peer_gets_in() {
    if warns_once_alone("4096 connections are in their handshake") {
        return;
    }
    let pair = Pair::new(&[WARN, ("TLS", "mock_tcp")]);
    let (first, interface) = NETWORK.with_borrow(|network| {
        (network.ends.len(), network.ends[network.open_ends()[1]].interface)
    });
    let call = |callers: usize| {
        pass(1);
        NETWORK.with_borrow_mut(|network| {
            let connection = |_| [End::default(), End { interface, ..End::default() }];
            network.ends.extend((0..callers).flat_map(connection));
        });
        while pair.workers[1].progress() {}
    };
    let dropped = || {
        NETWORK.with_borrow(|network| {
            let callers = network.ends[first..].chunks(2).enumerate();
            Vec::from_iter(callers.filter(|(_, ends)| ends[1].ended).map(|(caller, _)| caller))
        })
    };
    [1, 1, HANDSHAKES - 2].into_iter().for_each(call);
    assert_eq!(dropped(), []);
    call(1);
    assert_eq!(dropped(), [0]);

    let newcomer = pair.context.worker().unwrap();
    let mut send = newcomer.connect(&pair.workers[1].address()).unwrap().start_send(2, vec![2]);
    assert!((0..100).any(|_| {
        pair.settle(&mut Forger::default());
        send.test()
    }));
    pair.settle(&mut Forger::default());
    assert_eq!(pair.workers[1].probe(2).unwrap().unwrap().sender(), newcomer.id());
    assert_eq!(dropped(), [0, 1]);
    assert_goes_on(&pair);
}

#[test]
fn past_65536_unaccepted_peers_a_listener_reports_no_more_until_it_has_room() {
    if warns_once_alone("a listener has 65536 peers to accept") {
        return;
    }
    let pair = Pair::new(&[WARN, ("TLS", "mock_tcp")]);
    let listener = pair.workers[1].listen("127.0.0.1:0").unwrap();
    let (mut caller, mut sealed) = (TcpStream::connect(listener.local_addr()).unwrap(), Vec::new());
    caller.set_nonblocking(true).unwrap();
    while caller.read_to_end(&mut sealed).is_err() {
        pass(1);
        pair.workers[1].progress();
    }
    let connect =
        Header::eager(Channel::Connect, Invitation::open(&sealed, &[]).unwrap().listener, 0, 0);
    let accepted = || {
        let accept = || {
            let mut accept = listener.start_accept();
            accept.test().then(|| assert_eq!(accept.wait().unwrap().peer(), pair.workers[0].id()))
        };
        std::iter::from_fn(accept).count()
    };

    slip_in(&pair, connect.as_bytes(), BACKLOG + 10);
    assert_goes_on(&pair);
    assert_eq!(accepted(), BACKLOG);
    slip_in(&pair, connect.as_bytes(), 1);
    assert_eq!(accepted(), 1);
}

#[test]
fn past_262144_exports_memory_is_copied_and_a_peer_that_exports_more_is_cut_off() {
    if warns_once_alone("262144 allocations are exported") {
        return;
    }
    let pair = Pair::new(&[
        WARN,
        ("TLS", "mock_shm,mock_gpu"),
        ("RNDV_THRESH", "0"),
        ("RNDV_SCHEME", "get_zcopy"),
    ]);
    let fresh = |byte: u8| {
        let mut buffer = pair.context.allocate(Memory::new(DEVICE), 1).unwrap();
        buffer.write(0, &[byte]).unwrap();
        pair.context.register(buffer, Access::Local).unwrap()
    };
    let mut regions: Vec<_> = (0..EXPORTS).map(|index| fresh(index as u8)).collect();
    for regions in regions.chunks(256) {
        let mut list = Blocks::new();
        regions.iter().for_each(|region| _ = list.push(region, 0, 1).unwrap());
        assert_eq!(carry(&pair, list, 256), ((0..=255).collect(), "mapped get"));
    }

    let (bytes, protocol) = carry(&pair, fresh(7), 1);
    assert!(bytes == [7] && protocol != "mapped get", "{protocol}");
    assert_eq!(carry(&pair, regions[8].clone(), 1), (vec![8], "mapped get"));
    regions[0] = fresh(9);
    assert_eq!(carry(&pair, regions[0].clone(), 1), (vec![9], "mapped get"));

    let mut watch = pair.endpoints[1].start_recv(2, Vec::new());
    let head = heads::Export { memory_type: DEVICE.to_bytes(), base: 0 };
    let frame = Frame::new(Kind::Export, u64::MAX).with(&head);
    slip_in(&pair, &[frame.header.as_bytes(), &frame.body].concat(), 1);
    assert!(watch.test());
    let failure = watch.wait().unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::PeerLost);
    assert!(failure.to_string().contains("exported more allocations"), "{failure}");
}
