//! The second process of the demo, which receives and checks.

use std::collections::HashMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use ucxide::{Buffer, Memory, MemoryKind};

use super::TAG;
use crate::partner::Link;
use crate::pattern;

struct Receiver<'a> {
    link: &'a Link,
    /// The current chunk, as it came over the socket.
    expected: Vec<u8>,
    /// Its inverse, which a sink holds before each transfer.
    poison: Buffer,
    /// Where GPU memory is copied to be compared.
    readback: Buffer,
    sinks: HashMap<Memory, Buffer>,
}

/// Carries out the sender's orders.
pub fn receive(link: &Link) -> Result<()> {
    // GPUs copy to and from pinned memory several times as fast.
    let pinned =
        link.context.memories()?.into_iter().find(|found| found.kind() == MemoryKind::PINNED);
    let mut receiver = None;
    while let Some(order) = link.order()? {
        match (&order.iter().map(String::as_str).collect::<Vec<_>>()[..], &mut receiver) {
            (["expect", length], None) => {
                let made = Receiver::new(link, pinned.unwrap_or(Memory::HEAP), length.parse()?)?;
                receiver.insert(made).expect()?;
            }
            (["expect", _], Some(receiver)) => receiver.expect()?,
            (["receive", sink, times], Some(receiver)) => {
                receiver.receive(sink.parse()?, *times == "twice")?;
            }
            _ => bail!("an unknown order: {order:?}"),
        }
    }
    Ok(())
}

impl<'a> Receiver<'a> {
    fn new(link: &'a Link, scratch: Memory, length: usize) -> Result<Self> {
        Ok(Self {
            link,
            expected: vec![0; length],
            poison: link.context.allocate(scratch, length)?,
            readback: link.context.allocate(scratch, length)?,
            sinks: HashMap::new(),
        })
    }

    /// Takes the next chunk from the socket.
    fn expect(&mut self) -> Result<()> {
        self.link.say("")?;
        self.link.socket()?.read_exact(&mut self.expected)?;
        let poison = on_host(&mut self.poison)?;
        poison.copy_from_slice(&self.expected);
        pattern::invert(poison);
        Ok(())
    }

    fn receive(&mut self, memory: Memory, twice: bool) -> Result<()> {
        let mut sink = match self.sinks.remove(&memory) {
            Some(sink) => sink,
            None => self.link.context.allocate(memory, self.expected.len())?,
        };
        if twice {
            sink = self.transfer(sink)?;
        }
        sink.write(0, on_host(&mut self.poison)?)?;
        sink = self.transfer(sink)?;

        let readback = on_host(&mut self.readback)?;
        let found = match sink.as_slice() {
            Some(bytes) => bytes,
            None => sink.read(0, readback).map(|()| &*readback)?,
        };
        pattern::compare(found, &self.expected)?;
        self.sinks.insert(memory, sink);
        Ok(self.link.say("")?)
    }

    fn transfer(&self, sink: Buffer) -> Result<Buffer> {
        let request = self.link.endpoint.start_recv(TAG, sink);
        self.link.say("")?;
        let (sink, message) = request.wait().map_err(ucxide::Error::from)?;
        ensure!(message.len() == sink.len(), "{} of {} bytes came", message.len(), sink.len());
        self.link.say(message.protocol())?;
        self.link.hear()?;
        Ok(sink)
    }
}

fn on_host(buffer: &mut Buffer) -> Result<&mut [u8]> {
    buffer.as_mut_slice().context("the CPU cannot reach pinned memory")
}
