//! Blocking with the interpreter's lock released, in a way that Ctrl-C can end.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use ucp::Error;

use crate::error::{OrRaise, invalid};

/// Python runs its signal handlers only when asked, so a wait asks this often. The end of what is
/// waited for wakes it at once.
const SLICE: Duration = Duration::from_millis(100);

/// A time-out in seconds. One that has passed is zero, and infinity is none.
pub fn duration(seconds: Option<f64>) -> PyResult<Duration> {
    match seconds {
        Some(seconds) if seconds.is_nan() => Err(invalid("a time-out cannot be NaN")),
        Some(seconds) => Ok(Duration::try_from_secs_f64(seconds.max(0.)).unwrap_or(Duration::MAX)),
        None => Ok(Duration::MAX),
    }
}

/// Calls `wait_for` until it gives `true` or `timeout` has passed, and says which.
#[inline]
pub fn in_slices(
    py: Python<'_>,
    timeout: Duration,
    mut wait_for: impl FnMut(Duration) -> bool + Send,
) -> PyResult<bool> {
    let deadline =
        if timeout == Duration::MAX { None } else { Instant::now().checked_add(timeout) };
    let mut left = timeout;
    while !py.detach(|| wait_for(left.min(SLICE))) {
        py.check_signals()?;
        if let Some(deadline) = deadline {
            left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Runs a call that cannot be interrupted on a thread of its own, which Ctrl-C leaves behind.
pub fn on_thread<T: Send + 'static>(
    py: Python<'_>,
    call: impl FnOnce() -> ucp::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    let thread = ucs::signals::spawn("ucxide-call", move || drop(sender.send(call())));
    thread.map_err(|cause| Error::system("start a thread", cause)).or_raise()?;
    let mut outcome = Err(RecvTimeoutError::Timeout);
    let latest = &mut outcome;
    in_slices(py, Duration::MAX, move |slice| {
        *latest = receiver.recv_timeout(slice);
        !matches!(latest, Err(RecvTimeoutError::Timeout))
    })?;
    outcome.expect("the call does not panic").or_raise()
}
