//! Connecting to a listener, by host and port.

use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;
use ucp_proto::limits::NEVER;
use ucp_proto::wire::{Channel, Invitation};

use super::{Endpoint, Worker};
use crate::raw::Introduction;
use crate::{Error, ErrorKind, Result};

/// How [`Worker::connect_to_with`] and [`Worker::start_connect_to`] connect.
#[derive(Clone, Default)]
pub struct ConnectOptions {
    secret: Vec<u8>,
    timeout: Option<Duration>,
}

impl ConnectOptions {
    /// The listener's secret.
    #[must_use]
    pub fn secret(mut self, secret: &[u8]) -> Self {
        self.secret = secret.to_vec();
        self
    }

    /// A limit for the whole, from looking the name up to the end of the handshake. Without it, each
    /// address and each transport gets `UCX_CONNECT_TIMEOUT`.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout.min(NEVER));
        self
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ConnectOptions")
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

impl Worker {
    /// Connects to the worker that listens at `address`, such as `"node7:13337"`, and waits until that
    /// is done. Async code has [`Worker::start_connect_to`].
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), if the address does not resolve.
    /// [`Unreachable`](ErrorKind::Unreachable), if no listener answers: it does not wait for one to
    /// start. [`Forbidden`](ErrorKind::Forbidden), if the listener has another secret.
    pub fn connect_to(&self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        self.connect_to_with_secret(address, &[])
    }

    /// As [`Worker::connect_to`], for a listener with a secret.
    pub fn connect_to_with_secret(
        &self,
        address: impl ToSocketAddrs,
        secret: &[u8],
    ) -> Result<Endpoint> {
        Attempt::new(self, ConnectOptions::default().secret(secret)).connect(resolve(address)?)
    }

    /// As [`Worker::connect_to`], with a secret or a time limit.
    ///
    /// # Errors
    /// Also [`TimedOut`](ErrorKind::TimedOut), which says what was tried.
    pub fn connect_to_with(
        &self,
        address: impl ToSocketAddrs + Send + 'static,
        options: ConnectOptions,
    ) -> Result<Endpoint> {
        Attempt::new(self, options).run(address)
    }

    /// Starts a [`Worker::connect_to_with`], to be awaited on any runtime. Looking a name up can only
    /// block, so this takes a thread until it is done.
    pub fn start_connect_to(
        &self,
        address: impl ToSocketAddrs + Send + 'static,
        options: ConnectOptions,
    ) -> Connecting {
        let (attempt, state) =
            (Attempt::new(self, options), Arc::new(Mutex::new(State::default())));
        let reported = Arc::clone(&state);
        let run = move || {
            let outcome = attempt.run(address);
            let mut state = reported.lock();
            state.outcome = Some(outcome);
            let waker = state.waker.take();
            drop(state);
            waker.into_iter().for_each(Waker::wake);
        };
        let started = match self.0.lock().map(drop) {
            Ok(()) => spawn(run),
            Err(forked) => Err(forked),
        };
        if let Err(error) = started {
            state.lock().outcome = Some(Err(error));
        }
        Connecting(state)
    }
}

/// A connection in the making, which ends with its [`Endpoint`].
///
/// If this is dropped, the attempt goes on until its time limit, and a connection that it makes stays open.
#[must_use = "it gives the endpoint, and may have failed"]
pub struct Connecting(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    outcome: Option<Result<Endpoint>>,
    waker: Option<Waker>,
}

impl Future for Connecting {
    type Output = Result<Endpoint>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.0.lock();
        state.waker = state.outcome.is_none().then(|| context.waker().clone());
        state.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for Connecting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Connecting")
    }
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = ucs::signals::spawn("ucxide-connect", body);
    thread.map(drop).map_err(|cause| Error::system("start a thread to connect", cause))
}

/// One call's way to an endpoint.
struct Attempt {
    worker: Worker,
    options: ConnectOptions,
    start: Instant,
}

impl Attempt {
    fn new(worker: &Worker, options: ConnectOptions) -> Self {
        Self { worker: worker.clone(), options, start: Instant::now() }
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.options.timeout?.saturating_sub(self.start.elapsed()))
    }

    fn timed_out(&self, detail: &str) -> Error {
        let limit = self.options.timeout.unwrap_or_default();
        Error::new(ErrorKind::TimedOut, format!("not connected within {limit:?}: {detail}"))
    }

    fn run(self, address: impl ToSocketAddrs + Send + 'static) -> Result<Endpoint> {
        let Some(left) = self.time_left() else { return self.connect(resolve(address)?) };
        // A look-up cannot be interrupted, only left behind.
        let (answer, answered) = mpsc::channel();
        spawn(move || drop(answer.send(resolve(address))))?;
        let found = answered.recv_timeout(left);
        self.connect(found.map_err(|_| self.timed_out("the name has not been resolved"))??)
    }

    fn connect(&self, addresses: Vec<SocketAddr>) -> Result<Endpoint> {
        let (usual, mut reasons) = (self.worker.0.resources.config.connect_timeout, Vec::new());
        for (index, &address) in addresses.iter().enumerate() {
            // A silent address must leave time for the next.
            let share = self.time_left().map(|left| left / (addresses.len() - index) as u32);
            reasons.push(match Introduction::fetch(address, share.unwrap_or(usual)) {
                Ok((introduction, bytes)) => {
                    let at = |error: Error| Error::new(error.kind(), format!("{address}: {error}"));
                    return self.shake_hands(introduction, &bytes).map_err(at);
                }
                Err(cause) if cause.kind() != io::ErrorKind::TimedOut => {
                    format!("{address}: {cause}")
                }
                Err(_) if share.is_some() => format!("{address}: no answer"),
                Err(_) => format!("{address}: no answer within {usual:?} (UCX_CONNECT_TIMEOUT)"),
            });
        }
        let message = format!("no listener answers at {}", reasons.join("; "));
        Err(match self.time_left() {
            Some(Duration::ZERO) => self.timed_out(&message),
            _ => Error::new(ErrorKind::Unreachable, message),
        })
    }

    fn shake_hands(&self, introduction: Introduction, sealed: &[u8]) -> Result<Endpoint> {
        let Invitation { listener, address } = Invitation::open(sealed, &self.options.secret)?;
        let worker = &self.worker.0;
        let peer = worker.lock()?.connect_with(&address, Some(introduction))?;
        let endpoint = Endpoint::new(worker, peer);
        let mut call = endpoint.start_send_on(Channel::Connect, listener, &[], &[0u8; 0]);
        if self.time_left().is_some_and(|left| !call.wait_for(left)) {
            let tried = worker.lock()?.describe_attempt(&endpoint.peer);
            // An endpoint that is connected may have other users.
            if tried.is_some() {
                endpoint.abort()
            } else {
                call.cancel()
            }
            let tried = tried.unwrap_or_else(|| "on its connection".into());
            return Err(self.timed_out(&format!("{} has not answered {tried}", endpoint.peer)));
        }
        call.wait()?;
        Ok(endpoint)
    }
}

/// At least one socket address.
pub(super) fn resolve(address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    match address.to_socket_addrs().map(Vec::from_iter) {
        Ok(addresses) if !addresses.is_empty() => Ok(addresses),
        Ok(_) => Err(Error::invalid("the host has no address")),
        Err(cause) => Err(Error::invalid(format!(
            "cannot resolve the address, which should be host:port: {cause}"
        ))),
    }
}
