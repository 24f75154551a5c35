//! `info -d`: transports and their devices.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ucs::settings::spelling;
use uct::{Attributes, Capabilities, Cost, Device, Reach};
use ucxide::{Memory, MemoryKind};

use super::{Part, field};
use crate::inventory::{AbsentModule, Inventory, Transport};

/// Describes every transport, or the `only` one.
pub fn describe(inventory: &Inventory, only: Option<&str>) -> Result<Part> {
    let wanted = |name: &str| only.is_none_or(|only| only.eq_ignore_ascii_case(name));
    let transports = inventory.transports.iter().filter(|transport| wanted(transport.name()));
    let transports: Vec<Part> = transports.map(transport).collect();
    ensure!(!transports.is_empty(), unknown(inventory, only.unwrap_or_default()));
    let absent = if only.is_some() { &[][..] } else { &inventory.absent_modules };

    let (mut lines, mut described, mut modules) = (Vec::new(), Vec::new(), Vec::new());
    for part in transports {
        lines.extend(part.lines);
        described.push(part.json);
    }
    for AbsentModule { name, reason } in absent {
        lines.extend(["#".into(), format!("# Module {name} is not loaded: {reason}")]);
        modules.push(json!({ "name": name, "reason": reason }));
    }
    Ok(Part { lines, json: json!({ "transports": described, "absent_modules": modules }) })
}

fn unknown(inventory: &Inventory, name: &str) -> String {
    let present: Vec<&str> = inventory.transports.iter().map(Transport::name).collect();
    let modules = inventory.absent_modules.iter().filter(|module| name.starts_with(&module.name));
    let causes: String = modules.map(|module| format!("; {}", module.reason)).collect();
    let hint = spelling::hint(name, present.iter().copied());
    format!("no transport is called {name} (present: {}){causes}{hint}", present.join(", "))
}

fn transport(transport: &Transport) -> Part {
    let (name, module) = (transport.name(), transport.component.module());
    let mut lines = vec!["#".into(), field("Memory domain", name), field("Module", module)];
    let mut json = json!({ "name": name, "module": module, "allowed": transport.allowed });
    if !transport.allowed {
        lines.push(field("Not used", "UCX_TLS leaves it out"));
    }
    // Scripts take a `Transport:` line to mean that it works, so one without a device has none.
    match (transport.devices(), transport.attributes()) {
        (Ok(devices), Some(attributes)) => {
            for (key, text, value) in facts(attributes) {
                lines.push(field(key, text));
                json[key.to_lowercase().replace(' ', "_")] = value;
            }
            for device in &devices {
                lines.extend(["#".into(), field("Transport", name), field("Device", &device.name)]);
                lines.extend(device.pci.map(|pci| field("System device", pci)));
                lines.extend(details(device).map(|(key, value)| field(key, value)));
            }
            json["devices"] = devices.iter().map(device_json).collect();
        }
        (devices, _) => {
            let reason = devices.err().map(|error| error.to_string()).unwrap_or_default();
            lines.push(field("No device", &reason));
            json["devices"] = json!([]);
            json["reason"] = reason.into();
        }
    }
    Part { lines, json }
}

fn details(device: &Device) -> impl Iterator<Item = (&str, &str)> {
    device.details.lines().map(|line| line.split_once(": ").unwrap_or(("note", line)))
}

fn device_json(device: &Device) -> Value {
    // A name can recur, as the addresses of a network card do.
    let details = details(device).map(|(name, value)| json!({ "name": name, "value": value }));
    json!({
        "name": device.name,
        "pci": device.pci.map(|pci| pci.to_string()),
        "details": details.collect::<Value>(),
    })
}

/// What applies of `attributes`: each fact's name, its text and its JSON.
fn facts(attributes: &Attributes) -> Vec<(&'static str, String, Value)> {
    let list = |key, items: Vec<String>| (key, items.join(", "), items.into());
    let cost = |key, Cost { overhead, bandwidth }| {
        let text =
            format!("{:.2} us + {:.0} MiB/s", overhead * 1e6, bandwidth / f64::from(1 << 20));
        (key, text, json!({ "overhead_seconds": overhead, "bytes_per_second": bandwidth }))
    };
    let reach = match attributes.reach {
        Reach::WORKER => "worker",
        Reach::HOST => "host",
        _ => "network",
    };
    let capabilities = attributes.capabilities.iter_names().map(|(name, _)| name.to_lowercase());
    let mut facts =
        vec![("Reach", reach.into(), reach.into()), list("Capabilities", capabilities.collect())];
    if attributes.can(Capabilities::ALLOCATE) {
        let kinds = MemoryKind::NAMED.iter().filter(|(kind, _)| attributes.kinds & kind.bit() != 0);
        let memory = Memory::new(attributes.memory_type);
        facts.push(list(
            "Allocates",
            kinds.map(|&(kind, _)| memory.with_kind(kind).to_string()).collect(),
        ));
    }
    if attributes.can(Capabilities::MESSAGES) {
        let longest = attributes.max_message;
        facts.push(("Max message", format!("{longest} bytes"), longest.into()));
        facts.push(cost("Message cost", attributes.message));
    }
    if attributes
        .capabilities
        .intersects(Capabilities::PUT | Capabilities::GET | Capabilities::BULK)
    {
        facts.push(cost("Access cost", attributes.access));
    }
    if attributes.can(Capabilities::COPY) {
        facts.push(cost("Device copy", attributes.device_copy));
        facts.push(cost("Host copy", attributes.host_copy));
    }
    facts
}
