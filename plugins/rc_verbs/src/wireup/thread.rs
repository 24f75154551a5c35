//! The thread that sets up an interface's connections.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use ucs::event::{EpollSet, EventFlags};
use uct::{Error, ErrorKind, Result};

use super::callers::{Caller, Callers};
use super::dial::Dial;
use super::frame::Frame;
use super::listeners::Listeners;
use super::mac::Secret;
use super::peer::Peer;
use super::pool::Pool;
use super::session::Session;
use super::side_channel::nonsense;
use super::{Address, Command, Limits, Mailbox, Notice};
use crate::host::{Host, random_bytes};

/// Keys of the epoll set that are no channel.
const COMMANDS: u64 = 0;
const CALLERS: u64 = u64::MAX;
const DEVICE_EVENTS: u64 = u64::MAX - 1;

/// How soon accepting is tried again when there is no descriptor or no room for another caller.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The notices of a connection that a peer dials: `Messages`, `Ready` and `Closed`.
const NOTICES_OF_A_CALL: usize = 3;

/// Dropping it stops the thread. That hangs up every side channel, so a peer that waits for a queue
/// pair gets an error.
pub struct WireupThread {
    secret: Secret,
    listeners: RefCell<Listeners>,
    host: Arc<Host>,
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

impl WireupThread {
    pub fn start(host: &Arc<Host>, mailbox: &Arc<Mailbox>, limits: Limits) -> Result<Self> {
        let (listeners, secret) = (Listeners::new(host)?, Secret(random_bytes()?));
        let members =
            [(mailbox.commands.doorbell(), COMMANDS), (host.event_descriptor(), DEVICE_EVENTS)];
        let mut event_loop = EventLoop {
            limits,
            poller: EpollSet::of(&members)
                .map_err(|cause| Error::system("create an epoll set", cause))?,
            listeners: Vec::new(),
            accept_again: None,
            callers: Callers::new(secret.clone(), limits),
            dials: FxHashMap::default(),
            sessions: FxHashMap::default(),
            unready: BTreeMap::new(),
            due: FxHashMap::default(),
            pool: Pool::new(host, mailbox)?,
        };
        let subscriber = Arc::downgrade(mailbox);
        host.status.subscribe(move |change| {
            subscriber.upgrade().map(|it| it.commands.put(Command::Port(change))).is_some()
        });
        let thread = ucs::signals::spawn("ucxide-wireup", move || {
            if let Err(cause) = event_loop.run() {
                event_loop.notify(Notice::Failed(Error::system("wait for side channels", cause)));
            }
        });
        let thread = thread.map_err(|cause| Error::system("start a thread", cause))?;
        Ok(Self {
            secret,
            listeners: RefCell::new(listeners),
            host: Arc::clone(host),
            mailbox: Arc::clone(mailbox),
            thread: Some(thread),
        })
    }

