//! A reliable connected queue pair: its state machine, and the progress of its send queue.

use std::sync::Arc;
use std::time::Instant;

use libc::EINVAL;

use super::attachment::Attachment;
use super::completion::{Completion, Completions, Origin};
use super::limits::MAX_RD_ATOMIC;
use super::region::RIGHTS;
use super::requester::{Local, PSN_MASK, Requester};
use super::route::gid_from;
use super::send_queue::{Operation, Request, SendQueue};
use crate::abi::*;
use crate::shared::fabric::SLOT_SHIFT;
use crate::shared::mapping::Mapping;
use crate::shared::process::{Process, QueuePairContext};
use crate::{Result, require};

/// The objects that a queue pair uses, by their handles.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    /// The address of its `ibv_qp`.
    pub object: usize,
    pub domain: u64,
    pub send_cq: usize,
    pub receive_cq: usize,
    pub receive_queue: usize,
    pub has_srq: bool,
}

pub(crate) struct QueuePair {
    attachment: Arc<Attachment>,
    pub number: u32,
    pub parts: Parts,
    handle: usize,
    signal_all: bool,
    pub sends: SendQueue,
    requester: Requester,
}

/// The attributes that a transition requires, and those that it also allows.
fn transition(from: u32, to: u32) -> Result<(u32, u32)> {
    const PORT: u32 = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    const RECEIVING: u32 = IBV_QP_AV
        | IBV_QP_PATH_MTU
        | IBV_QP_DEST_QPN
        | IBV_QP_RQ_PSN
        | IBV_QP_MAX_DEST_RD_ATOMIC
        | IBV_QP_MIN_RNR_TIMER;
    const SENDING: u32 = IBV_QP_SQ_PSN
        | IBV_QP_MAX_QP_RD_ATOMIC
        | IBV_QP_TIMEOUT
        | IBV_QP_RETRY_CNT
        | IBV_QP_RNR_RETRY;
    const RUNNING: u32 = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
    Ok(match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_ERR) => return Err(EINVAL),
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (PORT, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, PORT),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (RECEIVING, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (SENDING, RUNNING),
        (IBV_QPS_RTS, IBV_QPS_RTS) => (0, RUNNING),
        _ => return Err(EINVAL),
    })
}

impl QueuePair {
    pub fn new(
        attachment: &Arc<Attachment>,
        handle: usize,
        parts: Parts,
        ring: u64,
        wanted: &ibv_qp_init_attr,
    ) -> Result<Self> {
        let (process, sends) = (&attachment.process, SendQueue::new(&wanted.cap)?);
        let ticket = process.queue_pairs.claim()?;
        let number = (process.slot.get() << SLOT_SHIFT | (ticket % (1 << SLOT_SHIFT))) as u32;
        let context = process.queue_pairs.at(ticket);
        context.fault.clear();
        context.home.set(attachment.home());
        context.handle.set(handle as u64);
        context.device.set(attachment.device as u64);
        context.doorbell.set(attachment.doorbell);
        context.domain.set(parts.domain);
        context.receive_queue.set(ring);
        context.peer_number.clear();
        context.number.set(number);
        process.counters.queue_pairs_made.add(1);
        let (attachment, signal_all) = (Arc::clone(attachment), wanted.sq_sig_all != 0);
        Ok(Self {
            attachment,
            number,
            parts,
            handle,
            signal_all,
            sends,
            requester: Requester::default(),
        })
    }

    pub fn context(&self) -> &QueuePairContext {
        self.attachment.process.queue_pairs.at(self.number.into())
    }

    pub fn state(&self) -> u32 {
        self.context().state.get() as u32
    }

