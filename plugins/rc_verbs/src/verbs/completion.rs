//! A completion queue, with the channel that wakes a sleeper.

use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

use ibverbs_sys::{ibv_comp_channel, ibv_cq, ibv_wc};
use uct::{Error, ErrorKind, Result};

use super::{Adapter, made, status};

pub struct CompletionQueue {
    pub adapter: Arc<Adapter>,
    /// Null for a queue that is only polled.
    channel: *mut ibv_comp_channel,
    /// Null only while the queue is being made.
    pub(super) raw: *mut ibv_cq,
}

// SAFETY: libibverbs is thread-safe, and a queue belongs to no thread.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// A queue that is only polled.
    pub fn new(adapter: &Arc<Adapter>, capacity: usize) -> Result<Arc<Self>> {
        Self::create(adapter, capacity, ptr::null_mut())
    }

    /// A queue that can signal its [descriptor](Self::descriptor).
    pub fn with_channel(adapter: &Arc<Adapter>, capacity: usize) -> Result<Arc<Self>> {
        let failure = |cause| adapter.failure("create a completion channel", cause);
        // SAFETY: the context is open.
        let channel = unsafe { (adapter.api.ibv_create_comp_channel)(adapter.context.as_ptr()) };
        let queue = Self::create(adapter, capacity, made(channel).map_err(failure)?.as_ptr())?;
        rustix::io::ioctl_fionbio(queue.descriptor(), true)
            .map_err(|cause| failure(cause.into()))?;
        Ok(queue)
    }

    /// The queue owns `channel`, which is null or of this adapter.
    fn create(
        adapter: &Arc<Adapter>,
        capacity: usize,
        channel: *mut ibv_comp_channel,
    ) -> Result<Arc<Self>> {
        let mut queue = Self { adapter: Arc::clone(adapter), channel, raw: ptr::null_mut() };
        // SAFETY: the context is open, and the channel is its own.
        let raw = unsafe {
            (adapter.api.ibv_create_cq)(
                adapter.context.as_ptr(),
                capacity as i32,
                ptr::null_mut(),
                channel,
                0,
            )
        };
        queue.raw = made(raw)
            .map_err(|cause| adapter.failure("create a completion queue", cause))?
            .as_ptr();
        Ok(Arc::new(queue))
    }

    /// Readable from the completion that follows [`Self::request_signal`] until
    /// [`Self::take_signal`].
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel owns the descriptor for as long as it lives.
        unsafe {
            BorrowedFd::borrow_raw(self.channel.as_ref().expect("the queue has a channel").fd)
        }
    }

    /// Takes as many completions as are ready and fit, and returns their number.
    #[inline]
    pub fn poll(&self, room: &mut [ibv_wc]) -> Result<usize> {
        let poll = self.adapter.operations().poll_cq.expect("every provider polls");
        // SAFETY: the queue is live, and there is room for that many.
        let count = unsafe { poll(self.raw, room.len() as i32, room.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| self.failure())
    }

    #[cold]
    fn failure(&self) -> Error {
        let reason = format!("the completion queue of {} has failed", self.adapter.name);
        Error::new(ErrorKind::Failed, reason)
    }

    pub fn request_signal(&self) -> Result<()> {
        let request = self.adapter.operations().req_notify_cq.expect("every provider notifies");
        // SAFETY: the queue is live.
        status(unsafe { request(self.raw, 0) })
            .map_err(|cause| self.adapter.failure("arm a completion queue", cause))
    }

    pub fn take_signal(&self) {
        let (api, mut queue, mut context) = (&self.adapter.api, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and does not block. Each event is acknowledged, or else
        // destroying the queue would wait for ever.
        unsafe {
            if (api.ibv_get_cq_event)(self.channel, &mut queue, &mut context) == 0 {
                (api.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and so are gone.
        unsafe {
            if !self.raw.is_null() {
                (self.adapter.api.ibv_destroy_cq)(self.raw);
            }
            if !self.channel.is_null() {
                (self.adapter.api.ibv_destroy_comp_channel)(self.channel);
            }
        }
    }
}
