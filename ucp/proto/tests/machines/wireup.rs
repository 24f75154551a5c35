//! Two workers that dial each other, one way or both at once, end up on one and the same connection.

use std::collections::VecDeque;
use std::time::Duration;

use ucp_proto::wire::{Address, Credentials, Evidence, Identity, LaneAddress, Witness};
use ucp_proto::wireup::{Action, HandshakeKey, Wireup};

use crate::world::*;

const TIMEOUT: Duration = Duration::from_secs(16);
const TRANSPORTS: [&str; 2] = ["first", "second"];

/// A host on which every evidence is true.
#[derive(Default)]
struct Local;

impl Witness for Local {
    fn show(&mut self, _: &blake3::Hash) -> Option<Evidence> {
        Some(Evidence::default())
    }

    fn check(&self, _: &blake3::Hash, _: Evidence) -> bool {
        true
    }
}

enum Event {
    Connected,
    Frame(Vec<u8>),
    Closed,
}

/// A connection, with the events on their way to each side and that side's handshake.
#[derive(Default)]
struct Link {
    events: [VecDeque<Event>; 2],
    handshakes: [Option<HandshakeKey>; 2],
    has_hung_up: [bool; 2],
    /// Whether it loses all that is sent.
    is_silent: bool,
}

impl Link {
    fn send(&mut self, from: usize, event: Event) {
        if !self.is_silent {
            self.events[1 - from].push_back(event);
        }
    }
}

struct Pair {
    sides: [Wireup<usize, Local>; 2],
    links: Vec<Link>,
    open: [Option<usize>; 2],
    reasons: [Option<Vec<String>>; 2],
    now: Duration,
}

impl Pair {
    fn new(script: &mut Script) -> Self {
        let side = |_| {
            let identity = Identity::new([(); 32].map(|()| script.below(256) as u8));
            Wireup::new(
                Credentials { identity, for_local: parameters(1), for_remote: parameters(1) },
                TIMEOUT,
            )
        };
        Self {
            sides: [0, 1].map(side),
            links: Vec::new(),
            open: [None; 2],
            reasons: [None, None],
            now: Duration::ZERO,
        }
    }

    fn address(&self, side: usize) -> Address {
        let lanes = TRANSPORTS.map(|name| LaneAddress { name: name.into(), address: Vec::new() });
        self.sides[side].credentials().identity.address(lanes.into())
    }

    fn dial(&mut self, side: usize) {
        let transports = (0..).zip(TRANSPORTS).map(|(index, name)| message_transport(index, name));
        let address = self.address(1 - side);
        self.sides[side].dial(address, transports.collect(), Vec::new());
    }

    fn act(&mut self, side: usize) {
        while let Some(action) = self.sides[side].next_action() {
            match action {
                Action::Connect { worker, .. } => {
                    let mut link = Link {
                        events: [(); 2].map(|()| [Event::Connected].into()),
                        ..Link::default()
                    };
                    link.handshakes[side] =
                        self.sides[side].on_dialled(worker, Ok(self.links.len()));
                    self.links.push(link);
                }
                Action::Send(link, frame) => {
                    self.links[link].send(side, Event::Frame(bytes_of(&frame)))
                }
                Action::HangUp(link) => self.hang_up(side, link),
                Action::GiveUp(_, reasons) => self.reasons[side] = Some(reasons),
            }
        }
    }

    fn hang_up(&mut self, side: usize, link: usize) {
        self.links[link].has_hung_up[side] = true;
        self.links[link].send(side, Event::Closed);
        self.open[side].take_if(|open| *open == link);
    }

    fn deliver(&mut self, side: usize, index: usize) {
        let (link, wireup) = (&mut self.links[index], &mut self.sides[side]);
        match (link.events[side].pop_front().unwrap(), link.handshakes[side]) {
            _ if link.has_hung_up[side] => {}
            (Event::Connected, Some(key)) => wireup.on_connected(key, index),
            (Event::Connected, None) => {
                link.handshakes[side] =
                    Some(wireup.on_accepted(index, &message_transport(0, "any")))
            }
            (Event::Closed, _) if self.open[side] == Some(index) => self.hang_up(side, index),
            (Event::Closed, key) => wireup.on_failed(key.unwrap(), &failure(), self.now),
            (Event::Frame(bytes), key) => {
                let Some(opened) =
                    wireup.on_frame(key.unwrap(), &bytes, |_| self.open[side].is_some(), self.now)
                else {
                    return;
                };
                assert_eq!(opened.peer.worker, self.sides[1 - side].id());
                opened.welcome.iter().for_each(|it| link.send(side, Event::Frame(bytes_of(it))));
                if let Some(earlier) = self.open[side].replace(index) {
                    self.hang_up(side, earlier);
                }
            }
        }
    }

