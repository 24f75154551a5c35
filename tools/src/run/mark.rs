//! The file that tells whether any process used the library, which adds a byte at each `ucp_init`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use tempfile::{Builder, NamedTempFile};

use super::environment::Environment;

pub const VARIABLE: &str = "UCXIDE_RUN_MARK";

/// A file that only this user can open. Dropping the mark removes it.
pub struct Mark {
    file: NamedTempFile,
    /// That of a `ucxide run` around this one.
    outer: Option<OsString>,
}

impl Mark {
    /// Makes the file, and names it in `environment`.
    pub fn new(environment: &mut Environment) -> Result<Self> {
        let create = |folder: PathBuf| {
            Builder::new().prefix("ucxide-run-").tempfile_in(path::absolute(folder)?)
        };
        // A container with a read-only root still has /dev/shm.
        let file = create(env::temp_dir()).or_else(|_| create("/dev/shm".into())).context(
            "cannot make a file in TMPDIR or /dev/shm, so will not know if the command uses Ucxide",
        )?;
        let outer = environment.remove(VARIABLE);
        environment.set(VARIABLE, file.path());
        Ok(Self { file, outer })
    }

    /// Whether the library was used. If so, the outer mark is told too.
    pub fn finish(self) -> bool {
        let used = self.file.as_file().metadata().map_or(true, |file| file.len() > 0);
        if used && let Some(outer) = &self.outer {
            // On another host than the outer command's there is no such file.
            append_byte(outer).ok();
        }
        used
    }
}

fn append_byte(path: &OsStr) -> rustix::io::Result<usize> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    rustix::io::write(rustix::fs::open(path, flags, Mode::empty())?, b".")
}
