//! The side channel, on loopback and the simulated libibverbs.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ucs::event::EpollSet;
use uct::plugin::Interface;
use uct::{Error, ErrorKind, Result};
use zerocopy::FromZeros;

use super::frame::{Frame, Name, Role};
use super::handshake::Handshake;
use super::side_channel::SideChannel;
use super::{Address, Limits, Mailbox, WireupThread};
use crate::fabric::PortPair;
use crate::host::PortChange;
use crate::host::tests::TestHost;
use crate::queues::QueuePairInfo;
use crate::worker::harness::{Worker, until};

fn address_of(worker: &Worker) -> Address {
    Address::parse(&worker.interface.address()).unwrap()
}

/// A socket of the test's own, and an address of `worker` that leads there instead.
fn wrong_listener(worker: &Worker) -> (TcpListener, Vec<u8>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address { sockets: vec![listener.local_addr().unwrap()], ..address_of(worker) };
    (listener, address.to_bytes())
}

#[test]
fn a_wrong_listener_that_passes_everything_on_gets_no_queue_pair() {
    let [mut caller, mut called] = Worker::pair(&[]);
    let ((listener, address), socket) = (wrong_listener(&called), address_of(&called).sockets[0]);
    let relay = thread::spawn(move || {
        let ends = [listener.accept().unwrap().0, TcpStream::connect(socket).unwrap()];
        let pass = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        };
        thread::scope(|scope| {
            scope.spawn(|| pass(&ends[0], &ends[1]));
            pass(&ends[1], &ends[0]);
        });
    });
    assert_eq!(caller.connect(&address).unwrap_err().kind(), ErrorKind::Unreachable);
    relay.join().unwrap();
    assert_eq!((called.step().connected, called.queue_pairs(), caller.queue_pairs()), (0, 0, 0));
}

#[test]
fn what_a_dialler_tells_a_wrong_listener_is_of_no_use_at_the_right_one() {
    let [mut caller, called] = Worker::pair(&[]);
    let ((listener, address), socket) = (wrong_listener(&called), address_of(&called).sockets[0]);
    // The wrong listener opens as the right one does.
    let mut opening = [0; 4096];
    let mut sample = TcpStream::connect(socket).unwrap();
    sample.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let length = sample.read(&mut opening).unwrap();
    caller.interface.connect(&address, &uct::Link::default()).unwrap();
    let (mut dialler, mut told) = (listener.accept().unwrap().0, [0; 4096]);
    dialler.write_all(&opening[..length]).unwrap();
    let length = dialler.read(&mut told).unwrap();

    // The replay is answered, or hung up on, once it has been dealt with.
    let mut replay = TcpStream::connect(socket).unwrap();
    replay.write_all(&told[..length]).unwrap();
    replay.shutdown(Shutdown::Write).unwrap();
    let _ = replay.read_to_end(&mut Vec::new());
    assert_eq!((called.queue_pairs(), caller.queue_pairs()), (0, 0));
}

#[test]
fn a_listener_that_cannot_prove_itself_is_told_of_no_queue_pair() {
    let [mut caller, called] = Worker::pair(&[]);
    let (listener, address) = wrong_listener(&called);
    caller.interface.connect(&address, &uct::Link::default()).unwrap();
    let mut channel = side_channel(listener.accept().unwrap().0);
    channel.send(&Frame::Challenge([0; 16])).unwrap();
    let Ok(Frame::Response { proof, .. }) = next(&mut channel) else { panic!("no response") };
    channel.send(&Frame::Welcome(proof)).unwrap();
    assert!(ending(&mut channel).contains("closed the connection"));
    until(|| !caller.step().closed.is_empty());
    assert!(caller.seen.closed[0].to_string().contains("not the worker"));
}

fn side_channel(stream: TcpStream) -> SideChannel {
    SideChannel::new(stream, &EpollSet::new().unwrap(), 0).unwrap()
}

fn next(channel: &mut SideChannel) -> Result<Frame> {
    let mut frame = None;
    until(|| {
        frame = channel.receive().transpose();
        frame.is_some()
    });
    frame.unwrap()
}

/// Why the side channel ends, which must be the next thing that happens on it.
#[track_caller]
fn ending(channel: &mut SideChannel) -> String {
    next(channel).unwrap_err().to_string()
}

/// A wire-up thread whose worker is never called, and callers that go step by step.
struct Called {
    address: Address,
    _thread: WireupThread,
    _host: TestHost,
}

impl Called {
    fn start(limits: Limits) -> Self {
        let (host, mailbox) = (TestHost::new(&[], &[]), Arc::new(Mailbox::new().unwrap()));
        let thread = WireupThread::start(&host.host, &mailbox, limits).unwrap();
        Self {
            address: Address::parse(&thread.listen(None)).unwrap(),
            _thread: thread,
            _host: host,
        }
    }

    fn call(&self) -> SideChannel {
        side_channel(TcpStream::connect(self.address.sockets[0]).unwrap())
    }

    fn challenged(&self) -> SideChannel {
        let mut channel = self.call();
        assert!(matches!(next(&mut channel), Ok(Frame::Challenge(_))));
        channel
    }

    fn proved(&self) -> Result<SideChannel> {
        let mut channel = self.call();
        let mut handshake = Handshake::AwaitsChallenge { socket: self.address.sockets[0] };
        let mut outcome = Ok::<_, Error>(false);
        until(|| {
            outcome = handshake.advance(&mut channel, &self.address.secret);
            outcome != Ok(false)
        });
        outcome.map(|_| channel)
    }

