//! The second process of `demo` and `check`, from both sides.
//!
//! It is this program, run with a hidden subcommand and a socket as its standard input. On that
//! socket it writes its address, and, if it fails, the reason. It ends when its endpoint is closed.

use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use uct::Reach;
use ucxide::{Context, Endpoint, ErrorKind, Incoming, Settings};

use crate::inventory::Inventory;

/// The id of the active messages that steer the two processes. Their headers hold what is said.
pub const WORD: u32 = 1;
/// How long the second process may leave its socket unattended.
const PATIENCE: Duration = Duration::from_secs(120);

/// An environment variable of the second process. If it is a `UCX_*` setting, both processes use
/// it, whatever the user has set.
pub type Override = (&'static str, String);

/// What each of the two processes has.
pub struct Link {
    pub context: Context,
    pub endpoint: Endpoint,
    socket: Option<UnixStream>,
}

impl Link {
    /// A link to a process that this one did not start.
    pub fn new(context: Context, endpoint: Endpoint) -> Self {
        Self { context, endpoint, socket: None }
    }

    /// A way to the other process that does not depend on the library.
    pub fn socket(&self) -> Result<&UnixStream> {
        self.socket.as_ref().context("the other process is not this one's child or parent")
    }

    /// Sends a few bytes that steer the other process.
    pub fn say(&self, word: impl AsRef<[u8]>) -> ucxide::Result<()> {
        self.endpoint.send_active(WORD, word.as_ref(), &[0u8; 0])
    }

    /// Waits for what the other process says next, and serves its puts and gets meanwhile.
    pub fn hear(&self) -> ucxide::Result<Incoming> {
        self.endpoint.recv_active(WORD)
    }

    /// The words of the first process's next order, or `None` once it has finished.
    pub fn order(&self) -> Result<Option<Vec<String>>> {
        match self.hear() {
            Ok(order) => {
                Ok(Some(str::from_utf8(order.header())?.split(' ').map(Into::into).collect()))
            }
            Err(error) if error.kind() == ErrorKind::Closed => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

/// Keeps traffic within this host: of the IP interfaces, it allows only the loopback.
pub fn within_host(inventory: &Inventory) -> Override {
    let is_ip_interface = |name: &str| {
        // SAFETY: the name ends in a NUL, and outlives the call.
        CString::new(name).is_ok_and(|name| unsafe { libc::if_nametoindex(name.as_ptr()) } != 0)
    };
    let others = (inventory.transports.iter())
        .filter(|transport| {
            transport.attributes().is_some_and(|found| found.reach == Reach::NETWORK)
        })
        .flat_map(|transport| transport.devices().unwrap_or_default())
        .map(|device| device.name)
        .filter(|name| !is_ip_interface(name));
    ("UCX_NET_DEVICES", ["lo".into()].into_iter().chain(others).collect::<Vec<_>>().join(","))
}

/// The user's settings under `overrides`.
pub fn settings_with(overrides: &[Override]) -> Result<Settings> {
    let mut settings = Settings::load()?;
    for (name, value) in overrides.iter().filter(|(name, _)| name.starts_with("UCX_")) {
        settings.set(name, value);
    }
    Ok(settings)
}

/// Starts a second process with the subcommand `role`, and runs `lead` against it.
///
/// If that process fails or dies, the error says so and why. It has ended when this returns. Call
/// this on the main thread, since the process is killed when the thread that started it ends.
pub fn lead<T>(
    role: &str,
    overrides: &[Override],
    lead: impl FnOnce(&Link) -> Result<T>,
) -> Result<T> {
    let context = Context::with_settings(&settings_with(overrides)?)?;
    let worker = context.worker()?;
    let mut partner = Partner::start(role, overrides)?;
    // A process that refuses a connection at once has either ended already, or will not end.
    let endpoint = (worker.connect(&partner.address()?))
        .map_err(|error| partner.explain(error.into(), Duration::from_secs(1)))?;
    let link = Link { context, endpoint, socket: Some(partner.socket.get_ref().try_clone()?) };
    let outcome = (|| {
        link.say("")?;
        let value = lead(&link)?;
        link.endpoint.close()?;
        Ok(value)
    })();
    match outcome {
        Ok(value) => partner.end().map(|()| value),
        Err(error) if blames_peer(&error) => {
            link.endpoint.abort();
            Err(partner.explain(error, Duration::from_secs(5)))
        }
        Err(error) => {
            // Otherwise dropping the endpoint would wait for a process that is out of step.
            drop(partner);
            Err(error)
        }
    }
}

/// Whether the second process may know more about `error` than this one does.
pub fn blames_peer(error: &anyhow::Error) -> bool {
    use ErrorKind::{Closed, PeerLost, Unreachable};
    let kind = error.downcast_ref::<ucxide::Error>().map(ucxide::Error::kind);
    error.is::<io::Error>() || matches!(kind, Some(Closed | PeerLost | Unreachable))
}

/// What `error` says was being done, with `cause` in place of its own.
pub fn with_cause(error: &anyhow::Error, cause: anyhow::Error) -> anyhow::Error {
    if error.chain().count() > 1 { cause.context(error.to_string()) } else { cause }
}

/// The second process. Dropping it kills it.
struct Partner {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl Partner {
    fn start(role: &str, overrides: &[Override]) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().context("cannot make a socket")?;
        ours.set_read_timeout(Some(PATIENCE))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        let process = Command::new(std::env::current_exe().context("cannot find this program")?)
            .arg(role)
            .envs(overrides.iter().cloned())
            // This process has warned of them already.
            .env("UCX_WARN_UNUSED_ENV_VARS", "n")
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .context("cannot start a second process")?;
        Ok(Self { process, socket: BufReader::new(ours) })
    }

    fn address(&mut self) -> Result<ucxide::Address> {
        let mut line = String::new();
        self.socket.read_line(&mut line).context("the second process gave no address")?;
        if line.trim().is_empty() {
            self.end()?;
        }
        Ok(line.parse()?)
    }

    fn end(&mut self) -> Result<()> {
        self.end_within(PATIENCE).unwrap_or_else(|| Err(anyhow!("the second process does not end")))
    }

    /// `error`, with the process's own failure or death as its cause, if that comes in time.
    fn explain(&mut self, error: anyhow::Error, timeout: Duration) -> anyhow::Error {
        match self.end_within(timeout).and_then(Result::err) {
            Some(cause) => with_cause(&error, cause),
            None => error,
        }
    }

    /// How the process ended, if it does so in time.
    fn end_within(&mut self, timeout: Duration) -> Option<Result<()>> {
        let mut reason = Vec::new();
        self.socket.get_ref().set_read_timeout(Some(timeout)).ok()?;
        // A process that ends with bytes unread resets the socket, after what it wrote.
        let read = self.socket.read_to_end(&mut reason);
        if read.is_err_and(|error| error.kind() != io::ErrorKind::ConnectionReset) {
            return None;
        }
        let status = self.process.wait().ok()?;
        Some(match String::from_utf8_lossy(&reason).trim() {
            _ if status.success() => Ok(()),
            "" => Err(anyhow!("the second process died ({status})")),
            reason => Err(anyhow!("the second process failed: {reason}")),
        })
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            self.process.wait().ok();
        }
    }
}

/// Is the second process: connects, and runs `follow`.
pub fn follow(follow: fn(&Link) -> Result<()>) -> Result<ExitCode> {
    // If the parent has gone already, writing the address fails.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    ensure!(socket.peer_addr().is_ok(), "only `ucxide demo` and `ucxide check` run this");

    let connect = || -> Result<Link> {
        let context = Context::new()?;
        let worker = context.worker()?;
        writeln!(&socket, "{}", worker.address())?;
        let endpoint = worker.recv_active(WORD)?.reply();
        Ok(Link { context, endpoint, socket: Some(socket.try_clone()?) })
    };
    let Err(error) =
        connect().and_then(|link| follow(&link).inspect_err(|_| link.endpoint.abort()))
    else {
        return Ok(ExitCode::SUCCESS);
    };
    // The empty line stands for the address, if none was written.
    write!(&socket, "\n{error:#}")?;
    Ok(ExitCode::FAILURE)
}
