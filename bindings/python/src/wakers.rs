//! Waking event loops when requests end. `_asyncio.py` has the other half.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::task::Wake;

use parking_lot::Mutex;
use pyo3::prelude::*;
use ucp::Error;
use ucs::event::Doorbell;

use crate::error::OrRaise;

/// The requests that one event loop should poll again. Its descriptor is readable while there are any.
#[pyclass(module = "ucxide._native", frozen)]
pub struct Completions(Arc<Queue>);

struct Queue {
    tokens: Mutex<Vec<usize>>,
    doorbell: Doorbell,
}

#[pymethods]
impl Completions {
    #[new]
    fn new() -> PyResult<Self> {
        let doorbell =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause));
        Ok(Self(Arc::new(Queue { tokens: Mutex::default(), doorbell: doorbell.or_raise()? })))
    }

    fn fileno(&self) -> i32 {
        self.0.doorbell.as_fd().as_raw_fd()
    }

    /// Takes the tokens that those requests were polled with.
    fn take(&self) -> Vec<usize> {
        self.0.doorbell.clear();
        std::mem::take(&mut self.0.tokens.lock())
    }
}

/// The event loops in which one request is awaited. A request has one waker, which is this.
#[derive(Default)]
pub struct Awaiters(Mutex<Vec<(Arc<Queue>, usize)>>);

impl Awaiters {
    pub fn add(&self, completions: &Completions, token: usize) {
        let mut awaiters = self.0.lock();
        if !awaiters.iter().any(|(queue, _)| Arc::ptr_eq(queue, &completions.0)) {
            awaiters.push((Arc::clone(&completions.0), token));
        }
    }

    pub fn remove(&self, completions: &Completions) {
        self.0.lock().retain(|(queue, _)| !Arc::ptr_eq(queue, &completions.0));
    }

    pub fn wake_all(&self) {
        for (queue, token) in std::mem::take(&mut *self.0.lock()) {
            let mut tokens = queue.tokens.lock();
            tokens.push(token);
            if tokens.len() == 1 {
                queue.doorbell.ring();
            }
        }
    }
}

impl Wake for Awaiters {
    fn wake(self: Arc<Self>) {
        self.wake_all();
    }
}