    /// Checks a modification, and gives the state that it leads to.
    pub fn check(&self, wanted: &ibv_qp_attr, mask: u32) -> Result<u32> {
        let (port, from) = (self.attachment.port(), self.state());
        let to = if mask & IBV_QP_STATE != 0 { wanted.qp_state } else { from };
        let (required, optional) = transition(from, to)?;
        require(
            mask & required == required && mask & !(required | optional | IBV_QP_STATE) == 0,
            EINVAL,
        )?;
        let path = &wanted.ah_attr;
        let header_fits = match path.is_global {
            0 => !port.requires_grh(),
            _ => port.gid(path.grh.sgid_index).is_some_and(|source| {
                let target = gid_from(path.grh.dgid);
                let one_family =
                    source.address.to_ipv4_mapped().is_some() == target.to_ipv4_mapped().is_some();
                !port.is_roce() || one_family && !target.is_unspecified()
            }),
        };
        let checks = [
            (IBV_QP_CUR_STATE, wanted.cur_qp_state == from),
            (IBV_QP_PORT, wanted.port_num == 1),
            (IBV_QP_PKEY_INDEX, usize::from(wanted.pkey_index) < port.pkeys().len()),
            (IBV_QP_ACCESS_FLAGS, wanted.qp_access_flags & !RIGHTS == 0),
            (IBV_QP_AV, path.port_num == 1 && path.sl < 16 && header_fits),
            (IBV_QP_PATH_MTU, (IBV_MTU_256..=port.active_mtu()).contains(&wanted.path_mtu)),
            (IBV_QP_DEST_QPN, wanted.dest_qp_num < 1 << 24),
            (IBV_QP_MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic <= MAX_RD_ATOMIC),
            (IBV_QP_MAX_QP_RD_ATOMIC, wanted.max_rd_atomic <= MAX_RD_ATOMIC),
            (IBV_QP_MIN_RNR_TIMER, wanted.min_rnr_timer < 32),
            (IBV_QP_TIMEOUT, wanted.timeout < 32),
            (IBV_QP_RETRY_CNT, wanted.retry_cnt < 8),
            (IBV_QP_RNR_RETRY, wanted.rnr_retry < 8),
        ];
        require(checks.iter().all(|&(attribute, valid)| valid || mask & attribute == 0), EINVAL)?;
        Ok(to)
    }

    /// Carries out a checked modification to INIT, RTR or RTS. `peer` comes with a new path.
    pub fn modify(
        &mut self,
        wanted: &ibv_qp_attr,
        mask: u32,
        to: u32,
        peer: Option<Arc<Mapping<Process>>>,
    ) {
        let (attachment, requester) = (&*self.attachment, &mut self.requester);
        let (context, port) =
            (attachment.process.queue_pairs.at(self.number.into()), attachment.port());
        if mask & IBV_QP_PKEY_INDEX != 0 {
            context.pkey.set(port.pkeys()[usize::from(wanted.pkey_index)]);
        }
        if mask & IBV_QP_ACCESS_FLAGS != 0 {
            context.rights.set(wanted.qp_access_flags);
        }
        if mask & IBV_QP_MIN_RNR_TIMER != 0 {
            context.rnr_timer.set(wanted.min_rnr_timer);
        }
        if mask & IBV_QP_AV != 0 {
            let path = &wanted.ah_attr;
            let header = if path.is_global != 0 { path.grh } else { Default::default() };
            context.numbering.set(port.state.numbering.get());
            context.dlid.set(path.dlid);
            context.service_level.set(path.sl);
            context.is_global.set(path.is_global);
            context.dgid.iter().zip(header.dgid).for_each(|(word, half)| word.set(half));
            context.sgid_index.set(header.sgid_index);
            context.traffic_class.set(header.traffic_class);
            context.hop_limit.set(header.hop_limit);
            context.mtu.set(128u64 << wanted.path_mtu);
            context.peer_number.set(wanted.dest_qp_num);
            context.expected_psn.set(u64::from(wanted.rq_psn) & PSN_MASK);
            context.responder_resources.set(wanted.max_dest_rd_atomic);
            requester.peer = peer;
        }
        if mask & IBV_QP_SQ_PSN != 0 {
            requester.psn = u64::from(wanted.sq_psn) & PSN_MASK;
            requester.timeout = wanted.timeout;
            requester.retry_count = wanted.retry_cnt;
            requester.rnr_retry = wanted.rnr_retry;
            requester.max_rd_atomic = wanted.max_rd_atomic;
            requester.start(Local { attachment, context });
        }
        context.state.set(to);
    }

