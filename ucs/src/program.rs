//! Where the running program is installed, which is where its modules and `ucx.conf` are sought.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::ownership::{is_public, is_roots};
use crate::privilege::is_privileged;

static LIBRARY: OnceLock<PathBuf> = OnceLock::new();

/// Has the shared library at `PREFIX/lib/ucxide/FILE` stand for the program, which is somebody else's.
pub fn set_library(file: PathBuf) {
    LIBRARY.get_or_init(|| file);
}

/// The directory of the program's file, with links resolved.
pub(crate) fn directory() -> Option<PathBuf> {
    above_program(1)
}

/// The directory that it is installed under.
pub(crate) fn prefix() -> Option<PathBuf> {
    match LIBRARY.get() {
        Some(file) => {
            above_program(3).filter(|_| file.parent().is_some_and(|it| it.ends_with("lib/ucxide")))
        }
        None => above_program(2),
    }
}

fn above_program(levels: usize) -> Option<PathBuf> {
    let program = LIBRARY.get().cloned().or_else(|| env::current_exe().ok())?;
    let directory = program.ancestors().nth(levels)?;
    // A caller who makes a hard link to the program chooses what lies beside it.
    let trusted = !is_privileged() || (is_roots(program.parent()?) && is_roots(directory));
    (trusted && !is_public(directory)).then(|| directory.to_owned())
}
