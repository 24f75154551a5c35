//! The types of value that many settings share.

use super::{ValueError, spelling};

/// An amount, `inf` or `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit<T> {
    /// The library decides.
    Auto,
    /// There is no bound.
    Infinite,
    /// This amount.
    Value(T),
}

/// Whether a feature is forbidden, wanted or required.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ternary {
    /// Never use it.
    No,
    /// Use it where it works.
    Try,
    /// Use it, and fail where it does not work.
    Yes,
}

/// Values by key, such as `auto,intra:64k` or `host:512k,cuda:4m`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyed<T> {
    pub(super) bare: Option<T>,
    pub(super) pairs: Vec<(String, T)>,
}

impl<T> Keyed<T> {
    /// The value given for `key`, else the one given with no key. `rocm` and `hip` are one key.
    pub fn get(&self, key: &str) -> Option<&T> {
        let pair = self.pairs.iter().rfind(|(given, _)| same_key(given, key));
        pair.map(|(_, value)| value).or(self.bare.as_ref())
    }

    /// Refuses every key but `keys`, so that a misspelt one is not silently ignored.
    ///
    /// ```
    /// # use ucs::settings::parse::keyed_size;
    /// let parse = |text| keyed_size(text)?.only(&["intra", "inter"]);
    /// assert!(parse("intra:64k").is_ok());
    /// assert!(parse("intar:64k").is_err());
    /// ```
    pub fn only(self, keys: &[&str]) -> Result<Self, ValueError> {
        match self.pairs.iter().find(|(given, _)| !keys.iter().any(|key| same_key(given, key))) {
            None => Ok(self),
            Some((given, _)) => Err(ValueError::new(format!(
                "the key {given} is not one of {}{}",
                keys.join(", "),
                spelling::hint(given, keys.iter().copied())
            ))),
        }
    }
}

fn same_key(first: &str, second: &str) -> bool {
    let is_hip = |key: &str| key.eq_ignore_ascii_case("hip") || key.eq_ignore_ascii_case("rocm");
    first.eq_ignore_ascii_case(second) || (is_hip(first) && is_hip(second))
}
