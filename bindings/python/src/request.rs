//! Requests, which any number of threads and tasks may test, wait for, await or cancel.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use pyo3::types::{PyGenericAlias, PyType};
use ucp::ErrorKind;

use crate::callback::Callback;
use crate::deferred::drop_and_release;
use crate::error::{error, exception};
use crate::operation::{Operation, Outcome};
use crate::waiting::{duration, in_slices};
use crate::wakers::{Awaiters, Completions};
use crate::worker::Owner;

/// An operation in flight, which keeps its data alive. Test it, wait for it, or await it.
///
/// If it is dropped, a receive that has no message yet is cancelled. Anything else goes on, and the
/// endpoint's next flush reports its failure.
#[pyclass(module = "ucxide", frozen)]
pub struct Request {
    /// Absent once it has given its outcome. A thread that waits holds the mutex, so nothing blocks on
    /// that under the interpreter's lock.
    operation: Mutex<Option<Box<dyn Operation>>>,
    result: OnceLock<PyResult<ucp::Result<Py<PyAny>>>>,
    awaiters: OnceLock<Arc<Awaiters>>,
    /// Whether its result is a message or a peer, which would be lost with it.
    #[pyo3(get, name = "_takes")]
    takes: bool,
    /// What the operation needs to stay alive, apart from its data.
    needed: Option<Py<PyAny>>,
    owner: Arc<Owner>,
}

impl Request {
    #[inline]
    pub fn new(operation: impl Operation + 'static, owner: &Arc<Owner>) -> Self {
        Self {
            operation: Mutex::new(Some(Box::new(operation))),
            result: OnceLock::new(),
            awaiters: OnceLock::new(),
            takes: false,
            needed: None,
            owner: Arc::clone(owner),
        }
    }

    /// A request for a message or a peer.
    #[inline]
    pub fn taking(operation: impl Operation + 'static, owner: &Arc<Owner>) -> Self {
        let mut request = Self::new(operation, owner);
        request.takes = true;
        request
    }

    pub fn needing(mut self, needed: Py<PyAny>) -> Self {
        self.needed = Some(needed);
        self
    }

    /// In a forked child, the mutex may belong to a thread that is not there.
    #[inline]
    fn has_result(&self) -> bool {
        self.result.get().is_some() || self.owner.is_inherited()
    }

    /// Takes the outcome that `step` gets from the operation, unless another thread has the mutex.
    #[inline]
    fn try_take(
        &self,
        step: impl FnOnce(&mut dyn Operation) -> Option<Outcome>,
    ) -> Option<Outcome> {
        let mut slot = self.operation.try_lock()?;
        let outcome = step(slot.as_deref_mut()?)?;
        *slot = None;
        Some(outcome)
    }

    /// Releasing the data can run Python code, so the mutex is free by now.
    #[inline]
    fn store(&self, py: Python<'_>, outcome: Outcome) {
        _ = self.result.set(outcome.into_python(py, &self.owner));
    }

    /// Has the tasks poll again, since their waker may have been replaced or their poll turned away.
    #[inline]
    fn wake_awaiters(&self) {
        self.awaiters.get().into_iter().for_each(|awaiters| awaiters.wake_all());
    }

    fn wait_within(&self, py: Python<'_>, timeout: Duration) -> PyResult<bool> {
        let mut is_over = self.test(py);
        while !is_over {
            let has_ended = in_slices(py, timeout, |slice| {
                let Some(mut slot) = self.operation.try_lock_for(slice) else { return false };
                let has_ended = slot.as_mut().is_none_or(|operation| operation.wait_for(slice));
                // A thread that wants to cancel it must get a turn.
                MutexGuard::unlock_fair(slot);
                self.wake_awaiters();
                has_ended
            })?;
            is_over = self.test(py) || !has_ended;
        }
        Ok(self.has_result())
    }
}

#[pymethods]
impl Request {
    /// Whether it has ended, so that `wait` returns at once. This never blocks.
    #[inline]
    fn test(&self, py: Python<'_>) -> bool {
        if !self.has_result() {
            let outcome = self.try_take(|it| it.wait_for(Duration::ZERO).then(|| it.collect()));
            outcome.into_iter().for_each(|outcome| self.store(py, outcome));
            self.wake_awaiters();
        }
        self.has_result()
    }

    /// Waits for at most `timeout` seconds, and says whether it has ended. If not, it goes on.
    fn wait_for(&self, py: Python<'_>, timeout: f64) -> PyResult<bool> {
        self.wait_within(py, duration(Some(timeout))?)
    }

    /// Waits for its end, and gives its result or raises its error, as often as it is called. After
    /// `timeout` seconds this raises `TimedOut`. The request then goes on, as it does after Ctrl-C.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let timeout = duration(timeout)?;
        if !self.wait_within(py, timeout)? {
            let message = format!("the request has not ended within {timeout:?}, and goes on");
            return Err(error(ErrorKind::TimedOut, message));
        }
        match self.result.get() {
            Some(Ok(Ok(value))) => Ok(value.clone_ref(py)),
            Some(Ok(Err(error))) => Err(exception(error)),
            Some(Err(failure)) => Err(failure.clone_ref(py)),
            None => Err(exception(&ucp::Error::forked())),
        }
    }

    /// Asks for it to end early. Its result says whether it did: `Cancelled` means that it has moved
    /// nothing, and never will.
    fn cancel(&self, py: Python<'_>) {
        if !self.has_result() {
            py.detach(|| self.operation.lock().as_mut().map(|operation| operation.cancel()));
            self.wake_awaiters();
        }
    }

    /// Says whether it has ended. If not, `completions` gets `token` when it is to be polled again.
    fn _poll(&self, py: Python<'_>, completions: &Completions, token: usize) -> bool {
        if self.has_result() {
            return true;
        }
        let awaiters = self.awaiters.get_or_init(Arc::default);
        awaiters.add(completions, token);
        let waker = Waker::from(Arc::clone(awaiters));
        // A poll may spin for a moment. If another thread has the mutex, that one wakes the awaiters.
        if let Some(outcome) = py.detach(|| self.try_take(|operation| operation.poll(&waker))) {
            self.store(py, outcome);
            // The caller sees to the other tasks of its own loop.
            awaiters.remove(completions);
            awaiters.wake_all();
        }
        self.has_result()
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static WAIT: Callback = Callback::new("ucxide._asyncio", "wait");
        WAIT.call(this.py(), (this,))
    }

    #[classmethod]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        result: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, result)
    }

    fn __repr__(&self, py: Python<'_>) -> &'static str {
        if self.test(py) { "Request(ended)" } else { "Request(running)" }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if let Some(operation) = self.operation.get_mut().take() {
            Python::attach(|py| drop_and_release(py, operation));
        }
    }
}
