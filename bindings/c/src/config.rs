//! `ucp_config_t`: the settings that a context is made with.

use std::ffi::{CStr, OsStr, c_void};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ucp::Settings;
use ucs::settings::{Lookup, World, general};

use crate::abi::*;
use crate::status::{Result, invalid};

/// The user's settings. With the prefix `MPI`, a variable `MPI_UCX_TLS` wins over `UCX_TLS`.
pub fn read(prefix: Option<&str>, file: Option<PathBuf>) -> Result<Settings> {
    find_installation();
    let mut world = World { file, ..World::current() };
    if let Some(prefix) = prefix.filter(|prefix| !prefix.is_empty()) {
        let own = |(name, value): &(String, String)| {
            let name = name.strip_prefix(prefix)?.strip_prefix("_UCX_")?;
            Some((format!("UCX_{name}"), value.clone()))
        };
        let own: Vec<_> = world.environment.iter().filter_map(own).collect();
        world.environment.extend(own);
    }
    let loaded = Settings::load_from(&world).and_then(|settings| {
        ucs::logging::init(&settings)?;
        ucp::raw::check_settings(&settings)?;
        Ok(settings)
    });
    loaded.map_err(|error| {
        start_logging();
        invalid(error)
    })
}

/// Has modules and `ucx.conf` sought from where this library is, and not from the program.
fn find_installation() {
    // SAFETY: all zeros is a valid value, and the name that the linker gives lasts while we are loaded.
    let file = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(find_installation as *const c_void, &mut found) != 0;
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()))
    };
    file.and_then(|file| std::fs::canonicalize(file).ok())
        .into_iter()
        .for_each(ucs::program::set_library);
}

/// Sees to a logger, for what is to be said before any settings have been read.
pub fn start_logging() {
    find_installation();
    let settings = Settings::load().unwrap_or_default();
    // The defaults cannot fail.
    let _ = ucs::logging::init(&settings).or_else(|_| ucs::logging::init(&Settings::empty()));
}

/// Changes one value, unless the new one cannot be used.
pub fn modify(settings: &mut Settings, name: &str, value: &str) -> Result<()> {
    let mut changed = settings.clone();
    ucp::raw::check_settings(changed.set(name, value)).map_err(invalid)?;
    *settings = changed;
    Ok(())
}

/// The settings as `NAME=value` lines, with what `flags` add.
pub fn describe(settings: &Settings, title: &str, flags: Enum) -> String {
    let mut text = String::new();
    if flags & UCS_CONFIG_PRINT_HEADER != 0 {
        let _ = writeln!(text, "#\n# {title}\n#");
    }
    let declared = general::DECLARATIONS.iter().chain(ucp::SETTINGS);
    let shown = declared
        .filter(|it| flags & UCS_CONFIG_PRINT_CONFIG != 0 && !it.name.starts_with("UCX_JOB_"));
    for declaration in shown {
        if flags & UCS_CONFIG_PRINT_DOC != 0 {
            let _ = writeln!(text, "\n# {}", declaration.help);
        }
        let set = settings.lookup(declaration.name).map(|entry| entry.value);
        let comment =
            if set.is_none() && flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT != 0 { "# " } else { "" };
        let _ = writeln!(
            text,
            "{comment}{}={}",
            declaration.name,
            set.as_deref().unwrap_or(declaration.default)
        );
    }
    text
}
