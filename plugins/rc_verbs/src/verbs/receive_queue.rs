//! A shared receive queue.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibverbs_sys::{ibv_recv_wr, ibv_srq, ibv_srq_init_attr};

use uct::Result;

use super::{Adapter, made, status};

pub struct SharedReceiveQueue {
    adapter: Arc<Adapter>,
    pub(super) raw: NonNull<ibv_srq>,
}

// SAFETY: libibverbs is thread-safe, and a queue belongs to no thread.
unsafe impl Send for SharedReceiveQueue {}
// SAFETY: as above.
unsafe impl Sync for SharedReceiveQueue {}

impl SharedReceiveQueue {
    pub fn new(adapter: &Arc<Adapter>, capacity: usize) -> Result<Arc<Self>> {
        let mut wanted = ibv_srq_init_attr::default();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (capacity as u32, 1);
        // SAFETY: the protection domain is live.
        let raw = made(unsafe { (adapter.api.ibv_create_srq)(adapter.protection, &mut wanted) })
            .map_err(|cause| adapter.failure("create a shared receive queue", cause))?;
        Ok(Arc::new(Self { adapter: Arc::clone(adapter), raw }))
    }

    /// Posts at least one request, as one chain.
    ///
    /// # Safety
    /// The device may write each buffer until its completion, or until it is deregistered.
    pub unsafe fn post(&self, chain: &mut [ibv_recv_wr]) -> Result<()> {
        let post = self.adapter.operations().post_srq_recv.expect("the provider made the queue");
        // SAFETY: the chain outlives the call, and the caller vouches for the buffers.
        status(unsafe { post(self.raw.as_ptr(), link(chain), &mut ptr::null_mut()) })
            .map_err(|cause| self.adapter.failure("post receive buffers", cause))
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and so are gone.
        unsafe { (self.adapter.api.ibv_destroy_srq)(self.raw.as_ptr()) };
    }
}

/// Makes a chain of the requests, and gives its first.
pub(super) fn link(chain: &mut [ibv_recv_wr]) -> *mut ibv_recv_wr {
    chain.iter_mut().rfold(ptr::null_mut(), |next, request| {
        request.next = next;
        ptr::from_mut(request)
    })
}