    /// Runs until nothing is on its way and no deadline is left. `fail` is given the link of a step.
    fn run(&mut self, script: &mut Script, fail: impl Fn(&mut Link, &mut Script)) {
        loop {
            (0..2).for_each(|side| self.act(side));
            let waiting =
                |&(side, link): &(usize, usize)| !self.links[link].events[side].is_empty();
            let ready: Vec<_> =
                (0..2 * self.links.len()).map(|end| (end % 2, end / 2)).filter(waiting).collect();
            let deadline =
                self.sides.iter_mut().filter_map(|side| side.next_deadline(self.now)).min();
            if !ready.is_empty() {
                let (side, link) = ready[script.below(ready.len())];
                self.deliver(side, link);
                if script.fails_now() {
                    fail(&mut self.links[link], script);
                }
            } else if let Some(deadline) = deadline {
                self.now = deadline;
                assert!(self.now < 5 * TIMEOUT, "a deadline comes back for ever");
                self.sides.iter_mut().for_each(|side| side.on_timer(deadline, |_| String::new()));
            } else {
                return;
            }
        }
    }
}

/// Cuts a link, has it fall silent, or spoils the frame that is next on it.
fn spoil(link: &mut Link, script: &mut Script) {
    match (script.below(3), link.events.iter_mut().find_map(|events| events.front_mut())) {
        (0, Some(Event::Frame(bytes))) => bytes[0] ^= 0x40,
        (1, _) => link.is_silent = true,
        _ => {
            (0..2).for_each(|side| link.send(side, Event::Closed));
            link.is_silent = true;
        }
    }
}

#[test]
fn both_sides_open_the_same_connection_whatever_fails() {
    for diallers in [&[0][..], &[0, 1]] {
        with_each_failure(12, |script| {
            let mut pair = Pair::new(script);
            diallers.iter().for_each(|&side| pair.dial(side));
            pair.run(script, spoil);
            assert!(pair.sides.iter().all(|side| !side.is_busy()));
            assert_eq!(pair.reasons, [None, None], "one failure left a transport to try");
            // A connection that fails once it is open is the keepalive's business.
            let has_failed_open =
                pair.links.iter().any(|link| link.is_silent || link.has_hung_up == [true; 2]);
            let is_agreed = pair.open[0].is_some() && pair.open[0] == pair.open[1];
            assert!(is_agreed || (script.has_failure() && has_failed_open), "{:?}", pair.open);
            for (index, link) in pair.links.iter().enumerate() {
                let is_leaked = |side: usize| {
                    link.handshakes[side].is_some()
                        && !link.has_hung_up[side]
                        && pair.open[side] != Some(index)
                };
                assert!(!is_leaked(0) && !is_leaked(1), "a connection was left open");
            }
        });
    }
}

#[test]
fn a_dialler_gives_up_with_a_reason_for_each_transport() {
    with_each_failure(1, |script| {
        let mut pair = Pair::new(script);
        let (mut address, transports) =
            (pair.address(1), [message_transport(0, "first"), message_transport(1, "third")]);
        address.secret[0] ^= 1;
        pair.sides[0].dial(address, transports.into(), Vec::new());
        pair.run(script, spoil);
        let reasons = pair.reasons[0].take().unwrap();
        assert!(
            reasons[0].starts_with("first: ") && reasons[1].starts_with("third: the peer lacks it"),
            "{reasons:?}"
        );
        assert_eq!(pair.open, [None; 2]);
    });
}

#[test]
fn time_in_which_a_dialler_was_stopped_does_not_count_against_its_peer() {
    with_each_failure(1, |script| {
        let mut pair = Pair::new(script);
        pair.dial(0);
        pair.act(0);
        pair.sides[0].next_deadline(pair.now);
        pair.now = 2 * TIMEOUT;
        pair.sides[0].on_timer(pair.now, |_| String::new());
        pair.run(script, |_, _| {});
        assert_eq!(pair.open, [Some(0); 2]);
    });
}
