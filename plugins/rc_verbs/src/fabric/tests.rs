//! The choice of ports and GIDs, on sysfs trees made here.

use std::fs;
use std::net::Ipv6Addr;
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use ucs::memory::PciAddress;
use ucs::topology::{Distance, Topology};

use super::*;
use crate::settings::PortSetting;
use crate::settings::tests::options;

struct Sysfs(TempDir);

impl Sysfs {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("bus/pci/devices")).unwrap();
        Self(root)
    }

    /// Two sockets with two host bridges each. Under each bridge are two switches, and under each
    /// switch GPU `n` and the 400 Gbit/s port of `mlx5_n`.
    fn server(with_numa: bool) -> (Self, Vec<PciAddress>) {
        let sysfs = Self::new();
        let gpu = |index: usize| {
            let (bridge, bus) = (index / 2 * 0x40, index * 0x20 + 1);
            let switch = format!(
                "pci0000:{bridge:02x}/0000:{bridge:02x}:0{}.0/0000:{bus:02x}:00.0",
                index % 2
            );
            let node = if with_numa { index as i32 / 4 } else { -1 };
            let nic = format!("{switch}/0000:{:02x}:00.0", bus + 1);
            sysfs.card(&nic, node);
            sysfs.nic(&format!("mlx5_{index}"), &nic);
            sysfs.card(&format!("{switch}/0000:{:02x}:00.0", bus + 2), node)
        };
        let gpus = (0..8).map(gpu).collect();
        (sysfs, gpus)
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    fn card(&self, path: &str, node: i32) -> PciAddress {
        self.write(&format!("devices/{path}/numa_node"), &node.to_string());
        let (root, address) = (self.0.path(), path.rsplit('/').next().unwrap());
        symlink(root.join("devices").join(path), root.join("bus/pci/devices").join(address))
            .unwrap();
        PciAddress::parse(address).unwrap()
    }

    fn nic(&self, name: &str, card: &str) {
        self.write(&format!("class/infiniband/{name}/node_type"), "1: CA");
        let root = self.0.path();
        symlink(
            root.join("devices").join(card),
            root.join(format!("class/infiniband/{name}/device")),
        )
        .unwrap();
        self.set(name, "state", "4: ACTIVE");
        self.set(name, "link_layer", "InfiniBand");
        self.set(name, "lid", "0x1f");
        self.set(name, "pkeys/0", "0xffff");
        self.set(name, "rate", "400 Gb/sec (4X NDR)");
        self.set(name, "gids/0", "fe80:0000:0000:0000:0002:c903:0000:0001");
    }

    fn set(&self, nic: &str, attribute: &str, text: &str) {
        self.write(&format!("class/infiniband/{nic}/ports/1/{attribute}"), text);
    }

    /// A host with one RoCE port, whose table has these indexes, versions and addresses.
    fn roce(table: &[(u8, u8, &str)]) -> Self {
        let sysfs = Self::new();
        sysfs.nic("roce0", "virtual");
        sysfs.set("roce0", "link_layer", "Ethernet");
        (0..8).for_each(|index| sysfs.set("roce0", &format!("gids/{index}"), "0:0:0:0:0:0:0:0"));
        for (index, version, address) in table {
            sysfs.set("roce0", &format!("gids/{index}"), address);
            let kind = if *version == 2 { "RoCE v2" } else { "IB/RoCE v1" };
            sysfs.set("roce0", &format!("gid_attrs/types/{index}"), kind);
        }
        sysfs
    }

    fn survey(&self, settings: &[(&str, &str)]) -> Survey {
        Surveyor::new(self.0.path(), &options(settings)).survey()
    }

    /// The two rails, at most, for a GPU's memory or else for the host memory of `node`.
    fn rails(&self, settings: &[(&str, &str)], node: u32, gpu: Option<PciAddress>) -> Vec<String> {
        let (mut ports, topology) = (self.survey(settings).ports, Topology::at(self.0.path()));
        rank(&mut ports);
        let chosen = match gpu {
            Some(gpu) => for_gpu(&ports, 2, |nic| topology.distance(gpu, nic), 0),
            None => for_host(&ports, 2, Some(node), 0),
        };
        chosen.into_iter().map(|index| ports[usize::from(index)].device.clone()).collect()
    }
}

#[test]
fn each_of_eight_gpus_gets_the_nic_on_its_switch_with_or_without_numa_data() {
    for with_numa in [true, false] {
        let (sysfs, gpus) = Sysfs::server(with_numa);
        for (index, gpu) in gpus.into_iter().enumerate() {
            assert_eq!(sysfs.rails(&[], 0, Some(gpu)), [format!("mlx5_{index}")]);
        }
    }
}

#[test]
fn host_memory_gets_nics_of_its_own_socket_where_that_is_known() {
    let (sysfs, _) = Sysfs::server(true);
    assert_eq!(sysfs.rails(&[], 0, None), ["mlx5_0", "mlx5_1"]);
    assert_eq!(sysfs.rails(&[], 1, None), ["mlx5_4", "mlx5_5"]);
    assert_eq!(Sysfs::server(false).0.rails(&[], 1, None), ["mlx5_0", "mlx5_1"]);
}

#[test]
fn as_the_nearest_ports_go_down_the_next_nearest_take_over() {
    let (sysfs, gpus) = Sysfs::server(true);
    let down = |nic| sysfs.set(nic, "state", "1: DOWN");
    down("mlx5_6");
    assert_eq!(sysfs.rails(&[], 0, Some(gpus[6])), ["mlx5_7"]);
    assert_eq!(sysfs.survey(&[]).left_out, ["mlx5_6:1 is not active (state 1: DOWN)"]);
    down("mlx5_7");
    assert_eq!(sysfs.rails(&[], 0, Some(gpus[6])), ["mlx5_4", "mlx5_5"]);
}

