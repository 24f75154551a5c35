//! The connection that steers a check, in short JSON objects of one field.
//!
//! It is the library's own over tcp, whatever the settings under test say. That gives it the
//! listener's secret, the check of versions, and keepalive.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use ucs::settings::general::JOB_SECRET;
use ucxide::{Context, Endpoint, ErrorKind, Message, Request, Worker, WorkerOptions};

use super::Place;
use crate::{partner, terminal};

/// How long a listener that was started at the same time as its caller may take to listen.
const START_TIME: Duration = Duration::from_secs(3);
/// Long enough for the peer to start a GPU driver, or to give up on a link.
const ANSWER_TIME: Duration = Duration::from_secs(150);
const LONGEST_MESSAGE: usize = 64 << 10;
/// Stands for the version of these messages.
const TAG: u64 = u64::from_be_bytes(*b"check 01");

/// A receive of the peer's next message.
pub type Pending = Request<Vec<u8>, (Vec<u8>, Message)>;

pub struct Control {
    endpoint: Endpoint,
    /// What to call the other side.
    peer: &'static str,
}

/// The other side has gone or makes no sense, so no further check can run.
#[derive(Debug, thiserror::Error)]
#[error("lost the {peer}: {cause}")]
pub struct Lost {
    peer: &'static str,
    cause: String,
}

impl Control {
    /// Says where it listens, and waits for one caller. It also gives the address that it bound.
    pub fn accept(place: &Place, wait: Duration) -> Result<(Self, IpAddr)> {
        let (worker, secret) = open()?;
        let listener = (worker.listen_with_secret((&*place.host, place.port), secret.as_bytes()))
            .with_context(|| format!("cannot listen on {place}"))?;
        let local = listener.local_addr();
        terminal::print(announcement(local, !secret.is_empty()))?;
        let mut caller = listener.start_accept();
        ensure!(caller.wait_for(wait), "no caller came to {local} within {wait:?}; see --wait");
        let endpoint = caller.wait().map_err(ucxide::Error::from)?;
        Ok((Self { endpoint, peer: "caller" }, local.ip()))
    }

    pub fn connect(place: &Place) -> Result<Self> {
        let ((worker, secret), start) = (open()?, Instant::now());
        loop {
            let error = match worker
                .connect_to_with_secret((&*place.host, place.port), secret.as_bytes())
            {
                Ok(endpoint) => return Ok(Self { endpoint, peer: "listener" }),
                Err(error) => error,
            };
            let advice = match error.kind() {
                ErrorKind::Unreachable if start.elapsed() < START_TIME => {
                    thread::sleep(Duration::from_millis(100));
                    continue;
                }
                ErrorKind::Unreachable => {
                    "; start `ucxide check --listen` there first, and have any firewall allow its \
                     port and UCX_TCP_PORT_RANGE"
                }
                ErrorKind::Forbidden => "; give both sides the same UCX_JOB_SECRET",
                _ => "",
            };
            bail!("cannot connect to {place}: {error}{advice}");
        }
    }

    pub fn send(&self, field: &str, value: Value) -> Result<()> {
        let text = json!({ field: value }).to_string();
        self.endpoint.send(TAG, text.as_bytes()).map_err(|error| self.lost(error))
    }

    /// The value of the next message, which must have this field.
    pub fn receive(&self, field: &str) -> Result<Value> {
        self.finish_receive(self.start_receive(), field)
    }

    pub fn start_receive(&self) -> Pending {
        self.endpoint.start_recv(TAG, vec![0; LONGEST_MESSAGE])
    }

    pub fn finish_receive(&self, mut pending: Pending, field: &str) -> Result<Value> {
        if !pending.wait_for(ANSWER_TIME) {
            return Err(self.lost(format!("it has said nothing for {ANSWER_TIME:?}")));
        }
        let (bytes, message) = pending.wait().map_err(|it| self.lost(ucxide::Error::from(it)))?;
        let mut object: Value = serde_json::from_slice(&bytes[..message.len()]).unwrap_or_default();
        object.get_mut(field).map(Value::take).ok_or_else(|| self.stranger())
    }

    /// The error for a message that makes no sense.
    pub fn stranger(&self) -> anyhow::Error {
        self.lost("it is not this version of `ucxide check`")
    }

    fn lost(&self, cause: impl ToString) -> anyhow::Error {
        self.endpoint.abort();
        anyhow!(Lost { peer: self.peer, cause: cause.to_string() })
    }
}

/// A worker for the connection, and the secret.
fn open() -> Result<(Worker, String)> {
    let overrides = [("UCX_TLS", "tcp".into()), ("UCX_NET_DEVICES", "all".into())];
    let settings = partner::settings_with(&overrides)?;
    let worker = Context::with_settings(&settings)?.worker_with(
        // It must answer keepalives while the program waits for a link under test.
        WorkerOptions::default().background_progress(true).spin(Duration::ZERO),
    )?;
    Ok((worker, JOB_SECRET.get(&settings)?))
}

fn announcement(local: SocketAddr, has_secret: bool) -> String {
    let host = match local.ip() {
        ip if ip.is_unspecified() => super::host::name(),
        ip => ip.to_string(),
    };
    let (whom, condition) = match has_secret {
        true => ("one caller that knows the secret", ", with the same UCX_JOB_SECRET"),
        false => ("the first caller, since UCX_JOB_SECRET is not set", ""),
    };
    let place = Place { host, port: local.port() };
    format!(
        "Listening on {local} for {whom}. On the other host{condition}, run:\n  ucxide check {place}"
    )
}

/// The peer's text, made safe for a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
