//! Puts and gets.
//!
//! The responder has no part in them, unless it must notice a put in order to answer it, or `-V`
//! has it fill or check its buffers.

use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, bail};
use ucxide::{Blocks, Incoming, MemoryType, Region, RemoteKey, Request, Target};

use super::Stage;
use super::window::Window;
use crate::perftest::buffers::{Buffers, Payload, in_turn, remote_blocks};
use crate::perftest::link::{Link, Signal, Spinner, finish};
use crate::perftest::parameters::Plan;
use crate::perftest::shape::Shape;

/// The responder's buffers, as the initiator names them.
struct Remote {
    keys: Vec<RemoteKey>,
    shape: Shape,
    lists: Vec<Blocks<RemoteKey>>,
}

impl Remote {
    fn new(plan: &Plan, keys: Vec<RemoteKey>) -> Result<Self> {
        let shape = plan.responder.1.clone();
        let lists = match shape {
            Shape::Parts(_) => {
                keys.iter().map(|key| remote_blocks(key, &shape)).collect::<Result<_>>()?
            }
            _ => Vec::new(),
        };
        Ok(Self { keys, shape, lists })
    }

    #[inline(always)]
    fn target(&mut self, iteration: u64) -> Result<Target<'_>> {
        Ok(match self.shape {
            Shape::Whole(_) => in_turn(&self.keys, iteration).into(),
            Shape::Parts(_) => in_turn(&self.lists, iteration).into(),
            Shape::Pages { .. } => {
                self.lists.clear();
                self.lists.push(remote_blocks(in_turn(&self.keys, iteration), &self.shape)?);
                (&self.lists[0]).into()
            }
        })
    }
}

/// With `-V`, counts the messages that the peer has yet to check, so that none is overwritten.
struct Unchecked {
    count: usize,
    limit: usize,
}

impl Unchecked {
    fn add(&mut self, link: &Link) -> Result<()> {
        self.reduce_to(self.limit - 1, link)?;
        self.count += 1;
        Ok(())
    }

    fn reduce_to(&mut self, count: usize, link: &Link) -> Result<()> {
        while self.count > count {
            link.hear(Signal::Checked)?;
            self.count -= 1;
        }
        Ok(())
    }
}

pub struct Putter<P: Payload> {
    link: Link,
    buffers: Buffers,
    remote: Remote,
    window: Window<P>,
    unchecked: Option<Unchecked>,
    stamp: Option<LastByte>,
}

impl<P: Payload> Putter<P> {
    pub fn new(plan: &Plan, link: Link, buffers: Buffers, keys: Vec<RemoteKey>) -> Result<Self> {
        let unchecked = plan.verify.then_some(Unchecked { count: 0, limit: keys.len() });
        let stamp = (plan.test.is_ping_pong() && !plan.verify).then(|| LastByte::of(&buffers));
        let (remote, window) = (Remote::new(plan, keys)?, Window::new(plan.window));
        Ok(Self { link, buffers, remote, window, unchecked, stamp })
    }
}

impl<P: Payload> Stage for Putter<P> {
    #[inline(always)]
    fn post(&mut self, iteration: u64) -> Result<()> {
        let back = self.window.make_room()?.map(|(_, payload)| payload);
        let payload = self.buffers.payload(iteration, back)?;
        let mut target = self.remote.target(iteration)?;
        if let Some(unchecked) = &mut self.unchecked {
            unchecked.add(&self.link)?;
            self.buffers.fill(iteration)?;
            // Puts are not ordered, and the peer checks them in turn.
            self.link.endpoint.fence()?;
            target = target.notify(Signal::Filled as u32, &[]);
        } else if let Some(stamp) = &self.stamp {
            stamp.store(stamp_of(iteration))?;
        }
        self.window.push(self.link.endpoint.start_put(payload, target));
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        self.window.reap()
    }

    fn drain(&mut self) -> Result<()> {
        self.window.drain(|_, _| Ok(()))?;
        self.unchecked.as_mut().map_or(Ok(()), |unchecked| unchecked.reduce_to(0, &self.link))
    }
}

pub struct Getter<P: Payload> {
    link: Link,
    buffers: Buffers,
    remote: Remote,
    window: Window<P>,
    verify: bool,
}

impl<P: Payload> Getter<P> {
    pub fn new(plan: &Plan, link: Link, buffers: Buffers, keys: Vec<RemoteKey>) -> Result<Self> {
        let (remote, window) = (Remote::new(plan, keys)?, Window::new(plan.window));
        Ok(Self { link, buffers, remote, window, verify: plan.verify })
    }
}

