//! What a [privileged](crate::privilege) program leaves out of its settings.
//!
//! It takes none from its caller. Even those that name no path would let the caller have addresses
//! logged, widen where the program listens, or choose its transports.

use std::collections::BTreeMap;
use std::path::Path;

use rustix::fs::{Access, access};

use super::setting::unquote;
use super::{Entry, World, general};

/// Removes the values that would be resolved in the caller's current directory. Gives a warning of
/// those and of all else in `world` that was not read, if there is anything.
pub(super) fn restrict(entries: &mut BTreeMap<String, Entry>, world: &World) -> Option<String> {
    let variables = world.environment.iter().filter(|(name, _)| name.starts_with("UCX_"));
    // The names are the caller's too, and must not add lines to a log.
    let mut ignored: Vec<_> = variables.map(|(name, _)| name.escape_debug().to_string()).collect();
    ignored.sort();

    // `access` looks with the caller's rights, so the warning reveals no file that is hidden from them.
    let home = world.directory_in("HOME");
    if home.is_some_and(|home| access(home.join("ucx.conf"), Access::EXISTS).is_ok()) {
        ignored.push("$HOME/ucx.conf".to_owned());
    }
    for (name, entry) in entries.extract_if(.., |name, entry| has_relative_path(name, entry)) {
        ignored.push(format!("the relative path in {name} (from {})", entry.origin));
    }
    if crate::program::directory().is_none() {
        ignored.push(
            "the modules and the ucx.conf beside it, since its folder is not root's alone".into(),
        );
    }
    (!ignored.is_empty()).then(|| {
        format!(
            "this program has raised privileges, so it ignores {}; /etc/ucx/ucx.conf still applies",
            ignored.join(", ")
        )
    })
}

fn has_relative_path(name: &str, entry: &Entry) -> bool {
    let value = unquote(&entry.value);
    let is_relative = |path: &str| !path.is_empty() && Path::new(path).is_relative();
    if name == general::LOG_FILE.declaration().name {
        is_relative(value) && !["stderr", "stdout"].contains(&value)
    } else {
        [&general::PLUGIN_PATH, &general::MODULE_DIR].iter().any(|it| it.declaration().name == name)
            && value.split(':').map(str::trim).any(is_relative)
    }
}
