//! A made-up host, as a test sees it.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use super::sysfs::Sysfs;
use super::{Counts, Kind, PathInfo, Port, RegistrationInfo};
use crate::abi::*;
use crate::shared::fabric::SharedFabric;
use crate::shared::mapping::{Mapping, Word};
use crate::shared::process::{Process, Verb};

thread_local! {
    static ENTERED: RefCell<Option<Host>> = const { RefCell::new(None) };
}

/// A host of a [`Fabric`](crate::Fabric).
///
/// Links, cables and addresses are the same for all processes. Everything else concerns the calling
/// process on this host, through any copy of this library in it. An unknown device name panics.
#[derive(Clone)]
pub struct Host {
    pub(crate) fabric: Arc<SharedFabric>,
    pub(crate) index: usize,
    sysfs: PathBuf,
}

impl Host {
    pub(super) fn new(fabric: Arc<SharedFabric>, index: usize) -> Self {
        Self { sysfs: fabric.folder.join(format!("host-{index}")), fabric, index }
    }

    fn find(sysfs: &Path) -> Option<Self> {
        let sysfs = sysfs.canonicalize().ok()?;
        let index = sysfs.file_name()?.to_str()?.strip_prefix("host-")?.parse().ok()?;
        let fabric = SharedFabric::open(sysfs.parent()?).ok()?;
        (index < fabric.state.host_count.get() as usize).then(|| Self::new(fabric.into(), index))
    }

    /// The host whose devices this thread lists.
    pub(crate) fn of_thread() -> Option<Self> {
        ENTERED
            .with_borrow(Clone::clone)
            .or_else(|| Self::find(env::var_os("SYSFS_PATH")?.as_ref()))
    }

    /// The host whose sysfs tree is at this path. Panics if there is none.
    pub fn at(sysfs: &Path) -> Self {
        Self::find(sysfs).unwrap_or_else(|| panic!("{} is no made-up host", sysfs.display()))
    }

    /// The host that `SYSFS_PATH` names. Panics if there is none.
    pub fn current() -> Self {
        Self::at(env::var_os("SYSFS_PATH").expect("SYSFS_PATH is set").as_ref())
    }

    /// The root of its sysfs tree, for `SYSFS_PATH`.
    pub fn sysfs(&self) -> &Path {
        &self.sysfs
    }

    /// What it is like.
    pub fn kind(&self) -> Kind {
        self.fabric.state.hosts[self.index].kind()
    }

    /// Makes the `ibv_get_device_list` of [`symbol`](crate::symbol) list this host on this thread.
    pub fn enter(&self) {
        ENTERED.set(Some(self.clone()));
    }

