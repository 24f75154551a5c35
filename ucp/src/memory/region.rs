//! Memory that peers may reach by key.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ucs::fork::Birth;
use uct::{Capabilities, Registration};

use super::{
    Access, Buffer, Directory, Exposed, Layout, Memory, MemoryManager, NicKey, RemoteKey, Runs,
    Traits,
};
use crate::{Error, ErrorKind, Result};

/// A buffer that peers may reach through its [`RemoteKey`], and that [`Blocks`](crate::Blocks) can
/// name parts of.
///
/// Since a peer or a transfer may write it at any time, its bytes are only ever copied in and out.
/// Where two accesses meet, each byte is the one's or the other's.
///
/// Clones share the region. Its key dies with the last of them, or at [`Region::deregister`].
#[derive(Clone)]
pub struct Region(Arc<Registered>);

struct Registered {
    exposed: Arc<Exposed>,
    /// All of `exposed`, at hand for small messages.
    layout: Layout,
    nic_key: NicKey,
    directory: Arc<Directory>,
    birth: Birth,
}

impl Registered {
    /// Gives the registrations that transfers may still be using.
    fn kill_key(&self) -> Vec<Weak<Registration>> {
        if self.birth.inherited() { Vec::new() } else { self.directory.remove(&self.exposed) }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.kill_key();
    }
}

/// Registers a new region with the NIC, if there is one, so that no transfer has to. It gives the key that
/// peers can use without asking. A failure comes up again if a transfer needs the registration.
fn register_with_nic(
    memory: &MemoryManager,
    directory: &Directory,
    exposed: &Exposed,
) -> Option<NicKey> {
    let runs = &exposed.runs;
    let mut needed = Capabilities::REGISTER | Capabilities::PUT | Capabilities::GET;
    needed.set(Capabilities::ACCESS_DEVICE_MEMORY, !runs.class.is_host());
    let mut transports = memory.domains.transports().iter();
    let lane =
        transports.find(|it| it.is_allowed && it.attributes.can(needed) && runs.len() > 0)?;
    let key =
        directory.with_registrations(memory, (exposed, memory.domains.of(lane)), |registrations| {
            let run = runs
                .list
                .single_run()
                .filter(|_| lane.attributes.can(Capabilities::UNIQUE_KEYS))?;
            NicKey::new(run.span.address, registrations.iter().next()?.key())
        });
    key.inspect_err(|error| log!(Debug, "a region is not registered with {}: {error}", lane.name))
        .ok()?
}

impl Region {
    pub(crate) fn new(
        memory: &MemoryManager,
        directory: &Arc<Directory>,
        buffer: Buffer,
        access: Access,
    ) -> Result<Self> {
        if access.check(Access::Write).is_ok() {
            buffer.check_writable()?;
        }
        // Peers will reach it without asking, unless it is memory for which they always must.
        if access != Access::Local && !buffer.parts().0.class.has(Traits::ASYNC_MEMOPS) {
            buffer.parts().0.check_process()?;
            buffer.wait_for_queued_copies()?;
        }
        buffer.prepare_copies();
        let exposed = directory.insert(buffer, access)?;
        Ok(Self(Arc::new(Registered {
            layout: Layout::list(&exposed.runs),
            nic_key: register_with_nic(memory, directory, &exposed).unwrap_or_default(),
            exposed,
            directory: Arc::clone(directory),
            birth: Birth::now(),
        })))
    }

    /// The key that lets a peer reach this region through any worker of its context.
    pub fn key(&self) -> RemoteKey {
        let Exposed { id, access, runs, .. } = &*self.0.exposed;
        RemoteKey { nic: self.0.nic_key, ..RemoteKey::new(*id, runs.len(), *access, runs.class) }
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
    /// # Errors
    /// [`TimedOut`](ErrorKind::TimedOut), if a clone, a list, a request or a peer still uses the region
    /// after `timeout`. The key is dead all the same, and the memory is freed with its last user. An RDMA
    /// NIC honours the key until this side's own transfers with the region have ended.
    pub fn deregister(self, timeout: Duration) -> Result<Buffer> {
        self.deregister_while(timeout, || std::thread::sleep(Duration::from_micros(200)))
    }

    /// As [`Region::deregister`], calling `pause` again and again while the region is in use.
    #[doc(hidden)]
    pub fn deregister_while(self, timeout: Duration, mut pause: impl FnMut()) -> Result<Buffer> {
        let registrations = self.0.kill_key();
        let mut exposed = Arc::clone(&self.0.exposed);
        drop(self);
        let start = Instant::now();
        loop {
            let is_registered =
                registrations.iter().any(|registration| registration.strong_count() > 0);
            exposed = match if is_registered { Err(exposed) } else { Arc::try_unwrap(exposed) } {
                Ok(exposed) => return Ok(exposed.buffer),
                Err(_) if start.elapsed() >= timeout => {
                    return Err(Error::new(
                        ErrorKind::TimedOut,
                        "the region is still in use, so its buffer was not handed back",
                    ));
                }
                Err(shared) => shared,
            };
            pause();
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
