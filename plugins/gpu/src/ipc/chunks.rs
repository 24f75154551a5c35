//! The VMM chunks that a domain has mapped.
//!
//! A chunk is mapped once, and each device that needs it is given access. So the caller can close
//! its descriptor after the first import, and still import it for another device.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use uct::{Result, Span};

use super::key::Key;
use crate::driver::Driver;
use crate::runtime::Context;

#[derive(Clone, Default)]
pub(super) struct Chunks(Arc<Mutex<HashMap<Key, Weak<Chunk>>>>);

/// A mapped chunk. Dropping it unmaps it.
pub(super) struct Chunk {
    pub span: Span,
    /// The ordinals of the devices that have access.
    users: Mutex<Vec<u32>>,
    context: Arc<Context>,
    key: Key,
    table: Chunks,
}

impl Chunks {
    /// The chunk behind `key`, for the device of `context`. If it is not mapped yet, `map` maps it
    /// for that device and gives its base.
    pub fn get(
        &self,
        key: &Key,
        context: &Arc<Context>,
        map: impl FnOnce(&dyn Driver) -> Result<usize>,
    ) -> Result<Arc<Chunk>> {
        let mut table = self.0.lock();
        if let Some(chunk) = table.get(key).and_then(Weak::upgrade) {
            drop(table);
            return chunk.share_with(context).map(|()| chunk);
        }
        let chunk = Arc::new(Chunk {
            span: Span { address: context.run(map)?, length: key.length as usize },
            users: Mutex::new(vec![context.ordinal()]),
            context: Arc::clone(context),
            key: key.clone(),
            table: self.clone(),
        });
        table.insert(key.clone(), Arc::downgrade(&chunk));
        Ok(chunk)
    }
}

impl Chunk {
    fn share_with(&self, context: &Context) -> Result<()> {
        let (mut users, ordinal) = (self.users.lock(), context.ordinal());
        if !users.contains(&ordinal) {
            context.run(|driver| driver.share_chunk(self.span, ordinal))?;
            users.push(ordinal);
        }
        Ok(())
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let mut table = self.table.0.lock();
        // Another thread may have mapped it anew.
        if table.get(&self.key).is_some_and(|entry| entry.strong_count() == 0) {
            table.remove(&self.key);
        }
        drop(table);
        // SAFETY: the span came from mapping a chunk, and every user of it held `self`.
        self.context.release_chunk(|driver| unsafe { driver.unmap(self.span) });
    }
}
