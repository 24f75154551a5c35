//! One case, as each of the two processes carries it out.
//!
//! The first gives the order and the second answers with its key. Then the bytes move, the first
//! says so, the side with the sink checks them, and the second reports that it is done.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use anyhow::{Result, ensure};
use ucxide::{Access, Atomic, Blocks, Error, Memory, Message, Region, RemoteKey, Target};

use super::atomics;
use super::case::{Case, Operation::*};
use super::measurement::Measurement;
use super::shape::Shape;
use crate::partner::{Link, WORD};
use crate::pattern;

const TAG: u64 = 0x8000_0000_0000_0001;
const ACTIVE: u32 = WORD + 1;
const HEADER: &[u8] = b"a header";
/// Regions are kept until there are this many, or until they hold this many bytes.
const MOST_REGIONS: usize = 256;
const MOST_BYTES: usize = 512 << 20;

pub struct Exchange<'a> {
    link: &'a Link,
    /// Kept for later cases, since allocating GPU memory is slow.
    regions: HashMap<(Memory, usize), Region>,
    /// Counts cases, so that each has bytes of its own.
    seed: u64,
}

/// One process's part in a case.
struct Side {
    data: Vec<u8>,
    shape: Shape,
    region: Region,
}

/// Is the second process: carries out each case that the first orders.
pub fn follow(link: &Link) -> Result<()> {
    let mut exchange = Exchange::new(link);
    while let Some(order) = link.order()? {
        exchange.follow(Case::parse(&order)?)?;
    }
    Ok(())
}

impl<'a> Exchange<'a> {
    pub fn new(link: &'a Link) -> Self {
        Self { link, regions: HashMap::new(), seed: 0 }
    }

    /// Carries out `case` as the side that starts the transfer. It measures only one with repeats.
    pub fn lead(&mut self, case: Case) -> Result<Measurement> {
        let (link, endpoint, is_sink) = (self.link, &self.link.endpoint, case.operation.is_get());
        link.say(case.to_string())?;
        let mut side = self.prepare(case, is_sink)?;
        let key = RemoteKey::from_bytes(link.hear()?.header())?;
        let (mut list, mut remote) = (Blocks::new(), Blocks::new());
        if case.operation.is_list() {
            list = side.list()?;
            for block in Shape::of(case, !is_sink).blocks {
                remote.push(&key, block.start, block.len())?;
            }
        }
        if case.operation == Atomics {
            atomics::run(endpoint, &key, &side.data)?;
        }

        let (before, start) = (endpoint.counters(), Instant::now());
        for left in (0..case.repeats.max(1)).rev() {
            match case.operation {
                Tag => endpoint.send(TAG, &side.region)?,
                Sync => endpoint.send_sync(TAG, &side.region)?,
                Active => endpoint.send_active(ACTIVE, HEADER, &side.region)?,
                Stream => endpoint.write(&side.region)?,
                Put => endpoint.put(&side.region, &key)?,
                Get => endpoint.get(&mut side.region, &key)?,
                SendList => endpoint.send(TAG, &list)?,
                PutList if left > 0 => endpoint.put(&list, &remote)?,
                PutList => endpoint.put(&list, Target::from(&remote).notify(WORD, &[]))?,
                GetList => endpoint.get(&mut list, &remote)?,
                Atomics => _ = endpoint.fetch_atomic(Atomic::Add(0_u32), &key)?,
            }
        }
        let mut measurement = Measurement::default();
        if case.repeats > 0 {
            endpoint.flush()?;
            measurement = Measurement::new(endpoint, case, &before, start.elapsed())?;
        }

        // A notification says it by itself, and must not overtake the bytes.
        if case.operation != PutList {
            link.say("")?;
        }
        if is_sink {
            side.verify()?;
        }
        link.hear()?;
        Ok(measurement)
    }

    /// Carries out `case` as the other side, once the order has come.
    pub fn follow(&mut self, case: Case) -> Result<()> {
        let (link, endpoint, is_sink) = (self.link, &self.link.endpoint, !case.operation.is_get());
        let mut side = self.prepare(case, is_sink)?;
        link.say(side.region.key().to_bytes())?;
        let whole = |message: Message| -> Result<()> {
            ensure!(message.len() == case.length, "the message has {} bytes", message.len());
            Ok(())
        };
        for _ in 0..case.repeats.max(1) {
            match case.operation {
                // A request lends its buffer to the sender, and a blocking call does not: both are tried.
                Tag => whole(
                    endpoint.start_recv(TAG, side.region.clone()).wait().map_err(Error::from)?.1,
                )?,
                Sync => whole(endpoint.recv(TAG, &mut side.region)?)?,
                Active => {
                    let incoming = endpoint.recv_active(ACTIVE)?;
                    ensure!(incoming.header() == HEADER, "the header is {:?}", incoming.header());
                    whole(incoming.recv(&mut side.region)?)?;
                }
                Stream => endpoint.read_exact(&mut side.region)?,
                SendList => {
                    whole(endpoint.start_recv(TAG, side.list()?).wait().map_err(Error::from)?.1)?
                }
                Put | Get | PutList | GetList | Atomics => {}
            }
        }
        link.hear()?;
        if is_sink {
            side.verify()?;
        }
        Ok(link.say("")?)
    }

    /// Fills a source with the case's bytes, or a sink with their inverse.
    fn prepare(&mut self, case: Case, is_sink: bool) -> Result<Side> {
        let (context, shape) = (&self.link.context, Shape::of(case, is_sink));
        let memory = if is_sink { case.sink } else { case.source };
        let bytes: usize = self.regions.keys().map(|(_, extent)| extent).sum();
        if self.regions.len() >= MOST_REGIONS || bytes >= MOST_BYTES {
            self.regions.clear();
        }
        let region = match self.regions.entry((memory, shape.extent)) {
            Entry::Occupied(kept) => kept.get().clone(),
            Entry::Vacant(place) => {
                let buffer = context.allocate(memory, shape.extent)?;
                place.insert(context.register(buffer, Access::ReadWrite)?).clone()
            }
        };
        self.seed += 1;
        let mut data = vec![0; case.length];
        pattern::fill(&mut data, self.seed);
        let mut image = shape.image(&data);
        if is_sink {
            shape.blocks.iter().for_each(|block| pattern::invert(&mut image[block.clone()]));
        }
        region.write(0, &image)?;
        Ok(Side { data, shape, region })
    }
}

impl Side {
    fn list(&self) -> Result<Blocks> {
        let mut list = Blocks::new();
        for block in &self.shape.blocks {
            list.push(&self.region, block.start, block.len())?;
        }
        Ok(list)
    }

    fn verify(&self) -> Result<()> {
        let mut found = vec![0; self.shape.extent];
        self.region.read(0, &mut found)?;
        pattern::compare(&found, &self.shape.image(&self.data))
    }
}
