//! The first process of the demo, which sends and times.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ucxide::{Buffer, Memory};

use super::{Input, TAG};
use crate::partner::Link;
use crate::terminal;

/// What one pair of memories did with all chunks.
pub struct Measurement {
    pub source: Memory,
    pub sink: Memory,
    /// One name, unless the library changed its mind on the way.
    pub protocols: Vec<String>,
    pub bytes: usize,
    pub time: Duration,
}

impl Measurement {
    pub fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64()
    }

    /// Moves one chunk, and waits until the receiver has checked it.
    fn add(&mut self, link: &Link, buffer: &Buffer, cold: bool) -> Result<()> {
        link.say(format!("receive {} {}", self.sink, if cold { "twice" } else { "once" }))?;
        if cold {
            transfer(link, buffer)?;
        }
        let (protocol, time) = transfer(link, buffer)?;
        link.hear()?;
        self.bytes += buffer.len();
        self.time += time;
        if !self.protocols.contains(&protocol) {
            self.protocols.push(protocol);
        }
        Ok(())
    }
}

/// Returns the protocol, and the time from the send to the news that the last byte has arrived.
fn transfer(link: &Link, buffer: &Buffer) -> Result<(String, Duration)> {
    link.hear()?;
    let start = Instant::now();
    link.endpoint.send(TAG, buffer)?;
    let arrived = link.hear()?;
    let time = start.elapsed();
    // The receiver keeps still until now, so that its checking cannot hold up the news.
    link.say("")?;
    Ok((String::from_utf8_lossy(arrived.header()).into_owned(), time))
}

pub fn send(link: &Link, input: &Input) -> Result<Vec<Measurement>> {
    let (memories, length) = (link.context.memories()?, input.chunk_length());
    let bar = terminal::progress(input.chunks() * memories.len().pow(2));
    let mut sources = Vec::new();
    for &source in &memories {
        let buffer = link.context.allocate(source, length);
        let measurement = |&sink: &Memory| Measurement {
            source,
            sink,
            protocols: Vec::new(),
            bytes: 0,
            time: Duration::ZERO,
        };
        sources.push((
            buffer.with_context(|| format!("cannot allocate {source} memory"))?,
            memories.iter().map(measurement).collect::<Vec<_>>(),
        ));
    }

    let mut bytes = vec![0; length];
    for chunk in 0..input.chunks() {
        input.read(chunk, &mut bytes)?;
        link.say(format!("expect {length}"))?;
        link.hear()?;
        link.socket()?.write_all(&bytes)?;
        for (buffer, pairs) in &mut sources {
            buffer.write(0, &bytes)?;
            for pair in pairs {
                let name = format!("{} to {}", pair.source, pair.sink);
                bar.set_message(name.clone());
                pair.add(link, buffer, chunk == 0).context(name)?;
                bar.inc(1);
            }
        }
    }
    Ok(sources.into_iter().flat_map(|(_, pairs)| pairs).collect())
}
