//! The writer's account of the data area.

use std::collections::VecDeque;
use std::ops::Range;

use super::DATA;

/// Hands out runs of the data area in a circle. It starts again from the front whenever it is
/// empty, so light traffic keeps few pages resident.
#[derive(Debug, Default)]
pub struct Area {
    /// The ring position and the start of each run in use, oldest first.
    runs: VecDeque<(u64, usize)>,
    /// The end of the newest run.
    end: usize,
    age: Age,
}

/// When the area was last written, counted in calls of [`Area::has_gone_idle`].
#[derive(Debug, Default, PartialEq)]
enum Age {
    #[default]
    Idle,
    Fresh,
    Stale,
}

impl Area {
    /// How much is written between looks at whether the area has emptied.
    const STRIDE: usize = 16 << 10;

    /// Where a run of `size` bytes would start.
    pub fn find(&self, size: usize) -> Option<usize> {
        let Some(&(_, oldest)) = self.runs.front() else { return Some(0) };
        if self.end <= oldest {
            (self.end + size <= oldest).then_some(self.end)
        } else if self.end + size <= DATA {
            Some(self.end)
        } else {
            (size <= oldest).then_some(0)
        }
    }

    /// What is free straight after the newest run.
    pub fn free_after_end(&self) -> Range<usize> {
        let oldest = self.runs.front().map(|run| run.1).filter(|&oldest| self.end <= oldest);
        self.end..oldest.unwrap_or(DATA)
    }

    /// Whether a run of `size` bytes would go far enough to be worth a cache miss on the credit.
    pub fn would_spread(&self, size: usize) -> bool {
        self.end % Self::STRIDE + size >= Self::STRIDE
    }

    /// Gives the run that [`Area::find`] found to the message at `position`.
    pub fn occupy(&mut self, position: u64, start: usize, size: usize) {
        self.runs.push_back((position, start));
        self.end = start + size;
        self.age = Age::Fresh;
    }

    /// Whether it has been written since it last went idle.
    pub fn is_used(&self) -> bool {
        self.age != Age::Idle
    }

    /// Whether it is empty and was not written since the last call. This is said once.
    pub fn has_gone_idle(&mut self) -> bool {
        let gone = self.age == Age::Stale && self.runs.is_empty();
        if gone {
            *self = Self::default();
        } else if self.age == Age::Fresh {
            self.age = Age::Stale;
        }
        gone
    }

    /// Frees the runs of the messages before `position`.
    pub fn release(&mut self, position: u64) {
        while self.runs.pop_front_if(|run| run.0 < position).is_some() {}
    }
}
