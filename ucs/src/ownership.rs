//! Who could have put a file where the library looks for settings or code.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

const STICKY: u32 = 0o1000;
const GROUP_OR_OTHERS_WRITE: u32 = 0o022;

/// Whether the directory is like `/tmp`, where a stranger cannot replace our files but can put
/// others beside them.
pub(crate) fn is_public(directory: &Path) -> bool {
    let mode = directory.metadata().map_or(0, |found| found.mode());
    mode & STICKY != 0 && mode & GROUP_OR_OTHERS_WRITE != 0
}

/// Whether the file, or the link if it is one, belongs to this user or root. `None` if there is none.
pub(crate) fn is_ours(file: &Path) -> Option<bool> {
    let owner = file.symlink_metadata().ok()?.uid();
    Some(owner == 0 || owner == rustix::process::geteuid().as_raw())
}

/// Whether only root can add to the directory, or put another in its place.
pub(crate) fn is_roots(directory: &Path) -> bool {
    // From the top down, so that each directory is looked up through others that cannot change.
    let ancestors: Vec<_> = directory.ancestors().collect();
    ancestors.into_iter().rev().all(|ancestor| {
        ancestor.symlink_metadata().is_ok_and(|found| {
            let closed = found.mode() & GROUP_OR_OTHERS_WRITE == 0;
            // In a sticky directory, nobody else can rename the next one, which is root's.
            let keeps_next = ancestor != directory && found.mode() & STICKY != 0;
            found.is_dir() && found.uid() == 0 && (closed || keeps_next)
        })
    })
}
