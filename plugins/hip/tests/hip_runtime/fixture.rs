//! The components as the protocol layer holds them, and the runtime as an application calls it.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, thread};

use libloading::Library;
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

/// Calls a function whose arguments are all integers or pointers, which the test keeps valid.
pub fn status(name: &str, arguments: &[usize]) -> u32 {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
    // SAFETY: loading the simulator is harmless.
    static RUNTIME: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new("libamdhip64.so.7") }.unwrap());
    let [a, b, c, d] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: such arguments travel in registers, where a function ignores those it does not take.
    unsafe { RUNTIME.get::<Function>(name.as_bytes()).unwrap()(a, b, c, d) }
}

/// Makes a call that must succeed.
pub fn call(name: &str, arguments: &[usize]) {
    assert_eq!(status(name, arguments), 0, "{name}");
}

/// Makes a call whose first argument is an output, and gives that.
pub fn get(name: &str, arguments: &[usize]) -> usize {
    let mut output = 0_usize;
    call(name, &[&[&raw mut output as usize], arguments].concat());
    output
}

const AGAIN: &str = "UCXIDE_TEST_AGAIN";

/// What the calling test was started with, if [`again`] started it.
pub fn argument() -> Option<String> {
    env::var(AGAIN).ok()
}

/// Runs the calling test again, alone in a process of its own.
pub fn again(argument: &str, environment: &[(&str, &OsStr)]) {
    let name = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&name, "--exact", "--include-ignored", "--nocapture"]).env(AGAIN, argument);
    let output = command.envs(environment.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

/// Runs `body` in a process that has not touched the runtime.
pub fn alone(environment: &[(&str, &OsStr)], body: impl FnOnce()) {
    argument().map_or_else(|| again("alone", environment), |_| body());
}
