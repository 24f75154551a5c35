//! The objects of an open device, and what happens between them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Instant;

use libc::{EBUSY, EINVAL, EOPNOTSUPP};
use slab::Slab;

use super::attachment::Attachment;
use super::completion::{Completion, Completions, Origin};
use super::limits::MAX_WR;
use super::queue_pair::{Parts, QueuePair};
use super::receive_queue::ReceiveQueue;
use super::region::Region;
use super::send_queue::Request;
use crate::abi::*;
use crate::shared::mapping::Mapping;
use crate::shared::posted_writes::HELD_BYTES;
use crate::shared::process::{Identity, Process, Verb};
use crate::{Result, require};

pub(crate) struct Device {
    attachment: Arc<Attachment>,
    domains: HashSet<u64>,
    pub regions: Slab<Region>,
    pub completions: Completions,
    receive_queues: Slab<ReceiveQueue>,
    queue_pairs: Slab<QueuePair>,
    peers: HashMap<Identity, Weak<Mapping<Process>>>,
    scratch: Box<[u8]>,
    faults_seen: u64,
    port_events_seen: u64,
}

impl Device {
    pub fn new(attachment: &Arc<Attachment>) -> Result<Self> {
        Ok(Self {
            attachment: Arc::clone(attachment),
            domains: HashSet::new(),
            regions: Slab::new(),
            completions: Completions::new(Arc::clone(attachment))?,
            receive_queues: Slab::new(),
            queue_pairs: Slab::new(),
            peers: HashMap::new(),
            scratch: vec![0; HELD_BYTES as usize].into(),
            faults_seen: 0,
            port_events_seen: attachment.port().state.events_logged(),
        })
    }

    pub fn is_unused(&self) -> bool {
        self.domains.is_empty() && self.completions.is_unused()
    }

    pub fn create_domain(&mut self) -> Result<u64> {
        self.attachment.admit(Verb::AllocPd)?;
        let domain = self.attachment.process.domains.add(1) + 1;
        self.domains.insert(domain);
        Ok(domain)
    }

    pub fn destroy_domain(&mut self, domain: u64) -> Result {
        let used = self.regions.iter().any(|(_, region)| region.domain == domain)
            || self.receive_queues.iter().any(|(_, queue)| queue.domain == domain)
            || self.any_queue_pair(|parts| parts.domain == domain);
        require(!used, EBUSY)?;
        require(self.domains.remove(&domain), EINVAL)
    }

    fn any_queue_pair(&self, test: impl Fn(&Parts) -> bool) -> bool {
        self.queue_pairs.iter().any(|(_, queue_pair)| test(&queue_pair.parts))
    }

    pub fn destroy_cq(&mut self, handle: usize) -> Result {
        require(
            !self.any_queue_pair(|parts| [parts.send_cq, parts.receive_cq].contains(&handle)),
            EBUSY,
        )?;
        self.completions.destroy(handle);
        Ok(())
    }

    pub fn create_srq(&mut self, domain: u64, depth: u32, entries: u32) -> Result<usize> {
        self.attachment.admit(Verb::CreateSrq)?;
        require(self.attachment.port().has_srq(), EOPNOTSUPP)?;
        require((1..MAX_WR).contains(&depth), EINVAL)?;
        Ok(self.receive_queues.insert(ReceiveQueue::new(&self.attachment, domain, depth, entries)?))
    }

    pub fn destroy_srq(&mut self, handle: usize) -> Result {
        require(!self.any_queue_pair(|parts| parts.receive_queue == handle), EBUSY)?;
        self.receive_queues.remove(handle);
        Ok(())
    }

    /// Gives the handle and the number. Without an SRQ, `parts.receive_queue` is made here.
    pub fn create_queue_pair(
        &mut self,
        mut parts: Parts,
        wanted: &ibv_qp_init_attr,
    ) -> Result<(usize, u32)> {
        self.attachment.admit(Verb::CreateQp)?;
        require(wanted.qp_type == IBV_QPT_RC, EOPNOTSUPP)?;
        let ibv_qp_cap { max_recv_wr, max_recv_sge, .. } = wanted.cap;
        let own = (!parts.has_srq)
            .then(|| ReceiveQueue::new(&self.attachment, parts.domain, max_recv_wr, max_recv_sge))
            .transpose()?;
        let ring = own.as_ref().unwrap_or_else(|| &self.receive_queues[parts.receive_queue]).ticket;
        if own.is_some() {
            parts.receive_queue = self.receive_queues.vacant_key();
        }
        let queue_pair =
            QueuePair::new(&self.attachment, self.queue_pairs.vacant_key(), parts, ring, wanted)?;
        if let Some(own) = own {
            self.receive_queues.insert(own);
        }
        self.completions.track(parts.object);
        let number = queue_pair.number;
        Ok((self.queue_pairs.insert(queue_pair), number))
    }

