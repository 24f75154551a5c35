//! Where the running program is installed, which is where its modules and `ucx.conf` are sought.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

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
    program.ancestors().nth(levels).filter(|directory| !is_public(directory)).map(Path::to_owned)
}

/// Whether the directory is like `/tmp`, where a stranger cannot replace the program but can put a
/// module beside it.
fn is_public(directory: &Path) -> bool {
    const STICKY_AND_OPEN: u32 = 0o1002;
    directory.metadata().is_ok_and(|found| found.mode() & STICKY_AND_OPEN == STICKY_AND_OPEN)
}
