//! Releasing Python objects only where the interpreter allows it.

use std::cell::Cell;

use pyo3::prelude::*;

use crate::mailbox::{Mailbox, ring};

static DROPPED: Mailbox<Box<dyn Send>> = Mailbox::new();

thread_local! {
    /// Whether this thread is about to empty the mailbox, so that the background thread can sleep on.
    static WILL_RELEASE: Cell<bool> = const { Cell::new(false) };
}

/// Holds what may be dropped only under the interpreter's lock, and can itself be dropped anywhere. The
/// next transfer, or else the background thread, then releases the contents.
pub struct Deferred<T: Send + 'static>(Option<T>);

impl<T: Send> Deferred<T> {
    #[inline]
    pub fn new(contents: T) -> Self {
        Self(Some(contents))
    }

    #[inline]
    pub fn into_inner(mut self, _attached: Python<'_>) -> T {
        self.0.take().expect("only this and the drop take the contents")
    }
}

impl<T: Send> Drop for Deferred<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(contents) = self.0.take()
            && DROPPED.push(Box::new(contents))
            && !WILL_RELEASE.get()
        {
            ring();
        }
    }
}

/// Releases the buffers that transfers and regions have let go of.
#[pyfunction]
#[inline]
pub fn release_buffers(py: Python<'_>) {
    if !DROPPED.is_empty() {
        // An object can be freed while an exception is being raised, which its buffers must not see.
        let raised = PyErr::take(py);
        drop(DROPPED.take());
        raised.into_iter().for_each(|raised| raised.restore(py));
    }
}

/// Drops `holder`, and releases at once the buffers that it was the last to use.
pub fn drop_and_release<T>(py: Python<'_>, holder: T) {
    WILL_RELEASE.set(true);
    drop(holder);
    WILL_RELEASE.set(false);
    release_buffers(py);
}
