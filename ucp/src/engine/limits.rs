//! The bounds on what one peer can make a worker hold. A worker keeps within them towards its own
//! peers, so only one that is faulty or hostile meets them.

use crate::{Error, ErrorKind, Result};

/// The longest message, put or get.
pub(super) const MAX_LENGTH: usize = 1 << 40;

/// The most accesses that are under way on one endpoint, and the most regions that it is asking
/// about. Further ones wait for their turn.
pub(super) const MOST_QUESTIONS: usize = 4096;

/// The most pieces, beyond a few for each offer, that a peer's fetches may have waiting.
pub(super) const MOST_PIECES: usize = 1 << 18;

/// The most allocations that one side has exported to the other.
pub(super) const MOST_EXPORTS: usize = 1 << 18;

/// Says, once in a process, what has happened at a limit that no caller can be told of.
macro_rules! warn_of_limit {
    ($($message:tt)+) => {{
        static TOLD: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        if !TOLD.swap(true, std::sync::atomic::Ordering::Relaxed) {
            log!(Warn, $($message)+);
        }
    }};
}
pub(super) use warn_of_limit;

pub(super) fn check_length(length: usize) -> Result<()> {
    if length <= MAX_LENGTH {
        return Ok(());
    }
    let message = format!("a message, put or get holds at most 1 TiB, not {length} bytes");
    Err(Error::new(ErrorKind::Exhausted, message))
}

#[cold]
pub(super) fn out_of_memory(what: &str) -> Error {
    Error::new(ErrorKind::Exhausted, format!("there is no memory left for {what}"))
}
