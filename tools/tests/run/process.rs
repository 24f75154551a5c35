//! Arguments, signals and the exit status.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};

use crate::installation::Installation;
use crate::program::{Run, eventually, run, text};

/// Prints its process id, and then the name of each signal. It gives up after some minutes.
const LISTENER: &str = "for name in INT HUP USR1; do trap \"echo $name\" $name; done
    trap 'exit 7' TERM; echo $$
    n=0; while [ $((n += 1)) -lt 10000 ]; do sleep 0.03; done";

/// `ucxide run` around [`LISTENER`], which is ready for signals.
struct Listening {
    ucxide: Child,
    lines: Lines<BufReader<ChildStdout>>,
    listener: String,
}

impl Listening {
    fn start(command: &mut Command) -> Self {
        // A shell cannot trap a signal that it inherits as ignored, as under nohup.
        // SAFETY: the closure only makes system calls, and installs no handler.
        unsafe {
            command.pre_exec(|| {
                for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGTSTP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        let mut ucxide = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(ucxide.stdout.take().unwrap()).lines();
        let listener = lines.next().unwrap().unwrap();
        Self { ucxide, lines, listener }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.ucxide), signal).unwrap();
    }

    fn heard(&mut self) -> String {
        self.lines.next().unwrap().unwrap()
    }

    fn end(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.lines.next().map(Result::unwrap), None);
        assert_eq!(self.ucxide.wait().unwrap().code(), Some(7));
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.ucxide.kill().and_then(|()| self.ucxide.wait()).ok();
    }
}

#[track_caller]
fn await_stopped(process: impl std::fmt::Display, stopped: bool) {
    let status = || fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    assert!(eventually(|| (status().contains("State:\tT") == stopped).then_some(())).is_some());
}

/// Makes `command` lead a session on a new terminal, and returns the keyboard's end of that.
fn on_terminal(command: &mut Command) -> File {
    let keyboard = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY)
        .open("/dev/ptmx")
        .unwrap();
    let descriptor = keyboard.as_raw_fd();
    // SAFETY: the calls take no pointers, and nothing else owns the descriptor that the second opens.
    let terminal = unsafe {
        assert_eq!(libc::unlockpt(descriptor), 0);
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        let terminal = libc::ioctl(descriptor, libc::TIOCGPTPEER, flags);
        assert!(terminal >= 0);
        File::from_raw_fd(terminal)
    };
    // SAFETY: the closure only makes two system calls.
    unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&terminal))?)) };
    keyboard
}

#[test]
fn arguments_and_variables_arrive_as_they_were_given() {
    let installation = Installation::new();
    let odd = OsStr::from_bytes(b"caf\xe9 $(false) *;'");
    let mut command = installation.run_script(r#"printf '%s|' "$UCX_ODD" "$@""#);
    let output = command.args(["sh", "--", "--help", ""]).arg(odd).env("UCX_ODD", odd).output();
    let expected = [odd.as_bytes(), b"|--|--help||", odd.as_bytes(), b"|"].concat();
    assert_eq!(output.unwrap().stdout, expected);
}

#[test]
fn it_ends_as_the_command_did() {
    let installation = Installation::new();
    assert_eq!(run(&mut installation.run_script("exit 42")).code, Some(42));
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE] {
        let script = format!("ulimit -c 0; kill -{signal} $$");
        let status = installation.run_script(&script).output().unwrap().status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
    }
    installation.assert_nothing_is_left();
}

#[test]
fn a_command_that_cannot_start_gives_a_shells_status_and_the_reason() {
    let installation = Installation::new();
    installation.write("text", "");
    text(installation.command("sh").args(["-c", "echo '#!/no/shell' >script; chmod +x script"]));
    for (command, status, words) in [
        ("no-such-command", 127, "no-such-command: command not found"),
        ("./text", 126, "./text: Permission denied"),
        ("./script", 126, "its interpreter was not found"),
        ("", 2, "<COMMAND>"),
    ] {
        let Run { code, stderr, .. } = run(&mut installation.run(command));
        assert!(code == Some(status) && stderr.contains(words), "{code:?}: {stderr}");
        assert!(!stderr.contains("no process"), "{stderr}");
    }
    installation.assert_nothing_is_left();
}

#[test]
fn the_command_inherits_which_signals_are_blocked_and_ignored() {
    let installation = Installation::new();
    let masks = |wrapper: &[&str]| {
        let mut command = installation.command("env");
        command.args(["--ignore-signal=HUP,CHLD", "--block-signal=USR2"]).args(wrapper);
        text(command.args(["grep", "^Sig[BI]", "/proc/self/status"]))
    };
    assert_eq!(masks(&["ucxide", "run"]), masks(&[]));
}

#[test]
fn signals_go_on_to_the_command() {
    let installation = Installation::new();
    let mut listening = Listening::start(&mut installation.run_script(LISTENER));
    for (signal, name) in [(Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")] {
        listening.signal(signal);
        assert_eq!(listening.heard(), name);
    }
    listening.end();
    installation.assert_nothing_is_left();
}

#[test]
fn both_processes_stop_and_continue() {
    let installation = Installation::new();
    // SIGTSTP does nothing in an orphaned process group, which that of the tests may be.
    let mut command = installation.run_script("echo $$; exec sleep 600");
    let listening = Listening::start(command.process_group(0));
    for (signal, stopped) in [(Signal::TSTP, true), (Signal::CONT, false)] {
        listening.signal(signal);
        await_stopped(listening.ucxide.id(), stopped);
        await_stopped(&listening.listener, stopped);
    }
}

#[test]
fn the_command_does_not_outlive_a_sigkill() {
    let installation = Installation::new();
    let mut command = installation.run_script("trap '' TERM; echo $$; read line; echo survived");
    let mut listening = Listening::start(command.stdin(Stdio::piped()));
    listening.signal(Signal::KILL);
    let input = listening.ucxide.stdin.take();
    listening.ucxide.wait().unwrap();
    drop(input);
    assert!(listening.lines.next().is_none());
}

#[test]
fn a_terminals_ctrl_c_and_hang_up_each_arrive_once() {
    let installation = Installation::new();
    let mut command = installation.run_script(LISTENER);
    let mut keyboard = on_terminal(&mut command);
    let mut listening = Listening::start(&mut command);

    // Two signals that are pending together count as one, so ucxide gets its turn afterwards.
    listening.signal(Signal::STOP);
    await_stopped(listening.ucxide.id(), true);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(listening.heard(), "INT");
    listening.signal(Signal::CONT);
    listening.signal(Signal::USR1);
    assert_eq!(listening.heard(), "USR1");

    drop(keyboard);
    assert_eq!(listening.heard(), "HUP");
    listening.end();
}
