//! A thread that ends before its owner does.

use std::mem;
use std::thread::JoinHandle;

use ucs::fork::Birth;
use uct::{Error, Result};

/// A thread, which dropping this waits for.
pub(crate) struct Background {
    thread: Option<JoinHandle<()>>,
    birth: Birth,
}

impl Background {
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        let thread = ucs::signals::spawn(name, work)
            .map_err(|cause| Error::system("start a thread", cause))?;
        Ok(Self { thread: Some(thread), birth: Birth::now() })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        match self.thread.take() {
            // A forked child does not have the thread.
            Some(thread) if !self.birth.inherited() => drop(thread.join()),
            other => mem::forget(other),
        }
    }
}