    pub(crate) fn port(&self, device: usize) -> Port<'_> {
        Port::new(&self.fabric.state, self.index, device)
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = Port<'_>> {
        (0..self.kind().devices().len()).map(|device| self.port(device))
    }

    fn named(&self, device: &str) -> Port<'_> {
        let found = self.ports().find(|port| port.name() == device);
        found.unwrap_or_else(|| panic!("a host of kind {} has no {device}", self.kind()))
    }

    fn process(&self) -> Mapping<Process> {
        self.fabric.own_process(self.index).expect("the fabric's folder can be written")
    }

    fn raise(&self, port: Port, event: u32) {
        port.state.log_event(event);
        for process in self.fabric.processes_on(self.index) {
            process.doorbells.in_use().for_each(|doorbell| doorbell.ring());
        }
    }

    /// Takes a link down or brings it up, in sysfs and with `PORT_ERR` or `PORT_ACTIVE`.
    ///
    /// The next request of each queue pair that uses a link which went down counts as having been
    /// in flight: it takes effect, and its acknowledgement is lost.
    pub fn set_link(&self, device: &str, up: bool) {
        let port = self.named(device);
        if port.state.down.is_set() != up {
            return;
        }
        port.state.times_down.add(u64::from(!up));
        port.state.down.set(!up);
        Sysfs(&self.sysfs).update_state(port);
        self.raise(port, if up { IBV_EVENT_PORT_ACTIVE } else { IBV_EVENT_PORT_ERR });
    }

    /// Loses all packets between this port and others, with no sign of it, or stops doing so.
    pub fn set_cable(&self, device: &str, works: bool) {
        self.named(device).state.cable_cut.set(!works);
    }

    /// Moves a RoCE port's GIDs to other indexes with `GID_CHANGE`, or changes an InfiniBand port's
    /// LID with `LID_CHANGE`. The queue pairs that are connected through it fall silent.
    pub fn renumber(&self, device: &str) {
        let port = self.named(device);
        port.state.numbering.add(1);
        Sysfs(&self.sysfs).update_addresses(port);
        self.raise(port, if port.is_roce() { IBV_EVENT_GID_CHANGE } else { IBV_EVENT_LID_CHANGE });
    }

    /// While on, time alone lands no write in this process's memory. A test that expects bytes to
    /// be missing needs this, or it races with the clock.
    pub fn hold_writes(&self, on: bool) {
        self.process().posted_writes.frozen.set(on);
    }

    /// Makes a verb fail with `errno` from now on, on one device or on all.
    ///
    /// It takes the full name of a verb that makes an object, or `ibv_modify_qp`.
    pub fn refuse(&self, verb: &str, device: Option<&str>, errno: i32) {
        let index = Verb::NAMES.iter().position(|&name| name == verb);
        let index = index.unwrap_or_else(|| panic!("{verb} is not among {:?}", Verb::NAMES));
        let refusals = &self.process().refusals[index];
        match device {
            Some(name) => refusals[self.named(name).device].set(errno as u64),
            None => refusals.iter().for_each(|refusal| refusal.set(errno as u64)),
        }
    }

    /// Undoes every [`Self::refuse`].
    pub fn clear_refusals(&self) {
        self.process().refusals.iter().flatten().for_each(Word::clear);
    }

    /// What this process has done so far.
    pub fn counts(&self) -> Counts {
        self.process().counters.read()
    }

    /// The payload that this process's queue pairs on a device have moved, in either direction and
    /// as requester or responder.
    pub fn bytes_carried(&self, device: &str) -> u64 {
        self.process().bytes_carried[self.named(device).device].get()
    }

    /// The most reads that one queue pair, other than a loopback, has had posted and not yet polled
    /// with no fence between them.
    pub fn most_reads_in_flight(&self) -> u64 {
        self.process().most_reads_in_flight.get()
    }

    /// This process's queue pairs in RTR or RTS.
    pub fn connected_queue_pairs(&self) -> Vec<PathInfo> {
        (self.process().queue_pairs.in_use())
            .filter(|context| context.is_connected())
            .map(|context| PathInfo {
                device: self.port(context.device.get() as usize).name().into(),
                is_global: context.is_global.is_set(),
                pkey: context.pkey.get() as u16,
                sgid_index: context.sgid_index.get() as u8,
                traffic_class: context.traffic_class.get() as u8,
                hop_limit: context.hop_limit.get() as u8,
                service_level: context.service_level.get() as u8,
                mtu: context.mtu.get() as u32,
            })
            .collect()
    }

    /// This process's memory regions.
    pub fn registrations(&self) -> Vec<RegistrationInfo> {
        (self.process().regions.in_use())
            .filter(|region| region.key.is_set())
            .map(|region| RegistrationInfo {
                verb: Verb::NAMES[region.verb.get() as usize],
                device: self.port(region.device.get() as usize).name().into(),
                iova: region.iova.get(),
                length: region.length.get() as usize,
                access: region.access.get() as u32,
                dmabuf_offset: (region.verb.get() == Verb::RegDmabufMr as u64)
                    .then(|| region.dmabuf_offset.get()),
            })
            .collect()
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} host at {}", self.kind(), self.sysfs.display())
    }
}
