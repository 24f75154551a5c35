//! What a context's workers share.

use std::sync::Arc;

use ucp_proto::select::{Explanation, Lanes, Operation, Policy, ProtocolSet};
use ucs::error::Result;

use crate::config::Config;
use crate::memory::{Directory, Memory, MemoryManager};

#[derive(Debug)]
pub(crate) struct Resources {
    pub config: Config,
    pub policy: Arc<Policy>,
    pub regions: Arc<Directory>,
    pub memory: Arc<MemoryManager>,
}

impl Resources {
    /// The path that `operation` takes from the first of `memories` to the second, if there are such.
    pub fn explain(
        &self,
        lanes: &Lanes,
        excluded: ProtocolSet,
        operation: Operation,
        memories: [Memory; 2],
    ) -> Result<Explanation> {
        for memory in memories.into_iter().filter(|&memory| memory != Memory::HEAP) {
            self.memory.allocator(memory)?;
        }
        let [source, sink] = memories.map(Memory::class);
        for class in [source, sink].into_iter().filter(|class| !class.is_host()) {
            self.memory.domains.copier(class.memory_type)?;
        }
        Ok(self.policy.explain(lanes, excluded, operation, source, sink))
    }
}
