//! The thread that sets up an interface's connections.

use std::io;
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use uct::{Error, ErrorKind, Result};

use super::dial::{Dial, PATIENCE};
use super::frame::Frame;
use super::line::Line;
use super::session::Session;
use super::stock::Stock;
use super::{Address, Card, Command, Mailbox, Notice, listeners};
use crate::host::{Host, random};

/// Keys of the epoll set that are no channel.
const COMMANDS: u64 = 0;
const CALLERS: u64 = u64::MAX;

/// How soon accepting is tried again after the process has run out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Dropping it stops the thread. That hangs up every side channel, so a peer that waits for a queue
/// pair gets an error.
pub struct Agent {
    pub address: Address,
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<()>>,
}

impl Agent {
    pub fn start(host: &Arc<Host>, mailbox: &Arc<Mailbox>) -> Result<Self> {
        let listeners = listeners::listen(&host.options)?;
        let routes = listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect();
        let address = Address { id: random()?, card: Card::of(host), routes };
        let mut exchange = Exchange {
            id: address.id,
            poller: poller(mailbox, &listeners).map_err(|cause| Error::system("poll", cause))?,
            listeners,
            accept_again: None,
            guests: FxHashMap::default(),
            dials: FxHashMap::default(),
            sessions: FxHashMap::default(),
            stock: Stock::new(host, mailbox)?,
        };
        let thread = ucs::signals::spawn("ucxide-wireup", move || {
            if let Err(cause) = exchange.run() {
                exchange.notify(Notice::Failed(Error::system("wait for side channels", cause)));
            }
        });
        let thread = thread.map_err(|cause| Error::system("start a thread", cause))?;
        Ok(Self { address, mailbox: Arc::clone(mailbox), thread: Some(thread) })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.mailbox.commands.put(Command::Stop);
        // A panic has been reported already, and has released all that the thread had.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// How many callers that have not said who they want are kept. Past this, the oldest is dropped, so
/// that strangers leave the process most of its descriptors.
fn most_guests() -> usize {
    const MOST: u64 = 1024;
    getrlimit(Resource::Nofile).current.map_or(MOST, |limit| MOST.min(limit / 4)) as usize
}

fn poller(mailbox: &Mailbox, listeners: &[TcpListener]) -> Result<OwnedFd, Errno> {
    let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(&poller, mailbox.commands.bell(), EventData::new_u64(COMMANDS), EventFlags::IN)?;
    for listener in listeners {
        epoll::add(
            &poller,
            listener,
            EventData::new_u64(CALLERS),
            EventFlags::IN | EventFlags::ET,
        )?;
    }
    Ok(poller)
}

/// The thread's state. Each channel is in one of the three maps.
struct Exchange {
    id: u64,
    poller: OwnedFd,
    listeners: Vec<TcpListener>,
    accept_again: Option<Instant>,
    guests: FxHashMap<u64, (Line, Instant)>,
    dials: FxHashMap<u64, Dial>,
    sessions: FxHashMap<u64, Session>,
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
                    COMMANDS if self.obey() => {}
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
        let guests = self.guests.values().map(|&(_, deadline)| deadline);
        let next = guests.chain(self.dials.values().map(Dial::due)).chain(self.accept_again).min();
        next.map(|time| time.saturating_duration_since(Instant::now()))
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        self.guests.retain(|_, (_, deadline)| *deadline > now);
        if self.accept_again.take_if(|time| *time <= now).is_some() {
            self.accept();
        }
        let due = self.dials.iter().filter(|(_, dial)| dial.due() <= now);
        for channel in due.map(|(&channel, _)| channel).collect::<Vec<_>>() {
            self.attend(channel);
        }
    }

    /// Carries out the interface's commands. False if it is time to stop.
    fn obey(&mut self) -> bool {
        self.stock.mailbox.commands.silence();
        let commands = self.stock.mailbox.commands.take();
        if commands.iter().any(|command| matches!(command, Command::Stop)) {
            return false;
        }
        for command in commands {
            match command {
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
                    if let Some((session, cause)) = self.sessions.remove(&channel).zip(cause) {
                        session.line.refuse(&cause);
                    }
                }
                Command::Stop => {}
            }
        }
        true
    }

    fn accept(&mut self) {
        for index in 0..self.listeners.len() {
            loop {
                let stream = match self.listeners[index].accept() {
                    Ok((stream, _)) => stream,
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => break,
                    Err(cause) => {
                        log::debug!("cannot accept a side channel: {cause}");
                        self.accept_again = Some(Instant::now() + ACCEPT_PAUSE);
                        break;
                    }
                };
                if self.guests.len() >= most_guests()
                    && let Some(&oldest) = self.guests.keys().min()
                {
                    self.guests.remove(&oldest);
                }
                let channel = self.stock.mailbox.serial();
                if let Ok(line) = Line::new(stream, &self.poller, channel) {
                    self.guests.insert(channel, (line, Instant::now() + PATIENCE));
                    self.attend(channel);
                }
            }
        }
    }

    /// Takes a channel as far as it can go now.
    fn attend(&mut self, channel: u64) {
        let advanced = self.greet(channel).and_then(|()| self.dial(channel)).and_then(|()| {
            self.sessions.get_mut(&channel).map_or(Ok(()), |session| session.serve(&mut self.stock))
        });
        if let Err(error) = advanced {
            self.end(channel, error);
        }
    }

    fn greet(&mut self, channel: u64) -> Result<()> {
        let Some((mut line, deadline)) = self.guests.remove(&channel) else { return Ok(()) };
        match line.receive() {
            Ok(None) => drop(self.guests.insert(channel, (line, deadline))),
            Ok(Some(Frame::Hello { id, card, pairing, end })) if id == self.id => {
                let session =
                    self.sessions.entry(channel).or_insert(Session::new(channel, line, card));
                session.accept(pairing.reversed(), end, &mut self.stock)?;
            }
            _ => line.refuse(&Error::new(ErrorKind::Unreachable, "this is another worker")),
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
        if let Some(session) = self.sessions.remove(&channel) {
            session.line.refuse(&cause);
        }
        self.notify(Notice::Closed(channel, cause));
    }

    fn notify(&self, notice: Notice) {
        self.stock.mailbox.notices.put(notice);
    }
}
