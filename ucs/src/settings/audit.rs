//! Tells a misspelt name from a setting of UCX that has no effect here, and from an install path.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use log::Level;

use super::{Entry, Lookup, general, spelling};

/// Words that mark a variable of an installer or a build script, such as `UCX_HOME`.
const INSTALL_WORDS: &str = "HOME DIR ROOT PREFIX PATH VERSION VER REF COMMIT BRANCH INSTALL \
    LIB LIBS LIBDIR LIBRARY LIBRARIES INC INCLUDE BIN CFLAGS LDFLAGS";

/// Something to tell the user about a name that no setting has, or settings that were ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// `Warn` for a likely mistake, `Info` for a name that is merely of no use here.
    pub level: Level,
    message: String,
}

impl Note {
    pub(super) fn warning(message: String) -> Self {
        Self { level: Level::Warn, message }
    }

    /// Logs the note, unless this process has logged it before, as for an earlier context.
    pub fn log_once(&self) {
        static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        if LOGGED.lock().unwrap_or_else(PoisonError::into_inner).insert(self.message.clone()) {
            log::log!(self.level, "{self}");
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

pub(super) fn audit(
    source: &dyn Lookup,
    entries: &BTreeMap<String, Entry>,
    known: &[&str],
) -> Vec<Note> {
    let mut notes = Vec::new();
    let warns = general::WARN_UNUSED_ENV_VARS.get(source).unwrap_or_else(|error| {
        notes.push(Note::warning(error.to_string()));
        true
    });
    let general = general::DECLARATIONS.iter().map(|declaration| declaration.name);
    let known: Vec<&str> = known.iter().copied().chain(general).collect();

    for (name, Entry { origin, .. }) in entries {
        let stem = name.strip_prefix("UCX_");
        if known.contains(&name.as_str()) || stem.is_some_and(is_install_word) {
            continue;
        }
        if stem.is_some_and(is_setting_of_ucx) {
            let message = format!("{name} (from {origin}) is a UCX setting with no effect here");
            notes.push(Note { level: Level::Info, message });
            continue;
        }
        let meant = suggestion(stem.unwrap_or(name), &known);
        if meant.is_none() && is_install_variable(name) {
            continue;
        }
        let hint = meant.map(|meant| format!("; did you mean UCX_{meant}?")).unwrap_or_default();
        notes.push(Note {
            level: if warns { Level::Warn } else { Level::Info },
            message: format!("{name} (from {origin}) is not a setting{hint}"),
        });
    }
    notes
}

fn is_install_word(word: &str) -> bool {
    INSTALL_WORDS.split(' ').any(|listed| listed == word)
}

fn is_install_variable(name: &str) -> bool {
    name.rsplit('_').next().is_some_and(is_install_word)
}

/// The name, without `UCX_`, that `stem` is nearest to. Settings with an effect win a tie.
fn suggestion(stem: &str, known: &[&str]) -> Option<String> {
    let ours = known.iter().filter_map(|name| name.strip_prefix("UCX_")).map(str::to_owned);
    let theirs = families().flat_map(|(prefixes, endings)| {
        prefixes.split_whitespace().flat_map(move |prefix| {
            endings.split_whitespace().map(move |ending| format!("{prefix}{ending}"))
        })
    });
    let unprefixed = families().take(1).flat_map(|(_, names)| names.split_whitespace());
    let candidates = ours.chain(unprefixed.map(str::to_owned)).chain(theirs);
    // UCX_CONFIG_DIR is not UCX_MODULE_DIR misspelt.
    let tolerance = if is_install_variable(stem) { 1 } else { 3 };
    spelling::nearest(stem, candidates)
        .filter(|name| strsim::osa_distance(&stem.to_ascii_uppercase(), name) <= tolerance)
}

/// UCX also takes a transport's setting without its prefix, for every transport at once.
fn is_setting_of_ucx(stem: &str) -> bool {
    families().any(|(prefixes, endings)| {
        (prefixes.split_whitespace().chain([""]))
            .filter_map(|prefix| stem.strip_prefix(prefix))
            .any(|rest| endings.split_whitespace().any(|ending| ending == rest))
    })
}

/// The names of UCX's settings, as paragraphs of `PREFIXES: ENDINGS`. The first has no prefix.
fn families() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("ucx_names.txt").split("\n\n").filter_map(|family| family.split_once(':'))
}
