//! Writes a host's sysfs tree.

use std::fmt::Display;
use std::fs;
use std::net::Ipv6Addr;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{Kind, Port};

/// The simulated CUDA driver puts GPU `n` on this bus plus `n`.
const FIRST_GPU_BUS: usize = 0x1a;

pub(super) struct Sysfs<'a>(pub &'a Path);

impl Sysfs<'_> {
    /// Replaces a file in one step, so that no reader finds it empty.
    fn write(&self, path: &str, text: impl Display) {
        // SAFETY: the call has no preconditions.
        let draft = self.0.join(format!(".draft-{}", unsafe { libc::gettid() }));
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, format!("{text}\n")).unwrap();
        fs::rename(draft, path).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        let up = "../".repeat(path.matches('/').count());
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(up + target, path).unwrap();
    }

    /// Adds a PCI function. Two switches share a host bridge, and two host bridges a socket.
    fn card(&self, switch: usize, bus: usize, vendor: &str, class: &str) -> String {
        let (root, upstream) = (0x80 + switch / 2 * 0x10, 0x81 + switch / 2 * 0x10 + switch % 2);
        let address = format!("0000:{bus:02x}:00.0");
        let path = format!(
            "devices/pci0000:{root:02x}/0000:{root:02x}:0{}.0/0000:{upstream:02x}:00.0/{address}",
            switch % 2
        );
        self.write(&format!("{path}/vendor"), vendor);
        self.write(&format!("{path}/class"), class);
        self.write(&format!("{path}/numa_node"), switch / 4 % 2);
        self.link(&format!("bus/pci/devices/{address}"), &path);
        path
    }

    pub fn add_gpus(&self, kind: Kind) {
        fs::create_dir_all(self.0.join("class/net")).unwrap();
        for gpu in 0..kind.gpus() {
            self.card(gpu, FIRST_GPU_BUS + gpu, "0x10de", "0x030200");
        }
    }

    pub fn add_device(&self, port: Port) {
        let switch = if port.kind == Kind::Plain { 1 - port.device } else { port.device };
        let class = if port.is_roce() { "0x020000" } else { "0x020700" };
        let card = self.card(switch, 0x40 + port.device, "0x15b3", class);
        let device = format!("class/infiniband/{}", port.name());
        self.write(&format!("{device}/node_type"), "1: CA");
        self.link(&format!("{device}/device"), &card);
        let rate = if port.is_management() { "100 Gb/sec (4X EDR)" } else { "400 Gb/sec (4X NDR)" };
        self.write_port(port, "rate", rate);
        self.write_port(port, "link_layer", if port.is_roce() { "Ethernet" } else { "InfiniBand" });
        for (index, pkey) in port.pkeys().iter().enumerate() {
            self.write_port(port, &format!("pkeys/{index}"), format!("{pkey:#06x}"));
        }
        self.update_state(port);
        self.update_addresses(port);

        let Some(netdev) = port.netdev() else { return };
        self.write(&format!("class/net/{netdev}/operstate"), "up");
        self.write(
            &format!("class/net/{netdev}/mtu"),
            if port.is_management() { 1500 } else { 9000 },
        );
        match port.kind {
            Kind::NoSharedReceiveQueue => self.link(&format!("class/net/{netdev}/device"), &card),
            Kind::Bond => {
                self.write("class/net/bond0/bonding/mode", "802.3ad 4");
                self.write("class/net/bond0/bonding/slaves", "ens1f0np0 ens1f1np1");
                self.write("class/net/bond0/bonding/ad_num_ports", 2);
            }
            _ => {}
        }
    }

    fn write_port(&self, port: Port, file: &str, text: impl Display) {
        self.write(&port_file(port, file), text);
    }

    pub fn update_state(&self, port: Port) {
        self.write_port(
            port,
            "state",
            if port.state.down.is_set() { "1: DOWN" } else { "4: ACTIVE" },
        );
    }

    pub fn update_addresses(&self, port: Port) {
        self.write_port(port, "lid", format!("{:#x}", port.lid()));
        for index in 0..if port.is_roce() { Port::GID_TABLE } else { 2 } {
            let gid = port.gid(index);
            let version =
                gid.as_ref().map(|gid| if gid.roce_v2 { "RoCE v2" } else { "IB/RoCE v1" });
            // The kernel fails a read of an attribute that an entry lacks. Here the file is absent.
            for (folder, text) in
                [("types", version), ("ndevs", gid.as_ref().and_then(|gid| gid.netdev))]
            {
                let file = port_file(port, &format!("gid_attrs/{folder}/{index}"));
                match text {
                    Some(text) => self.write(&file, text),
                    None => drop(fs::remove_file(self.0.join(file))),
                }
            }
            let groups = gid.map_or(Ipv6Addr::UNSPECIFIED, |gid| gid.address).segments();
            self.write_port(
                port,
                &format!("gids/{index}"),
                groups.map(|group| format!("{group:04x}")).join(":"),
            );
        }
    }
}

fn port_file(port: Port, file: &str) -> String {
    format!("class/infiniband/{}/ports/1/{file}", port.name())
}