#[test]
fn net_devices_overrides_the_nearest() {
    let (sysfs, gpus) = Sysfs::server(true);
    assert_eq!(sysfs.rails(&[("NET_DEVICES", "mlx5_7:1")], 0, Some(gpus[0])), ["mlx5_7"]);
    assert_eq!(sysfs.rails(&[("NET_DEVICES", "^mlx5_0")], 0, Some(gpus[0])), ["mlx5_1"]);
}

#[test]
fn a_slow_port_is_passed_over_however_near() {
    let (sysfs, gpus) = Sysfs::server(true);
    sysfs.set("mlx5_0", "rate", "25 Gb/sec (1X EDR)");
    assert_eq!(sysfs.rails(&[], 0, Some(gpus[0])), ["mlx5_1"]);
    assert_eq!(sysfs.rails(&[], 0, None), ["mlx5_1", "mlx5_2"]);
}

const TABLE: [(u8, u8, &str); 6] = [
    (0, 1, "fe80::1"),
    (1, 2, "fe80::1"),
    (3, 2, "::ffff:169.254.0.1"),
    (4, 1, "::ffff:192.0.2.1"),
    (6, 2, "2001:db8::1"),
    (200, 2, "::ffff:192.0.2.1"),
];

#[test]
fn the_gid_that_leads_furthest_is_chosen_across_gaps() {
    for (entries, index) in [(6, 200), (5, 6), (4, 3), (2, 1), (1, 0)] {
        assert_eq!(Sysfs::roce(&TABLE[..entries]).survey(&[]).ports[0].state.gid_index, index);
    }
    assert!(Sysfs::roce(&[]).survey(&[]).left_out[0].contains("has no GID"));
}

#[test]
fn an_explicit_gid_index_is_obeyed_and_a_bad_one_lists_the_table() {
    let sysfs = Sysfs::roce(&TABLE);
    assert_eq!(sysfs.survey(&[("IB_GID_INDEX", "4")]).ports[0].state.address.link, Link::ROCE_V1);
    let survey = sysfs.survey(&[("IB_GID_INDEX", "2")]);
    assert!(survey.ports.is_empty() && survey.unmet_setting == Some(PortSetting::GidIndex));
    for words in ["roce0:1 has no GID 2", "0 = RoCE v1 fe80::1", "200 = RoCE v2 192.0.2.1"] {
        assert!(survey.left_out[0].contains(words), "{}", survey.left_out[0]);
    }
}

#[test]
fn ports_are_paired_within_their_fabric_and_subnet() {
    let at = |link, gid: &str| PortAddress {
        link,
        lid: 0.into(),
        pkey: 0xffff.into(),
        gid: gid.parse::<Ipv6Addr>().unwrap().octets(),
    };
    let here = [
        at(Link::ROCE_V2, "::ffff:192.0.2.1"),
        at(Link::ROCE_V2, "::ffff:198.51.100.1"),
        at(Link::ROCE_V2, "2001:db8::1"),
        at(Link::INFINIBAND, "fe80::1"),
    ];
    let there = [
        at(Link::INFINIBAND, "fec0::2"),
        at(Link::ROCE_V1, "::ffff:192.0.2.2"),
        at(Link::ROCE_V2, "::ffff:198.51.100.2"),
        at(Link::ROCE_V2, "::ffff:192.0.2.2"),
        at(Link::INFINIBAND, "fe80::2"),
    ];
    let host = |ports: &[PortAddress]| HostInfo {
        id: 0,
        ports: ports.iter().map(|&address| PortInfo { address, rate: 100.into() }).collect(),
        preferred: 0,
    };
    let (here, there) = (host(&here), host(&there));
    let pairs = |local: &[u8], remote: &[u8]| -> Vec<(u8, u8)> {
        let [local, remote] = [local, remote].map(|ports| ports.iter().copied().collect());
        for_accesses((&here, local), (&there, remote), |_| None)
            .iter()
            .map(|pair| (pair.local, pair.remote))
            .collect()
    };
    assert_eq!(pairs(&[0, 1, 2], &[0, 1, 2, 3, 4]), [(0, 3), (1, 2)]);
    assert_eq!(pairs(&[0, 1, 2, 3], &[2]), [(1, 2)]);
    assert_eq!(pairs(&[0, 1, 2, 3], &[0, 1, 2, 3, 4]), [(3, 4)]);
    assert_eq!(for_messages(&here, &there)[0].pair, PortPair { local: 3, remote: 4 });
}

#[test]
fn of_entries_on_devices_with_one_name_the_one_with_this_namespaces_address_is_chosen() {
    let sysfs = Sysfs::roce(&[
        (0, 2, "::ffff:192.0.2.1"),
        (1, 2, "::ffff:192.0.2.2"),
        (2, 2, "::ffff:192.0.2.3"),
    ]);
    sysfs.write("class/net/net1/ifindex", "3");
    for (index, device) in ["eth0", "net1", "net1"].into_iter().enumerate() {
        sysfs.set("roce0", &format!("gid_attrs/ndevs/{index}"), device);
    }
    let own_addresses = vec![[192, 0, 2, 3].into()];
    let surveyor = Surveyor { sysfs: sysfs.0.path(), options: &options(&[]), own_addresses };
    assert_eq!(surveyor.survey().ports[0].state.gid_index, 2);
}

#[test]
fn gpus_that_are_all_as_near_to_every_nic_take_different_ones() {
    let ports = Sysfs::server(false).0.survey(&[]).ports;
    let first = |turn| for_gpu(&ports, 2, |_| Distance::SameHostBridge, turn)[0];
    assert!((0..8).map(first).eq(0..8));
}
