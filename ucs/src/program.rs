//! Where the running program is installed, which is where its modules and `ucx.conf` are sought.

use std::env;
use std::path::PathBuf;

use crate::ownership::{is_public, is_roots};
use crate::privilege::is_privileged;

/// The directory of the program's file, with links resolved.
pub(crate) fn directory() -> Option<PathBuf> {
    above_program(1)
}

/// The directory above that.
pub(crate) fn prefix() -> Option<PathBuf> {
    above_program(2)
}

fn above_program(levels: usize) -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let directory = program.ancestors().nth(levels)?;
    // A caller who makes a hard link to the program chooses what lies beside it.
    let trusted = !is_privileged() || (is_roots(program.parent()?) && is_roots(directory));
    (trusted && !is_public(directory)).then(|| directory.to_owned())
}
