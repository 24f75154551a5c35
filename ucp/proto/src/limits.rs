//! The bounds on what one peer can make a worker hold. A worker keeps within them towards its own
//! peers, so only one that is faulty or hostile meets them.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// The longest message, put or get.
pub const MAX_LENGTH: usize = 1 << 40;

/// The longest header of an active message.
pub const MAX_HEADER: usize = 8 << 10;

/// The most accesses that are under way on one endpoint, and the most regions that it is asking
/// about. Further ones wait for their turn.
pub const MOST_QUESTIONS: usize = 4096;

/// The most pieces, beyond a few for each message, that a peer's RTRs may have waiting.
pub const MOST_PIECES: usize = 200_000;

/// The most allocations that one side has exported to the other.
pub const MOST_EXPORTS: usize = 1 << 18;

/// The shortest staging buffer, and so the shortest piece that a receiver can ask for.
pub const SMALLEST_FRAGMENT: usize = 4 << 10;

/// A century stands for "never", and can be added to any reading of the clock.
pub const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

#[inline]
pub fn check_length(length: usize) -> Result<()> {
    if length <= MAX_LENGTH {
        return Ok(());
    }
    let message = format!("a message, put or get holds at most 1 TiB, not {length} bytes");
    Err(Error::new(ErrorKind::Exhausted, message))
}

#[cold]
pub fn out_of_memory(what: &str) -> Error {
    Error::new(ErrorKind::Exhausted, format!("there is no memory left for {what}"))
}
