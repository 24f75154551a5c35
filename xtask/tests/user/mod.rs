//! Runs commands as a user would, away from the checkout.

use std::path::Path;
use std::process::{Command, Stdio};

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// An installed program, which no variable tells where anything is. It is ended if it hangs.
pub fn installed(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("300").arg(program).args(arguments.split_whitespace());
    command.current_dir("/").env_clear().env("UCX_NET_DEVICES", "lo");
    command
}

/// What a command that must succeed prints, on stdout and on stderr.
#[track_caller]
pub fn outputs(command: &mut Command) -> [String; 2] {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    [stdout, stderr]
}

#[track_caller]
pub fn text(command: &mut Command) -> String {
    let [stdout, _] = outputs(command);
    stdout
}
