//! The command's process, for which this one stands in: it passes on signals, and ends as that did.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH};
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, getpgid, getpid, getppid, getsid,
    set_dumpable_behavior, set_parent_process_death_signal, wait,
};

use super::environment::Environment;
use super::signals::{self, Blocked, Received, Sender};

/// Why the command did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{}: command not found", .0.display())]
    NotFound(PathBuf),
    #[error("cannot run {}: its interpreter was not found", .0.display())]
    NoInterpreter(PathBuf),
    #[error("cannot run {}", .0.display())]
    Refused(PathBuf, #[source] io::Error),
}

impl StartError {
    fn new(program: PathBuf, cause: io::Error) -> Self {
        // A bare name is sought on PATH, and not here.
        let exists = program.components().count() > 1 && program.exists();
        match cause.kind() {
            io::ErrorKind::NotFound if exists => Self::NoInterpreter(program),
            io::ErrorKind::NotFound => Self::NotFound(program),
            _ => Self::Refused(program, cause),
        }
    }

    /// What a shell would exit with.
    pub fn exit_status(&self) -> u8 {
        if matches!(self, Self::NotFound(_)) { 127 } else { 126 }
    }
}

/// It stays in this process's group, so that pipelines and a shell's job control work as usual.
pub struct Process(Pid);

impl Process {
    pub fn start(words: &[OsString], environment: &Environment, signals: &Blocked) -> Result<Self> {
        let (program, arguments) = words.split_first().context("there is no command to run")?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(environment.iter());
        let (signals, parent) = (*signals, getpid());
        let prepare = move || {
            // SIGKILL is the one deadly signal that cannot be passed on.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(rustix::io::Errno::SRCH.into());
            }
            signals.restore();
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        let child = child.map_err(|cause| StartError::new(program.into(), cause))?;
        Ok(Self(Pid::from_child(&child)))
    }

    /// Passes on signals until the process has ended.
    pub fn wait(self, signals: &Blocked) -> Result<ExitStatus> {
        loop {
            let received = signals.receive().context("cannot wait for signals")?;
            if received.signal == SIGCHLD {
                if let Some(status) = self.reap().context("cannot wait for the command")? {
                    return Ok(status);
                }
                continue;
            }
            if !self.has_had(&received) {
                signals::send(self.0, received.signal);
            }
            if received.signal == SIGTSTP {
                signals::take_default_action(SIGTSTP);
            }
        }
    }

    /// Collects every child that has ended, since the first process of a container inherits orphans.
    fn reap(&self) -> io::Result<Option<ExitStatus>> {
        while let Some((child, status)) = wait(WaitOptions::NOHANG)? {
            if child == self.0 {
                return Ok(Some(ExitStatus::from_raw(status.as_raw())));
            }
        }
        Ok(None)
    }

    /// Whether the signal went to the whole group. A second Ctrl-C has mpirun skip its clean-up.
    fn has_had(&self, Received { signal, sender }: &Received) -> bool {
        let to_group = match (sender, *signal) {
            (Sender::Kernel, SIGINT | SIGQUIT | SIGTSTP | SIGWINCH) => true,
            // A terminal that hangs up tells the leader of its session alone.
            (Sender::Kernel, SIGHUP | SIGCONT) => getsid(None) != Ok(getpid()),
            _ => *sender == Sender::Process(self.0),
        };
        to_group && getpgid(Some(self.0)) == getpgid(None)
    }
}

/// Ends this process by the signal that ended the command, or else returns its exit status.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or_default() as u8);
    };
    // A core dump of this process would replace the command's.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
    signals::take_default_action(signal);
    // The first process of a container survives its own signals.
    ExitCode::from(128 + signal as u8)
}
