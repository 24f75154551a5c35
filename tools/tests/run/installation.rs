//! An installation of the program with a stand-in for the library, and a user who has set nothing.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::program::{self, text};

pub const LIBRARY: &str = "lib/ucxide/libucp.so.0";

/// The folder is also the user's home. `bin/client` calls `ucp_init`, and fails if there is none.
pub struct Installation(TempDir);

impl Installation {
    pub fn new() -> Self {
        let installation = Self(tempfile::tempdir().unwrap());
        for folder in ["bin", "lib/ucxide", "tmp"] {
            fs::create_dir_all(installation.path(folder)).unwrap();
        }
        // A file that this process had open for writing could be held busy by another test's fork.
        text(Command::new("cp").arg(program::path()).arg(installation.path("bin/ucxide")));
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run/stand_in.c");
        for (file, flags) in [(LIBRARY, ["-shared", "-fPIC"]), ("bin/client", ["-DCLIENT", "-ldl"])]
        {
            text(
                Command::new("cc").arg(&source).args(flags).arg("-o").arg(installation.path(file)),
            );
        }
        installation
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(file)
    }

    pub fn write(&self, file: &str, contents: &str) {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Any program, with none of this process's variables but `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths([self.path("bin")].into_iter().chain(env::split_paths(&path)));
        let mut command = Command::new(program);
        command.current_dir(&self.0).stdin(Stdio::null()).env_clear().env("PATH", path.unwrap());
        command.env("HOME", self.path("")).env("TMPDIR", self.path("tmp"));
        command
    }

    /// `ucxide run --`, and these words, separated by spaces.
    pub fn run(&self, words: &str) -> Command {
        let mut command = self.command(self.path("bin/ucxide"));
        command.args(["run", "--"]).args(words.split_whitespace());
        command
    }

    pub fn run_script(&self, script: &str) -> Command {
        let mut command = self.run("sh -c");
        command.arg(script);
        command
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0);
    }
}
