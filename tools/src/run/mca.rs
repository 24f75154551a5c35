//! Finds the MCA parameters that Open MPI would be given without `ucxide run`.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::environment::Environment;

/// The parameter that lists variables for every rank.
pub const ENV_LIST: &str = "mca_base_env_list";

const VARIABLE_PREFIX: &str = "OMPI_MCA_";
/// A parameter's name may start with that of its project.
const PROJECTS: &[&str] = &["", "opal_", "ompi_", "oshmem_"];
const LAUNCHERS: &[&str] = &["mpirun", "mpiexec", "orterun", "oshrun", "shmemrun"];

type Values = HashMap<String, OsString>;

/// The parameters of each source. One of an earlier field wins.
pub struct Parameters {
    command_line: Values,
    environment: Values,
    users_files: Files,
    /// Not the user's choice: Debian's turns UCX off.
    systems_file: Files,
}

/// The environment variable that sets a parameter.
pub fn variable(name: &str) -> String {
    format!("{VARIABLE_PREFIX}{name}")
}

impl Parameters {
    pub fn read(environment: &Environment, command: &[OsString]) -> Self {
        let in_environment = environment.iter().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix(VARIABLE_PREFIX)?.to_owned(), value.clone()))
        });
        let in_command = command.windows(3).filter_map(|words| {
            let is_parameter = is_option(&words[0], &["mca", "gmca", "omca", "gomca"]);
            Some((words[1].to_str().filter(|_| is_parameter)?.to_owned(), words[2].clone()))
        });
        let mut parameters = Self {
            command_line: in_command.collect(),
            environment: in_environment.collect(),
            users_files: Files::default(),
            systems_file: Files::default(),
        };

        let listed = |name| parameters.get(name).map(paths);
        let files = listed("mca_base_param_files").or(listed("mca_param_files"));
        let systems = files.is_none().then(|| systems_file(environment, command)).flatten();
        let home =
            environment.get("HOME").map(|home| Path::new(home).join(".openmpi/mca-params.conf"));
        let tuned = command.windows(2).filter(|words| is_option(&words[0], &["tune", "am"]));
        let users: Vec<PathBuf> = (tuned.flat_map(|words| paths(&words[1])))
            .chain(listed("mca_base_envar_file_prefix").unwrap_or_default())
            .chain(files.unwrap_or(Vec::from_iter(home)))
            .collect();
        parameters.users_files = Files::read(&users);
        parameters.systems_file = Files::read(systems.as_slice());
        parameters
    }

    pub fn user_has_set(&self, name: &str) -> bool {
        let sources = [&self.command_line, &self.environment, &self.users_files.values];
        sources.into_iter().any(|values| lookup(values, name).is_some())
    }

    pub fn on_command_line(&self, name: &str) -> Option<&OsStr> {
        lookup(&self.command_line, name)
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        let files = [&self.users_files.values, &self.systems_file.values];
        let mut sources = [&self.command_line, &self.environment].into_iter().chain(files);
        sources.find_map(|values| lookup(values, name))
    }

    /// What the files' `-x` lines say. A later one wins.
    pub fn exported(&self) -> impl Iterator<Item = &String> {
        self.systems_file.exported.iter().chain(&self.users_files.exported)
    }
}

fn lookup<'a>(values: &'a Values, name: &str) -> Option<&'a OsStr> {
    let mut spellings = PROJECTS.iter().map(|project| format!("{project}{name}"));
    spellings.find_map(|spelling| values.get(&spelling)).map(OsString::as_os_str)
}

/// Open MPI takes its options with one dash or two.
fn is_option(word: impl AsRef<OsStr>, names: &[&str]) -> bool {
    let name = word.as_ref().to_str().and_then(|word| word.strip_prefix('-'));
    name.is_some_and(|name| names.contains(&name.strip_prefix('-').unwrap_or(name)))
}

fn paths(list: &OsStr) -> Vec<PathBuf> {
    list.to_string_lossy().split(',').map(PathBuf::from).collect()
}

/// The parameter file of the launcher that the command names, or else of the `mpirun` on `PATH`.
fn systems_file(environment: &Environment, command: &[OsString]) -> Option<PathBuf> {
    let is_launcher = |word: &&Path| {
        word.file_stem().is_some_and(|name| LAUNCHERS.iter().any(|&launcher| name == launcher))
    };
    let launcher = command.iter().map(Path::new).find(is_launcher).unwrap_or("mpirun".as_ref());
    // Joining an absolute path gives that path.
    let found = env::split_paths(environment.get("PATH")?)
        .find_map(|folder| folder.join(launcher).canonicalize().ok())?;
    let prefix = found.ancestors().nth(2)?;
    let folder = if prefix == "/usr" { "/etc/openmpi".into() } else { prefix.join("etc") };
    Some(folder.join("openmpi-mca-params.conf"))
}

/// What parameter files hold.
#[derive(Default)]
struct Files {
    values: Values,
    /// The `NAME` or `NAME=VALUE` of each `-x`.
    exported: Vec<String>,
}

impl Files {
    /// An earlier file wins. One that cannot be read is for Open MPI to complain of.
    fn read(paths: &[PathBuf]) -> Self {
        let mut files = Self::default();
        // The options may be another program's, and reading a pipe would take its input.
        for bytes in paths.iter().rev().filter(|path| path.is_file()).flat_map(fs::read) {
            String::from_utf8_lossy(&bytes).lines().for_each(|line| files.add_line(line.trim()));
        }
        files
    }

    /// A line is `NAME = VALUE`, or any number of `--mca NAME VALUE` and `-x NAME[=VALUE]`.
    fn add_line(&mut self, line: &str) {
        if line.starts_with('-') {
            let words: Vec<&str> =
                line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            words
                .chunk_by(|_, next| !is_option(next, &["mca", "x"]))
                .for_each(|option| self.add_option(option));
        } else if let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with('#'))
        {
            self.values.insert(name.trim().to_owned(), value.trim().into());
        }
    }

    fn add_option(&mut self, words: &[&str]) {
        match words {
            [option, name, value @ ..] if is_option(option, &["mca"]) => {
                self.values
                    .insert((*name).into(), value.join(" ").trim_matches(['"', '\'']).into());
            }
            [option, rest @ ..] if is_option(option, &["x"]) => {
                let item = rest.join(" ");
                self.exported
                    .push(item.splitn(2, '=').map(str::trim).collect::<Vec<_>>().join("="));
            }
            _ => {}
        }
    }
}
