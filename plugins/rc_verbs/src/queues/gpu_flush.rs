//! Makes what a NIC has read from a peer visible in this side's GPU.
//!
//! The completion of a read is written to host memory, and can pass the bytes that are on their way to
//! a GPU. A PCIe read cannot pass them. So the NIC is made to read the GPU, by writing one of those
//! bytes to itself. That takes a queue pair of its own, where it waits behind no get and holds none up,
//! and one such write serves all the gets that have completed before it.

use std::sync::Arc;

use ibverbs_sys::{ibv_access_flags as Flags, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode};
use uct::Result;

use super::requests::{self, Entries};
use super::{Pending, QueuePairInfo, Share, Unconnected, WorkId};
use crate::host::Host;
use crate::verbs::{Capacity, CompletionQueue, QueuePair};

pub struct GpuFlush {
    queue: QueuePair,
    info: QueuePairInfo,
    id: WorkId,
    /// The shares that the posted write stands for, if one is posted.
    pub batch: Vec<Share>,
}

impl GpuFlush {
    pub fn new(
        host: &Host,
        port: u8,
        completions: &Arc<CompletionQueue>,
        id: WorkId,
    ) -> Result<Self> {
        let capacity = Capacity {
            depth: 1,
            entries: 1,
            inline: 0,
            receives: 0,
            rights: Flags::IBV_ACCESS_REMOTE_WRITE,
        };
        let queue = Unconnected::new(host, port, QueuePair::new(completions, None, capacity)?)?;
        let info = queue.info;
        Ok(Self {
            queue: queue.connect(host, &info, host.options.timeout)?,
            info,
            id,
            batch: Vec::new(),
        })
    }

    /// Flushes those of the `landed` shares that went to the same GPU as the first. None is being flushed.
    pub fn post(
        &mut self,
        host: &Host,
        port: u8,
        pending: &Pending,
        landed: &mut Vec<Share>,
    ) -> Result<()> {
        let (first, gpu_of) =
            (landed[0], |share: &Share| pending.accesses[share.access].local_gpu());
        self.batch.extend(landed.extract_if(.., |share| gpu_of(share) == gpu_of(&first)));
        let access = &pending.accesses[first.access];
        let local = access.local().expect("GPU memory is registered");
        let byte = ibv_sge {
            addr: local.iova(first.front(&access.runs).local),
            length: 1,
            lkey: local.local_key(host, port)?,
        };
        let (mut request, mut entries) =
            (ibv_send_wr { wr_id: self.id.0, ..Default::default() }, Entries::default());
        let sink = (self.info.sink.address.get(), self.info.sink.key.get());
        requests::single(ibv_wr_opcode::IBV_WR_RDMA_WRITE, byte, sink, &mut request, &mut entries);
        request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        // SAFETY: the access ends only once this has completed or the queue pair is dropped.
        unsafe { self.queue.post(std::slice::from_mut(&mut request)) }
    }
}
