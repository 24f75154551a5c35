//! Buffers that connections borrow while they have bytes in them, so that idle ones hold none.

use uct::Span;

/// The most spare buffers of each kind.
const MOST_SPARE: usize = 8;
/// The most entries that an idle connection's list keeps room for.
pub const IDLE_ENTRIES: usize = 128;

#[derive(Default)]
pub struct Buffers {
    pub input: Pool,
    pub output: Pool,
    /// The list for one vectored write.
    pub gathered: Vec<Span>,
}

#[derive(Default)]
pub struct Pool(Vec<Vec<u8>>);

impl Pool {
    /// A buffer as it was given back, or an empty one.
    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    #[inline]
    pub fn give_back(&mut self, buffer: Vec<u8>) {
        if buffer.capacity() > 0 && self.0.len() < MOST_SPARE {
            self.0.push(buffer);
        }
    }
}
