//! One thread's part in a test: a worker, its stages, and the rounds that they run.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ucxide::{Access, Context, Endpoint, RemoteKey, Worker, WorkerOptions};

use super::buffers::Buffers;
use super::catalogue::Operation;
use super::link::{Link, Signal};
use super::meter::{Figures, Meter};
use super::parameters::{Plan, Wait};
use super::stages::{self, Stage};

const WARM_UP_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Client,
    Server,
    /// Both, in turn, on one worker.
    Loopback,
}

/// A lane that has its memory, and no peer yet.
pub struct Unconnected {
    role: Role,
    worker: Worker,
    initiator: Option<Buffers>,
    responder: Option<Buffers>,
}

impl Unconnected {
    pub fn new(context: &Context, plan: &Plan, role: Role, seed: u64) -> Result<Self> {
        let operation = plan.test.operation();
        let allocate = |side, access, windows: usize| -> Result<Buffers> {
            let is_word = operation == Operation::Atomic;
            let count = if plan.verify && !is_word { windows * plan.window } else { 1 };
            let buffers = Buffers::new(context, side, access, count, plan.verify.then_some(seed))?;
            if !is_word {
                buffers.touch()?;
            }
            Ok(buffers)
        };
        // A get is checked a window after it is posted, so its source is filled a window ahead.
        let (access, windows) = match operation {
            Operation::Get => (Access::Read, 2),
            Operation::Put => (Access::Write, 1),
            Operation::Atomic => (Access::ReadWrite, 1),
            _ => (Access::Local, 1),
        };
        let both = plan.test.is_ping_pong();
        let initiator =
            (both || role != Role::Server).then(|| allocate(&plan.initiator, Access::Local, 1));
        let responder =
            (both || role != Role::Client).then(|| allocate(&plan.responder, access, windows));
        let (initiator, responder) = (initiator.transpose()?, responder.transpose()?);
        let options = match plan.wait {
            Wait::Poll => WorkerOptions::default().spin(Duration::MAX),
            Wait::Sleep => WorkerOptions::default(),
        };
        Ok(Self { role, worker: context.worker_with(options)?, initiator, responder })
    }

    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// What the peer needs in order to reach its memory.
    pub fn keys(&self) -> Vec<RemoteKey> {
        self.responder.as_ref().map(Buffers::keys).unwrap_or_default()
    }

    pub fn connect(
        self,
        plan: &Plan,
        endpoint: Endpoint,
        keys: Vec<RemoteKey>,
    ) -> Result<Lane<'_>> {
        ensure!(self.initiator.is_none() || !keys.is_empty(), "the peer named no buffer");
        let link = Link { endpoint };
        let initiator = self
            .initiator
            .map(|buffers| stages::initiator(plan, link.clone(), buffers, keys))
            .transpose()?;
        let responder =
            self.responder.map(|buffers| stages::responder(plan, link.clone(), buffers));
        let (source, sink) = match plan.test.operation() {
            Operation::Get => (responder, initiator),
            _ => (initiator, responder),
        };
        Ok(Lane { plan, role: self.role, source, sink, link, next: 0 })
    }
}

pub struct Lane<'a> {
    plan: &'a Plan,
    role: Role,
    /// The stage that bytes leave, and the one that they reach.
    source: Option<Box<dyn Stage>>,
    sink: Option<Box<dyn Stage>>,
    pub link: Link,
    /// The first iteration of the next round.
    next: u64,
}

impl Lane<'_> {
    /// Runs ever longer rounds, until `-w` or the time for warming up is spent.
    pub fn warm_up(&mut self) -> Result<()> {
        // The first round connects and maps, so it is neither timed nor ever left out.
        self.lead(1, &|_| Ok(()))?;
        let start = Instant::now();
        while self.next < self.plan.warm_up && start.elapsed() < WARM_UP_TIME {
            self.lead((self.next + 1).min(self.plan.warm_up - self.next), &|_| Ok(()))?;
        }
        Ok(())
    }

    /// Times the test, giving `progress` the figures so far each second.
    pub fn measure(
        &mut self,
        rank: f64,
        progress: &dyn Fn(&Meter) -> Result<()>,
    ) -> Result<Figures> {
        let meter = self.lead(self.plan.iterations, progress)?;
        if self.role == Role::Client {
            self.link.tell(Signal::Round, 0)?;
        }
        Ok(meter.figures(rank))
    }

    /// Takes part in the client's rounds until it has no more.
    pub fn follow(&mut self) -> Result<()> {
        loop {
            let count = self.link.hear(Signal::Round)?;
            if count == 0 {
                return Ok(());
            }
            self.link.tell(Signal::Round, 0)?;
            let iterations = self.take(count);
            match (&mut self.source, &mut self.sink) {
                (Some(source), Some(sink)) => {
                    for iteration in iterations {
                        sink.complete(iteration)?;
                        source.post(iteration)?;
                    }
                }
                (Some(stage), None) | (None, Some(stage)) => stage.post_all(iterations)?,
                (None, None) => {}
            }
            self.drain()?;
            self.link.tell(Signal::Round, 0)?;
        }
    }

    /// Runs one round as the client, from when the server is ready until the last byte has arrived.
    fn lead(&mut self, count: u64, progress: &dyn Fn(&Meter) -> Result<()>) -> Result<Meter> {
        if self.role == Role::Client {
            self.link.tell(Signal::Round, count)?;
            self.link.hear(Signal::Round)?;
        }
        let (plan, iterations) = (self.plan, self.take(count));
        let mut meter = Meter::start(plan);
        match (&mut self.source, &mut self.sink) {
            // A send that cannot work must fail before anything waits for its arrival. On one
            // worker a long send ends only after its receive, so it cannot be waited for first.
            (Some(source), Some(sink)) if iterations == (0..1) => {
                source.post(0)?;
                if self.role == Role::Loopback { source.reap() } else { source.drain() }?;
                sink.complete(0)?;
            }
            (Some(source), Some(sink)) if plan.test.is_ping_pong() => {
                source.post(iterations.start)?;
                for iteration in iterations.start + 1..iterations.end {
                    sink.complete(iteration - 1)?;
                    source.post(iteration)?;
                    // The clock is read while the message travels, when that delays nothing.
                    meter.count(1, progress)?;
                }
                sink.complete(iterations.end - 1)?;
                meter.count(1, progress)?;
            }
            (source, sink) => {
                let stride = ((1 << 20) / plan.length.max(1)).clamp(1, 256);
                for start in iterations.clone().step_by(stride) {
                    let run = start..iterations.end.min(start + stride as u64);
                    match (&mut *source, &mut *sink) {
                        (Some(source), Some(sink)) => run.clone().try_for_each(|iteration| {
                            source.post(iteration).and_then(|()| sink.post(iteration))
                        })?,
                        (Some(stage), None) | (None, Some(stage)) => stage.post_all(run.clone())?,
                        (None, None) => {}
                    }
                    meter.count(run.end - run.start, progress)?;
                }
            }
        }
        self.drain()?;
        if plan.test.operation() == Operation::Atomic {
            self.link.flush()?;
        }
        if self.role == Role::Client {
            self.link.hear(Signal::Round)?;
        }
        meter.stop();
        Ok(meter)
    }

    fn take(&mut self, count: u64) -> Range<u64> {
        let start = self.next;
        self.next = start.saturating_add(count);
        start..self.next
    }

    /// The sink goes first, since on one worker the source may be waiting for it.
    fn drain(&mut self) -> Result<()> {
        self.sink.iter_mut().chain(&mut self.source).try_for_each(|stage| stage.drain())
    }
}
