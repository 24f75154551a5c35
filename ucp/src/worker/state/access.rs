//! What an initiator keeps for its puts, gets and atomics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use smallvec::SmallVec;
use ucp_proto::select::{Protocol, ProtocolSet};
use ucp_proto::wire::{Remote, heads};
use ucs::error::Result;
use uct::{Direction, Span};

use crate::memory::{Access, LeaseWord, RemoteKey, Runs, Targets};
use crate::transport::Pin;

/// A peer's region that this side may reach by itself.
pub(crate) struct Grant {
    pub remote: Remote,
    pub access: Access,
    /// Absent if a NIC's keys stand in for a lease.
    pub word: Option<LeaseWord>,
    /// The region as mapped here, if it is one run of host memory.
    pub mapped: Option<Span>,
    pub nic: Option<NicRun>,
    pub _mappings: [Option<Runs>; 2],
    pub _pins: Vec<Pin>,
}

/// A region that is one run, with the NIC's key for it.
pub(crate) struct NicRun {
    pub span: Span,
    pub key: Box<[u8]>,
}

impl Grant {
    /// For a region that `remote` has a NIC's keys for. It `is_usual` if the NIC is that of the message
    /// lane, and is to carry accesses of every length.
    pub fn by_keys(remote: Remote, access: Access, is_usual: bool) -> Self {
        let run = remote.list.single_run().filter(|_| is_usual);
        let nic =
            run.and_then(|run| Some(NicRun { span: run.span, key: remote.key(run.owner)?.into() }));
        Self {
            remote: remote.with_unique_owners(),
            access,
            word: None,
            mapped: None,
            nic,
            _mappings: [None, None],
            _pins: Vec::new(),
        }
    }

    /// Starts an access, which ends with [`Grant::leave`].
    #[inline]
    pub fn enter(&self, needed: Access) -> Result<()> {
        self.access.check(needed)?;
        if self.word.is_none_or(|word| word.enter()) { Ok(()) } else { Err(RemoteKey::dead()) }
    }

    #[inline]
    pub fn leave(&self) {
        self.word.inspect(|word| word.leave());
    }
}

/// The grants that an access has entered, until this is dropped.
#[derive(Default)]
pub(crate) struct Entered(SmallVec<[Arc<Grant>; 1]>);

impl Entered {
    pub fn enter(&mut self, grant: &Arc<Grant>, needed: Access) -> Result<()> {
        grant.enter(needed).map(|()| self.0.push(Arc::clone(grant)))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.iter().for_each(|grant| grant.leave());
    }
}

/// A put or get that this side carries out by itself, with one protocol.
pub(crate) struct Attempt {
    pub direction: Direction,
    pub targets: Targets,
    pub protocol: Protocol,
    /// The protocols that do not apply, or have failed for this access.
    pub excluded: ProtocolSet,
    pub local: Arc<Runs>,
    pub remote: Arc<Remote>,
    pub _entered: Entered,
}

/// An atomic on its way through a NIC, which knows only add and compare-and-swap of 8 bytes.
pub(crate) struct NicAtomic {
    pub atomic: heads::Atomic,
    pub key: Vec<u8>,
    /// The aligned 8 bytes that hold the word, and the word's first bit in them.
    pub address: u64,
    pub shift: u32,
    /// What those bytes are taken to hold, and where the NIC says what they did hold.
    pub guess: u64,
    pub fetched: Arc<AtomicU64>,
}
