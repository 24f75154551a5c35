//! Listening, and the sockets that were accepted but are not connections yet.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use ucs::event::EventFlags;
use uct::{Error, ErrorKind, Result};

use crate::address::{MOST_ROUTES, Route};
use crate::greeting::{self, Awaited};
use crate::listener::Listener;
use crate::network::{Local, Network};
use crate::poller::{Key, Poller};
use crate::settings::Options;
use crate::socket::Socket;

/// The most guests of each kind. The oldest makes way for a newcomer, and strangers never displace
/// a guest that knew the id.
const MOST_STRANGERS: usize = 128;
const MOST_WELCOMED: usize = 4096;
/// Further addresses get their ports only when they are given out, since each takes a descriptor.
const RESERVED_AT_FIRST: usize = 32;
const ACCEPTS_PER_CALL: usize = 32;
/// How long listeners rest when there is no descriptor for another socket.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Acceptor {
    id: u64,
    /// Giving out an address opens some, and has only a shared borrow.
    listeners: RefCell<Vec<Listener>>,
    /// Guests by serial number, so the oldest first: those yet to say hello, and yet to confirm.
    strangers: BTreeMap<usize, (Socket, Awaited<12>)>,
    welcomed: BTreeMap<usize, Socket>,
    serial: usize,
    paused: bool,
    warned: bool,
}

impl Acceptor {
    /// Reserves a port on each of the best allowed addresses, for the interface `id`.
    pub fn open(id: u64, network: &Network, options: &Options, poller: &Poller) -> Result<Self> {
        let (mut listeners, mut unusable) = (Vec::new(), None);
        for local in network.allowed.iter().take(RESERVED_AT_FIRST) {
            match Listener::reserve(local, options, poller) {
                Ok(listener) => listeners.push(listener),
                Err(error) if error.kind() == ErrorKind::Exhausted => return Err(error),
                // The address may have gone, or not be usable yet. The others still serve.
                Err(error) => {
                    log::debug!("tcp does not use {}: {error}", local.device);
                    unusable = Some(error);
                }
            }
        }
        if let Some(error) = unusable.filter(|_| listeners.is_empty()) {
            return Err(error);
        }
        let (listeners, (strangers, welcomed)) = (listeners.into(), Default::default());
        Ok(Self { id, listeners, strangers, welcomed, serial: 0, paused: false, warned: false })
    }

    /// Listens on the addresses that are `wanted`, and gives the routes to those.
    pub fn listen(&self, wanted: &[&Local], options: &Options, poller: &Poller) -> Vec<Route> {
        if wanted.len() > MOST_ROUTES {
            log::warn!(
                "a worker's address names only {MOST_ROUTES} of this host's {}; choose among them \
                 with UCX_NET_DEVICES, or have peers connect through a listener",
                wanted.len()
            );
        }
        let mut listeners = self.listeners.borrow_mut();
        let mut listen = |local: &Local| {
            let index = listeners.iter().position(|it| it.local.ip == local.ip);
            let index = index.unwrap_or(listeners.len());
            if index == listeners.len() {
                listeners.push(Listener::reserve(local, options, poller)?);
            }
            listeners[index].listen(Key::Listener(index), options, poller)
        };
        let routes = wanted.iter().take(MOST_ROUTES).filter_map(|local| {
            let level = |error: &Error| match error.kind() {
                ErrorKind::Exhausted => log::Level::Warn,
                // The address may have gone, or not be usable yet.
                _ => log::Level::Debug,
            };
            let report = |error: &Error| {
                log::log!(level(error), "tcp takes no callers on {}: {error}", local.device)
            };
            listen(local).inspect_err(report).ok()
        });
        routes.collect()
    }

    /// Takes a socket that has just been accepted, here or by a listener of the worker's.
    pub fn add_guest(&mut self, socket: Socket) {
        self.serial += 1;
        self.hear_hello(self.serial, socket, Awaited::NOTHING_YET);
    }

    /// Takes sockets from a listener that is ready.
    pub fn accept(&mut self, listener: usize, poller: &mut Poller) {
        for _ in 0..ACCEPTS_PER_CALL {
            match self.listeners.get_mut()[listener].socket.accept() {
                Ok(socket) => self.add_guest(socket),
                Err(Errno::AGAIN) => return,
                Err(Errno::CONNABORTED) => {}
                Err(Errno::MFILE | Errno::NFILE) if self.strangers.pop_first().is_some() => {}
                Err(cause) => return self.pause(cause, poller),
            }
        }
    }

    /// Hears a guest that is ready, and gives its socket if it has become a connection.
    pub fn hear(&mut self, serial: usize) -> Option<Socket> {
        if let Some((socket, hello)) = self.strangers.remove(&serial) {
            self.hear_hello(serial, socket, hello);
            return None;
        }
        let mut confirmation = Awaited::NOTHING_YET;
        match confirmation.read(self.welcomed.get(&serial)?) {
            Err(Errno::AGAIN) => None,
            heard => self.welcomed.remove(&serial).filter(|_| heard == Ok(greeting::CONFIRMATION)),
        }
    }

    /// Keeps the socket while it may yet become a connection, and drops it otherwise.
    fn hear_hello(&mut self, serial: usize, mut socket: Socket, mut hello: Awaited<12>) {
        if socket.watch(Key::Guest(serial), EventFlags::IN).is_err() {
            return;
        }
        match hello.read(&socket) {
            Err(Errno::AGAIN) => {
                admit(&mut self.strangers, MOST_STRANGERS, serial, (socket, hello))
            }
            Ok(hello) if hello == greeting::hello(self.id) => {
                if greeting::say(&socket, &greeting::welcome(self.id)).is_ok() {
                    admit(&mut self.welcomed, MOST_WELCOMED, serial, socket);
                }
            }
            Ok(_) => drop(greeting::say(&socket, &greeting::REFUSAL)),
            Err(_) => {}
        }
    }

    /// Stops watching the listeners for a while: they stay ready, which would keep the caller awake.
    fn pause(&mut self, cause: Errno, poller: &mut Poller) {
        if !std::mem::replace(&mut self.warned, true) {
            let advice = if cause == Errno::MFILE { "; raise `ulimit -n`" } else { "" };
            log::warn!(
                "tcp peers must wait: {}{advice}",
                Error::system("accept a connection", cause)
            );
        }
        // Leaving the set cannot fail.
        let _ = self.watch_listeners(EventFlags::empty());
        self.paused = true;
        poller.wake_by(Instant::now() + PAUSE);
    }

    /// Ends a pause, when the timer has fired.
    pub fn resume(&mut self, poller: &mut Poller) {
        if std::mem::take(&mut self.paused)
            && let Err(cause) = self.watch_listeners(EventFlags::IN)
        {
            self.pause(cause, poller);
        }
    }

    fn watch_listeners(&mut self, interest: EventFlags) -> Result<(), Errno> {
        let listeners = self.listeners.get_mut().iter_mut().enumerate();
        listeners
            .filter(|(_, listener)| listener.is_listening)
            .try_for_each(|(index, listener)| listener.socket.watch(Key::Listener(index), interest))
    }
}

fn admit<Guest>(guests: &mut BTreeMap<usize, Guest>, most: usize, serial: usize, guest: Guest) {
    if guests.len() >= most {
        guests.pop_first();
    }
    guests.insert(serial, guest);
}
