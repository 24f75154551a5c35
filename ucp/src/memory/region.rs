//! Memory that peers may reach by key.

use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use ucs::fork::Birth;
use uct::{Domain, Rights};

use super::{Buffer, Layout, Lease, Memory, Registrations, RemoteKey, RunList, Runs, Slot};
use crate::{Error, ErrorKind, Result, random};

/// What peers may do with a [`Region`]. Atomics need both reading and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Nothing: the region only serves this side's [`Blocks`](crate::Blocks).
    Local = 0,
    /// They may get.
    Read = 1,
    /// They may put.
    Write = 2,
    /// They may get, put and use atomics.
    ReadWrite = 3,
    /// As `ReadWrite`, but one RDMA NIC carries out all atomics, with no help from this side. They
    /// are then not atomic with a CPU's, and fail for peers that are connected in another way.
    NicAtomics = 7,
}

impl Access {
    pub(crate) fn from_code(code: u64) -> Option<Self> {
        [Self::Local, Self::Read, Self::Write, Self::ReadWrite, Self::NicAtomics]
            .into_iter()
            .find(|&access| access as u64 == code)
    }

    pub(crate) fn rights(self) -> Rights {
        Rights::from_bits_truncate(self as u32)
    }

    #[inline]
    pub(crate) fn check_cpu_atomics(self) -> Result<()> {
        if self == Self::NicAtomics {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the region's atomics are a NIC's, and this endpoint does not lead through it",
            ));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check(self, needed: Self) -> Result<()> {
        if self as u8 & needed as u8 == needed as u8 {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Forbidden,
            format!("the region grants {self:?} access, and this needs {needed:?}"),
        ))
    }
}

/// A buffer that peers may reach through its [`RemoteKey`], and that [`Blocks`](crate::Blocks) can
/// name parts of.
///
/// Since a peer or a transfer may write it at any time, its bytes are only ever copied in and out.
/// Clones share the region. Its key dies with the last of them, or at [`Region::deregister`].
#[derive(Clone)]
pub struct Region(Arc<Registered>);

struct Registered {
    exposed: Arc<Exposed>,
    /// All of `exposed`, at hand for small messages.
    layout: Layout,
    directory: Arc<Directory>,
    birth: Birth,
}

/// A region's memory, which accesses in flight keep alive after its key has died.
#[derive(Debug)]
pub(crate) struct Exposed {
    id: u64,
    access: Access,
    runs: Arc<Runs>,
    buffer: Buffer,
    /// `None` once the key is dead.
    doors: Mutex<Option<Doors>>,
}

/// The ways in which peers reach a region by themselves.
#[derive(Debug, Default)]
struct Doors {
    leases: Vec<Weak<Lease>>,
    /// One for all the peers of each transport that registers.
    registrations: Vec<(Arc<Domain>, Registrations)>,
}

/// The live regions of a context, by their random ids.
#[derive(Debug, Default)]
pub(crate) struct Directory(DashMap<u64, Arc<Exposed>>);

impl Directory {
    pub fn register(self: &Arc<Self>, buffer: Buffer, access: Access) -> Result<Region> {
        let runs = buffer.resolve(0, buffer.len())?;
        let runs =
            Arc::new(if runs.allocations.is_empty() { Runs::held(buffer.parts().1) } else { runs });
        let exposed = Arc::new(Exposed {
            id: random::id()?,
            access,
            runs,
            buffer,
            doors: Mutex::new(Some(Doors::default())),
        });
        self.0.insert(exposed.id, Arc::clone(&exposed));
        Ok(Region(Arc::new(Registered {
            layout: Layout::list(&exposed.runs),
            exposed,
            directory: Arc::clone(self),
            birth: Birth::now(),
        })))
    }

    /// The region that a peer names, if it grants `needed`.
    pub fn find(&self, id: u64, needed: Access) -> Result<Arc<Exposed>> {
        let exposed =
            self.0.get(&id).map(|entry| Arc::clone(&entry)).ok_or_else(RemoteKey::dead)?;
        exposed.access.check(needed).map(|()| exposed)
    }

    /// Checks the blocks that a peer names, and resolves them. Their regions are left in `regions`,
    /// also after an error, for the caller to keep.
    pub fn resolve(
        &self,
        blocks: &RunList,
        needed: Access,
        regions: &mut FxHashMap<u64, Arc<Exposed>>,
    ) -> Result<Arc<Runs>> {
        for run in blocks.iter() {
            if let Entry::Vacant(entry) = regions.entry(run.owner) {
                entry.insert(self.find(run.owner, needed)?);
            }
        }
        let mut places = regions.values().map(|region| region.buffer.place());
        if places.next().is_some_and(|first| places.any(|place| place != first)) {
            return Err(super::blocks::mixed_memory());
        }
        let list = blocks.resolve(|id| Ok(&regions[&id].runs.list))?;
        let runs = Runs::across(list, regions.values().map(|region| &*region.runs));
        Ok(Arc::new(runs))
    }
}

