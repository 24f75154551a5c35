//! Makes MPICH choose UCX. Its launcher, Hydra, gives every variable to every rank by itself.

use std::ffi::OsString;

use super::environment::Environment;

/// MPICH reads each control variable under all of these. The first wins over the others.
const PREFIXES: &[&str] = &["MPIR_CVAR_", "MPIR_PARAM_", "MPICH_"];

struct Choice {
    /// The name that is set, and then its aliases.
    names: &'static [&'static str],
    value: &'static str,
}

const CHOICES: &[Choice] = &[
    // A build may hold libfabric's module too.
    Choice { names: &["CH4_NETMOD"], value: "ucx" },
    // Otherwise the ranks of one host talk through MPICH's own shared memory.
    Choice { names: &["NOLOCAL", "NO_LOCAL"], value: "1" },
];

pub fn configure(environment: &mut Environment, command: &[OsString]) {
    for Choice { names, value } in CHOICES {
        let spellings: Vec<String> = (PREFIXES.iter())
            .flat_map(|prefix| names.iter().map(move |name| format!("{prefix}{name}")))
            .collect();
        let is_set = |name: &String| environment.get(name).is_some() || is_named(name, command);
        if !spellings.iter().any(is_set) {
            environment.set(&spellings[0], value);
        }
    }
}

/// Whether the command has `-genv NAME VALUE`, `env NAME=VALUE` or the like.
fn is_named(name: &str, command: &[OsString]) -> bool {
    command.iter().any(|word| word.to_string_lossy().split('=').next() == Some(name))
}
