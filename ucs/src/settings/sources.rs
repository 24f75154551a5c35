//! Gathers values from site defaults, files, the environment and the program.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::{Entry, Lookup, Machine, Note, SettingError, audit, conf_file, privileged};
use crate::ownership::{is_ours, is_public};

/// Everything outside the program that [`Settings::load_from`] reads.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The site's defaults, in the form of a `ucx.conf`.
    pub site_defaults: String,
    /// Directories whose `ucx.conf` is read before that of `$HOME`. Later wins.
    pub directories: Vec<PathBuf>,
    /// A file that the program names, which is read after all others.
    pub file: Option<PathBuf>,
    /// The environment variables.
    pub environment: Vec<(String, String)>,
    /// What conditional sections are matched against. `None` asks this machine, if need be.
    pub machine: Option<Machine>,
    /// Whether the program has more rights than its caller, whose environment then counts for nothing.
    pub privileged: bool,
}

impl World {
    /// What this process sees. The install prefix is the directory above the program's.
    pub fn current() -> Self {
        let directories = [Some("/".into()), crate::program::prefix()].into_iter().flatten();
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self {
            site_defaults: option_env!("UCXIDE_SITE_DEFAULTS").unwrap_or_default().to_owned(),
            directories: directories.map(|prefix| prefix.join("etc/ucx")).collect(),
            file: None,
            environment: std::env::vars_os()
                .map(|(name, value)| (lossy(name), lossy(value)))
                .collect(),
            machine: None,
            privileged: crate::privilege::is_privileged(),
        }
    }

    /// The directory that a variable names. An empty value must not become the current directory,
    /// where a stranger's file could name modules to load.
    pub(super) fn directory_in(&self, variable: &str) -> Option<PathBuf> {
        let (_, value) = self.environment.iter().rfind(|(name, _)| name == variable)?;
        Some(super::setting::unquote(value)).filter(|path| !path.is_empty()).map(PathBuf::from)
    }
}

/// Values of the `UCX_*` settings: the one that won for each name, and where it came from.
#[derive(Clone, Default)]
pub struct Settings {
    entries: BTreeMap<String, Entry>,
    /// Warnings of the sources that could not be trusted.
    ignored: Vec<Note>,
}

impl Settings {
    /// No values: every setting has its default, whatever the environment says.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Reads the site's defaults; `ucx.conf` in `/etc/ucx`, `PREFIX/etc/ucx`, `$HOME` and
    /// `$UCX_CONFIG_DIR`; and the environment. Later wins. The current directory is never read.
    ///
    /// A set-user-id, set-group-id or file-capability program reads neither the environment nor the
    /// files that it names, and reads `PREFIX` only if root alone can write there.
    pub fn load() -> Result<Self, SettingError> {
        Self::load_from(&World::current())
    }

    /// Like [`load`](Self::load), in the given `world`.
    #[doc(hidden)]
    pub fn load_from(world: &World) -> Result<Self, SettingError> {
        let machine = LazyCell::new(|| world.machine.clone().unwrap_or_else(Machine::detect));
        let machine = || &*machine;
        let mut entries = BTreeMap::new();
        entries.extend(conf_file::parse(&world.site_defaults, "site defaults", &machine)?);

        for directory in &world.directories {
            entries.extend(conf_file::read(&directory.join("ucx.conf"), &machine)?);
        }
        if world.privileged {
            let ignored = privileged::restrict(&mut entries, world).map(Note::warning);
            return Ok(Self { entries, ignored: Vec::from_iter(ignored) });
        }

        let mut ignored = Vec::new();
        for directory in ["HOME", "UCX_CONFIG_DIR"].iter().flat_map(|name| world.directory_in(name))
        {
            let file = directory.join("ucx.conf");
            // Containers and services often have `HOME=/tmp`, and a file there can name modules.
            match if is_public(&directory) { is_ours(&file) } else { Some(true) } {
                Some(true) => entries.extend(conf_file::read(&file, &machine)?),
                Some(false) => ignored.push(Note::warning(format!(
                    "{} belongs to another user and lies in a shared folder, so it is ignored",
                    file.display()
                ))),
                None => {}
            }
        }

        if let Some(file) = &world.file {
            entries.extend(conf_file::read(file, &machine)?);
        }
        for (name, value) in world.environment.iter().filter(|(name, _)| name.starts_with("UCX_")) {
            let entry = Entry { value: value.clone(), origin: "the environment".to_owned() };
            entries.insert(name.clone(), entry);
        }
        Ok(Self { entries, ignored })
    }

    /// Sets a value over any that was loaded. The name may leave out `UCX_`.
    pub fn set(&mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> &mut Self {
        let name = name.as_ref().trim().to_ascii_uppercase();
        let name = if name.starts_with("UCX_") { name } else { format!("UCX_{name}") };
        let entry = Entry { value: value.as_ref().to_owned(), origin: "the program".to_owned() };
        self.entries.insert(name, entry);
        self
    }

    /// What to tell the user of the names that are set but not among the full names `known`, and of
    /// settings that were not read.
    #[doc(hidden)]
    pub fn audit(&self, known: &[&str]) -> Vec<Note> {
        self.ignored.iter().cloned().chain(audit::audit(self, &self.entries, known)).collect()
    }
}

impl fmt::Debug for Settings {
    /// Leaves secrets out, since this form ends up in logs.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.entries.iter().map(|(name, Entry { value, .. })| {
            (name, if name.contains("SECRET") { "(hidden)" } else { value })
        });
        formatter.debug_map().entries(shown).finish()
    }
}

impl Lookup for Settings {
    fn lookup(&self, name: &str) -> Option<Entry> {
        self.entries.get(name).cloned()
    }
}
