//! The thread that sets up an interface's connections.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use uct::{Error, ErrorKind, Result};

use super::callers::{Caller, Callers};
use super::dial::Dial;
use super::frame::Frame;
use super::line::nonsense;
use super::listeners::Listeners;
use super::mac::Secret;
use super::session::Session;
use super::stock::Stock;
use super::{Address, Card, Command, Limits, Mailbox, Notice};
use crate::host::{Host, random_bytes};

/// Keys of the epoll set that are no channel.
const COMMANDS: u64 = 0;
const CALLERS: u64 = u64::MAX;

/// How soon accepting is tried again when there is no descriptor or no room for another caller.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The notices of a connection that a peer dials: `Joined`, `Ready` and `Closed`.
const NOTICES_OF_A_CALL: usize = 3;

/// Dropping it stops the thread. That hangs up every side channel, so a peer that waits for a queue
/// pair gets an error.
pub struct Agent {
    pub card: Card,
    secret: Secret,
    listeners: RefCell<Listeners>,
    host: Arc<Host>,
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

impl Agent {
    pub fn start(host: &Arc<Host>, mailbox: &Arc<Mailbox>, limits: Limits) -> Result<Self> {
        let (listeners, secret) = (Listeners::new(&host.options)?, Secret(random_bytes()?));
        let mut exchange = Exchange {
            limits,
            poller: poller(mailbox).map_err(|cause| Error::system("poll", cause))?,
            listeners: Vec::new(),
            accept_again: None,
            callers: Callers::new(secret.clone(), limits),
            dials: FxHashMap::default(),
            sessions: FxHashMap::default(),
            unready: BTreeMap::new(),
            stock: Stock::new(host, mailbox)?,
        };
        let thread = ucs::signals::spawn("ucxide-wireup", move || {
            if let Err(cause) = exchange.run() {
                exchange.notify(Notice::Failed(Error::system("wait for side channels", cause)));
            }
        });
        let thread = thread.map_err(|cause| Error::system("start a thread", cause))?;
        Ok(Self {
            card: Card::of(host),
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
        let (mut listeners, options) = (self.listeners.borrow_mut(), &self.host.options);
        let serve = |listener| self.mailbox.commands.put(Command::Listen(listener));
        let routes = match ip {
            Some(ip) => listeners.at(ip, options, serve),
            None => listeners.everywhere(options, serve),
        };
        let routes = routes.inspect_err(|error| log::warn!("rc_verbs takes no callers: {error}"));
        routes.ok().filter(|routes| !routes.is_empty()).map_or(Vec::new(), |routes| {
            Address { secret: self.secret.clone(), card: self.card.clone(), routes }.to_bytes()
        })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.mailbox.commands.put(Command::Stop);
        // A panic has been reported already, and has released all that the thread had.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn poller(mailbox: &Mailbox) -> Result<OwnedFd, Errno> {
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(&poller, mailbox.commands.bell(), EventData::new_u64(COMMANDS), EventFlags::IN)?;
    Ok(poller)
}

/// The thread's state. Each channel is among the callers, the dials or the sessions.
struct Exchange {
    limits: Limits,
    poller: OwnedFd,
    listeners: Vec<TcpListener>,
    accept_again: Option<Instant>,
    callers: Callers,
    dials: FxHashMap<u64, Dial>,
    sessions: FxHashMap<u64, Session>,
    /// The deadlines of the sessions that await `Ready`, by channel and so the earliest first.
    unready: BTreeMap<u64, Instant>,
    stock: Stock,
}

impl Exchange {
    fn run(&mut self) -> Result<(), Errno> {
        let mut room = [MaybeUninit::uninit(); 64];
        loop {
            let timeout = self.sleep_limit().and_then(|limit| limit.try_into().ok());
            let ready = match epoll::wait(&self.poller, &mut room, timeout.as_ref()) {
                Ok((ready, _)) => ready,
                Err(Errno::INTR) => continue,
                Err(cause) => return Err(cause),
            };
            // The pool is filled only when nobody waits.
            if ready.is_empty() && self.stock.wants_filling() {
                self.stock.fill();
            }
            for event in ready {
                match { event.data }.u64() {
                    COMMANDS if self.obey()? => {}
                    COMMANDS => return Ok(()),
                    CALLERS => self.accept(),
                    channel => self.attend(channel),
                }
            }
            self.keep_time();
        }
    }

    fn sleep_limit(&self) -> Option<Duration> {
        if self.stock.wants_filling() {
            return Some(Duration::ZERO);
        }
        let unready = self.unready.values().next().copied();
        let own = [self.callers.deadline(), unready, self.accept_again].into_iter().flatten();
        let next = own.chain(self.dials.values().map(Dial::due)).min();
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
        let due = self.dials.iter().filter(|(_, dial)| dial.due() <= now);
        for channel in due.map(|(&channel, _)| channel).collect::<Vec<_>>() {
            self.attend(channel);
        }
    }

    /// Carries out the interface's commands. False if it is time to stop.
    fn obey(&mut self) -> Result<bool, Errno> {
        self.stock.mailbox.commands.silence();
        let commands = self.stock.mailbox.commands.take();
        if commands.iter().any(|command| matches!(command, Command::Stop)) {
            return Ok(false);
        }
        for command in commands {
            match command {
                Command::Listen(listener) => {
                    let interest = EventFlags::IN | EventFlags::ET;
                    epoll::add(&self.poller, &listener, EventData::new_u64(CALLERS), interest)?;
                    self.listeners.push(listener);
                }
                Command::Dial { channel, address, pairing } => {
                    match Dial::new(channel, address, pairing, &mut self.stock) {
                        Ok(dial) => drop(self.dials.insert(channel, dial)),
                        Err(error) => self.end(channel, error),
                    }
                }
                Command::Rail { channel, pairing } => {
                    if let Some(session) = self.sessions.get_mut(&channel)
                        && let Err(error) = session.ask_for_rail(pairing, &mut self.stock)
                    {
                        self.end(channel, error);
                    }
                }
                Command::Close { channel, cause } => {
                    self.dials.remove(&channel);
                    self.unready.remove(&channel);
                    if let Some((mut session, cause)) = self.sessions.remove(&channel).zip(cause) {
                        session.line.refuse(&cause);
                    }
                }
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
                let channel = self.stock.mailbox.serial();
                if let Err(error) = self.callers.admit(stream, &self.poller, channel) {
                    log::debug!("cannot challenge a caller: {error}");
                }
            }
        }
    }

    /// Takes a channel as far as it can go now.
    fn attend(&mut self, channel: u64) {
        let advanced = self.greet(channel).and_then(|()| self.dial(channel));
        if let Err(error) = advanced.and_then(|()| self.serve(channel)) {
            self.end(channel, error);
        }
    }

    /// Answers a caller's `Hello`. The interface hears nothing of one that is turned away.
    fn greet(&mut self, channel: u64) -> Result<()> {
        let Some((Caller { mut line, since, .. }, frame)) = self.callers.advance(channel) else {
            return Ok(());
        };
        let Frame::Hello { card, pairing, end } = frame else {
            line.refuse(&nonsense());
            return Ok(());
        };
        // Queue pairs stay in their notices for as long as the worker is not called.
        if self.stock.mailbox.notices.backlog() >= NOTICES_OF_A_CALL * self.limits.unready {
            let reason = "too many connections wait for the worker to be called";
            line.refuse(&Error::new(ErrorKind::Exhausted, reason));
            return Ok(());
        }
        let mut session = Session::new(channel, line, card);
        match session.accept(pairing.reversed(), end, &mut self.stock) {
            Ok(end) => {
                self.unready.insert(channel, since + self.limits.timeout);
                self.sessions.entry(channel).or_insert(session).line.send(&Frame::Accept(end))?;
            }
            Err(cause) => session.line.refuse(&cause),
        }
        Ok(())
    }

    fn serve(&mut self, channel: u64) -> Result<()> {
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        session.serve(&mut self.stock)?;
        if !session.awaits_ready {
            self.unready.remove(&channel);
        }
        Ok(())
    }

    fn dial(&mut self, channel: u64) -> Result<()> {
        let Some(mut dial) = self.dials.remove(&channel) else { return Ok(()) };
        match dial.advance(&self.poller)? {
            None => drop(self.dials.insert(channel, dial)),
            Some((line, end)) => {
                drop(self.sessions.insert(channel, dial.finish(line, end, &self.stock)?))
            }
        }
        Ok(())
    }

    fn end(&mut self, channel: u64, cause: Error) {
        self.unready.remove(&channel);
        if let Some(mut session) = self.sessions.remove(&channel) {
            session.line.refuse(&cause);
        }
        self.notify(Notice::Closed(channel, cause));
    }

    fn notify(&self, notice: Notice) {
        self.stock.mailbox.notices.put(notice);
    }
}