impl<P: Payload> Stage for Getter<P> {
    #[inline(always)]
    fn post(&mut self, iteration: u64) -> Result<()> {
        let ended = self.window.make_room()?;
        if self.verify {
            if let Some((earlier, _)) = ended {
                check_and_tell(&self.link, &self.buffers, earlier)?;
            }
            self.link.hear(Signal::Filled)?;
        }
        let payload = self.buffers.payload(iteration, ended.map(|(_, payload)| payload))?;
        self.window.push(self.link.endpoint.start_get(payload, self.remote.target(iteration)?));
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        let Self { link, buffers, window, verify, .. } = self;
        window.drain(
            |iteration, _| {
                if *verify { check_and_tell(link, buffers, iteration) } else { Ok(()) }
            },
        )
    }
}

fn check_and_tell(link: &Link, buffers: &Buffers, iteration: u64) -> Result<()> {
    buffers.check(iteration)?;
    link.tell(Signal::Checked, iteration)
}

/// Only keeps its memory exposed.
pub struct Passive {
    pub _buffers: Buffers,
}

impl Stage for Passive {
    fn post(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn post_all(&mut self, _: std::ops::Range<u64>) -> Result<()> {
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Checks each put once its notification has come.
pub struct Checker {
    pub link: Link,
    pub buffers: Buffers,
}

impl Stage for Checker {
    fn post(&mut self, iteration: u64) -> Result<()> {
        finish(self.link.endpoint.start_recv_active(Signal::Filled as u32))?;
        check_and_tell(&self.link, &self.buffers, iteration)
    }

    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Writes the message that each get is to find.
pub struct Filler {
    link: Link,
    buffers: Buffers,
    unchecked: Unchecked,
}

impl Filler {
    pub fn new(link: Link, buffers: Buffers) -> Self {
        Self { link, unchecked: Unchecked { count: 0, limit: buffers.count() }, buffers }
    }
}

impl Stage for Filler {
    fn post(&mut self, iteration: u64) -> Result<()> {
        self.unchecked.add(&self.link)?;
        self.buffers.fill(iteration)?;
        self.link.tell(Signal::Filled, iteration)
    }

    fn drain(&mut self) -> Result<()> {
        self.unchecked.reduce_to(0, &self.link)
    }
}

/// Notices each put by the stamp in its last byte. Nothing wakes a sleeper for that, so it polls.
pub struct Watcher {
    stamp: LastByte,
    /// Testing it advances the worker, and reveals the peer's death.
    ending: Option<Request<(), Incoming>>,
}

impl Watcher {
    pub fn new(link: &Link, buffers: &Buffers) -> Self {
        let ending = Some(link.endpoint.start_recv_active(Signal::Never as u32));
        Self { stamp: LastByte::of(buffers), ending }
    }
}

impl Stage for Watcher {
    fn post(&mut self, iteration: u64) -> Result<()> {
        let mut spinner = Spinner::default();
        while self.stamp.load()? != stamp_of(iteration) {
            if let Some(ending) = self.ending.take_if(Request::test) {
                finish(ending)?;
                bail!("the peer sent an unexpected signal");
            }
            spinner.spin();
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Differs from that of the iteration before and, at first, from what a buffer starts with.
fn stamp_of(iteration: u64) -> u8 {
    iteration.wrapping_add(2) as u8
}

/// The last byte of a message.
struct LastByte {
    region: Region,
    offset: usize,
    on_host: bool,
}

impl LastByte {
    fn of(buffers: &Buffers) -> Self {
        let region = buffers.region(0).clone();
        let last = buffers.shape().pieces().into_iter().rfind(|piece| !piece.is_empty());
        let on_host = last.is_some() && region.memory().memory_type() == MemoryType::HOST;
        Self { offset: last.map_or(0, |piece| piece.end - 1), on_host, region }
    }

    #[inline(always)]
    fn atomic(&self) -> Option<&AtomicU8> {
        // SAFETY: the byte is host memory within the region, which `self` keeps alive, and a region
        // hands out no references to its bytes.
        self.on_host.then(|| unsafe { AtomicU8::from_ptr(self.region.as_ptr().add(self.offset)) })
    }

    #[inline(always)]
    fn load(&self) -> Result<u8> {
        if let Some(atomic) = self.atomic() {
            return Ok(atomic.load(Ordering::Acquire));
        }
        let mut byte = [0];
        self.region.read(self.offset, &mut byte)?;
        Ok(byte[0])
    }

    #[inline(always)]
    fn store(&self, byte: u8) -> Result<()> {
        match self.atomic() {
            Some(atomic) => atomic.store(byte, Ordering::Relaxed),
            None => self.region.write(self.offset, &[byte])?,
        }
        Ok(())
    }
}
