//! The end of a connection.
//!
//! Its requests fail at once, apart from those whose memory the peer can reach by itself. The
//! connection lives on to *drain*: each side says goodbye once it has stopped copying. Memory that was
//! lent is free on that goodbye, or a moment after the peer's death. If neither comes in time, the
//! requests fail all the same, and their buffers are set aside until one does.

use std::fmt::Display;
use std::time::Duration;

use crate::wire::{Frame, Header, Kind};
use crate::{Error, ErrorKind, Result};

/// How long a peer that is cut off gets to let go of lent memory.
const GRACE: Duration = Duration::from_secs(1);

/// How long memory stays lent to a peer that ends with no goodbye, if it may still be in use: a
/// peer may trust borrowed memory for a while, and the copies that a dead one has queued on a GPU end
/// with its driver context, which can outlast its sockets.
pub const LINGER: Duration = Duration::from_millis(100);

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// This side closes, and waits this long for the peer's goodbye, which proves that it read all.
    Closed(Duration),
    /// This side gives up on it.
    CutOff,
    /// It has not answered for so long that there is no point in waiting.
    Silent,
    /// It said goodbye, having received this many eager messages.
    Goodbye(u64),
    /// The transport's connection ended.
    Disconnected,
    /// This side lacked the means to keep the connection, so the peer may live and cannot be heard.
    Severed,
}

impl Reason {
    /// What a [`Kind::Bye`] from `peer` means for an open connection.
    pub fn of_bye(peer: impl Display, bye: &Header, outcome: Result<()>) -> (Self, Error) {
        let error = match outcome {
            Ok(()) => Error::new(ErrorKind::Closed, format!("{peer} closed the endpoint")),
            Err(cause) => {
                Error::new(ErrorKind::PeerLost, format!("{peer} gave up on this one: {cause}"))
            }
        };
        (if is_final(bye) { Self::Goodbye(bye.word) } else { Self::CutOff }, error)
    }

    /// The same for a transport's report that the connection has ended.
    pub fn of_disconnect(peer: impl Display, cause: &Error) -> (Self, Error) {
        let error = Error::new(ErrorKind::PeerLost, format!("{peer} is lost: {cause}"));
        (
            if cause.kind() == ErrorKind::Exhausted { Self::Severed } else { Self::Disconnected },
            error,
        )
    }

    /// Whether all of the eager messages that were `sent` are known to have arrived.
    pub fn proves_arrival(self, sent: u64) -> bool {
        matches!(self, Self::Closed(_)) || self == Self::Goodbye(sent)
    }
}

/// Whether the sender of a goodbye has stopped touching this side's memory.
fn is_final(bye: &Header) -> bool {
    bye.extra == 0
}

/// What is known of the peer's hold on this side's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Peer {
    /// It may be using it, and can say when it has stopped.
    Connected,
    /// It has gone, and counts as having let go at this time.
    LetsGoAt(Duration),
    /// It can no longer be heard.
    Unheard,
    HasLetGo {
        is_connected: bool,
    },
}

/// What the worker sees of a draining connection.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// Whether this side still has copies in flight that touch the peer's memory.
    pub is_copying: bool,
    /// Whether any memory is still lent or set aside.
    pub lends: bool,
    /// Whether frames wait to be written.
    pub has_frames: bool,
    /// Whether the transport has operations pending that only a disconnect can end.
    pub has_operations: bool,
}

#[derive(Debug)]
pub enum Action {
    Send(Frame),
    /// The peer has let go: end the requests that lent memory, and free what was set aside.
    Release,
    /// It has not done so in time: end those requests, and set their buffers aside.
    SetAside,
    /// Hang up. What is still set aside stays so for good.
    Disconnect {
        peer_is_unheard: bool,
    },
}

/// A connection that has ended for its application.
#[derive(Debug)]
pub struct Drain {
    peer: Peer,
    /// A goodbye for now, if this side is still copying, and the final one.
    early_bye: Option<Frame>,
    bye: Option<Frame>,
    awaits_bye: bool,
    deadline: Duration,
    linger: Duration,
    has_released: bool,
    has_set_aside: bool,
}