    /// Listens on `ip`, or else wherever the settings allow, and gives the address that leads there.
    /// That is empty if it leads nowhere.
    pub fn listen(&self, ip: Option<IpAddr>) -> Vec<u8> {
        let (mut listeners, host) = (self.listeners.borrow_mut(), &self.host);
        let serve = |listener| self.mailbox.commands.put(Command::Listen(listener));
        let sockets = match ip {
            Some(ip) => listeners.at(ip, host, serve),
            None => listeners.everywhere(host, serve),
        };
        let sockets = sockets.inspect_err(|error| log::warn!("rc_verbs takes no callers: {error}"));
        sockets.ok().filter(|sockets| !sockets.is_empty()).map_or(Vec::new(), |sockets| {
            Address { secret: self.secret.clone(), host: host.info.clone(), sockets }.to_bytes()
        })
    }
}

impl Drop for WireupThread {
    fn drop(&mut self) {
        self.mailbox.commands.put(Command::Stop);
        // A panic has been reported already, and has released all that the thread had.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's state. Each channel is among the callers, the dials or the sessions.
struct EventLoop {
    limits: Limits,
    poller: EpollSet,
    listeners: Vec<TcpListener>,
    accept_again: Option<Instant>,
    callers: Callers,
    dials: FxHashMap<u64, Dial>,
    sessions: FxHashMap<u64, Session>,
    /// The deadlines of the sessions that await `Ready`, by channel and so the earliest first.
    unready: BTreeMap<u64, Instant>,
    /// When the sessions that wait for a time are to be served.
    due: FxHashMap<u64, Instant>,
    pool: Pool,
}

impl EventLoop {
    fn run(&mut self) -> Result<(), Errno> {
        let mut room = [MaybeUninit::uninit(); 64];
        loop {
            let ready = self.poller.wait(&mut room, self.sleep_limit())?;
            // The pool is filled only when nobody waits.
            if ready.len() == 0 && self.pool.wants_filling() {
                self.pool.fill();
            }
            for (key, _) in ready {
                match key {
                    COMMANDS if self.obey()? => {}
                    COMMANDS => return Ok(()),
                    CALLERS => self.accept(),
                    DEVICE_EVENTS => self.pool.host.read_events(),
                    channel => self.attend(channel),
                }
            }
            self.keep_time();
        }
    }

    fn sleep_limit(&self) -> Option<Duration> {
        if self.pool.wants_filling() {
            return Some(Duration::ZERO);
        }
        let unready = self.unready.values().next().copied();
        let own = [self.callers.deadline(), unready, self.accept_again].into_iter().flatten();
        let next =
            own.chain(self.dials.values().map(Dial::due)).chain(self.due.values().copied()).min();
        next.map(|time| time.saturating_duration_since(Instant::now()))
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        self.callers.expire(now);
        while let Some((&channel, &deadline)) = self.unready.first_key_value()
            && (deadline <= now || self.unready.len() > self.limits.unready)
        {
            let reason = "the caller took too long to set up its connection";
            self.end(channel, Error::new(ErrorKind::Closed, reason));
        }
        if self.accept_again.take_if(|time| *time <= now).is_some() {
            self.accept();
        }
        let times = self.dials.iter().map(|(&channel, dial)| (channel, dial.due()));
        let due = times
            .chain(self.due.iter().map(|(&channel, &time)| (channel, time)))
            .filter(|&(_, time)| time <= now);
        for (channel, _) in due.collect::<Vec<_>>() {
            self.attend(channel);
        }
    }

    /// Carries out the interface's commands. False if it is time to stop.
    fn obey(&mut self) -> Result<bool, Errno> {
        self.pool.mailbox.commands.silence();
        let commands = self.pool.mailbox.commands.take();
        if commands.iter().any(|command| matches!(command, Command::Stop)) {
            return Ok(false);
        }
        for command in commands {
            match command {
                Command::Listen(listener) => {
                    let interest = EventFlags::IN | EventFlags::ET;
                    self.poller.add(&listener, CALLERS, interest)?;
                    self.listeners.push(listener);
                }
                Command::Dial { channel, address } => {
                    drop(self.dials.insert(channel, Dial::new(channel, address)))
                }
                Command::Broken { channel, generation } => {
                    self.serve(channel, |session, pool| session.on_broken(pool, generation))
                }
                Command::Rail { channel, pair, request } => {
                    self.serve(channel, |session, pool| session.request_rail(pool, pair, request))
                }
                Command::Port(change) => {
                    for channel in self.sessions.keys().copied().collect::<Vec<_>>() {
                        self.serve(channel, |session, pool| session.on_own_port(pool, change));
                    }
                }
                Command::Close { channel, cause } => self.remove(channel, cause.as_ref()),
                Command::Stop => {}
            }
        }
        Ok(true)
    }

    fn accept(&mut self) {
        for index in 0..self.listeners.len() {
            loop {
                if !self.callers.has_room() {
                    self.accept_again = Some(Instant::now() + ACCEPT_PAUSE);
                    return;
                }
                let stream = match self.listeners[index].accept() {
                    Ok((stream, _)) => stream,
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => break,
                    Err(cause) => {
                        log::debug!("cannot accept a side channel: {cause}");
                        self.accept_again = Some(Instant::now() + ACCEPT_PAUSE);
                        break;
                    }
                };
                let channel = self.pool.mailbox.serial();
                if let Err(error) = self.callers.admit(stream, &self.poller, channel) {
                    log::debug!("cannot challenge a caller: {error}");
                }
            }
        }
    }

    /// Takes a channel as far as it can go now.
    fn attend(&mut self, channel: u64) {
        self.greet(channel);
        match self.dial(channel) {
            Ok(()) => self.serve(channel, |_, _| Ok(())),
            Err(error) => self.end(channel, error),
        }
    }

    /// Takes a caller's `Hello`. The interface hears nothing of one that is turned away.
    fn greet(&mut self, channel: u64) {
        let Some((Caller { mut side_channel, since, .. }, frame)) = self.callers.advance(channel)
        else {
            return;
        };
        let Frame::Hello(info) = frame else { return side_channel.refuse(&nonsense()) };
        let peer = Peer::new(channel, side_channel, info);
        self.sessions
            .insert(channel, Session::accepted(peer, NOTICES_OF_A_CALL * self.limits.unready));
        self.unready.insert(channel, since + self.limits.timeout);
    }

    fn dial(&mut self, channel: u64) -> Result<()> {
        let Some(dial) = self.dials.get_mut(&channel) else { return Ok(()) };
        if let Some(peer) = dial.advance(&self.poller)? {
            self.dials.remove(&channel);
            self.sessions.insert(channel, Session::dialled(peer, &mut self.pool)?);
        }
        Ok(())
    }

    /// Has a channel's session do `first`, and then all else that it can.
    fn serve(&mut self, channel: u64, first: impl FnOnce(&mut Session, &mut Pool) -> Result<()>) {
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        match first(session, &mut self.pool).and_then(|()| session.serve(&mut self.pool)) {
            Ok(Some(time)) => drop(self.due.insert(channel, time)),
            Ok(None) => drop(self.due.remove(&channel)),
            Err(error) => return self.end(channel, error),
        }
        if !session.awaits_ready() {
            self.unready.remove(&channel);
        }
    }

    fn end(&mut self, channel: u64, cause: Error) {
        // The interface has not heard of a caller that was given no queue pair.
        let is_known = self.sessions.get(&channel).is_none_or(Session::is_known);
        self.remove(channel, Some(&cause));
        if is_known {
            self.notify(Notice::Closed(channel, cause));
        }
    }

    fn remove(&mut self, channel: u64, cause: Option<&Error>) {
        self.dials.remove(&channel);
        self.unready.remove(&channel);
        self.due.remove(&channel);
        if let Some((mut session, cause)) = self.sessions.remove(&channel).zip(cause) {
            session.peer.side_channel.refuse(cause);
        }
    }

    fn notify(&self, notice: Notice) {
        self.pool.mailbox.notices.put(notice);
    }
}
