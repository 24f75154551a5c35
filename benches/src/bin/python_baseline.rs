//! The calls that `benches/clients/compare_python.py` makes from Python, made from Rust.
//!
//! Each line of its input names a case and a number of repeats. It answers with the microseconds that
//! one repeat took.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context as _, Result, bail};
use ucxide::{Access, After, Blocks, Context, Endpoint, Memory, MemoryType, Region};

const PAGES: usize = 4096;
const PAGE_SIZE: usize = 4096;

fn main() -> Result<()> {
    let context = Context::new()?;
    let worker = context.worker()?;
    let peer = worker.connect(&worker.address())?;
    peer.flush()?;
    let cache = context.allocate(Memory::HEAP, 2 * PAGES * PAGE_SIZE)?;
    let cache = context.register(cache, Access::Local)?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let (case, repeats) = line.split_once(' ').context("expected a case and a number")?;
        let time = match (case, repeats.parse()?) {
            ("host", repeats) => host(&peer, repeats)?,
            ("gpu", repeats) => gpu(&context, &peer, repeats)?,
            ("pages", repeats) => pages(&cache, repeats)?,
            _ => bail!("there is no case {case}"),
        };
        println!("{time}");
    }
    Ok(())
}

fn timed(repeats: u32, mut repeat: impl FnMut() -> ucxide::Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..repeats).try_for_each(|_| repeat())?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(repeats))
}

/// Sends 8 bytes to the worker itself, and receives them.
fn host(peer: &Endpoint, repeats: u32) -> Result<f64> {
    let (source, mut sink) = ([1; 8], [0; 8]);
    timed(repeats, || {
        peer.send(1, &source)?;
        peer.recv(1, &mut sink).map(drop)
    })
}

/// The same between two GPU buffers, each after the default stream, as a tensor's transfers are.
fn gpu(context: &Context, peer: &Endpoint, repeats: u32) -> Result<f64> {
    let (source, mut sink) =
        (context.allocate(Memory::CUDA, 8)?, context.allocate(Memory::CUDA, 8)?);
    let (cuda, stream) = (MemoryType::CUDA, std::ptr::null_mut());
    // SAFETY: the default stream is always valid.
    let source = unsafe { After::stream(cuda, stream, std::sync::Arc::new(source)) };
    let mut source = Some(source);
    timed(repeats, || {
        let send = peer.start_send(1, source.take().expect("the last repeat gave it back"));
        // SAFETY: likewise.
        peer.recv(1, &mut unsafe { After::stream(cuda, stream, &mut sink) })?;
        source = Some(send.wait()?);
        Ok(())
    })
}

/// Makes a list of scattered pages.
fn pages(cache: &Region, repeats: u32) -> Result<f64> {
    let pages: Vec<usize> = (0..PAGES).map(|index| index * 2731 % (2 * PAGES)).collect();
    timed(repeats, || {
        let mut blocks = Blocks::new();
        black_box(blocks.push_pages(cache, PAGE_SIZE, black_box(&pages).iter().copied())?);
        Ok(())
    })
}
