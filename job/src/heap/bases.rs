//! The table of bases: where each rank's heap lies in this process.

use std::ptr::NonNull;
use std::sync::OnceLock;

use ucp::{Buffer, ErrorKind, Mapping, Result};
use zerocopy::IntoBytes;

use super::Heap;

pub(super) struct Bases {
    /// For each rank that has been tried, its mapping, if it can have one.
    mappings: Vec<OnceLock<Option<Box<Mapping>>>>,
    table: OnceLock<Buffer>,
}

impl Bases {
    pub fn new(size: usize) -> Self {
        Self { mappings: (0..size).map(|_| OnceLock::new()).collect(), table: OnceLock::new() }
    }
}

/// Addresses for the program's own loads and stores, and for those of its kernels. An array lies
/// [`Symmetric::offset`](crate::Symmetric::offset) bytes after each base.
///
/// They stay mapped while this rank's heap lives. Use one only while its rank keeps its heap too,
/// and make no reference to bytes that another rank may write. Ucxide does not see such accesses:
/// wait for the kernel before a barrier that is to cover its stores.
impl Heap {
    /// Where the heap of `rank` lies in this process, if it can be mapped. For GPU memory, the
    /// address is for the primary context of this rank's device.
    ///
    /// The first call for a rank on this host connects to it, and logs at `info` why it cannot be
    /// mapped.
    #[inline]
    pub fn base(&self, rank: usize) -> Result<Option<NonNull<u8>>> {
        let known = self.0.bases.mappings.get(rank).and_then(OnceLock::get);
        let mapping = match known {
            Some(known) => known,
            None if rank == self.0.group.rank() => return Ok(NonNull::new(self.0.region.as_ptr())),
            None => self.map(rank)?,
        };
        Ok(mapping.as_ref().and_then(|mapping| NonNull::new(mapping.as_ptr())))
    }

    #[cold]
    fn map(&self, rank: usize) -> Result<&Option<Box<Mapping>>> {
        let group = &self.0.group;
        let mut mapping = None;
        if group.0.members.is_nearby(rank)? {
            match group.endpoint(rank)?.map(self.key(rank), self.memory().device()) {
                Ok(mapped) => mapping = Some(Box::new(mapped)),
                Err(reason) if reason.kind() == ErrorKind::Unsupported => {
                    log::info!("the heap of rank {rank} has no base here: {reason}");
                }
                Err(error) => return Err(group.0.tree.blame(rank, error)),
            }
        }
        Ok(self.0.bases.mappings[rank].get_or_init(|| mapping))
    }

    /// The address of a table of each rank's [base](Heap::base), which is null where there is none.
    /// The table lies in the heap's own sort of memory, so a kernel can read a GPU heap's.
    ///
    /// The first call connects to every rank on this host. It is not collective.
    pub fn bases(&self) -> Result<*const *mut u8> {
        let (group, table) = (&self.0.group, &self.0.bases.table);
        if let Some(table) = table.get() {
            return Ok(table.as_ptr().cast());
        }
        // The connections are started together, since each waits for its peer.
        for rank in (0..group.size()).filter(|&rank| rank != group.rank()) {
            if group.0.members.is_nearby(rank)? {
                group.endpoint(rank)?;
            }
        }
        let address =
            |rank| Ok(self.base(rank)?.map_or(0, |base| base.as_ptr().expose_provenance()));
        let addresses = (0..group.size()).map(address).collect::<Result<Vec<usize>>>()?;
        let mut buffer = group.0.context.allocate(self.memory(), addresses.as_bytes().len())?;
        buffer.write(0, addresses.as_bytes())?;
        Ok(table.get_or_init(|| buffer).as_ptr().cast())
    }
}
