//! The logger that applies when the application has none.
//!
//! Every layer logs through the [`log`] crate, which takes one logger for the life of a process.
//! An application should therefore install its own before it makes its first context. One that
//! cannot may set `UCX_LOG_LEVEL=off`, which leaves the place free.

mod file_name;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use log::{LevelFilter, Log, Metadata, Record};

use crate::settings::{Lookup, SettingError, ValueError, general};
use crate::{privilege, signals};

/// Makes `UCX_LOG_LEVEL` and `UCX_LOG_FILE` apply, unless the process has a logger already: the
/// application's, or that of an earlier call.
pub fn init(settings: &dyn Lookup) -> Result<(), SettingError> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let level = general::LOG_LEVEL.get(settings)?;
    let pattern = general::LOG_FILE.get(settings)?;

    let _one_at_a_time = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    // A logger in use has raised the level. Asking first spares the user an empty log file.
    if level == LevelFilter::Off || log::max_level() != LevelFilter::Off {
        return Ok(());
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let path = file_name::expand(&pattern, &host);
    let sink = Sink::open(&path).map_err(|error| {
        general::LOG_FILE.refuse(settings, ValueError::new(format!("cannot open {path}: {error}")))
    })?;
    if log::set_boxed_logger(Box::new(Logger { host, sink })).is_ok() {
        log::set_max_level(level);
    }
    Ok(())
}

enum Sink {
    Stderr,
    Stdout,
    File(File),
}

impl Sink {
    fn open(path: &str) -> io::Result<Self> {
        match path {
            "stderr" => Ok(Self::Stderr),
            "stdout" => Ok(Self::Stdout),
            path => {
                // The umask is the caller's choice, and must not open a privileged program's log.
                let mode = if privilege::is_privileged() { 0o600 } else { 0o666 };
                File::options().append(true).create(true).mode(mode).open(path).map(Self::File)
            }
        }
    }
}

struct Logger {
    host: String,
    sink: Sink,
}

impl Log for Logger {
    /// The application did not ask to hear from its other libraries.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let library = metadata.target().split([':', '_']).next().unwrap_or_default();
        matches!(library, "ucs" | "uct" | "ucp" | "ucp_proto" | "ucxide")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let line = format!(
            "[{}.{:06}] [{}:{}] ucxide {:5} {}\n",
            now.as_secs(),
            now.subsec_micros(),
            self.host,
            std::process::id(),
            record.level(),
            record.args()
        );
        // One write a line keeps the lines of processes that share a file whole. A failure to log
        // has nowhere to be reported.
        let _ = signals::write_without_signal(|| match &self.sink {
            Sink::Stderr => io::stderr().write_all(line.as_bytes()),
            Sink::Stdout => io::stdout().write_all(line.as_bytes()),
            Sink::File(file) => (&*file).write_all(line.as_bytes()),
        });
    }

    fn flush(&self) {}
}
