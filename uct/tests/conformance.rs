//! The kit passes a sound transport, and catches each fault that is put into it.

use std::collections::VecDeque;
use std::time::Duration;

use ucs::settings::{Lookup, Settings};
use uct::conformance::{self, Outcome, Report};
use uct::plugin::{Domain, Events, Interface, Messaging, NoInterface, Services};
use uct::{
    Attributes, Capabilities, ConnectionId, Device, Error, ErrorKind, Flow, Link, Posted, Reach,
    Registry, Result, Token,
};

/// A transport from a worker to itself, with the fault that `UCX_FAULT` names.
struct Mock {
    fault: String,
}

impl Domain for Mock {
    const NAME: &str = "mock";
    type Interface = Queue;

    fn open(services: &Services<'_>) -> Result<Self> {
        Ok(Self {
            fault: services.lookup("UCX_FAULT").map(|entry| entry.value).unwrap_or_default(),
        })
    }

    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::new(Capabilities::MESSAGES, Reach::WORKER);
        attributes.max_message = 2048;
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("memory")])
    }

    fn interface(&self) -> Result<Queue> {
        use std::hash::BuildHasher;
        let id = std::hash::RandomState::new().hash_one(0);
        Ok(Queue { fault: self.fault.clone(), id, open: Vec::new(), events: VecDeque::new() })
    }
}

enum Event {
    Connected,
    Closed,
    Message(Vec<u8>),
    Completed(Token),
}

/// Connections `2n` and `2n + 1` are the ends of one.
struct Queue {
    fault: String,
    id: u64,
    open: Vec<bool>,
    events: VecDeque<(usize, Event)>,
}

impl Interface for Queue {
    fn address(&self) -> Vec<u8> {
        self.id.to_le_bytes().into()
    }

    fn progress(&mut self, _: bool, events: &mut Events<'_>) -> Result<()> {
        while let Some((end, event)) = self.events.pop_front() {
            let connection = ConnectionId(end as u32);
            match event {
                _ if !self.open[end] && self.fault != "haunts" => {}
                Event::Connected => events.connected(connection, &Link::default()),
                Event::Closed => events.closed(connection, &Error::new(ErrorKind::Closed, "gone")),
                Event::Completed(token) => events.completed(token, Ok(())),
                Event::Message(message) => {
                    if events.message(connection, &message) == Flow::Enough {
                        if self.fault == "spills" {
                            self.events.retain(|(_, event)| !matches!(event, Event::Message(_)));
                        }
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn arm(&mut self) -> bool {
        self.fault == "oversleeps" || (self.events.is_empty() && self.fault != "restless")
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        if address != self.address() && self.fault != "gullible" {
            return Err(Error::new(ErrorKind::Unreachable, "another worker"));
        }
        let near = self.open.len();
        self.open.extend([true; 2]);
        self.events.extend([(near, Event::Connected), (near + 1, Event::Connected)]);
        Ok(ConnectionId(near as u32))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        let end = connection.0 as usize;
        if self.open.get_mut(end).is_some_and(std::mem::take) {
            match self.fault.as_str() {
                "abrupt" => self.events.push_front((end ^ 1, Event::Closed)),
                _ => self.events.push_back((end ^ 1, Event::Closed)),
            }
        }
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }
}

impl Messaging for Queue {
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        token: Token,
    ) -> Result<Posted> {
        let (end, mut message) = (connection.0 as usize, [header, payload].concat());
        if (end >= self.open.len() && self.fault != "trusting") || message.len() > 2048 {
            return Err(Error::new(ErrorKind::Invalid, "no such connection, or too long"));
        }
        if !self.open[end] || !self.open[end ^ 1] {
            return Err(Error::new(ErrorKind::Closed, "gone"));
        }
        if self.events.len() >= 64 {
            return Ok(Posted::Busy);
        }
        if self.fault == "corrupts" && message.len() == 2048 {
            message[2047] ^= 1;
        }
        match self.fault.as_str() {
            "reorders" => self.events.push_front((end ^ 1, Event::Message(message))),
            _ => self.events.push_back((end ^ 1, Event::Message(message))),
        }
        let reports = match self.fault.as_str() {
            "abrupt" => return Ok(Posted::Done),
            "forgets" => 0,
            "stutters" => 2,
            _ => 1,
        };
        self.events.extend((0..reports).map(|_| (end, Event::Completed(token))));
        Ok(Posted::Pending)
    }
}

/// A component whose hardware is missing.
struct Absent;

impl Domain for Absent {
    const NAME: &str = "absent";
    type Interface = NoInterface;

    fn open(_: &Services<'_>) -> Result<Self> {
        Ok(Self)
    }

    fn attributes(&self) -> Attributes {
        Attributes::new(Capabilities::COPY, Reach::WORKER)
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Err(Error::new(ErrorKind::NoDevice, "the card is unplugged"))
    }
}

uct::module!(unsafe "mocks": Mock, Absent);

#[test]
fn a_sound_transport_passes() {
    conformance::run(&Registry::linked(), "mock", &Settings::empty()).assert_success();
}

#[test]
fn each_fault_fails_the_case_that_concerns_it() {
    for (fault, case) in [
        ("corrupts", "messages arrive intact and in order"),
        ("reorders", "messages arrive intact and in order"),
        ("forgets", "a complete message needs no more calls"),
        ("stutters", "a complete message needs no more calls"),
        ("spills", "a receiver that has had enough loses nothing"),
        ("oversleeps", "a message wakes a sleeper"),
        ("restless", "an idle interface lets its caller sleep"),
        ("gullible", "a stale address is refused"),
        ("trusting", "unknown connection ids are errors"),
        ("abrupt", "messages are delivered before the close"),
        ("haunts", "a disconnected connection has no more events"),
    ] {
        // The mock needs no other thread, but the kit may be descheduled: so a short patience can
        // fail further cases, and only the one named is looked at.
        let (mut settings, patience) = (Settings::empty(), Duration::from_millis(100));
        settings.set("FAULT", fault);
        let report =
            conformance::run_with_patience(&Registry::linked(), "mock", &settings, patience);
        assert!(report.failures().any(|failed| failed.name == case), "{fault}:\n{report}");
    }
}

fn report_of(name: &str) -> Report {
    conformance::run(&Registry::linked(), name, &Settings::empty())
}

#[test]
fn without_a_device_no_case_applies_and_that_is_no_success() {
    let report = report_of("absent");
    let expected = Outcome::NotApplicable("the card is unplugged".into());
    assert!(report.cases.iter().all(|case| case.outcome == expected), "{report}");
    assert!(!report.is_success());
}

#[test]
fn a_component_that_does_not_exist_fails_by_name() {
    let report = report_of("pigeon");
    assert!(!report.is_success());
    assert!(report.to_string().contains("no module provides a transport named pigeon"));
}
