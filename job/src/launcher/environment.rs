//! What a process can learn of how it was started.

use std::collections::BTreeMap;

use ucp::{Error, ErrorKind, Result};

#[derive(Debug, Default)]
pub struct Environment {
    /// An empty variable counts as not set, and is left out.
    variables: BTreeMap<String, String>,
    /// The process id of the session's leader, if this process is in another process group. That is
    /// how an interactive shell runs its commands, and a script does not.
    pub shell: Option<usize>,
    /// Whether the process has more rights than whoever set its variables.
    pub privileged: bool,
}

impl Environment {
    pub fn current() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self {
            variables: variables.filter(|(_, value)| !value.is_empty()).collect(),
            shell: interactive_shell(),
            privileged: ucs::privilege::is_privileged(),
        }
    }

    /// An environment of `NAME=value` words.
    #[cfg(test)]
    pub fn of(words: &str) -> Self {
        let variables = words.split_whitespace().flat_map(|word| word.split_once('='));
        let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables, ..Self::default() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    /// The value of a variable, if it is set and is a whole number.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.get(name)?.trim().parse().ok()
    }

    /// The value of a variable that has to be a whole number.
    pub fn require_number(&self, name: &str) -> Result<usize> {
        self.number(name).ok_or_else(|| {
            let value = self.get(name).unwrap_or_default();
            Error::new(ErrorKind::Setting, format!("{name}={value} is not a whole number"))
        })
    }
}

fn interactive_shell() -> Option<usize> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // After the program's name come its state, its parent, its process group and its session.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(2);
    let (group, session) = (fields.next()?, fields.next()?);
    // A leader outside this process's pid namespace shows as 0.
    session.parse().ok().filter(|&leader| leader != 0 && group != session)
}
