//! One setting: its names, default, parser and help, declared together.

use super::{SettingError, ValueError};

/// A place where values of settings can be looked up.
pub trait Lookup {
    /// The value set for a full name such as `UCX_TLS`, if any.
    fn lookup(&self, name: &str) -> Option<Entry>;
}

/// A value as the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The text, unparsed.
    pub value: String,
    /// Where it was set: "the environment", "/etc/ucx/ucx.conf:3", ...
    pub origin: String,
}

/// What `ucxide info -cf` and the docs say of a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The full name.
    pub name: &'static str,
    /// Less specific names that apply when `name` is not set, the most specific first.
    pub fallbacks: &'static [&'static str],
    /// The value that applies when none of the names is set.
    pub default: &'static str,
    /// What the setting does.
    pub help: &'static str,
}

/// A setting whose values have the type `T`.
#[derive(Debug)]
pub struct Setting<T> {
    declaration: Declaration,
    parse: fn(&str) -> Result<T, ValueError>,
}

impl<T> Setting<T> {
    /// Declares the setting with the full name `name`. `parse` must accept `default`.
    pub const fn new(
        name: &'static str,
        default: &'static str,
        parse: fn(&str) -> Result<T, ValueError>,
        help: &'static str,
    ) -> Self {
        Self { declaration: Declaration { name, fallbacks: &[], default, help }, parse }
    }

    /// Adds less specific names, such as `UCX_RC_X` and `UCX_IB_X` for `UCX_RC_VERBS_X`.
    #[must_use]
    pub const fn or(mut self, fallbacks: &'static [&'static str]) -> Self {
        self.declaration.fallbacks = fallbacks;
        self
    }

    /// The names, default and help.
    pub const fn declaration(&self) -> Declaration {
        self.declaration
    }

    /// The value in force. Surrounding spaces and quotes are ignored; empty counts as not set.
    pub fn get(&self, source: &dyn Lookup) -> Result<T, SettingError> {
        let (variable, entry) = self.in_force(source);
        (self.parse)(&entry.value).map_err(|problem| refusal(variable, entry, problem))
    }

    /// The error for a value that parses but turns out to be unusable, with its name and origin.
    pub fn refuse(&self, source: &dyn Lookup, problem: ValueError) -> SettingError {
        let (variable, entry) = self.in_force(source);
        refusal(variable, entry, problem)
    }

    fn in_force(&self, source: &dyn Lookup) -> (&'static str, Entry) {
        let Declaration { name, fallbacks, default, .. } = self.declaration;
        let set = std::iter::once(&name).chain(fallbacks).find_map(|&name| {
            let Entry { value, origin } = source.lookup(name)?;
            let value = unquote(&value);
            (!value.is_empty()).then(|| (name, Entry { value: value.to_owned(), origin }))
        });
        set.unwrap_or_else(|| (name, Entry { value: default.into(), origin: "the default".into() }))
    }
}

fn refusal(variable: &str, Entry { value, origin }: Entry, problem: ValueError) -> SettingError {
    SettingError::Value { variable: variable.to_owned(), value, origin: Some(origin), problem }
}

/// Opening and closing quotes, including those that word processors substitute.
pub(super) const QUOTES: [(char, char); 4] =
    [('"', '"'), ('\'', '\''), ('\u{201c}', '\u{201d}'), ('\u{2018}', '\u{2019}')];

/// Strips the spaces and pairs of quotes that env files and job scripts leave around a value.
pub(super) fn unquote(text: &str) -> &str {
    let mut text = text.trim();
    while let Some(inner) =
        QUOTES.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close))
    {
        text = inner.trim();
    }
    text
}
