//! One side's part in the rounds between the survivor and one victim.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use ucxide::{
    Access, Atomic, Blocks, Buffer, Context, Endpoint, Error, Failure, Region, RemoteKey, Request,
    Result, Tags,
};

use super::Chaos;
use super::plan::{self, Kind, MOST_STEPS, Step};
use crate::model::Dice;
use crate::{machine, pattern};

const KEY: u64 = 100;
const END: u64 = 101;
/// The seed of what the survivor writes to a buffer that a failure has handed back.
const REUSED: u64 = 77;
/// The length of a gathered block.
const BLOCK: usize = 3000;

/// How a thread's requests have ended.
#[derive(Default)]
pub(super) struct Score {
    pub succeeded: usize,
    pub failed: usize,
    protocols: BTreeSet<&'static str>,
    /// Buffers that came back from failures and were reused. Nothing may write them any more.
    returned: Vec<Buffer>,
}

impl Score {
    pub fn add(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.protocols.extend(other.protocols);
    }

    pub fn check_returned(&mut self) {
        self.returned.drain(..).for_each(|buffer| pattern::check_buffer(REUSED, &buffer));
    }

    fn reuse(&mut self, mut buffer: Buffer) {
        buffer.write(0, &pattern::bytes(REUSED, buffer.len())).unwrap();
        self.returned.push(buffer);
    }
}

impl fmt::Display for Score {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { succeeded, failed, protocols, .. } = self;
        write!(formatter, "{succeeded} requests succeeded and {failed} failed, by {protocols:?}")
    }
}

/// Waits for a request, and checks what it brought.
type Wait = Box<dyn FnOnce(&mut Score) -> Result<()>>;

fn awaiting<O: ucxide::Output<Buffer> + 'static>(
    request: Request<Buffer, O>,
    check: impl FnOnce(O) + 'static,
) -> Wait {
    Box::new(|score| {
        request.wait().map(check).map_err(|failure: Failure<Buffer>| {
            let error = failure.error().clone();
            score.reuse(failure.into_buffer().expect("a dead peer keeps no buffer"));
            error
        })
    })
}

fn holds<T>(step: Step) -> impl FnOnce((Buffer, T)) {
    move |(buffer, _)| pattern::check_buffer(step.seed, &buffer)
}

pub(super) struct Duel<'a> {
    chaos: &'a Chaos,
    context: &'a Context,
    endpoint: Endpoint,
    dice: Dice,
    is_victim: bool,
    score: &'a mut Score,
    regions: Vec<(Step, Region)>,
    waits: Vec<Wait>,
}

impl<'a> Duel<'a> {
    pub fn new(
        chaos: &'a Chaos,
        context: &'a Context,
        endpoint: Endpoint,
        (seed, is_victim): (u64, bool),
        score: &'a mut Score,
    ) -> Self {
        let (regions, waits) = Default::default();
        Self { chaos, context, endpoint, dice: Dice(seed), is_victim, score, regions, waits }
    }

    /// Plays a round. Whatever its result, each request has ended and each buffer has come back.
    pub fn round(&mut self) -> Result<()> {
        let steps = plan::round(self.chaos, &mut self.dice);
        let mut error = self.start(&steps).err();
        if error.is_some() {
            // The last victim's copies have had long enough to show.
            self.score.check_returned();
        }
        for wait in std::mem::take(&mut self.waits) {
            let result = wait(self.score);
            *(if result.is_ok() { &mut self.score.succeeded } else { &mut self.score.failed }) += 1;
            error = error.or(result.err());
        }
        let error: Option<Error> = error.or_else(|| {
            self.endpoint.send(END, &[]).and_then(|()| self.endpoint.recv(END, &mut [])).err()
        });
        for (step, region) in std::mem::take(&mut self.regions) {
            let buffer = region.deregister(machine::time(Duration::from_secs(30))).unwrap();
            match (&error, step.kind) {
                (Some(_), _) => self.score.reuse(buffer),
                (None, Kind::Atomic) => {
                    assert_eq!(buffer.to_vec().unwrap(), step.seed.to_ne_bytes())
                }
                (None, _) => pattern::check_buffer(step.seed, &buffer),
            }
        }
        error.map_or(Ok(()), Err)
    }

