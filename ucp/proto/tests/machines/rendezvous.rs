//! A sender and a receiver move a message by each protocol. When a step fails, another protocol takes
//! over; when the connection ends, each side gets back what it gave its machine.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ucp_proto::endpoint::PeerKey;
use ucp_proto::memory::{Class, RunList, Traits};
use ucp_proto::message::{Envelope, Unexpected};
use ucp_proto::rendezvous::{
    PIPELINE_DEPTH, Part, Pipeline, ReceiveId, Receiver, Rtr, Sender, Sink, atp,
};
use ucp_proto::select::{Lanes, Policy, Protocol, Proximity, Scheme, Selector};
use ucp_proto::wire::{Channel, Frame, Kind, Reader, Remote, WorkerId};
use ucs::attributes::{Capabilities as Can, Reach};
use ucs::error::{Error, Result};
use ucs::memory::MemoryType;
use ucs::settings::{Limit, parse};
use ucs::span::{Direction, Span};

use crate::world::*;

const LENGTH: usize = 50_000;
const PIECE: usize = 4096;
const GPU: Class = Class { memory_type: MemoryType::CUDA, traits: Traits::empty() };

/// What makes the receiver choose each protocol first: a scheme, both sides' memory, and a transport
/// that carries bulk payloads and no descriptors.
const CASES: [(Protocol, Scheme, Class, bool); 9] = [
    (Protocol::MappedGet, Scheme::Get, Class::LIBRARY, false),
    (Protocol::MappedPut, Scheme::Put, Class::LIBRARY, false),
    (Protocol::ZeroCopyGet, Scheme::Get, Class::HEAP, false),
    (Protocol::ZeroCopyPut, Scheme::Put, Class::HEAP, false),
    (Protocol::Split, Scheme::Split, Class::LIBRARY, false),
    (Protocol::SharedStaging, Scheme::Staging, GPU, false),
    (Protocol::WireStaging, Scheme::Staging, GPU, true),
    (Protocol::ZeroCopyStream, Scheme::Put, Class::HEAP, true),
    (Protocol::CopiedStream, Scheme::Fragments, Class::HEAP, true),
];

fn lanes(is_remote: bool) -> Lanes {
    let transports = match is_remote {
        true => vec![transport(0, "wire", Can::MESSAGES | Can::BULK, Reach::NETWORK)],
        false => vec![
            transport(0, "shm", Can::MESSAGES | Can::DESCRIPTORS | Can::MAP, Reach::HOST),
            transport(1, "cma", Can::PUT | Can::GET | Can::ACCESS_USES_CPU, Reach::HOST),
        ],
    };
    let transports: Vec<_> = transports.into_iter().map(Arc::new).collect();
    Lanes::new(
        &transports,
        &transports[0],
        if is_remote { Proximity::OtherHost } else { Proximity::SameHost },
        |_| true,
    )
}

fn selector(scheme: Scheme) -> Selector {
    Selector::new(Arc::new(Policy {
        rendezvous_threshold: parse::keyed_size("auto").unwrap(),
        scheme: Some(scheme),
        zero_copy_threshold: Limit::Auto,
        eager_window: 1 << 20,
        keep_registrations: true,
        strict_paths: false,
        log_tables: false,
        warned_of_staging: false.into(),
        told_of_staging: false.into(),
    }))
}

/// A copy that has started, and can end at any later step.
enum Copy {
    Read(ReceiveId, Range<usize>),
    Write(u64, Range<usize>),
    Fill(u64, Range<usize>),
}

struct Transfer {
    sender: Sender<&'static str>,
    pipeline: Pipeline<(), Vec<u8>>,
    receiver: Receiver<&'static str>,
    selector: Selector,
    lanes: Arc<Lanes>,
    class: Class,
    source: Vec<u8>,
    sink: Vec<u8>,
    /// The frames on their way to the sender, and to the receiver.
    wires: [VecDeque<Frame>; 2],
    copies: Vec<Copy>,
    /// How many receives were started, and how the send and each of those ended.
    receives: usize,
    sent: Option<Result<()>>,
    received: Vec<Result<Protocol>>,
    send_error: Option<Error>,
}

impl Transfer {
    fn new(scheme: Scheme, class: Class, is_remote: bool) -> Self {
        let mut selector = selector(scheme);
        let mut sender = Sender::new(10);
        let source = Remote::new(
            class.with(Traits::LENDABLE),
            0,
            RunList::single(1, Span { address: 0, length: LENGTH }),
        );
        let (_, rts) = sender.announce(Envelope::new(Channel::Tagged, 7, &[]), &source, "send");
        Self {
            sender,
            pipeline: Pipeline::default(),
            receiver: Receiver::new(None, true),
            lanes: selector.intern(lanes(is_remote)),
            selector,
            class,
            source: (0..LENGTH).map(|index| (index % 251) as u8 + 1).collect(),
            sink: vec![0; LENGTH],
            wires: [VecDeque::new(), [rts].into()],
            copies: Vec::new(),
            receives: 0,
            sent: None,
            received: Vec::new(),
            send_error: None,
        }
    }

