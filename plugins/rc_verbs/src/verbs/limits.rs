//! How large one work request of an access may be.

use super::Adapter;

/// No request is longer, so that a short access never waits long behind one.
const LONGEST_REQUEST: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Scatter-gather entries.
    pub entries: usize,
    pub length: u32,
}

impl Limits {
    /// More entries would make every request in a send queue larger.
    pub const MOST_ENTRIES: usize = 8;

    pub fn of(adapter: &Adapter) -> Self {
        let entries = adapter.limits.max_sge.min(adapter.limits.max_sge_rd).max(1) as usize;
        Self {
            entries: entries.min(Self::MOST_ENTRIES),
            length: adapter.longest_access.min(LONGEST_REQUEST),
        }
    }
}
