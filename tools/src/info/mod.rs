//! `ucxide info`: what this machine and this build offer.

mod build;
mod devices;
mod settings;
mod topology;

use anyhow::Result;
use serde_json::{Map, Value};
use ucxide::{Context, Settings};

use crate::inventory::Inventory;
use crate::terminal;
pub use settings::all_in_force as settings_in_force;
pub use topology::describe as topology;

/// The flags of `ucxide info`.
#[derive(clap::Args)]
pub struct Options {
    /// Show the version
    #[arg(short, long)]
    version: bool,
    /// Show how the program was built, and where it looks for modules
    #[arg(short, long)]
    build: bool,
    /// Show transports and their devices, then the modules that did not load and why
    #[arg(short, long)]
    devices: bool,
    /// Show the devices of this transport alone
    #[arg(short, long, value_name = "NAME")]
    transport: Option<String>,
    /// Show the value of each setting, as a ucx.conf
    #[arg(short, long)]
    config: bool,
    /// Show the settings with their help, defaults and origins
    #[arg(short, long)]
    full: bool,
    /// Show GPUs, network cards, NUMA nodes and the distances between them
    #[arg(short = 'T', long)]
    topology: bool,
    /// Print one JSON object, with a key for each part
    #[arg(long)]
    json: bool,
    /// Print the reference of the settings as Markdown
    #[arg(long, conflicts_with_all = ["version", "build", "devices", "transport", "topology", "json"])]
    markdown: bool,
}

/// One part of the answer, in both forms.
pub struct Part {
    pub lines: Vec<String>,
    pub json: Value,
}

pub fn run(options: Options) -> Result<()> {
    let settings = Settings::load()?;
    ucs::logging::init(&settings)?;
    let inventory = Inventory::take(&settings)?;
    if options.markdown {
        return terminal::print(settings::markdown(&inventory.registry));
    }

    let config = options.config || options.full;
    let devices = options.devices || options.transport.is_some();
    let bare = !(options.version || options.build || devices || config || options.topology);
    let mut parts = Vec::new();
    if options.version || bare {
        parts.push(("version", build::version()?));
    }
    if options.build {
        parts.push(("build", build::configuration(&settings)?));
    }
    if devices || bare {
        parts.push(("devices", devices::describe(&inventory, options.transport.as_deref())?));
    }
    if options.topology {
        parts.push(("topology", topology(&inventory)));
    }
    if config {
        parts.push(("settings", settings::describe(&inventory.registry, &settings, options.full)));
    }

    if options.json {
        let parts = parts.into_iter().map(|(key, part)| (key.to_owned(), part.json));
        terminal::print_json(&Map::from_iter(parts).into())?;
    } else {
        parts.iter().flat_map(|(_, part)| &part.lines).try_for_each(terminal::print)?;
    }
    // A bad setting is refused last, since the listing is what helps to mend it.
    if devices || bare || config {
        Context::with_settings(&settings)?;
    }
    Ok(())
}

/// A line of `ucx_info`'s layout, in which the colons line up.
pub fn field(name: &str, value: impl std::fmt::Display) -> String {
    format!("# {name:>14}: {value}")
}