    /// Gives the new state.
    pub fn modify_queue_pair(
        &mut self,
        handle: usize,
        wanted: &ibv_qp_attr,
        mask: u32,
    ) -> Result<u32> {
        self.attachment.admit(Verb::ModifyQp)?;
        self.notice_faults();
        let to = self.queue_pairs[handle].check(wanted, mask)?;
        match to {
            IBV_QPS_RESET => self.reset(handle),
            IBV_QPS_ERR => self.fail(handle),
            _ => {
                let peer = (mask & IBV_QP_AV != 0).then(|| self.owner_of(wanted.dest_qp_num));
                self.queue_pairs[handle].modify(wanted, mask, to, peer.flatten());
            }
        }
        Ok(to)
    }

    fn owner_of(&mut self, queue_pair: u32) -> Option<Arc<Mapping<Process>>> {
        let fabric = &self.attachment.host.fabric;
        let identity = fabric.owner_of(queue_pair)?;
        self.peers.retain(|_, peer| peer.strong_count() > 0);
        self.peers.get(&identity).and_then(Weak::upgrade).or_else(|| {
            let peer = Arc::new(fabric.process(identity)?);
            self.peers.insert(identity, Arc::downgrade(&peer));
            Some(peer)
        })
    }

    pub fn destroy_queue_pair(&mut self, handle: usize) {
        self.reset(handle);
        let parts = self.queue_pairs.remove(handle).parts;
        self.completions.forget(parts.object);
        if !parts.has_srq {
            self.receive_queues.remove(parts.receive_queue);
        }
    }

    /// Drops a queue pair's requests and completions.
    fn reset(&mut self, handle: usize) {
        self.queue_pairs[handle].disconnect(IBV_QPS_RESET);
        self.collect_arrivals();
        let queue_pair = &mut self.queue_pairs[handle];
        let (parts, receives) =
            (queue_pair.parts, &mut self.receive_queues[queue_pair.parts.receive_queue]);
        queue_pair.sends.clear();
        for cq in [parts.send_cq, parts.receive_cq] {
            self.completions.purge(cq, queue_pair.number, |origin| {
                if let Origin::Receive { .. } = origin {
                    receives.retire();
                }
            });
        }
        while !parts.has_srq && receives.withdraw().is_some() {
            receives.retire();
        }
    }

    /// Puts a queue pair in the error state, and flushes its requests.
    fn fail(&mut self, handle: usize) {
        let queue_pair = &mut self.queue_pairs[handle];
        let (parts, number) = (queue_pair.parts, queue_pair.number);
        if queue_pair.state() != IBV_QPS_ERR {
            let cause = match queue_pair.context().fault.get() as u32 {
                IBV_WC_REM_ACCESS_ERR => Some(IBV_EVENT_QP_ACCESS_ERR),
                IBV_WC_REM_INV_REQ_ERR => Some(IBV_EVENT_QP_REQ_ERR),
                _ => None,
            };
            queue_pair.disconnect(IBV_QPS_ERR);
            self.collect_arrivals();
            for event_type in
                cause.into_iter().chain(parts.has_srq.then_some(IBV_EVENT_QP_LAST_WQE_REACHED))
            {
                self.completions
                    .async_events
                    .push(ibv_async_event { element: parts.object, event_type });
            }
        }
        self.queue_pairs[handle].flush(&mut self.completions);
        let queue = parts.receive_queue;
        while !parts.has_srq
            && let Some(wr_id) = self.receive_queues[queue].withdraw()
        {
            let entry =
                ibv_wc { wr_id, status: IBV_WC_WR_FLUSH_ERR, qp_num: number, ..Default::default() };
            let origin = Origin::Receive { queue };
            self.completions
                .push(parts.receive_cq, Completion { entry, origin, hops: 0, solicited: false });
        }
    }

