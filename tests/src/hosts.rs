//! Puts each rank of a job on a made-up host of the simulated libibverbs.

use std::fs;
use std::str::FromStr;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sim_verbs::Fabric;
pub use sim_verbs::{Counts, Host, Kind};
use tempfile::TempDir;

/// How long a link that flaps stays down, and then up.
const FLAP: Duration = Duration::from_millis(60);

/// The hosts of a job.
#[derive(Clone, Copy, Debug)]
pub struct Hosts {
    /// What they are like.
    pub kind: Kind,
    /// Whether the link of rank 0's `mlx5_0` keeps going down and coming back.
    pub flaps: bool,
    /// The longest packet that the network passes.
    pub mtu: u32,
    /// Whether all ranks are on one host.
    pub is_one: bool,
}

impl From<Kind> for Hosts {
    fn from(kind: Kind) -> Self {
        Self { kind, flaps: false, mtu: 4096, is_one: false }
    }
}

impl FromStr for Hosts {
    type Err = <Kind as FromStr>::Err;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "flapping" => Ok(Self { flaps: true, ..Kind::Plain.into() }),
            kind => kind.parse::<Kind>().map(Self::from),
        }
    }
}

impl Hosts {
    /// Makes the hosts, and gives each of the `ranks` the variables that lead to its own, unless it has
    /// them already.
    pub(crate) fn make(self, ranks: &mut [Vec<(String, String)>]) -> Made {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let fabric = Fabric::create(folder.path());
        fabric.set_mtu(self.mtu);
        let hosts: Vec<Host> = (0..if self.is_one { 1 } else { ranks.len() })
            .map(|_| fabric.add_host(self.kind))
            .collect();
        for (rank, (variables, host)) in ranks.iter_mut().zip(hosts.iter().cycle()).enumerate() {
            let devices = fs::read_dir(host.sysfs().join("class/infiniband")).unwrap();
            let devices: String = devices
                .map(|device| format!(",{}", device.unwrap().file_name().display()))
                .collect();
            variables.retain(|(name, value)| name != "UCX_NET_DEVICES" || value != "lo");
            for (name, value) in [
                ("SYSFS_PATH", host.sysfs().display().to_string()),
                ("UCX_NET_DEVICES", format!("lo{devices}")),
                ("UCX_RC_VERBS_WIREUP_DEVICES", "lo".into()),
                ("LOCAL_RANK", rank.to_string()),
            ] {
                if !variables.iter().any(|(known, _)| known == name) {
                    variables.push((name.into(), value));
                }
            }
        }
        let (running, ended) = mpsc::channel();
        let host = Host::at(hosts[0].sysfs());
        let flap = move || {
            for is_up in [false, true].into_iter().cycle() {
                if ended.recv_timeout(FLAP) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                host.set_link("mlx5_0", is_up);
            }
        };
        Made { flapping: self.flaps.then(|| (running, thread::spawn(flap))), _folder: folder }
    }
}

/// Hosts that last until this is dropped.
pub(crate) struct Made {
    flapping: Option<(Sender<()>, JoinHandle<()>)>,
    _folder: TempDir,
}

impl Drop for Made {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.flapping.take() {
            drop(running);
            thread.join().unwrap();
        }
    }
}
