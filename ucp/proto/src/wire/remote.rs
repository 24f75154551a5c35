//! A peer's description of its side of a transfer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use ucs::memory::MemoryType;

use super::{Frame, Reader};
use crate::Result;
use crate::memory::{Class, Run, RunList, Traits};

/// Memory in a peer.
#[derive(Clone, Debug)]
pub struct Remote {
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

    /// Adds keys, each with a name. In `list`, which has the same bytes, each run's owner is the name of
    /// the key that covers it.
    pub fn set_keys<'a>(&mut self, list: RunList, keys: impl Iterator<Item = (u64, &'a [u8])>) {
        (self.list, self.keys) = (list, keys.flat_map(key_entry).collect());
    }

    pub fn key(&self, owner: u64) -> Option<&[u8]> {
        self.each_key().find(|(its_owner, _)| *its_owner == owner).map(|(_, key)| key)
    }

    pub fn each_key(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut reader = Reader(&self.keys);
        std::iter::from_fn(move || {
            let (owner, length): (u64, u16) = (reader.value().ok()?, reader.value().ok()?);
            Some((owner, reader.bytes(length.into()).ok()?))
        })
    }

    /// Gives the owners names that no other call gives, and 0 to those with no key. Regions of one
    /// allocation have keys of their own, which must stay apart when a list joins them.
    pub fn with_unique_owners(self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let names: FxHashMap<u64, u64> =
            self.each_key().map(|(owner, _)| (owner, NEXT.fetch_add(1, Relaxed))).collect();
        let name = |owner| names.get(&owner).copied().unwrap_or(0);
        let list = self.list.iter().map(|run| Run { owner: name(run.owner), ..run }).collect();
        let keys = self.each_key().flat_map(|(owner, key)| key_entry((name(owner), key))).collect();
        Self { list, keys, ..self }
    }

    /// Ends `frame` with this description.
    pub fn append_to(&self, frame: Frame) -> Frame {
        let words = [self.class.traits.bits(), self.gpu, self.keys.len() as u32];
        frame
            .with(&self.class.memory_type.to_bytes())
            .with(&words)
            .with(&self.keys[..])
            .with(&self.list.encode()[..])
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

fn key_entry((owner, key): (u64, &[u8])) -> Vec<u8> {
    [&owner.to_le_bytes()[..], &(key.len() as u16).to_le_bytes(), key].concat()
}