    /// # Safety
    /// The request and its list are valid, as `ibv_post_send` requires.
    pub unsafe fn post_send(
        &mut self,
        handle: usize,
        request: &ibv_send_wr,
        list: &[ibv_sge],
    ) -> Result {
        self.notice_faults();
        let queue_pair = &mut self.queue_pairs[handle];
        // SAFETY: by this function's contract.
        unsafe { queue_pair.post(Request::decode(request)?, list) }?;
        if queue_pair.resume_at().is_none() {
            self.transmit(handle);
            if self.queue_pairs[handle].resume_at().is_some() {
                self.attachment.doorbell().ring();
            }
        }
        Ok(())
    }

    fn transmit(&mut self, handle: usize) {
        let queue_pair = &mut self.queue_pairs[handle];
        if queue_pair.state() == IBV_QPS_ERR
            || !queue_pair.transmit(&mut self.completions, &mut self.scratch)
        {
            self.fail(handle);
        }
    }

    /// Sends again what is due, and says when the next is.
    pub fn retransmit(&mut self) -> Option<Instant> {
        let now = Instant::now();
        for handle in 0..self.queue_pairs.capacity() {
            if self
                .queue_pairs
                .get(handle)
                .and_then(QueuePair::resume_at)
                .is_some_and(|due| due <= now)
            {
                self.transmit(handle);
            }
        }
        self.queue_pairs.iter().filter_map(|(_, queue_pair)| queue_pair.resume_at()).min()
    }

    pub fn post_receive(&mut self, handle: usize, id: u64, list: &[ibv_sge]) -> Result {
        let (parts, state) = (self.queue_pairs[handle].parts, self.queue_pairs[handle].state());
        require(!parts.has_srq && state != IBV_QPS_RESET, EINVAL)?;
        self.receive_queues[parts.receive_queue].post(id, list)?;
        if state == IBV_QPS_ERR {
            self.fail(handle);
        }
        Ok(())
    }

    pub fn post_shared_receive(&mut self, handle: usize, id: u64, list: &[ibv_sge]) -> Result {
        self.receive_queues[handle].post(id, list)
    }

    pub fn poll(&mut self, cq: usize) -> Result<Option<ibv_wc>> {
        let Some(completion) = self.completions.pop(cq)? else { return Ok(None) };
        match completion.origin {
            Origin::Send { queue_pair, sequence } => {
                self.queue_pairs[queue_pair].sends.retire(sequence)
            }
            Origin::Receive { queue } => self.receive_queues[queue].retire(),
        }
        self.attachment.process.counters.hops.raise_to(completion.hops);
        Ok(Some(completion.entry))
    }

    /// Takes in what other threads and processes have done to this device.
    pub fn catch_up(&mut self) {
        self.collect_arrivals();
        self.notice_faults();
        while let Some(event_type) =
            self.attachment.port().state.next_event(&mut self.port_events_seen)
        {
            self.completions.async_events.push(ibv_async_event { element: 1, event_type });
        }
    }

    fn collect_arrivals(&mut self) {
        for (queue, receives) in &mut self.receive_queues {
            while let Some((wr_id, arrival)) = receives.collect() {
                let queue_pair = &self.queue_pairs[arrival.queue_pair as usize];
                let entry = ibv_wc {
                    wr_id,
                    status: arrival.status as u32,
                    opcode: IBV_WC_RECV,
                    byte_len: arrival.length as u32,
                    imm_data: arrival.immediate as u32,
                    qp_num: queue_pair.number,
                    wc_flags: if arrival.immediate != 0 { IBV_WC_WITH_IMM } else { 0 },
                    ..Default::default()
                };
                let (origin, solicited) = (Origin::Receive { queue }, arrival.solicited != 0);
                self.completions.push(
                    queue_pair.parts.receive_cq,
                    Completion { entry, origin, hops: arrival.hops, solicited },
                );
            }
        }
    }

    fn notice_faults(&mut self) {
        let faults = self.attachment.doorbell().faults.get();
        if std::mem::replace(&mut self.faults_seen, faults) == faults {
            return;
        }
        for handle in 0..self.queue_pairs.capacity() {
            if self
                .queue_pairs
                .get(handle)
                .is_some_and(|queue_pair| queue_pair.context().fault.is_set())
            {
                self.fail(handle);
            }
        }
    }
}