    fn attempt(&mut self, id: ReceiveId, cause: Option<&Error>) {
        let protocol = match self.receiver.choose(
            id,
            &mut self.selector,
            &self.lanes,
            cause,
            Duration::default,
        ) {
            Ok(protocol) => protocol,
            Err(error) => return self.finish(id, Some(error)),
        };
        let Part { sink_offset: address, length, .. } = self.receiver.get(id).unwrap().part;
        match protocol.one_sided() {
            Some((_, Direction::Get)) => {
                self.copies.push(Copy::Read(id, address..address + length))
            }
            Some((_, Direction::Put)) => {
                let sink = Remote::new(self.class, 0, RunList::single(1, Span { address, length }));
                self.wires[0].push_back(self.receiver.lend(id, &sink, None));
            }
            None if protocol == Protocol::Split => {
                self.receives += 1;
                let second = self.receiver.split(id, "receive");
                [second, id].into_iter().for_each(|half| self.attempt(half, None));
            }
            None => self.wires[0].push_back(self.receiver.ask(id, PIECE)),
        }
    }

    fn end(&mut self, id: ReceiveId, result: Result<()>) {
        match result {
            Ok(()) => self.finish(id, None),
            Err(error) => self
                .receiver
                .retry(id, &error)
                .into_iter()
                .for_each(|(id, _)| self.attempt(id, Some(&error))),
        }
    }

    fn finish(&mut self, id: ReceiveId, error: Option<Error>) {
        let outcome = self.receiver.finish(id, error.as_ref(), Duration::default).unwrap();
        self.wires[0].push_back(outcome.ats);
        self.received.push(error.map_or(Ok(outcome.protocol), Err));
    }

    fn at_receiver(&mut self, Frame { header, body }: Frame) {
        let id = ReceiveId::from_wire(header.word);
        match header.kind().unwrap() {
            Kind::Rts | Kind::RtsRun => {
                let (envelope, body) = Envelope::read_rts(&header, Reader(&body)).unwrap();
                let message = Unexpected {
                    sender: WorkerId::PLACEHOLDER,
                    tag: envelope.tag,
                    origin: PeerKey::default(),
                    body,
                };
                let (send, source) = message.source().unwrap();
                let part = Part {
                    send,
                    source,
                    source_offset: 0,
                    sink_offset: 0,
                    length: message.length(),
                };
                let id = self.receiver.start(
                    part,
                    Sink { class: self.class.with(Traits::LENDABLE), gpu: 0 },
                    "receive",
                );
                self.receives += 1;
                self.attempt(id, None);
            }
            Kind::Atp => {
                let outcome = Reader(&body).outcome(header.detail);
                assert!(outcome.is_err() || self.receiver.check_atp(id).is_ok());
                self.end(id, outcome);
            }
            Kind::Data | Kind::Staged => {
                let (number, bytes) = body.split_first_chunk::<8>().unwrap();
                if header.kind().unwrap() == Kind::Staged {
                    self.wires[0]
                        .push_back(Frame::new(Kind::Unstaged, u64::from_le_bytes(*number)));
                }
                let Some(receive) = self.receiver.get(id) else { return };
                let offset = receive.on_piece(bytes.len()).unwrap();
                self.sink[offset..][..bytes.len()].copy_from_slice(bytes);
                if receive.on_landed(bytes.len()) {
                    self.finish(id, None);
                }
            }
            other => panic!("{other:?} came to the receiver"),
        }
    }

    fn at_sender(&mut self, Frame { header, body }: Frame) {
        match header.kind().unwrap() {
            Kind::Rtr => match self.sender.on_rtr(&header, Reader(&body)).unwrap().0 {
                Rtr { sink: Some(_), receive, range, .. } => {
                    self.copies.push(Copy::Write(receive, range))
                }
                rtr => self.pipeline.push((), rtr, PIECE),
            },
            Kind::Unstaged => drop(self.pipeline.on_unstaged(header.word).unwrap()),
            Kind::Ats => {
                let ats = self.sender.on_ats(&header, Reader(&body)).unwrap();
                self.send_error = self.send_error.take().or(ats.outcome.err());
                if ats.is_last {
                    assert_eq!(self.sender.finish(ats.send), Some("send"));
                    self.sent = Some(self.send_error.take().map_or(Ok(()), Err));
                }
            }
            other => panic!("{other:?} came to the sender"),
        }
    }