    fn hello(&self) -> Frame {
        Frame::Hello(self.address.host.clone())
    }

    fn request(&self, role: Role) -> Frame {
        let (address, mut info) = (self.address.host.port(0).address, QueuePairInfo::new_zeroed());
        (info.window, info.address, info.number) = (1.into(), address, 77.into());
        Frame::Request(Name { role, pair: PortPair { local: 0, remote: 0 } }, info)
    }

    fn ask(&self, channel: &mut SideChannel, role: Role) -> Result<()> {
        channel.send(&self.request(role))?;
        next(channel).map(|frame| assert!(matches!(frame, Frame::Grant(..)), "{frame:?}"))
    }

    fn accepted(&self) -> Result<SideChannel> {
        let mut channel = self.proved()?;
        channel.send(&self.hello())?;
        self.ask(&mut channel, Role::Messages).map(|()| channel)
    }

    /// A caller that has said `Ready` and has been given a rail.
    fn connected(&self) -> Result<SideChannel> {
        let mut channel = self.accepted()?;
        channel.send(&Frame::Ready(1))?;
        self.ask(&mut channel, Role::Accesses).map(|()| channel)
    }
}

#[test]
fn a_caller_that_speaks_out_of_turn_is_turned_away() {
    let called = Called::start(Limits::DEFAULT);
    let rail = called.request(Role::Accesses);
    let Frame::Request(name, info) = rail else { unreachable!() };
    let beyond = Name { pair: PortPair { local: 0, remote: 2 }, ..name };
    for (mut channel, frame) in [
        (called.challenged(), called.hello()),
        (called.challenged(), rail.clone()),
        (called.proved().unwrap(), rail.clone()),
        (called.accepted().unwrap(), rail),
        (called.connected().unwrap(), Frame::Ready(1)),
        (called.connected().unwrap(), called.hello()),
        (called.connected().unwrap(), Frame::Request(beyond, info)),
        (called.connected().unwrap(), Frame::Grant(name, info)),
        (called.connected().unwrap(), Frame::Released(name)),
        (called.connected().unwrap(), Frame::Broken(1)),
        (called.connected().unwrap(), Frame::Port(PortChange { port: 2, is_up: false })),
    ] {
        channel.send(&frame).unwrap();
        assert!(ending(&mut channel).contains("makes no sense"), "{frame:?}");
    }
}

#[test]
fn a_frame_that_is_slipped_in_after_the_proof_ends_the_side_channel() {
    let called = Called::start(Limits::DEFAULT);
    let socket = called.address.sockets[0];
    let mut stream = TcpStream::connect(socket).unwrap();
    let (mut channel, mut handshake) =
        (side_channel(stream.try_clone().unwrap()), Handshake::AwaitsChallenge { socket });
    until(|| handshake.advance(&mut channel, &called.address.secret).unwrap());
    let body = called.hello().to_bytes();
    stream.write_all(&[&(body.len() as u16).to_le_bytes(), &body[..], &[0; 32]].concat()).unwrap();
    assert!(ending(&mut channel).contains("not the peer's"));
}

#[test]
fn a_caller_that_stops_at_any_step_is_dropped_at_its_deadline_and_a_connected_one_is_not() {
    let called = Called::start(Limits { timeout: Duration::from_millis(300), ..Limits::DEFAULT });
    // On a busy machine the deadline can pass before the step is reached.
    let reach = |step: fn(&Called) -> Result<SideChannel>| {
        (0..200).find_map(|_| step(&called).ok()).unwrap()
    };
    let mut connected = reach(Called::connected);
    for mut channel in [called.challenged(), reach(Called::proved), reach(Called::accepted)] {
        ending(&mut channel);
    }
    called.ask(&mut connected, Role::Accesses).unwrap();
}

#[test]
fn the_oldest_silent_caller_makes_way_for_one_with_a_proof() {
    let timeout = Duration::from_secs(3600);
    let called = Called::start(Limits { callers: 2, timeout, ..Limits::DEFAULT });
    let [mut oldest, mut other] = [(); 2].map(|()| called.challenged());
    called.connected().unwrap();
    ending(&mut oldest);
    assert_eq!(other.receive(), Ok(None));
}

#[test]
fn callers_with_a_proof_hold_a_bounded_number_of_queue_pairs_while_the_worker_is_away() {
    let timeout = Duration::from_secs(3600);
    let called = Called::start(Limits { unready: 3, timeout, ..Limits::DEFAULT });
    let mut channels = [(); 4].map(|()| called.accepted().unwrap());
    assert!(ending(&mut channels[0]).contains("too long"));
    assert_eq!(channels[1].receive(), Ok(None));
    let refusal = (0..9).find_map(|_| called.accepted().err()).unwrap();
    assert!(refusal.to_string().contains("too many connections"), "{refusal}");
}

#[test]
fn an_address_at_one_ip_names_no_other_and_leads_to_the_worker() {
    let [mut caller, mut called] = Worker::pair(&[]);
    let ip = Ipv4Addr::new(127, 0, 0, 2);
    let address = called.interface.address_at(ip.into());
    let sockets = Address::parse(&address).unwrap().sockets;
    assert_eq!(sockets.iter().map(SocketAddr::ip).collect::<Vec<_>>(), [ip]);
    assert_eq!(called.interface.address_at(ip.to_ipv6_mapped().into()), address);
    caller.connect(&address).unwrap();
    until(|| called.step().connected == 1);
    // The settings allow loopback only.
    assert_eq!(called.interface.address_at(Ipv4Addr::new(192, 0, 2, 1).into()), []);
}
