//! `ucxide explain`: the path that a transfer would take.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use uct::Capabilities;
use ucxide::{Context, Explanation, Memory, MemoryType, Operation, Proximity, Settings};

use crate::inventory::Inventory;
use crate::{terminal, values};

/// The flags of `ucxide explain`.
#[derive(clap::Args)]
pub struct Options {
    /// The operation
    #[arg(long, value_enum, default_value = "tag")]
    op: Transfer,
    /// The source and destination memory: heap, host, cuda, cuda-managed, hip, ...
    #[arg(short, long, value_name = "SEND[,RECV]", default_value = "host", value_parser = memories)]
    memory: (Memory, Memory),
    /// Where the peer is. It is assumed to have this process's settings and modules
    #[arg(long, value_enum, default_value = "intra")]
    peer: Peer,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Transfer {
    /// A tagged message
    Tag,
    /// An active message
    Am,
    /// A write to the peer's memory
    Put,
    /// A read of the peer's memory. SEND in -m is then the peer's
    Get,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    /// The same worker
    #[value(name = "self")]
    Itself,
    /// Another process on this host
    Intra,
    /// Another host
    Inter,
}

fn memories(text: &str) -> Result<(Memory, Memory)> {
    let (source, sink) = text.split_once(',').unwrap_or((text, text));
    Ok((memory(source)?, memory(sink)?))
}

fn memory(text: &str) -> Result<Memory> {
    let memory = values::memory(text)?;
    ensure!(
        memory.memory_type() != MemoryType::HOST || [Memory::HOST, Memory::HEAP].contains(&memory),
        "there is no such memory as {memory}"
    );
    Ok(memory)
}

pub fn run(Options { op, memory: (source, sink), peer, json }: Options) -> Result<()> {
    let operation = match op {
        Transfer::Tag | Transfer::Am => Operation::Send,
        Transfer::Put => Operation::Put,
        Transfer::Get => Operation::Get,
    };
    let proximity = match peer {
        Peer::Itself => Proximity::SameWorker,
        Peer::Intra => Proximity::SameHost,
        Peer::Inter => Proximity::OtherHost,
    };
    let settings = Settings::load()?;
    let explanation = (Context::with_settings(&settings)?
        .explain(operation, source, sink, proximity))
    .map_err(|error| values::suggest_memory(error.into(), [source, sink]))?;
    let inventory = Inventory::take(&settings)?;
    let mut absences: Vec<String> =
        [source, sink].into_iter().filter_map(|memory| absence(&inventory, memory)).collect();
    absences.dedup();
    if json {
        return terminal::print_json(&to_json(&explanation, &absences));
    }
    for absence in &absences {
        terminal::print(format_args!(
            "Note: {absence}. What follows is for a machine that has one."
        ))?;
    }
    terminal::print(explanation)
}

/// Why this machine has no GPU for `memory`. Paths are chosen from what modules announce, so the
/// explanation does not show that.
fn absence(inventory: &Inventory, memory: Memory) -> Option<String> {
    let memory_type = memory.memory_type();
    let copier = inventory.transports.iter().find(|transport| {
        transport.can(Capabilities::COPY)
            && transport.attributes().is_some_and(|found| found.memory_type == memory_type)
    })?;
    if let Err(error) = copier.devices() {
        return Some(format!("this machine has no usable {memory_type} GPU: {error}"));
    }
    let wanted = Memory::new(memory_type).on_device(memory.device()?);
    let present: Vec<String> = copier.gpus().iter().map(|gpu| gpu.memory.to_string()).collect();
    (!present.contains(&wanted.to_string()))
        .then(|| format!("this machine has no GPU {wanted} (present: {})", present.join(", ")))
}

fn to_json(explanation: &Explanation, absences: &[String]) -> Value {
    let choices = explanation.choices.iter().map(|choice| {
        json!({
            "from": choice.lengths.start(),
            "to": Some(*choice.lengths.end()).filter(|&end| end != usize::MAX),
            "protocol": choice.protocol,
            "transports": choice.transports,
            "overhead_seconds": choice.overhead.as_secs_f64(),
            "bytes_per_second": choice.bandwidth,
        })
    });
    let rejected = (explanation.rejected.iter())
        .map(|rejection| json!({ "protocol": rejection.protocol, "reason": rejection.reason }));
    json!({
        "subject": explanation.subject,
        "choices": choices.collect::<Value>(),
        "rejected": rejected.collect::<Value>(),
        "absent_hardware": absences,
    })
}
