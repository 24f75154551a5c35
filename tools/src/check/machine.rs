//! What a report says of the machine: versions, GPUs, topology and the settings that are set.
//!
//! Reports are sent to others, so this holds no host name, address, folder, serial number or secret.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Map, Value, json};
use ucxide::Settings;

use super::gpus::vendor::Vendor;
use crate::info::{self, Part, field};
use crate::inventory::{Gpu, Inventory};

/// The details of a GPU that tell its model.
const MODEL: [&str; 3] = ["name", "architecture", "memory"];

pub fn describe(inventory: &Inventory, settings: &Settings, gpus: &[Gpu]) -> Part {
    let system = rustix::system::uname();
    let kernel = [system.release(), system.machine()].map(|text| text.to_string_lossy()).join(" ");
    let mut versions =
        vec![("Ucxide".to_owned(), env!("CARGO_PKG_VERSION").to_owned()), ("Linux".into(), kernel)];
    for gpu in gpus {
        let name = format!("{} driver", gpu.memory.memory_type());
        if let Some(vendor) = Vendor::of(gpu.memory)
            && versions.iter().all(|(known, _)| *known != name)
        {
            versions.push((name, driver_version(vendor)));
        }
    }
    let models: Vec<_> = gpus.iter().map(|gpu| (gpu.memory.to_string(), model(gpu))).collect();
    let set = info::settings_in_force(&inventory.registry, settings).into_iter();
    let set: Vec<_> = set.map(without_private_value).collect();
    let topology = info::topology(inventory);

    let facts = versions.iter().chain(&models).map(|(name, value)| field(name, value));
    let assignments = set.iter().map(|(name, value)| field("Setting", format!("{name}={value}")));
    let object = |pairs: &[(String, String)]| -> Map<String, Value> {
        pairs.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()
    };
    Part {
        lines: facts.chain(assignments).chain(topology.lines).collect(),
        json: json!({
            "versions": object(&versions),
            "gpus": object(&models),
            "settings": object(&set),
            "topology": topology.json,
        }),
    }
}

/// The files of the vendor's library that are loaded, whose names end in their version, and the
/// version of its kernel module, unless that came with the kernel.
fn driver_version(vendor: &Vendor) -> String {
    let mappings = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let files = mappings.lines().filter_map(|line| Some(line.rsplit_once('/')?.1));
    let libraries: BTreeSet<&str> = files.filter(|name| name.starts_with(vendor.library)).collect();
    let module = fs::read_to_string(format!("/sys/module/{}/version", vendor.kernel_module));
    let module = module.map(|version| format!("{} {}", vendor.kernel_module, version.trim()));
    libraries.into_iter().map(String::from).chain(module).collect::<Vec<_>>().join(", ")
}

fn model(gpu: &Gpu) -> String {
    let details = gpu.device.details.lines().filter_map(|line| line.split_once(": "));
    let values = details.filter(|(name, _)| MODEL.contains(name)).map(|(_, value)| value);
    values.collect::<Vec<_>>().join(", ")
}

fn without_private_value((name, value): (String, String)) -> (String, String) {
    let is_private = ["SECRET", "ADDRESS", "_FILE", "_DIR", "PLUGIN_PATH"]
        .iter()
        .any(|word| name.contains(word));
    if is_private || value.contains('/') { (name, "(not shown)".into()) } else { (name, value) }
}
