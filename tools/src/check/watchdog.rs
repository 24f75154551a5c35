//! Ends a check that is stuck, as one on a broken driver or device can be.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::terminal;

/// Longer than the time-outs of the library and of the conformance kit, whose errors say more.
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Watchdog(Sender<Option<String>>);

impl Watchdog {
    pub fn start() -> Result<Self> {
        let (sender, steps) = mpsc::channel();
        let watch = move || {
            let mut current: Option<String> = None;
            loop {
                match (steps.recv_timeout(PATIENCE), &current) {
                    (Ok(step), _) => current = step,
                    (Err(RecvTimeoutError::Disconnected), _) => return,
                    (Err(RecvTimeoutError::Timeout), None) => {}
                    (Err(RecvTimeoutError::Timeout), Some(step)) => {
                        terminal::complain(format_args!("FAILED {step}: stuck for {PATIENCE:?}"));
                        // SAFETY: it only ends the process. Exit handlers could wait for the driver.
                        unsafe { libc::_exit(1) }
                    }
                }
            }
        };
        thread::Builder::new().spawn(watch).context("cannot start a thread")?;
        Ok(Self(sender))
    }

    /// Starts the clock for `step`.
    pub fn feed(&self, step: String) {
        self.0.send(Some(step)).ok();
    }

    /// Stops the clock, as while a pager keeps the output waiting.
    pub fn rest(&self) {
        self.0.send(None).ok();
    }
}
