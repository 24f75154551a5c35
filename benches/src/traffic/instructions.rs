//! The instructions that a message takes, as callgrind counts them.
//!
//! One thread plays both sides, so neither ever spins: a few messages are sent, and then received.
//! Callgrind counts within one of the `counted` functions, which leaves out writing and reading the bytes.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::contents::{read, write};
use super::library::Library;

/// The messages that are sent before they are received. They fit any library's ring.
const BATCH: usize = 16;
const BATCHES: usize = 500;
const WARM_UP: usize = 50;

pub const SENDING: &str = "counted_sends";
pub const RECEIVING: &str = "counted_receives";
pub const PUTTING: &str = "counted_puts";

/// Runs this program with `arguments` under callgrind, and gives what `function` takes for a message.
pub fn count(function: &str, arguments: &[OsString]) -> Result<f64> {
    let profile = tempfile::NamedTempFile::new()?;
    let mut option = OsString::from("--callgrind-out-file=");
    option.push(profile.path());
    let run = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", &format!("--toggle-collect=*::{function}*")])
        .arg(option)
        .arg(env::current_exe()?)
        .args(arguments)
        .stdout(Stdio::null())
        .status()
        .context("cannot start valgrind, which counts the instructions")?;
    ensure!(run.success(), "the run under callgrind failed: {run}");
    let text = fs::read_to_string(profile.path())?;
    let total =
        text.lines().find_map(|line| line.strip_prefix("totals:")?.trim().parse::<f64>().ok());
    let total = total.filter(|&total| total > 0.0).context("callgrind has counted nothing")?;
    Ok(total / (BATCH * BATCHES) as f64)
}

/// What runs under callgrind. It ends with puts if `has_puts`, and else with messages.
pub fn play<L: Library>(mut sender: L, mut receiver: L, size: usize, has_puts: bool) -> Result<()> {
    sender.connect(&receiver.address()?)?;
    receiver.connect(&sender.address()?)?;
    let buffers =
        |library: &L| (0..BATCH).map(|_| library.allocate(size)).collect::<Result<Vec<_>>>();
    let (mut sources, mut sinks) = (buffers(&sender)?, buffers(&receiver)?);
    for _ in 0..WARM_UP * BATCH {
        let mut send = sender.start_send(1, sources.remove(0))?;
        let mut receive = receiver.start_receive(1, sinks.remove(0))?;
        while !(sender.test_send(&mut send) & receiver.test_receive(&mut receive)) {
            sender.progress();
            receiver.progress();
        }
        sources.push(sender.finish_send(send)?);
        sinks.push(receiver.finish_receive(receive)?);
    }
    let (mut sends, mut receives) = (Vec::with_capacity(BATCH), Vec::with_capacity(BATCH));
    if has_puts {
        let (_region, _, key) = receiver.expose(receiver.allocate(BATCH * size)?)?;
        let key = sender.unpack(&key)?;
        put_all(&sender, &key, size, &mut sources, &mut sends)?;
        return (0..BATCHES)
            .try_for_each(|_| counted_puts(&sender, &key, size, &mut sources, &mut sends));
    }
    for number in 0..BATCHES {
        sources.iter_mut().for_each(|source| write(L::bytes(source), number));
        counted_sends(&sender, &mut sources, &mut sends)?;
        counted_receives(&receiver, &mut sinks, &mut receives)?;
        sinks.iter_mut().try_for_each(|sink| read(L::bytes(sink), number))?;
        // It takes the credit that a sender in a process of its own would while it waits.
        sender.progress();
    }
    Ok(())
}

#[inline(never)]
fn counted_sends<L: Library>(
    library: &L,
    buffers: &mut Vec<L::Buffer>,
    sends: &mut Vec<L::Send>,
) -> Result<()> {
    while let Some(buffer) = buffers.pop() {
        sends.push(library.start_send(1, buffer)?);
    }
    for send in sends.drain(..) {
        buffers.push(library.finish_send(send)?);
    }
    Ok(())
}

/// It includes the flush that shows them to have arrived, and so is for a target that need not be called.
#[inline(never)]
fn counted_puts<L: Library>(
    library: &L,
    key: &L::Key,
    size: usize,
    buffers: &mut Vec<L::Buffer>,
    puts: &mut Vec<L::Send>,
) -> Result<()> {
    put_all(library, key, size, buffers, puts)
}

#[inline(always)]
fn put_all<L: Library>(
    library: &L,
    key: &L::Key,
    size: usize,
    buffers: &mut Vec<L::Buffer>,
    puts: &mut Vec<L::Send>,
) -> Result<()> {
    while let Some(buffer) = buffers.pop() {
        puts.push(library.start_put(buffer, key, buffers.len() * size)?);
    }
    for put in puts.drain(..) {
        buffers.push(library.finish_send(put)?);
    }
    library.flush()
}

#[inline(never)]
fn counted_receives<L: Library>(
    library: &L,
    buffers: &mut Vec<L::Buffer>,
    receives: &mut Vec<L::Receive>,
) -> Result<()> {
    while let Some(buffer) = buffers.pop() {
        receives.push(library.start_receive(1, buffer)?);
    }
    for receive in receives.drain(..) {
        buffers.push(library.finish_receive(receive)?);
    }
    Ok(())
}
