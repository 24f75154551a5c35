//! What can be wrong with a value, and with a setting.

use std::fmt;

/// Why a parser refused a value. [`Setting::get`](super::Setting::get) adds whose value it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ValueError(String);

impl ValueError {
    /// A problem in the parser's own words, such as "too large".
    pub fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }

    /// The value is not `what`, such as "a number from 0 to 1".
    pub fn expected(what: impl fmt::Display) -> Self {
        Self(format!("expected {what}"))
    }
}

/// A setting, or a file of settings, that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingError {
    /// A variable has a value that cannot be used.
    #[non_exhaustive]
    Value {
        /// The full name, as the user spelled it.
        variable: String,
        /// The value that was refused.
        value: String,
        /// Where the value was set, if that is known.
        origin: Option<String>,
        /// What was expected instead.
        problem: ValueError,
    },
    /// A `ucx.conf` cannot be read or understood.
    #[non_exhaustive]
    File {
        /// The file, and the line if one is at fault.
        origin: String,
        /// What is wrong there.
        problem: String,
    },
}

impl fmt::Display for SettingError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value { variable, value, origin: Some(origin), problem } => {
                write!(formatter, "{variable}={value} (from {origin}): {problem}")
            }
            Self::Value { variable, value, origin: None, problem } => {
                write!(formatter, "{variable}={value}: {problem}")
            }
            Self::File { origin, problem } => write!(formatter, "{origin}: {problem}"),
        }
    }
}

impl std::error::Error for SettingError {}