impl Drain {
    /// `received` counts the peer's eager messages. `lingers` says whether [`LINGER`] applies.
    pub fn new(reason: Reason, error: &Error, received: u64, lingers: bool, now: Duration) -> Self {
        let linger = if lingers { LINGER } else { Duration::ZERO };
        let (timeout, peer) = match reason {
            Reason::Closed(timeout) => (timeout, Peer::Connected),
            Reason::CutOff => (GRACE, Peer::Connected),
            Reason::Silent => (Duration::ZERO, Peer::Connected),
            Reason::Goodbye(_) => (GRACE, Peer::HasLetGo { is_connected: true }),
            Reason::Disconnected => (GRACE, Peer::LetsGoAt(now + linger)),
            Reason::Severed => (GRACE, Peer::Unheard),
        };
        let complaint = Some(error).filter(|error| error.kind() != ErrorKind::Closed);
        Self {
            peer,
            early_bye: Some(Frame::new(Kind::Bye, 0).extra(1).outcome(complaint)),
            bye: Some(Frame::new(Kind::Bye, received).outcome(complaint)),
            awaits_bye: matches!(reason, Reason::Closed(_)),
            deadline: now + timeout.max(linger),
            linger,
            has_released: false,
            has_set_aside: false,
        }
    }

    pub fn on_frame(&mut self, header: &Header) {
        if matches!(header.kind(), Ok(Kind::Bye)) && is_final(header) {
            self.peer = Peer::HasLetGo { is_connected: true };
        }
    }

    pub fn on_disconnected(&mut self, now: Duration) {
        self.peer = match self.peer {
            Peer::Connected => Peer::LetsGoAt(now + self.linger),
            Peer::HasLetGo { .. } => Peer::HasLetGo { is_connected: false },
            gone => gone,
        };
    }

    /// Stops waiting for the peer.
    pub fn expire(&mut self) {
        self.deadline = Duration::ZERO;
    }

    pub fn has_expired(&self, now: Duration) -> bool {
        self.deadline <= now
    }

    /// When [`Drain::step`] may next have something to do, if nothing else happens.
    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let lets_go = if let Peer::LetsGoAt(time) = self.peer { Some(time) } else { None };
        lets_go.into_iter().chain([self.deadline]).filter(|&time| time > now).min()
    }

    /// The next thing to do.
    pub fn step(&mut self, facts: Facts, now: Duration) -> Option<Action> {
        // A copy can take any time to end, and the peer's requests must not wait for that.
        let early_bye = self.early_bye.take().filter(|_| facts.is_copying);
        if let Some(bye) = early_bye.or_else(|| self.bye.take_if(|_| !facts.is_copying)) {
            return Some(Action::Send(bye));
        }
        if matches!(self.peer, Peer::LetsGoAt(time) if time <= now) {
            self.peer = Peer::HasLetGo { is_connected: false };
        }
        let has_let_go = matches!(self.peer, Peer::HasLetGo { .. });
        let has_expired = self.has_expired(now);
        if has_let_go && !std::mem::replace(&mut self.has_released, true) {
            return Some(Action::Release);
        }
        if !has_let_go && has_expired && !std::mem::replace(&mut self.has_set_aside, true) {
            return Some(Action::SetAside);
        }
        let is_over = match self.peer {
            Peer::HasLetGo { is_connected: false } => true,
            Peer::Unheard => has_expired || !facts.lends,
            _ if facts.is_copying => false,
            // Only the open connection can tell when the peer lets go.
            _ if has_expired && (!facts.lends || facts.has_operations) => true,
            _ => !facts.has_frames && (has_let_go || !(self.awaits_bye || facts.lends)),
        };
        is_over.then_some(Action::Disconnect { peer_is_unheard: self.peer == Peer::Unheard })
    }
}
