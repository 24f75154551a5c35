//! Topology, on sysfs trees made here.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use ucs::memory::PciAddress;
use ucs::topology::{Device, Distance, Topology, boot_id};

const GPU: (&str, &str) = ("0x030200", "0x10de");
const NIC: (&str, &str) = ("0x020700", "0x15b3");

struct Sysfs(TempDir);

impl Sysfs {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("bus/pci/devices")).unwrap();
        Self(root)
    }

    fn card(&self, path: &str, (class, vendor): (&str, &str), node: i32) -> PciAddress {
        let directory = self.0.path().join("devices").join(path);
        fs::create_dir_all(&directory).unwrap();
        for (name, text) in [("class", class), ("vendor", vendor), ("numa_node", &node.to_string())]
        {
            fs::write(directory.join(name), format!("{text}\n")).unwrap();
        }
        let address = path.rsplit('/').next().unwrap();
        symlink(directory, self.0.path().join("bus/pci/devices").join(address)).unwrap();
        PciAddress::parse(address).unwrap()
    }

    fn interface(&self, name: &str, device: &str) {
        let (root, class) = (self.0.path(), self.0.path().join("class").join(name));
        fs::create_dir_all(&class).unwrap();
        fs::create_dir_all(root.join("devices").join(device)).unwrap();
        symlink(root.join("devices").join(device), class.join("device")).unwrap();
    }

    fn topology(&self) -> Topology {
        Topology::at(self.0.path())
    }
}

#[test]
fn distance_grows_with_what_lies_between_two_devices() {
    let sysfs = Sysfs::new();
    let switch = "pci0000:10/0000:10:01.0/0000:11:00.0";
    let gpu = sysfs.card(&format!("{switch}/0000:12:00.0/0000:13:00.0"), GPU, 0);
    let others = [
        (format!("{switch}/0000:12:00.0/0000:13:00.1"), 0, Distance::SameDevice),
        (format!("{switch}/0000:12:01.0/0000:14:00.0"), 0, Distance::SameSwitch),
        ("pci0000:10/0000:10:02.0/0000:15:00.0".into(), 0, Distance::SameHostBridge),
        ("pci0000:40/0000:40:01.0/0000:41:00.0".into(), 0, Distance::SameNumaNode),
        ("pci0000:80/0000:80:01.0/0000:81:00.0".into(), 1, Distance::AcrossNodes),
        ("pci0000:c0/0000:c0:01.0/0000:c1:00.0".into(), -1, Distance::Unknown),
    ];
    assert!(others.is_sorted_by_key(|other| other.2));
    let topology = sysfs.topology();
    for (path, node, distance) in others {
        let other = sysfs.card(&path, NIC, node);
        assert_eq!([topology.distance(gpu, other), topology.distance(other, gpu)], [distance; 2]);
        assert_eq!(topology.numa_node(other), u32::try_from(node).ok());
    }
    assert_eq!(topology.distance(gpu, PciAddress::NONE), Distance::Unknown);
    assert_eq!(topology.distance(PciAddress::NONE, PciAddress::NONE), Distance::Unknown);
}

#[test]
fn the_flat_bus_of_a_virtual_machine_does_not_hide_its_nodes() {
    let sysfs = Sysfs::new();
    let gpu = sysfs.card("pci0000:00/0000:00:04.0", GPU, 0);
    let far = sysfs.card("pci0000:00/0000:00:05.0", NIC, 1);
    let unplaced = sysfs.card("pci0000:00/0000:00:06.0", NIC, -1);
    assert_eq!(sysfs.topology().distance(gpu, far), Distance::AcrossNodes);
    assert_eq!(sysfs.topology().distance(gpu, unplaced), Distance::SameHostBridge);
}

#[test]
fn listings_hold_gpus_and_cards_but_no_virtual_interface() {
    let sysfs = Sysfs::new();
    let nvidia = sysfs.card("pci0000:00/0000:00:01.0", GPU, 0);
    sysfs.card("pci0000:00/0000:00:01.1", ("0x040300", "0x10de"), 0);
    sysfs.card("pci0000:00/0000:00:02.0", ("0x030000", "0x1a03"), 0);
    let amd = sysfs.card("pci0000:00/0000:00:03.0", ("0x120000", "0x1002"), 1);
    let card = sysfs.card("pci0000:00/0000:00:04.0", NIC, -1);
    sysfs.interface("infiniband/mlx5_0", "pci0000:00/0000:00:04.0");
    sysfs.interface("net/eth0", "pci0000:00/0000:00:04.0/virtio1");
    sysfs.interface("net/lo", "virtual/net/lo");

    let topology = sysfs.topology();
    let row = |device: Device| (device.name, device.pci, device.numa_node);
    let rows = |devices: Vec<Device>| devices.into_iter().map(row).collect::<Vec<_>>();
    assert_eq!(
        rows(topology.gpus()),
        [("nvidia".into(), nvidia, Some(0)), ("amd".into(), amd, Some(1))]
    );
    assert_eq!(rows(topology.nics()), [("mlx5_0".into(), card, None), ("eth0".into(), card, None)]);
    assert_eq!(topology.infiniband_device("mlx5_0"), Some(card));
    assert_eq!((topology.net_device("eth0"), topology.net_device("lo")), (Some(card), None));
}

#[test]
fn the_boot_id_is_that_of_the_kernel() {
    let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    assert_eq!(format!("{:032x}", u128::from_be_bytes(boot_id())), kernel.trim().replace('-', ""));
}
