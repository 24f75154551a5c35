//! What a host has to be checked: its RDMA ports and its GPUs.

use anyhow::Result;
use serde_json::{Value, json};
use ucs::settings::{HostDevices, general};
use uct::Capabilities;
use ucxide::{Context, Memory, MemoryType, Settings};

use super::control::printable;
use crate::inventory::{self, Inventory, RDMA, Transport};
use crate::partner::{self, Override};

/// No more ports or GPUs than this are taken from a peer.
const MOST: usize = 64;

/// What one side tells the other of itself.
pub struct Host {
    pub name: String,
    /// The RDMA ports that work and that the settings allow, by name.
    pub ports: Vec<String>,
    pub gpus: Vec<Gpu>,
    /// The ports that the library chooses for host memory.
    host_ports: Vec<String>,
    /// What is not checked.
    pub gaps: Vec<Gap>,
}

pub struct Gpu {
    pub memory: Memory,
    /// The ports that the library chooses for it.
    ports: Vec<String>,
}

/// Hardware that is absent or cannot be used.
pub struct Gap {
    pub subject: String,
    pub reason: String,
    /// Whether the user asked for it by name, which makes it a failure.
    pub is_wanted: bool,
}

/// This host.
pub struct Here {
    pub host: Host,
    /// It also keeps the GPU drivers running from one context to the next.
    inventory: Inventory,
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Here {
    pub fn survey() -> Result<Self> {
        let settings = Settings::load()?;
        // A bad setting is one error, and not a failure of every check.
        Context::with_settings(&settings)?;
        let inventory = Inventory::take(&settings)?;
        let devices = rdma(&inventory).filter(|rdma| rdma.allowed).map(Transport::devices);
        let mut devices = devices.and_then(Result::ok).unwrap_or_default();
        // The transport's own order depends on where the process runs.
        devices.sort_by_key(|device| (device.name.len(), device.name.clone()));
        let chosen_for = |memory: &str| {
            let line = format!("chosen for: {memory}");
            let chosen = devices.iter().filter(|it| it.details.lines().any(|found| found == line));
            chosen.map(|device| device.name.clone()).collect()
        };

        let with_ports = |inventory::Gpu { memory, device }| Gpu {
            memory,
            ports: device.pci.map_or(Vec::new(), |pci| chosen_for(&format!("GPU {pci}"))),
        };
        let gpus: Vec<Gpu> = inventory.gpus().into_iter().map(with_ports).collect();
        let ports: Vec<String> = devices.iter().map(|device| device.name.clone()).collect();
        let mut gaps = port_gaps(&inventory, &settings, &ports)?;
        if gpus.is_empty() {
            let reason = format!("no GPU: {}", inventory.gpu_absences().join("; "));
            gaps.push(Gap { subject: "GPUs".into(), reason, is_wanted: false });
        }
        let host = Host { name: name(), ports, gpus, host_ports: chosen_for("host memory"), gaps };
        Ok(Self { host, inventory })
    }

    /// A context with the user's settings, or one in which only the RDMA `port` leads to a peer.
    pub fn context(&self, port: Option<&str>) -> Result<Context> {
        let mut overrides: Vec<Override> = Vec::new();
        if let Some(port) = port {
            let copiers = copiers(&self.inventory).map(Transport::name);
            let transports = [RDMA].into_iter().chain(copiers).collect::<Vec<_>>().join(",");
            overrides.extend([("UCX_TLS", transports), ("UCX_NET_DEVICES", port.to_owned())]);
        }
        Ok(Context::with_settings(&partner::settings_with(&overrides)?)?)
    }
}

fn rdma(inventory: &Inventory) -> Option<&Transport> {
    inventory.transports.iter().find(|transport| transport.name() == RDMA)
}

fn copiers(inventory: &Inventory) -> impl Iterator<Item = &Transport> {
    inventory.transports.iter().filter(|found| found.allowed && found.can(Capabilities::COPY))
}

/// The ports that `UCX_NET_DEVICES` allows and that are not `usable`, or why there is none at all.
fn port_gaps(inventory: &Inventory, settings: &Settings, usable: &[String]) -> Result<Vec<Gap>> {
    let list = general::NET_DEVICES.get(settings)?;
    let mut gaps = Vec::new();
    let present = rdma(inventory).filter(|rdma| rdma.allowed).and_then(|_| HostDevices::detect());
    for (device, number) in present.map_or(Vec::new(), |present| present.ports) {
        let port = format!("{device}:{number}");
        if list.allows(&device, Some(number)) && !usable.contains(&port) {
            // The transport says what is wrong with a port only when it has no other.
            let alone = Inventory::take(settings.clone().set("UCX_NET_DEVICES", &port))?;
            let reason = why_no_port(&alone);
            gaps.push(Gap { subject: port, reason, is_wanted: list.is_allow_list() });
        }
    }
    if usable.is_empty() && gaps.is_empty() {
        let reason = format!("no RDMA port: {}", why_no_port(inventory));
        gaps.push(Gap { subject: "RDMA".into(), reason, is_wanted: false });
    }
    Ok(gaps)
}

fn why_no_port(inventory: &Inventory) -> String {
    let module = inventory.absent_modules.iter().find(|module| module.name == RDMA);
    match rdma(inventory).map(|rdma| (rdma.devices(), rdma.allowed)) {
        Some((Err(error), _)) => error.to_string(),
        Some((Ok(_), false)) => format!("UCX_TLS leaves out {RDMA}"),
        Some((Ok(_), true)) => format!("{RDMA} passes over it"),
        None => module.map_or(format!("{RDMA} is not loaded"), |module| module.reason.clone()),
    }
}

impl Host {
    /// Whether a check may use `memory` here.
    pub fn offers(&self, memory: Memory) -> bool {
        [Memory::HEAP, Memory::HOST].contains(&memory)
            || self.gpus.iter().any(|gpu| gpu.memory == memory)
    }

