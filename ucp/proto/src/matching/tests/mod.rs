//! What matches what, against a model, and what that costs, counted in looks at a queue's slots.

mod cost;
mod model;

use std::cell::Cell;
use std::num::NonZeroU64;

use super::{Labelled, Name, Origin};

thread_local! {
    static LOOKS: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn count_look() {
    LOOKS.set(LOOKS.get() + 1);
}

fn origin(number: u64) -> Origin {
    Origin(NonZeroU64::new(number + 1).unwrap())
}

/// A receive, which cannot be copied.
#[derive(Debug, PartialEq)]
struct Request(u64);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Message {
    tag: u64,
    origin: Origin,
    id: u64,
}

impl Labelled for Message {
    fn tag(&self) -> u64 {
        self.tag
    }

    fn origin(&self) -> Origin {
        self.origin
    }

    fn name(&self) -> Option<Name> {
        (self.id % 5 != 4).then_some((0, self.id))
    }
}