    fn end_copy(&mut self, copy: Copy, result: Result<()>) {
        if let (Copy::Read(_, range) | Copy::Write(_, range), Ok(())) = (&copy, &result) {
            assert!(self.sent.is_none(), "the source was used after its send had ended");
            self.sink[range.clone()].copy_from_slice(&self.source[range.clone()]);
        }
        match copy {
            Copy::Read(id, _) => self.end(id, result),
            Copy::Write(receive, _) => self.wires[1].push_back(atp(receive, result.err().as_ref())),
            Copy::Fill(number, range) => {
                self.pipeline.on_filled(number, self.source[range].to_vec(), result)
            }
        }
    }

    fn run_pipeline(&mut self) {
        while let Some((piece, bytes)) = self.pipeline.pop_ready() {
            let is_shared = piece.protocol == Protocol::SharedStaging;
            let frame =
                Frame::new(if is_shared { Kind::Staged } else { Kind::Data }, piece.receive)
                    .with(&piece.number)
                    .with(&bytes[..]);
            let error = piece.outcome.unwrap().err();
            if is_shared && error.is_none() {
                self.pipeline.lend(piece.number)
            } else {
                drop(self.pipeline.free(piece.number))
            }
            self.wires[1].push_back(error.map_or(frame, |error| atp(piece.receive, Some(&error))));
        }
        while self.pipeline.peek().is_some() {
            let fill = self.pipeline.fill().unwrap();
            self.copies.push(Copy::Fill(fill.number, fill.range));
            self.pipeline.pop_finished();
        }
        assert!(
            self.copies.iter().filter(|copy| matches!(copy, Copy::Fill(..))).count()
                <= PIPELINE_DEPTH
        );
    }

    /// Takes one step, at which a copy fails if `fails`. False says that none is left.
    fn step(&mut self, script: &mut Script, fails: bool) -> bool {
        let wires: Vec<usize> = (0..2).filter(|&wire| !self.wires[wire].is_empty()).collect();
        let Some(choice) = Some(wires.len() + self.copies.len())
            .filter(|&count| count > 0)
            .map(|count| script.below(count))
        else {
            return false;
        };
        match wires.get(choice).map(|&wire| (wire, self.wires[wire].pop_front().unwrap())) {
            Some((0, frame)) => self.at_sender(frame),
            Some((_, frame)) => self.at_receiver(frame),
            None => {
                let copy = self.copies.swap_remove(choice - wires.len());
                self.end_copy(copy, if fails { Err(failure()) } else { Ok(()) });
            }
        }
        self.run_pipeline();
        true
    }
}

#[test]
fn each_protocol_moves_the_bytes_and_the_next_takes_over_from_one_that_fails() {
    for (protocol, scheme, class, is_remote) in CASES {
        with_each_failure(8, |script| {
            let mut transfer = Transfer::new(scheme, class, is_remote);
            while let fails = script.fails_now()
                && transfer.step(script, fails)
            {}
            assert_eq!(transfer.received.len(), transfer.receives);
            let has_arrived = transfer.received.iter().all(Result::is_ok);
            assert_eq!(transfer.sent.unwrap().is_ok(), has_arrived, "the two sides disagree");
            // Between hosts, staging is the only protocol for a GPU's memory.
            assert!(has_arrived || (script.has_failure() && protocol == Protocol::WireStaging));
            assert!(!has_arrived || transfer.sink == transfer.source, "{protocol:?}");
            assert!(
                script.has_failure()
                    || transfer.received.iter().all(|it| *it.as_ref().unwrap() == protocol),
                "{protocol:?}"
            );
            assert_eq!((transfer.sender.count(), transfer.receiver.close().count()), (0, 0));
            assert!(transfer.pipeline.close().1.is_empty(), "a staging buffer was not freed");
        });
    }
}

#[test]
fn a_connection_that_ends_at_any_step_gives_back_each_request_once() {
    for (_, scheme, class, is_remote) in CASES {
        with_each_failure(8, |script| {
            let mut transfer = Transfer::new(scheme, class, is_remote);
            while !script.fails_now() && transfer.step(script, false) {}
            let unfinished: Vec<_> = transfer.receiver.close().collect();
            assert_eq!(unfinished.len() + transfer.received.len(), transfer.receives);
            assert_eq!(transfer.sender.close().count() + usize::from(transfer.sent.is_some()), 1);
            assert!(transfer.sent.is_none() || transfer.sink == transfer.source);
            // A sink that the sender may yet write must count as lent.
            let may_be_written = transfer.copies.iter().any(|copy| matches!(copy, Copy::Write(..)));
            assert!(!may_be_written || unfinished.iter().any(|receive| receive.is_lent()));
        });
    }
}
