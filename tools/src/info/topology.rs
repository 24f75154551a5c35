//! `info -T`: where GPUs and network cards sit.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use ucs::memory::PciAddress;
use ucs::topology::Topology;
use uct::Capabilities;

use super::Part;
use crate::inventory::Inventory;
use crate::terminal::table;

struct Card {
    name: String,
    pci: PciAddress,
}

struct Node {
    number: u32,
    cpus: String,
    /// The firmware's relative distance to each node, where 10 is the node itself.
    distances: Vec<u32>,
}

pub fn describe(inventory: &Inventory) -> Part {
    let topology = Topology::system();
    let gpus = gpus(inventory, &topology);
    let nics = topology.nics().into_iter().map(|nic| Card { name: nic.name, pci: nic.pci });
    let nics: Vec<Card> = nics.collect();
    let nodes = nodes(Path::new("/sys/devices/system/node"));
    let cards = || gpus.iter().chain(&nics);

    let card_row = |Card { name, pci }: &Card| {
        let node = topology.numa_node(*pci).map_or("unknown".into(), |node| node.to_string());
        vec![name.clone(), pci.to_string(), node]
    };
    let node_row = |Node { number, cpus, distances }: &Node| {
        let distances: Vec<String> = distances.iter().map(u32::to_string).collect();
        vec![number.to_string(), cpus.clone(), distances.join(" ")]
    };
    let distance = |from: &Card, to: &Card| topology.distance(from.pci, to.pci).to_string();
    let distance_row = |to: &Card| {
        [to.name.clone()].into_iter().chain(gpus.iter().map(|gpu| distance(gpu, to))).collect()
    };

    let mut lines =
        section("NUMA nodes", &["node", "CPUs", "distances"], nodes.iter().map(node_row));
    for (title, cards) in [("GPUs", &gpus), ("Network cards", &nics)] {
        lines.extend(section(title, &["name", "PCI address", "node"], cards.iter().map(card_row)));
    }
    if !gpus.is_empty() {
        let heads: Vec<&str> = [""].into_iter().chain(gpus.iter().map(|gpu| &*gpu.name)).collect();
        lines.extend(section("Distances", &heads, cards().map(distance_row)));
    }
    let choices = choices(inventory, &gpus);
    if !choices.is_empty() {
        let row = |(memory, ports): (&String, &Vec<String>)| vec![memory.clone(), ports.join(", ")];
        lines.extend(section("RDMA ports chosen", &["for", "ports"], choices.iter().map(row)));
    }

    let card_json = |Card { name, pci }: &Card| {
        let node = topology.numa_node(*pci);
        json!({ "name": name, "pci": pci.to_string(), "numa_node": node })
    };
    let node_json = |node: &Node| {
        let Node { number, cpus, distances } = node;
        json!({ "node": number, "cpus": cpus, "distances": distances })
    };
    let choice_json = |(memory, ports)| json!({ "for": memory, "ports": ports });
    let pairs = gpus.iter().flat_map(|from| cards().map(move |to| (from, to)));
    let pairs = pairs.map(
        |(from, to)| json!({ "from": from.name, "to": to.name, "distance": distance(from, to) }),
    );
    let json = json!({
        "numa_nodes": nodes.iter().map(node_json).collect::<Value>(),
        "gpus": gpus.iter().map(card_json).collect::<Value>(),
        "nics": nics.iter().map(card_json).collect::<Value>(),
        "distances": pairs.collect::<Value>(),
        "choices": choices.iter().map(choice_json).collect::<Value>(),
    });
    Part { lines, json }
}

fn section(title: &str, heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let heads = heads.iter().map(|&head| head.to_owned()).collect();
    let rows: Vec<Vec<String>> = [heads].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return vec![format!("#\n# {title}: none found")];
    }
    let lines = table(&rows).into_iter().map(|line| format!("#   {line}"));
    [format!("#\n# {title}:")].into_iter().chain(lines).collect()
}

/// Each memory that a device's details say it was `chosen for`, with those devices.
fn choices(inventory: &Inventory, gpus: &[Card]) -> BTreeMap<String, Vec<String>> {
    let mut choices = BTreeMap::<_, Vec<_>>::new();
    let networks = inventory.transports.iter().filter(|transport| transport.can(Capabilities::PUT));
    for device in networks.flat_map(|transport| transport.devices().unwrap_or_default()) {
        for memory in device.details.lines().filter_map(|line| line.strip_prefix("chosen for: ")) {
            let gpu = gpus.iter().find(|gpu| memory.ends_with(&gpu.pci.to_string()));
            let name = gpu.map_or(memory, |gpu| &gpu.name);
            choices.entry(name.to_owned()).or_default().push(device.name.clone());
        }
    }
    choices
}

/// The GPUs that a driver offers, then those that only the bus shows.
fn gpus(inventory: &Inventory, topology: &Topology) -> Vec<Card> {
    let copiers = inventory.transports.iter().filter(|transport| transport.can(Capabilities::COPY));
    let mut gpus: Vec<Card> = copiers
        .flat_map(|transport| transport.devices().unwrap_or_default())
        .filter_map(|device| Some(Card { pci: device.pci?, name: device.name }))
        .collect();
    for gpu in topology.gpus() {
        if gpus.iter().all(|known| known.pci != gpu.pci) {
            gpus.push(Card { name: format!("{}@{}", gpu.name, gpu.pci), pci: gpu.pci });
        }
    }
    gpus
}

fn nodes(directory: &Path) -> Vec<Node> {
    let node = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        let distances = read("distance").split_whitespace().flat_map(str::parse).collect();
        Some(Node { number, cpus: read("cpulist").trim().into(), distances })
    };
    let mut nodes: Vec<Node> =
        fs::read_dir(directory).into_iter().flatten().flatten().filter_map(node).collect();
    nodes.sort_by_key(|node| node.number);
    nodes
}