    /// Starts everything that does not wait for the peer before anything that does.
    fn start(&mut self, steps: &[Step]) -> Result<()> {
        let is_victim = self.is_victim;
        let is_mine = |step: &Step| step.by_victim == is_victim;
        for step in steps.iter().filter(|step| !is_mine(step) && step.needs_region()) {
            let buffer = match step.kind {
                Kind::Put | Kind::Atomic => self.context.allocate(step.far, step.length).unwrap(),
                _ => pattern::buffer(self.context, step.far, step.seed, step.length),
            };
            let region = self.context.register(buffer, Access::ReadWrite).unwrap();
            let key = region.key().to_bytes();
            self.regions.push((*step, region));
            self.endpoint.send(KEY, &key)?;
        }
        for &step in steps {
            match step.kind {
                Kind::Blocking => {}
                _ if is_mine(&step) => self.act(step)?,
                _ => self.expect(step),
            }
        }
        for &step in steps {
            match (step.kind, is_mine(&step)) {
                (Kind::Active, false) => {
                    let incoming = self.endpoint.recv_active(step.id)?;
                    assert_eq!(incoming.header(), step.seed.to_ne_bytes());
                    self.waits.push(awaiting(incoming.start_recv(self.sink(step)), holds(step)));
                }
                (Kind::Put, false) => {
                    self.endpoint.recv_active(step.id)?;
                    let (_, region) =
                        self.regions.iter().find(|(its, _)| its.id == step.id).unwrap();
                    let mut bytes = vec![0; step.length];
                    region.read(0, &mut bytes).unwrap();
                    pattern::check(step.seed, &bytes);
                }
                (Kind::Blocking, mine) => self.block(step, mine)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn source(&self, step: Step) -> Buffer {
        pattern::buffer(self.context, step.near, step.seed, step.length)
    }

    fn sink(&self, step: Step) -> Buffer {
        let memory = if step.needs_region() { step.near } else { step.far };
        self.context.allocate(memory, step.length).unwrap()
    }

    fn key(&self) -> Result<RemoteKey> {
        let mut bytes = [0; 256];
        let length = self.endpoint.recv(KEY, &mut bytes)?.len();
        RemoteKey::from_bytes(&bytes[..length])
    }

    fn act(&mut self, step: Step) -> Result<()> {
        let (endpoint, tag) = (&self.endpoint, step.id.into());
        let got = move |buffer| pattern::check_buffer(step.seed, &buffer);
        let wait = match step.kind {
            Kind::Tagged | Kind::Blocking => {
                awaiting(endpoint.start_send(tag, self.source(step)), drop)
            }
            Kind::Abandoned => {
                drop(endpoint.start_send(tag, self.source(step)));
                return Ok(());
            }
            Kind::Synchronous => awaiting(endpoint.start_send_sync(tag, self.source(step)), drop),
            Kind::Active => {
                let header = step.seed.to_ne_bytes();
                awaiting(endpoint.start_send_active(step.id, &header, self.source(step)), drop)
            }
            Kind::Stream => awaiting(endpoint.start_write(self.source(step)), drop),
            Kind::Put => {
                let key = self.key()?;
                awaiting(
                    endpoint.start_put(self.source(step), key.at(0).notify(step.id, &[])),
                    drop,
                )
            }
            Kind::Get => awaiting(endpoint.start_get(self.sink(step), &self.key()?), got),
            Kind::Gather => {
                // Backwards, so that no two blocks merge.
                let (key, mut blocks) = (self.key()?, Blocks::new());
                for offset in (0..step.length).step_by(BLOCK).rev() {
                    blocks.push(&key, offset, BLOCK.min(step.length - offset)).unwrap();
                }
                awaiting(endpoint.start_get(self.sink(step), &blocks), move |buffer| {
                    let whole = pattern::bytes(step.seed, step.length);
                    let expected = whole.chunks(BLOCK).rev().collect::<Vec<_>>().concat();
                    pattern::assert_same(&buffer.to_vec().unwrap(), &expected);
                })
            }
            Kind::Atomic => {
                let request = endpoint.start_fetch_atomic(Atomic::Add(step.seed), &self.key()?);
                Box::new(|_: &mut Score| Ok(request.wait().map(|before| assert_eq!(before, 0))?))
            }
        };
        self.waits.push(wait);
        Ok(())
    }

    fn expect(&mut self, step: Step) {
        let wait = match step.kind {
            Kind::Tagged | Kind::Abandoned | Kind::Synchronous => {
                awaiting(self.endpoint.start_recv(u64::from(step.id), self.sink(step)), holds(step))
            }
            Kind::Stream => awaiting(self.endpoint.start_read_exact(self.sink(step)), holds(step)),
            _ => return,
        };
        self.waits.push(wait);
    }

    fn block(&mut self, step: Step, mine: bool) -> Result<()> {
        let mut buffer = if mine { self.source(step) } else { self.sink(step) };
        let result = match mine {
            true => self.endpoint.send(step.id.into(), &buffer),
            false => self.endpoint.recv(u64::from(step.id), &mut buffer).map(drop),
        };
        match result {
            Ok(()) => pattern::check_buffer(step.seed, &buffer),
            Err(_) => self.score.reuse(buffer),
        }
        result
    }

    /// Takes what the dead victim had sent, which would otherwise wait for a receive.
    pub fn clear_up(self) {
        let Self { endpoint, score, .. } = self;
        score.protocols.extend(endpoint.counters().protocols.iter().map(|used| used.protocol));
        while endpoint.start_claim(Tags::ANY).wait().is_ok() {}
        (0..MOST_STEPS as u32).for_each(|id| while endpoint.recv_active(id).is_ok() {});
        let mut bytes = vec![0; MOST_STEPS * self.chaos.longest];
        assert!(endpoint.read_exact(&mut bytes).is_err());
    }
}
