//! Atomics. Each takes the responder's word from its iteration's number to the next.

use anyhow::{Result, ensure};
use ucxide::{Atomic, RemoteKey, Word};

use super::Stage;
use super::window::Window;
use crate::perftest::catalogue::Test;
use crate::perftest::link::{Link, finish};
use crate::perftest::parameters::Plan;

/// An add that fetches nothing has no request to wait for, so a flush this often bounds the queue.
const ADDS_BETWEEN_FLUSHES: u64 = 4096;

pub trait Counter: Word + PartialEq + Send {
    /// The low bits of `value`.
    fn low(value: u64) -> Self;
}

impl Counter for u32 {
    fn low(value: u64) -> Self {
        value as Self
    }
}

impl Counter for u64 {
    fn low(value: u64) -> Self {
        value
    }
}

pub struct Atomics<T> {
    link: Link,
    test: Test,
    key: RemoteKey,
    window: Window<(), T>,
    verify: bool,
    posted: u64,
}

impl<T: Counter> Atomics<T> {
    pub fn new(plan: &Plan, link: Link, key: RemoteKey) -> Self {
        let window = Window::new(plan.window);
        Self { link, test: plan.test, key, window, verify: plan.verify, posted: 0 }
    }
}

impl<T: Counter> Stage for Atomics<T> {
    #[inline(always)]
    fn post(&mut self, iteration: u64) -> Result<()> {
        self.posted = iteration + 1;
        let (endpoint, new) = (&self.link.endpoint, T::low(self.posted));
        let atomic = match self.test {
            Test::UcpAdd => {
                endpoint.atomic(Atomic::Add(T::low(1)), &self.key)?;
                let due = self.posted.is_multiple_of(ADDS_BETWEEN_FLUSHES);
                return if due { self.link.flush() } else { Ok(()) };
            }
            Test::UcpSwap => Atomic::Swap(new),
            Test::UcpCswap => Atomic::CompareSwap { expected: T::low(iteration), new },
            _ => Atomic::Add(T::low(1)),
        };
        let ended = self.window.make_room()?;
        if self.verify {
            ended.map_or(Ok(()), |(earlier, held)| check(earlier, held))?;
            endpoint.fence()?;
        }
        self.window.push(endpoint.start_fetch_atomic(atomic, &self.key));
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        if !self.verify {
            return self.window.drain(|_, _| Ok(()));
        }
        self.window.drain(check)?;
        self.link.flush()?;
        let read = self.link.endpoint.start_fetch_atomic(Atomic::Add(T::low(0)), &self.key);
        check(self.posted, finish(read)?)
    }
}

fn check<T: Counter>(iteration: u64, held: T) -> Result<()> {
    let (held, expected): (u64, u64) = (held.into(), T::low(iteration).into());
    ensure!(
        held == expected,
        "mismatch in iteration {iteration}: the word is {held}, not {expected}"
    );
    Ok(())
}
