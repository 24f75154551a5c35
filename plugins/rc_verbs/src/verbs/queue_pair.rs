//! A reliable connected queue pair.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibverbs_sys::ibv_qp_attr_mask as Mask;
use ibverbs_sys::*;
use uct::Result;

use super::receive_queue::link;
use super::{Adapter, CompletionQueue, SharedReceiveQueue, made, status};

/// A receiver that is out of buffers is asked again after 0.64 ms, and for ever.
const RECEIVER_NOT_READY_TIMER: u8 = 12;
const RECEIVER_NOT_READY_RETRIES: u8 = 7;

/// What a queue pair must hold.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// Work requests in the send queue. It is cut to the device's limit, but not below 2.
    pub depth: usize,
    /// Scatter-gather entries in one of them.
    pub entries: usize,
    /// Bytes that one of them can carry inline. This is a wish: the device may grant less.
    pub inline: usize,
    /// Work requests in its own receive queue, if it shares none.
    pub receives: usize,
    /// What the peer may do through it.
    pub rights: ibv_access_flags,
}

/// The way to the other end, and the terms that both keep.
pub struct Path {
    pub pkey_index: u16,
    pub destination: ibv_ah_attr,
    pub mtu: ibv_mtu,
    pub peer_number: u32,
    pub peer_sequence: u32,
    pub own_sequence: u32,
    /// The reads and atomics that may be under way in each direction.
    pub reads: u8,
    pub timeout: u8,
    pub retry_count: u8,
}

type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> i32;

pub struct QueuePair {
    raw: NonNull<ibv_qp>,
    /// The provider's function, kept at hand.
    post_send: PostSend,
    completions: Arc<CompletionQueue>,
    _receives: Option<Arc<SharedReceiveQueue>>,
    pub number: u32,
    /// What was granted.
    pub capacity: Capacity,
}

// SAFETY: libibverbs is thread-safe, and a queue pair belongs to no thread.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Sync for QueuePair {}

impl QueuePair {
    /// Makes a queue pair, ready to be connected.
    pub fn new(
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<SharedReceiveQueue>>,
        capacity: Capacity,
    ) -> Result<Self> {
        let adapter = &completions.adapter;
        let depth = capacity.depth.min(adapter.limits.max_qp_wr.max(2) as usize);
        let create = |inline: usize| {
            let mut wanted = ibv_qp_init_attr {
                send_cq: completions.raw,
                recv_cq: completions.raw,
                srq: receives.map_or(ptr::null_mut(), |queue| queue.raw.as_ptr()),
                qp_type: ibv_qp_type::IBV_QPT_RC,
                cap: ibv_qp_cap {
                    max_send_wr: depth as u32,
                    max_send_sge: capacity.entries as u32,
                    max_inline_data: inline as u32,
                    max_recv_wr: if receives.is_some() {
                        0
                    } else {
                        capacity.receives.max(1) as u32
                    },
                    max_recv_sge: receives.is_none().into(),
                },
                ..Default::default()
            };
            // SAFETY: the domain and the queues are live, and are of one device.
            made(unsafe { (adapter.api.ibv_create_qp)(adapter.protection, &mut wanted) })
                .map(|raw| (raw, wanted.cap.max_inline_data as usize))
        };
        // No verb tells the limit on inline data.
        let (raw, inline) = (create(capacity.inline).or_else(|_| create(capacity.inline / 4)))
            .or_else(|_| create(0))
            .map_err(|cause| adapter.failure("create a queue pair", cause))?;
        Ok(Self {
            raw,
            post_send: adapter.operations().post_send.expect("every provider sends"),
            completions: Arc::clone(completions),
            _receives: receives.cloned(),
            // SAFETY: it was just made.
            number: unsafe { (*raw.as_ptr()).qp_num },
            capacity: Capacity { depth, inline, ..capacity },
        })
    }

    pub fn connect(&self, path: &Path) -> Result<()> {
        let attributes = ibv_qp_attr {
            port_num: path.destination.port_num,
            pkey_index: path.pkey_index,
            qp_access_flags: self.capacity.rights.0,
            ah_attr: path.destination,
            path_mtu: path.mtu,
            dest_qp_num: path.peer_number,
            rq_psn: path.peer_sequence,
            max_dest_rd_atomic: path.reads,
            min_rnr_timer: RECEIVER_NOT_READY_TIMER,
            sq_psn: path.own_sequence,
            max_rd_atomic: path.reads,
            timeout: path.timeout,
            retry_cnt: path.retry_count,
            rnr_retry: RECEIVER_NOT_READY_RETRIES,
            ..Default::default()
        };
        let placing = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        let receiving = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let sending = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY;
        self.modify(ibv_qp_state::IBV_QPS_INIT, attributes, placing)?;
        self.modify(ibv_qp_state::IBV_QPS_RTR, attributes, receiving)?;
        self.modify(ibv_qp_state::IBV_QPS_RTS, attributes, sending)
    }

    /// Stops all traffic. What was under way completes with an error.
    pub fn halt(&self) {
        // Any state may become this one, so only a device that is gone refuses.
        let _ = self.modify(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr::default(), Mask(0));
    }

    /// Posts at least one request, as one chain.
    ///
    /// # Safety
    /// The requests' lists are valid for the call, and the device may use the memory that they
    /// name until they complete or the queue pair is dropped.
    #[inline]
    pub unsafe fn post(&self, chain: &mut [ibv_send_wr]) -> Result<()> {
        let first = chain.iter_mut().rfold(ptr::null_mut(), |next, request| {
            request.next = next;
            ptr::from_mut(request)
        });
        // SAFETY: by this function's contract.
        match unsafe { (self.post_send)(self.raw.as_ptr(), first, &mut ptr::null_mut()) } {
            0 => Ok(()),
            code => self.refusal(code),
        }
    }

    #[cold]
    fn refusal(&self, code: i32) -> Result<()> {
        status(code).map_err(|cause| self.adapter().failure("post a work request", cause))
    }

    /// Posts at least one request to its own receive queue, as one chain.
    ///
    /// # Safety
    /// The device may write each buffer until its completion, or until the queue pair is dropped.
    pub unsafe fn post_receives(&self, chain: &mut [ibv_recv_wr]) -> Result<()> {
        let adapter = &self.completions.adapter;
        let post = adapter.operations().post_recv.expect("every provider receives");
        // SAFETY: by this function's contract.
        status(unsafe { post(self.raw.as_ptr(), link(chain), &mut ptr::null_mut()) })
            .map_err(|cause| adapter.failure("post receive buffers", cause))
    }

    pub fn adapter(&self) -> &Arc<Adapter> {
        &self.completions.adapter
    }

    fn modify(&self, state: ibv_qp_state::Type, attributes: ibv_qp_attr, mask: Mask) -> Result<()> {
        let adapter = &self.completions.adapter;
        let mut attributes = ibv_qp_attr { qp_state: state, ..attributes };
        let mask = (mask | Mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the queue pair is live.
        status(unsafe { (adapter.api.ibv_modify_qp)(self.raw.as_ptr(), &mut attributes, mask) })
            .map_err(|cause| adapter.failure("set up a queue pair", cause))
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once. On return the device has let go of its requests.
        unsafe { (self.completions.adapter.api.ibv_destroy_qp)(self.raw.as_ptr()) };
    }
}
