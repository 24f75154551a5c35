//! Runs the `ucxide` program as a user would.

use std::env;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// What a finished run left.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn path() -> PathBuf {
    env::var_os("UCXIDE_BIN").map_or(env!("CARGO_BIN_EXE_ucxide").into(), PathBuf::from)
}

/// The program with these arguments, separated by spaces.
pub fn ucxide(arguments: &str) -> Command {
    let mut command = Command::new(path());
    command.args(arguments.split_whitespace()).env("UCX_NET_DEVICES", "lo").stdin(Stdio::null());
    command
}

/// Polls until `attempt` gives something, for a generous time.
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(600) {
        if let Some(value) = attempt() {
            return Some(value);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    None
}

/// Runs `command` to its end, and calls `meanwhile` once it has started.
pub fn run_while(command: &mut Command, meanwhile: impl FnOnce(&mut Child)) -> Run {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let mut child = command.spawn().unwrap();
    meanwhile(&mut child);
    if eventually(|| child.try_wait().unwrap()).is_none() {
        child.kill().unwrap();
    }
    let code = child.wait().unwrap().code();
    let [stdout, stderr] = files.map(|mut file| {
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    });
    Run { code, stdout, stderr }
}

pub fn run(command: &mut Command) -> Run {
    run_while(command, |_| {})
}

/// What a run that must succeed prints.
#[track_caller]
pub fn text(command: &mut Command) -> String {
    let Run { code, stdout, stderr } = run(command);
    assert_eq!(code, Some(0), "{stdout}\n{stderr}");
    stdout
}

/// The same, with `--json`.
#[track_caller]
pub fn json(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json"))).unwrap()
}

/// The objects of the array `list` that have all of these fields.
pub fn having<'a>(list: &'a Value, fields: &[(&str, &str)]) -> Vec<&'a Value> {
    let items = list.as_array().unwrap().iter();
    items.filter(|item| fields.iter().all(|&(key, value)| item[key] == value)).collect()
}