    /// The ports that the default settings choose for `memory`.
    pub fn ports_for(&self, memory: Memory) -> &[String] {
        let gpu = self.gpus.iter().find(|gpu| gpu.memory == memory && !gpu.ports.is_empty());
        gpu.map_or(&self.host_ports, |gpu| &gpu.ports)
    }

    pub fn to_json(&self) -> Value {
        let gpu = |gpu: &Gpu| json!({ "memory": gpu.memory.to_string(), "ports": gpu.ports });
        let gap = |Gap { subject, reason, is_wanted }: &Gap| json!({ "subject": subject, "reason": reason, "wanted": is_wanted });
        json!({
            "name": self.name,
            "ports": self.ports,
            "gpus": self.gpus.iter().map(gpu).collect::<Value>(),
            "host_ports": self.host_ports,
            "gaps": self.gaps.iter().map(gap).collect::<Value>(),
        })
    }

    pub fn from_json(value: &Value) -> Option<Self> {
        fn list<T>(value: &Value, item: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
            value.as_array().filter(|items| items.len() <= MOST)?.iter().map(item).collect()
        }
        let text = |value: &Value| value.as_str().map(printable);
        let gpu = |gpu: &Value| {
            let memory: Memory = gpu["memory"].as_str()?.parse().ok()?;
            let ports = list(&gpu["ports"], text)?;
            (memory.memory_type() != MemoryType::HOST).then_some(Gpu { memory, ports })
        };
        let gap = |gap: &Value| {
            let (subject, reason) = (text(&gap["subject"])?, text(&gap["reason"])?);
            Some(Gap { subject, reason, is_wanted: gap["wanted"].as_bool()? })
        };
        Some(Self {
            name: text(&value["name"])?,
            ports: list(&value["ports"], text)?,
            gpus: list(&value["gpus"], gpu)?,
            host_ports: list(&value["host_ports"], text)?,
            gaps: list(&value["gaps"], gap)?,
        })
    }
}
