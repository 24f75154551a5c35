//! The fabric's file: the state of every port, and the directory of processes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::mapping::{Mapping, Shareable, Word};
use super::process::{Identity, Process};
use crate::hosts::Kind;

pub(crate) const MAX_HOSTS: usize = 1024;
pub(crate) const MAX_DEVICES: usize = 9;
const SLOTS: usize = 1024;
/// The bits of a queue pair's number below its process's slot.
pub(crate) const SLOT_SHIFT: u32 = 14;

#[repr(C)]
pub(crate) struct PortState {
    pub down: Word,
    pub times_down: Word,
    pub cable_cut: Word,
    /// How often it has been renumbered.
    pub numbering: Word,
    events_claimed: Word,
    /// The latest events: each is its place in the log from 1, above 8 bits of type.
    events: [Word; 64],
}

impl PortState {
    pub fn log_event(&self, event: u32) {
        let place = self.events_claimed.add(1);
        self.events[place as usize % self.events.len()].set((place + 1) << 8 | u64::from(event));
    }

    pub fn events_logged(&self) -> u64 {
        self.events_claimed.get()
    }

    /// The event after the first `seen`, which it advances. A reader that lags far loses some.
    pub fn next_event(&self, seen: &mut u64) -> Option<u32> {
        let entry = self.events[*seen as usize % self.events.len()].get();
        (entry >> 8 > *seen).then(|| {
            *seen = entry >> 8;
            u32::from(entry as u8)
        })
    }
}

#[repr(C)]
pub(crate) struct HostState {
    pub kind: Word,
    pub ports: [PortState; MAX_DEVICES],
}

impl HostState {
    pub fn kind(&self) -> Kind {
        Kind::ALL[self.kind.get() as usize]
    }
}

#[repr(C)]
pub(crate) struct FabricState {
    pub mtu: Word,
    pub host_count: Word,
    next_slot: Word,
    directory: [Word; SLOTS],
    pub hosts: [HostState; MAX_HOSTS],
}

// SAFETY: it consists of atomics.
unsafe impl Shareable for FabricState {}

/// A fabric's folder, with its file mapped.
pub(crate) struct SharedFabric {
    pub folder: PathBuf,
    pub state: Mapping<FabricState>,
}

impl SharedFabric {
    pub fn create(folder: &Path) -> io::Result<Self> {
        fs::create_dir(folder.join("processes"))?;
        Mapping::<FabricState>::open(&folder.join("fabric"), true)?.mtu.set(4096u64);
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.canonicalize()?,
            state: Mapping::open(&folder.join("fabric"), false)?,
        })
    }

    fn file_of(&self, process: Identity) -> PathBuf {
        self.folder.join(format!("processes/{:x}", process.0))
    }

    /// The calling process's file. Every copy of this library in the process finds the same one.
    pub fn own_process(&self, host: usize) -> io::Result<Mapping<Process>> {
        let identity = Identity::current(host)?;
        let process = Mapping::<Process>::open(&self.file_of(identity), true)?;
        if process.identity.replace(0, identity.0) {
            self.remove_dead_processes();
        }
        Ok(process)
    }

    pub fn process(&self, identity: Identity) -> Option<Mapping<Process>> {
        Mapping::open(&self.file_of(identity), false).ok()
    }

    /// Lists the calling process in the directory, if it is not there yet.
    pub fn enrol(&self, process: &Process) -> crate::Result {
        process.light_beacon();
        if process.slot.is_set() {
            return Ok(());
        }
        let slot = (0..SLOTS)
            .map(|_| 1 + self.state.next_slot.add(1) as usize % (SLOTS - 1))
            .find(|&slot| self.state.directory[slot].replace(0, process.identity.get()))
            .ok_or(libc::ENOMEM)?;
        if !process.slot.replace(0, slot as u64) {
            self.state.directory[slot].clear();
        }
        Ok(())
    }

    pub fn owner_of(&self, queue_pair: u32) -> Option<Identity> {
        let entry = self.state.directory.get((queue_pair >> SLOT_SHIFT) as usize)?.get();
        (entry != 0).then_some(Identity(entry))
    }

    pub fn processes_on(&self, host: usize) -> impl Iterator<Item = Mapping<Process>> {
        let listed = self.state.directory.iter().map(|entry| Identity(entry.get()));
        listed
            .filter(move |entry| entry.0 != 0 && entry.host() == host)
            .filter_map(|entry| self.process(entry))
    }

    /// Whoever still has such a file mapped keeps it, and finds its process dead.
    fn remove_dead_processes(&self) {
        for entry in &self.state.directory {
            let identity = Identity(entry.get());
            if identity.0 != 0 && identity.is_gone() {
                entry.replace(identity.0, 0);
            }
        }
        for file in fs::read_dir(self.folder.join("processes")).into_iter().flatten().flatten() {
            let identity = u64::from_str_radix(&file.file_name().to_string_lossy(), 16);
            if identity.is_ok_and(|identity| Identity(identity).is_gone()) {
                fs::remove_file(file.path()).ok();
            }
        }
    }
}
