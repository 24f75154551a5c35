//! `ucxide demo`: a file's bytes go to a second process through every pair of memories.
//!
//! The bytes move a chunk at a time, so that one buffer in each memory serves a file of any size.
//! The receiver gets each chunk over a plain socket too, and compares what the library delivers
//! with that.

mod input;
mod receiver;
mod sender;

use std::path::PathBuf;

use anyhow::Result;
use indicatif::BinaryBytes;
use serde_json::{Value, json};
use ucxide::{MemoryType, Settings};

use crate::inventory::Inventory;
use crate::{partner, terminal, values};
use input::Input;
pub use receiver::receive;
use sender::Measurement;

/// The hidden subcommand that runs [`receive`].
pub const ROLE: &str = "demo-receiver";
const TAG: u64 = 0;

/// The arguments of `ucxide demo`.
#[derive(clap::Args)]
pub struct Options {
    /// The file to move. Without one, data is generated
    file: Option<PathBuf>,
    /// How much data to generate, such as 4096 or 1g
    #[arg(short, long, default_value = "64m", value_parser = values::size, conflicts_with = "file")]
    size: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Options { file, size, json }: Options) -> Result<()> {
    let input = file.as_deref().map_or(Ok(Input::generated(size)), Input::open)?;
    let settings = Settings::load()?;
    ucs::logging::init(&settings)?;
    // The demo keeps to loopback, so its contexts never see the user's list of devices.
    ucs::settings::audit_devices(&settings).inspect(|note| note.log_once());
    let inventory = Inventory::take(&settings)?;
    if !json {
        let name = file.map_or("generated data".into(), |path| path.display().to_string());
        let length = BinaryBytes(input.length as u64);
        terminal::print(format_args!(
            "Moving {name} ({length}) to a second process, through every pair of memories.\n"
        ))?;
    }

    let overrides = [partner::within_host(&inventory)];
    let pairs = partner::lead(ROLE, &overrides, |link| sender::send(link, &input))?;
    let host_only = pairs.iter().all(|pair| pair.source.memory_type() == MemoryType::HOST);
    let absences = if host_only { inventory.gpu_absences() } else { Vec::new() };
    if json {
        let pairs: Value = pairs.iter().map(to_json).collect();
        let report = json!({ "bytes": input.length, "pairs": pairs, "no_gpu_because": absences });
        return terminal::print_json(&report);
    }

    let heads = ["from", "to", "protocol", "      time", "           speed"].map(String::from);
    let rows: Vec<_> = [heads.into()].into_iter().chain(pairs.iter().map(to_row)).collect();
    terminal::table(&rows).into_iter().try_for_each(terminal::print)?;
    terminal::print(format_args!(
        "\nThe receiver checked every byte of all {} pairs. Times are of a warm repeat:\n\
         they leave out connecting, mapping and the first touch of each buffer.",
        pairs.len()
    ))?;
    if host_only {
        terminal::print("\nOnly host memory is present:")?;
        absences.iter().try_for_each(|line| terminal::print(format_args!("  {line}")))?;
    }
    Ok(())
}

fn to_row(pair: &Measurement) -> Vec<String> {
    let speed = match pair.bytes {
        0 => "-".into(),
        _ => format!("{:.1} MiB/s", pair.bytes_per_second() / f64::from(1 << 20)),
    };
    vec![
        pair.source.to_string(),
        pair.sink.to_string(),
        pair.protocols.join(", "),
        format!("{:>10}", format!("{:.1?}", pair.time).replace('µ', "u")),
        format!("{speed:>16}"),
    ]
}

fn to_json(pair: &Measurement) -> Value {
    json!({
        "from": pair.source.to_string(),
        "to": pair.sink.to_string(),
        "protocols": pair.protocols,
        "seconds": pair.time.as_secs_f64(),
        "bytes_per_second": pair.bytes_per_second(),
    })
}
