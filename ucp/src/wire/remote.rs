//! A peer's description of its side of a transfer.

use ucs::memory::MemoryType;

use super::{Frame, Reader};
use crate::Result;
use crate::memory::{Class, Registrations, RunList, Traits};

/// Memory in a peer.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    pub class: Class,
    /// Which of the host's GPUs holds it, or 0.
    pub gpu: u32,
    /// The peer's addresses, owned by its allocations. Memory that this side cannot reach is one
    /// run at address 0, which only gives the length.
    pub list: RunList,
    /// For a transport that registers: each owner, the length of its key, and the key.
    pub keys: Box<[u8]>,
}

impl Remote {
    /// Memory with no keys.
    pub fn new(class: Class, gpu: u32, list: RunList) -> Self {
        Self { class, gpu, list, keys: Box::default() }
    }

    pub fn set_keys(&mut self, registrations: &Registrations) {
        let entry = |(owner, registration): (u64, &uct::Registration)| {
            [
                &owner.to_le_bytes()[..],
                &(registration.key().len() as u16).to_le_bytes(),
                registration.key(),
            ]
            .concat()
        };
        self.keys = registrations.iter().flat_map(entry).collect();
    }

    pub fn key(&self, owner: u64) -> Option<&[u8]> {
        let mut reader = Reader(&self.keys);
        loop {
            let (its_owner, length): (u64, u16) = (reader.value().ok()?, reader.value().ok()?);
            let key = reader.bytes(length.into()).ok()?;
            if its_owner == owner {
                return Some(key);
            }
        }
    }

    /// Ends `frame` with this description.
    pub fn append_to(&self, frame: Frame) -> Frame {
        let words = [self.class.traits.bits(), self.gpu, self.keys.len() as u32];
        frame
            .with(&self.class.memory_type.to_bytes())
            .with(&words)
            .with(&self.keys[..])
            .with(self.list.as_bytes())
    }

    pub fn read(mut reader: Reader<'_>) -> Result<Self> {
        let memory_type = MemoryType::from_bytes(reader.value()?);
        let [traits, gpu, keys]: [u32; 3] = reader.value()?;
        let class = Class { memory_type, traits: Traits::from_bits_truncate(traits) };
        Ok(Self {
            class,
            gpu,
            keys: reader.bytes(keys as usize)?.into(),
            list: RunList::from_bytes(reader.0)?,
        })
    }
}