impl Exposed {
    pub fn runs(&self) -> &Arc<Runs> {
        &self.runs
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn is_dead(&self) -> bool {
        self.doors.lock().is_none()
    }

    /// Shows the region's registrations with `domain`, which `register` makes the first time. They
    /// are released when its key dies.
    pub fn with_registrations(
        &self,
        domain: &Arc<Domain>,
        register: impl FnOnce() -> Result<Registrations>,
        show: impl FnOnce(&Registrations),
    ) -> Result<()> {
        let mut doors = self.doors.lock();
        let known = &mut doors.as_mut().ok_or_else(RemoteKey::dead)?.registrations;
        if !known.iter().any(|(by, _)| Arc::ptr_eq(by, domain)) {
            known.push((Arc::clone(domain), register()?));
        }
        known
            .iter()
            .find(|(by, _)| Arc::ptr_eq(by, domain))
            .map(|(_, registrations)| show(registrations))
            .ok_or_else(RemoteKey::dead)
    }

    /// Lets one peer reach the region by itself, for as long as the word in `slot` says so.
    pub fn lease(self: &Arc<Self>, slot: Slot) -> Result<Arc<Lease>> {
        let mut doors = self.doors.lock();
        let leases = &mut doors.as_mut().ok_or_else(RemoteKey::dead)?.leases;
        let lease = Arc::new(Lease::new(slot, self));
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        Ok(lease)
    }
}

impl Registered {
    fn kill_key(&self) {
        if self.birth.inherited() {
            return;
        }
        self.directory.0.remove(&self.exposed.id);
        let Some(doors) = self.exposed.doors.lock().take() else { return };
        doors.leases.iter().filter_map(Weak::upgrade).for_each(|lease| lease.revoke());
        if !doors.registrations.is_empty() {
            super::releases().fetch_add(1, std::sync::atomic::Ordering::Release);
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.kill_key();
    }
}

impl Region {
    /// The key that lets a peer reach this region through any worker of its context.
    pub fn key(&self) -> RemoteKey {
        let Exposed { id, access, runs, .. } = &*self.0.exposed;
        RemoteKey::new(*id, runs.len(), *access, runs.class)
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.buffer().len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it lies in.
    pub fn memory(&self) -> Memory {
        self.buffer().memory()
    }

    /// Its first address, for a kernel or another library.
    pub fn as_ptr(&self) -> *mut u8 {
        self.buffer().as_ptr()
    }

    /// Copies the bytes at `offset` into `bytes`. Bytes that are being written may be old or new.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.buffer().read(offset, bytes)?;
        // A caller that polls a flag must see the data that was put before it, and load afresh.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: a region never hands out references to its bytes.
        unsafe { self.buffer().write_shared(offset, bytes) }
    }

    /// Kills the key now, and gives the buffer back once accesses in flight have ended.
    ///
    /// It fails if a clone, a list, a request or a peer still uses the region after `timeout`. The
    /// key is dead all the same, and the memory is freed with its last user.
    pub fn deregister(self, timeout: Duration) -> Result<Buffer> {
        self.0.kill_key();
        let mut exposed = Arc::clone(&self.0.exposed);
        drop(self);
        let start = Instant::now();
        loop {
            exposed = match Arc::try_unwrap(exposed) {
                Ok(exposed) => return Ok(exposed.buffer),
                Err(_) if start.elapsed() >= timeout => {
                    return Err(Error::new(
                        ErrorKind::TimedOut,
                        "the region is still in use, so its buffer was not handed back",
                    ));
                }
                Err(shared) => shared,
            };
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    pub(super) fn buffer(&self) -> &Buffer {
        &self.0.exposed.buffer
    }

    pub(super) fn id(&self) -> u64 {
        self.0.exposed.id
    }

    pub(super) fn runs(&self) -> &Runs {
        &self.0.exposed.runs
    }

    #[inline]
    pub(super) fn layout(&self) -> Result<Layout> {
        if self.0.birth.inherited() {
            self.buffer().parts().0.check_process()?;
        }
        Ok(self.0.layout)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Region({:?}, {:?})", self.buffer(), self.0.exposed.access)
    }
}
