//! The three ways that a copy can go, and when each is better served by the gather kernel.

use uct::{CopyFlags, Piece};

/// Each route has an engine of its own, so each gets a stream of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Within,
    Upload,
    Download,
}

impl Route {
    pub fn of(flags: CopyFlags) -> Self {
        if flags.contains(CopyFlags::FROM_HOST) {
            Self::Upload
        } else if flags.contains(CopyFlags::TO_HOST) {
            Self::Download
        } else {
            Self::Within
        }
    }

    /// Whether a copy call for this piece would spend longer starting than moving bytes.
    pub fn is_small(self, piece: &Piece) -> bool {
        piece.length <= if self == Self::Within { 8 << 20 } else { 128 << 10 }
    }

    /// Whether the small ones among `pieces` are enough for a launch.
    ///
    /// Within a device, a launch takes less time than two copy calls. To and from the host it also
    /// moves the work from a copy engine to the compute engine, for which processes take turns.
    pub fn repays_launch(self, pieces: &[Piece]) -> bool {
        let least = if self == Self::Within { 2 } else { 16 };
        pieces.iter().filter(|piece| self.is_small(piece)).nth(least - 1).is_some()
    }
}
