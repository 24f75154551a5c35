//! Makes Open MPI and its OpenSHMEM choose UCX, and pass the preload on to other hosts.
//!
//! Both versions give ranks on other hosts the `OMPI_*` variables. Each has a way to name more, which
//! the other ignores, so nothing here needs to know the version.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::environment::{Environment, join};
use super::mca::{self, ENV_LIST, Parameters};
use super::{library, mark};
use crate::terminal::complain;

struct Choice {
    /// The MCA parameter that is set, and then its synonyms.
    names: &'static [&'static str],
    value: &'static str,
}

const CHOICES: &[Choice] = &[
    Choice { names: &["pml"], value: "ucx" },
    Choice { names: &["spml"], value: "ucx" },
    // In version 4 only sm has MPI_Win_allocate_shared. Its priority is 100.
    Choice { names: &["osc"], value: "ucx,sm" },
    Choice { names: &["osc_ucx_priority"], value: "101" },
    // By default UCX is used only if it has a Mellanox card.
    Choice {
        names: &["opal_common_ucx_tls", "pml_ucx_tls", "osc_ucx_tls", "spml_ucx_tls"],
        value: "any",
    },
    Choice {
        names: &[
            "opal_common_ucx_devices",
            "pml_ucx_devices",
            "osc_ucx_devices",
            "spml_ucx_devices",
        ],
        value: "any",
    },
    // These collective libraries are built on more of UCX than Ucxide offers.
    Choice { names: &["coll_ucc_enable"], value: "0" },
    Choice { names: &["coll_hcoll_enable"], value: "0" },
];

/// The variables that ranks on other hosts need. The preload is first, since version 4 gives up at
/// one that a script has unset meanwhile.
const FORWARDED: &[&str] =
    &[library::PRELOAD, mark::VARIABLE, "UCX_*", "MPI_UCX_*", "OSHMEM_UCX_*"];

/// The patterns of the variables that version 5 forwards, and their default.
const HARVESTED: &str = "PMIX_MCA_pmdl_ompi_include_envars";
const HARVESTED_BY_DEFAULT: &str = "OMPI_*,OPAL_*";
/// Where version 4 keeps the `-x` lines of parameter files.
const ENV_LIST_OF_FILES: &str = "mca_base_env_list_internal";

pub fn configure(environment: &mut Environment, command: &[OsString]) {
    let parameters = Parameters::read(environment, command);
    for Choice { names, value } in CHOICES {
        if !names.iter().any(|name| parameters.user_has_set(name)) {
            environment.set(&mca::variable(names[0]), value);
        }
    }
    forward_in_version_4(environment, &parameters);
    forward_in_version_5(environment);
}

/// Version 4 refuses to start if it has both `mca_base_env_list` and a `-x`, from the command line or
/// from a file. A script's `-x` cannot be seen from here, so that list is only ever extended, and
/// otherwise the variables join the files' `-x` lines, which go with any other `-x`.
fn forward_in_version_4(environment: &mut Environment, parameters: &Parameters) {
    if let Some(list) = parameters.on_command_line(ENV_LIST) {
        if !list.to_string_lossy().contains(library::PRELOAD) {
            complain(format_args!(
                "{ENV_LIST} on the command line keeps Open MPI 4 from giving Ucxide to other hosts: \
                 use -x, or set {}",
                mca::variable(ENV_LIST)
            ));
        }
    } else if let Some(list) = parameters.get(ENV_LIST) {
        let separator = parameters.get("mca_base_env_list_delimiter").and_then(OsStr::to_str);
        let list = extend(list, separator.unwrap_or(";"), environment);
        environment.set(&mca::variable(ENV_LIST), list);
    } else {
        // The variable hides the files' lines, so it has to repeat them.
        let of_files = join(parameters.exported(), ";");
        let list = extend(parameters.get(ENV_LIST_OF_FILES).unwrap_or(&of_files), ";", environment);
        environment.set(&mca::variable(ENV_LIST_OF_FILES), list);
    }
}

/// `list`, whose items are `NAME` or `NAME=VALUE`, and the forwarded variables that it lacks.
fn extend(list: &OsStr, separator: &str, environment: &Environment) -> OsString {
    let text = list.to_string_lossy();
    let listed: Vec<&str> =
        text.split(separator).filter_map(|item| item.split('=').next()).collect();
    let wanted = FORWARDED.iter().flat_map(|pattern| matching(pattern, environment));
    let added = wanted.filter(|(name, _)| !listed.contains(name));
    let items = added.filter_map(|(name, value)| list_item(name, value, separator));
    join(items.chain([list.to_owned()]), separator)
}

fn matching<'a>(
    pattern: &'a str,
    environment: &'a Environment,
) -> impl Iterator<Item = (&'a str, &'a OsStr)> {
    let variables = environment.iter().filter_map(|(name, value)| Some((name.to_str()?, &**value)));
    variables.filter(move |(name, _)| {
        pattern.strip_suffix('*').map_or(*name == pattern, |start| name.starts_with(start))
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    })
}

/// Open MPI looks up a bare name, but takes a value with `=` in it for an assignment of its own. A
/// value in the list itself may hold that sign, but no separator.
fn list_item(name: &str, value: &OsStr, separator: &str) -> Option<OsString> {
    if !value.as_bytes().contains(&b'=') {
        Some(name.into())
    } else if !value.to_string_lossy().contains(separator) {
        Some(join([name.as_ref(), value], "="))
    } else {
        complain(format_args!(
            "{name} holds both = and {separator}, so Open MPI 4 needs -x {name} to give it to other \
             hosts"
        ));
        None
    }
}

fn forward_in_version_5(environment: &mut Environment) {
    let patterns = environment.get(HARVESTED).unwrap_or(HARVESTED_BY_DEFAULT.as_ref());
    let text = patterns.to_string_lossy();
    let added = FORWARDED.iter().filter(|&&ours| !text.split(',').any(|listed| listed == ours));
    let patterns = join([patterns].into_iter().chain(added.map(OsStr::new)), ",");
    environment.set(HARVESTED, patterns);
}
