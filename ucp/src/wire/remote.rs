//! A peer's description of its side of a transfer.

use ucs::memory::MemoryType;

use super::{Frame, Reader};
use crate::Result;
use crate::memory::{Class, RunList, Traits};

/// Memory in a peer.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub class: Class,
    /// Which of the host's GPUs holds it, or 0.
    pub gpu: u32,
    /// The peer's addresses, owned by the allocations that it exported. Memory that this side
    /// cannot reach is one run at address 0, which only gives the length.
    pub list: RunList,
}

impl Remote {
    /// Ends `frame` with this description.
    pub fn append_to(&self, frame: Frame) -> Frame {
        frame
            .with(&self.class.memory_type.to_bytes())
            .with(&[self.class.traits.bits(), self.gpu])
            .with(self.list.as_bytes())
    }

    pub fn read(mut reader: Reader<'_>) -> Result<Self> {
        let memory_type = MemoryType::from_bytes(reader.value()?);
        let [traits, gpu] = reader.value()?;
        Ok(Self {
            class: Class { memory_type, traits: Traits::from_bits_truncate(traits) },
            gpu,
            list: RunList::from_bytes(reader.0)?,
        })
    }
}
