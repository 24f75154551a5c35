//! The TCP connection over which client and server agree on tests, in JSON objects of one field.

use std::io::{self, BufReader, ErrorKind, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs as _};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Deserializer, Value, json};
use ucxide::ErrorKind::{Closed, DeadKey, PeerLost, Unreachable};
use ucxide::{Endpoint, Worker};

use crate::terminal::print;

/// How long a server that was started at the same time as its client may take to listen.
const START_TIME: Duration = Duration::from_secs(3);
/// Long enough for the peer to start a GPU driver and allocate.
const ANSWER_TIME: Duration = Duration::from_secs(120);
const REASON_TIME: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(10);
const LONGEST_MESSAGE: u64 = 256 << 20;

pub struct Control {
    stream: BufReader<TcpStream>,
    /// What to call the other side.
    peer: &'static str,
    /// The server's port, as this side names it.
    port: SocketAddr,
}

/// The other side's own error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct PeerFailed(String);

impl Control {
    pub fn accept(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; -p and --bind choose where"))?;
        print(format!("Waiting for connection on {}", listener.local_addr()?))?;
        let (stream, client) = listener.accept()?;
        print(format!("Accepted connection from {client}"))?;
        Self::new(stream, "client", listener.local_addr()?)
    }

    pub fn connect(host: &str, port: u16, ipv6: bool) -> Result<Self> {
        let found =
            (host, port).to_socket_addrs().with_context(|| format!("cannot find {host}"))?;
        let mut addresses: Vec<_> = found.filter(|address| address.is_ipv6() || !ipv6).collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        if addresses.is_empty() {
            bail!("{host} has no IPv6 address, which -6 asks for");
        }
        let start = Instant::now();
        loop {
            match TcpStream::connect(&addresses[..]) {
                Ok(stream) => {
                    let port = stream.peer_addr()?;
                    return Self::new(stream, "server", port);
                }
                Err(error)
                    if error.kind() == ErrorKind::ConnectionRefused
                        && start.elapsed() < START_TIME =>
                {
                    thread::sleep(Duration::from_millis(20));
                }
                Err(error) => {
                    bail!(
                        "cannot connect to {host}, port {port}: {error}; start `ucxide perftest` there first"
                    );
                }
            }
        }
    }

    fn new(stream: TcpStream, peer: &'static str, port: SocketAddr) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(ANSWER_TIME))?;
        stream.set_write_timeout(Some(ANSWER_TIME))?;
        Ok(Self { stream: BufReader::new(stream), peer, port })
    }

    /// Has `worker` listen at the server's port until the client has come, as a program's would.
    pub fn accept_lane(&mut self, worker: &Worker) -> Result<Endpoint> {
        let listener = worker.listen(self.port)?;
        self.send("listening", Value::Null)?;
        let mut accept = listener.start_accept();
        // The client says when it has connected or failed, and the worker has to run until then.
        while !accept.wait_for(GLANCE) && !self.has_news()? {}
        self.receive("connected")?;
        ensure!(accept.wait_for(ANSWER_TIME), "the client has connected to another listener");
        Ok(accept.wait().map_err(ucxide::Error::from)?)
    }

    /// The other side of [`Control::accept_lane`].
    pub fn connect_lane(&mut self, worker: &Worker) -> Result<Endpoint> {
        self.receive("listening")?;
        let endpoint = worker.connect_to(self.port)?;
        self.send("connected", Value::Null).map(|()| endpoint)
    }

    /// Whether the peer has begun another message, or has gone.
    fn has_news(&self) -> Result<bool> {
        let mut socket = [PollFd::new(self.stream.get_ref(), PollFlags::IN)];
        let is_buffered = !self.stream.buffer().trim_ascii().is_empty();
        Ok(is_buffered || poll(&mut socket, Some(&Timespec::default()))? > 0)
    }

    pub fn send(&mut self, field: &str, value: Value) -> Result<()> {
        let line = format!("{}\n", json!({ field: value }));
        let sent = self.stream.get_mut().write_all(line.as_bytes());
        sent.with_context(|| format!("lost the {}", self.peer))
    }

    pub fn receive(&mut self, field: &str) -> Result<Value> {
        let peer = self.peer;
        let stranger = || anyhow!("the {peer} is not this version of `ucxide perftest`");
        let reader = self.stream.by_ref().take(LONGEST_MESSAGE);
        let mut message: Value = match Deserializer::from_reader(reader).into_iter().next() {
            Some(Ok(message)) => message,
            Some(Err(error)) if error.io_error_kind() == Some(ErrorKind::WouldBlock) => {
                bail!("the {peer} does not answer")
            }
            Some(Err(error)) if error.is_io() => {
                bail!("lost the {peer}: {}", io::Error::from(error))
            }
            Some(Err(_)) => return Err(stranger()),
            None => bail!("lost the {peer}: it closed the connection"),
        };
        if let Some(reason) = message["error"].as_str() {
            return Err(PeerFailed(format!("the {peer} failed: {reason}")).into());
        }
        message.get_mut(field).map(Value::take).ok_or_else(stranger)
    }

    /// Tells the peer of `error`. If that is only the peer's going, gives the peer's reason instead.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<PeerFailed>() {
            return error;
        }
        // A peer that cannot be reached may have failed already, or may be finding the same.
        let unreachable = error.downcast_ref().map(ucxide::Error::kind) == Some(Unreachable);
        if !unreachable
            && (is_parting(&error) || error.is::<io::Error>())
            && let Some(reason) = self.reason()
        {
            return reason;
        }
        // The peer may have gone, and then nobody needs telling.
        _ = self.send("error", format!("{error:#}").into());
        match unreachable.then(|| self.reason()).flatten() {
            Some(reason) => anyhow!("{error:#}\n{reason}"),
            None => error,
        }
    }

    fn reason(&mut self) -> Option<anyhow::Error> {
        self.stream.get_ref().set_read_timeout(Some(REASON_TIME)).ok()?;
        self.receive("error").err().filter(anyhow::Error::is::<PeerFailed>)
    }
}

/// Whether `error` says no more than that an endpoint has ended, or never began.
pub fn is_parting(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(ucxide::Error::kind);
    matches!(kind, Some(Closed | PeerLost | DeadKey | Unreachable))
}
