//! The components as the protocol layer holds them, and tests that need a process of their own.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use test_driver::get;
use ucs::settings::Settings;
use uct::{Domain, Registry};
use uct_hip as _;

pub fn open(component: &str, values: &[(&str, &str)]) -> Arc<Domain> {
    let mut settings = Settings::empty();
    for (name, value) in values {
        settings.set(name, value);
    }
    Registry::linked().component(component).unwrap().open(&settings).unwrap()
}

/// The major version that the simulator plays.
pub fn rocm() -> usize {
    get("hipRuntimeGetVersion", &[]) / 10_000_000
}

const AGAIN: &str = "UCXIDE_TEST_AGAIN";

/// What the calling test was started with, if [`again`] started it.
pub fn argument() -> Option<String> {
    env::var(AGAIN).ok()
}

/// Runs the calling test again, alone in a process of its own.
pub fn again(argument: &str, environment: &[(&str, &OsStr)]) {
    again_within("env", argument, environment);
}

/// The same through a command, such as `unshare --net`.
pub fn again_within(wrapper: &str, argument: &str, environment: &[(&str, &OsStr)]) {
    let (name, mut words) = (thread::current().name().unwrap().to_owned(), wrapper.split(' '));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(env::current_exe().unwrap());
    command.args([&name, "--exact", "--include-ignored", "--nocapture"]).env(AGAIN, argument);
    let output = command.envs(environment.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

/// Runs `body` in a process that has not touched the runtime.
pub fn alone(environment: &[(&str, &OsStr)], body: impl FnOnce()) {
    argument().map_or_else(|| again("alone", environment), |_| body());
}
