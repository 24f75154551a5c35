//! Runs `ucxide check` as a listener and a caller on loopback.

use std::io::{BufRead as _, BufReader, Read as _};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::program::{Run, eventually, having, run, ucxide};

pub type Variables<'a> = &'a [(&'a str, &'a str)];

/// A running listener, which is killed when dropped.
pub struct Listener {
    process: Child,
    output: BufReader<ChildStdout>,
    /// The arguments that it says to give the caller.
    arguments: String,
}

impl Listener {
    pub fn start(variables: Variables<'_>) -> Self {
        let mut command = ucxide("check --listen 127.0.0.1:0");
        command.envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let mut lines = output.by_ref().lines().map(Result::unwrap);
        match lines.find_map(|line| Some(line.strip_prefix("  ucxide ")?.to_owned())) {
            Some(arguments) => Self { process, output, arguments },
            None => panic!("no listener: {:?}", process.wait_with_output()),
        }
    }

    pub fn caller(&self, flags: &str, variables: Variables<'_>) -> Command {
        let mut command = ucxide(&format!("{} {flags}", self.arguments));
        command.envs(variables.iter().copied());
        command
    }

    pub fn end(mut self) -> Run {
        let code = eventually(|| self.process.try_wait().unwrap()).expect("it hangs").code();
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.output.read_to_string(&mut stdout).unwrap();
        self.process.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Run { code, stdout, stderr }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The results of a check after which both sides exit with `code`.
#[track_caller]
pub fn check(flags: &str, here: Variables<'_>, there: Variables<'_>, code: i32) -> Value {
    let listener = Listener::start(there);
    let caller = run(listener.caller(flags, here).arg("--json"));
    assert_eq!(caller.code, Some(code), "{}\n{}", caller.stdout, caller.stderr);
    let mut report: Value = serde_json::from_str(&caller.stdout).unwrap();
    let listener = listener.end();
    assert_eq!(listener.code, Some(code), "{listener:?}");
    report["results"].take()
}

/// The results of `subject` with this outcome.
pub fn lines<'a>(results: &'a Value, subject: &str, outcome: &str) -> Vec<&'a Value> {
    having(results, &[("subject", subject), ("outcome", outcome)])
}

/// What the only result of `subject` with this outcome says.
#[track_caller]
pub fn detail<'a>(results: &'a Value, subject: &str, outcome: &str) -> &'a str {
    let [line] = lines(results, subject, outcome)[..] else { panic!("{subject}: {results:#}") };
    line["detail"].as_str().unwrap()
}
