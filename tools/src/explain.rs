//! `ucxide explain`: the path that a transfer would take.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use ucxide::{Context, Explanation, Memory, MemoryType, Operation, Proximity};

use crate::terminal;

/// The flags of `ucxide explain`.
#[derive(clap::Args)]
pub struct Options {
    /// The sort of transfer
    #[arg(long, value_enum, default_value = "tag")]
    op: Transfer,
    /// The memory that the bytes leave and reach: heap, host, cuda, cuda-managed, hip, ...
    #[arg(short, long, value_name = "SEND[,RECV]", default_value = "host", value_parser = memories)]
    memory: (Memory, Memory),
    /// Where the peer is. It is taken to have this process's settings and modules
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
    /// A read of the peer's memory, which is then SEND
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
    let memory: Memory = text.parse()?;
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
    let explanation = Context::new()?.explain(operation, source, sink, proximity)?;
    if json { terminal::print_json(&to_json(&explanation)) } else { terminal::print(explanation) }
}

fn to_json(explanation: &Explanation) -> Value {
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
    })
}
