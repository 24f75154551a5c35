//! The measured loops. A stage is one direction of a test on one side.

mod atomics;
mod messages;
mod one_sided;
mod window;

use std::ops::Range;

use anyhow::Result;
use ucxide::{Blocks, Region, RemoteKey};

use super::buffers::Buffers;
use super::catalogue::Operation;
use super::link::Link;
use super::parameters::Plan;
use super::shape::Shape;

/// Iterations are numbered from 0 through all rounds, and are posted in order.
pub trait Stage: Send {
    /// Starts an iteration, after waiting for the oldest if the window is full.
    fn post(&mut self, iteration: u64) -> Result<()>;

    /// Waits for every iteration that was posted.
    fn drain(&mut self) -> Result<()>;

    /// Reports a send or put that has failed already, without waiting.
    fn reap(&mut self) -> Result<()> {
        Ok(())
    }

    /// Posts many iterations for one dynamic call.
    fn post_all(&mut self, iterations: Range<u64>) -> Result<()> {
        for iteration in iterations {
            self.post(iteration)?;
        }
        Ok(())
    }

    /// Posts an iteration and waits for it, for one dynamic call.
    fn complete(&mut self, iteration: u64) -> Result<()> {
        self.post(iteration)?;
        self.drain()
    }
}

/// Boxes the stage that `$new` makes, with `$payload` as the type that suits `$buffers`.
macro_rules! by_payload {
    ($buffers:expr, |$payload:ident| $new:expr) => {
        if let Shape::Whole(_) = $buffers.shape() {
            type $payload = Region;
            Box::new($new) as Box<dyn Stage>
        } else {
            type $payload = Blocks;
            Box::new($new)
        }
    };
}

/// The stage that sends, puts, gets or carries out atomics. `keys` are the responder's buffers.
pub fn initiator(
    plan: &Plan,
    link: Link,
    buffers: Buffers,
    keys: Vec<RemoteKey>,
) -> Result<Box<dyn Stage>> {
    Ok(match plan.test.operation() {
        Operation::Atomic if plan.length == 4 => {
            Box::new(atomics::Atomics::<u32>::new(plan, link, keys[0]))
        }
        Operation::Atomic => Box::new(atomics::Atomics::<u64>::new(plan, link, keys[0])),
        Operation::Put => {
            by_payload!(buffers, |P| one_sided::Putter::<P>::new(plan, link, buffers, keys)?)
        }
        Operation::Get => {
            by_payload!(buffers, |P| one_sided::Getter::<P>::new(plan, link, buffers, keys)?)
        }
        _ => by_payload!(buffers, |P| messages::Sender::<P>::new(plan, link, buffers)),
    })
}

/// The stage that receives, or that owns the memory which the initiator reaches.
pub fn responder(plan: &Plan, link: Link, buffers: Buffers) -> Box<dyn Stage> {
    match plan.test.operation() {
        Operation::Put if plan.verify => Box::new(one_sided::Checker { link, buffers }),
        Operation::Get if plan.verify => Box::new(one_sided::Filler::new(link, buffers)),
        Operation::Put if plan.test.is_ping_pong() => {
            Box::new(one_sided::Watcher::new(&link, &buffers))
        }
        Operation::Put | Operation::Get | Operation::Atomic => {
            Box::new(one_sided::Passive { _buffers: buffers })
        }
        _ => by_payload!(buffers, |P| messages::Receiver::<P>::new(plan, link, buffers)),
    }
}
