//! The variables that the command gets.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};

/// This process's variables, and the changes to them. Names and values need not be UTF-8.
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn inherited() -> Self {
        Self(env::vars_os().collect())
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) -> Option<OsString> {
        self.0.remove(OsStr::new(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }
}

/// Joins the items of a list, without the empty ones.
pub fn join(items: impl IntoIterator<Item = impl Into<OsString>>, separator: &str) -> OsString {
    let items: Vec<OsString> =
        items.into_iter().map(Into::into).filter(|item| !item.is_empty()).collect();
    items.join(OsStr::new(separator))
}