    /// Enters ERR or RESET. On return no requester is at work on it, or can be.
    pub fn disconnect(&mut self, to: u32) {
        self.context().state.set(to);
        let number = u64::from(self.number);
        self.attachment.quiesce(|write| to == IBV_QPS_RESET && write.queue_pair.get() == number);
        self.context().fault.clear();
        self.requester = Requester::default();
    }

    /// # Safety
    /// As for [`SendQueue::push`].
    pub unsafe fn post(&mut self, mut request: Request, list: &[ibv_sge]) -> Result {
        let (state, process) = (self.state(), &self.attachment.process);
        let can_fetch = self.requester.max_rd_atomic > 0 || !request.operation.fetches();
        require(state == IBV_QPS_ERR || state == IBV_QPS_RTS && can_fetch, EINVAL)?;
        let loopback =
            Local { attachment: &self.attachment, context: self.context() }.is_loopback();
        let counters = &process.counters;
        request.hops = counters.hops.get();
        // SAFETY: by this function's contract.
        let request = unsafe { self.sends.push(request, list) }?;
        let of_its_kind = match request.operation {
            Operation::Send => &counters.sends,
            Operation::Write => &counters.writes,
            Operation::Read => &counters.reads,
            _ => &counters.atomics,
        };
        of_its_kind.add(1);
        counters.requests.add(1);
        counters.fences.add(request.has(IBV_SEND_FENCE).into());
        counters.loopback_requests.add(loopback.into());
        if !loopback {
            process.most_reads_in_flight.raise_to(request.reads_in_flight);
        }
        Ok(())
    }

    /// When a request that has to wait is next sent.
    pub fn resume_at(&self) -> Option<Instant> {
        self.requester.resume_at
    }

    /// Carries out requests until one has to wait. Says whether none failed.
    pub fn transmit(&mut self, completions: &mut Completions, scratch: &mut [u8]) -> bool {
        while let Some((request, payload)) = self.sends.head() {
            let context = self.attachment.process.queue_pairs.at(self.number.into());
            let local = Local { attachment: &self.attachment, context };
            let Some(status) = self.requester.attempt(local, request, payload, scratch) else {
                break;
            };
            self.finish(completions, status);
            if status != IBV_WC_SUCCESS {
                return false;
            }
        }
        true
    }

    pub fn flush(&mut self, completions: &mut Completions) {
        while self.sends.head().is_some() {
            self.finish(completions, IBV_WC_WR_FLUSH_ERR);
        }
    }

    fn finish(&mut self, completions: &mut Completions, status: u32) {
        let Some((request, sequence)) = self.sends.finish() else { return };
        if status == IBV_WC_SUCCESS && !self.signal_all && !request.has(IBV_SEND_SIGNALED) {
            return;
        }
        let opcode = match request.operation {
            Operation::Send => IBV_WC_SEND,
            Operation::Write => IBV_WC_RDMA_WRITE,
            Operation::Read => IBV_WC_RDMA_READ,
            Operation::CompareSwap { .. } => IBV_WC_COMP_SWAP,
            Operation::FetchAdd(_) => IBV_WC_FETCH_ADD,
        };
        let loopback =
            Local { attachment: &self.attachment, context: self.context() }.is_loopback();
        let round_trip =
            status == IBV_WC_SUCCESS && request.operation != Operation::Send && !loopback;
        let byte_len = if request.operation.fetches() { request.length as u32 } else { 0 };
        let completion = Completion {
            entry: ibv_wc {
                wr_id: request.id,
                status,
                opcode,
                byte_len,
                qp_num: self.number,
                ..Default::default()
            },
            origin: Origin::Send { queue_pair: self.handle, sequence },
            hops: if round_trip { request.hops + 2 } else { 0 },
            solicited: false,
        };
        completions.push(self.parts.send_cq, completion);
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.context().number.clear();
        self.attachment.process.queue_pairs.release(self.number.into());
    }
}
