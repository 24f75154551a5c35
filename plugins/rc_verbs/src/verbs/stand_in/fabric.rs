//! The stand-in's queues, and the fabric that joins all of them in this process.
//!
//! A request is carried out as it is posted, with the checks of a real target. But a card
//! acknowledges a write while the bytes are still on its bus, so here they stay out of memory until a
//! read on the same queue pair pushes them in. A read pushes only writes to its own kind of memory,
//! the host's or a GPU's. Messages are not carried.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::{ptr, slice};

use ibverbs_sys::ibv_wc_status::*;
use ibverbs_sys::ibv_wr_opcode::*;
use ibverbs_sys::{ibv_access_flags as Flags, *};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use crate::verbs::Adapter;

/// A memory region.
#[derive(Clone, Copy)]
pub struct Region {
    /// The address of its protection domain.
    pub domain: usize,
    /// The address by which requests name its first byte, and the address of that byte.
    pub iova: u64,
    pub address: usize,
    pub length: usize,
    pub flags: u32,
    pub on_gpu: bool,
}

/// Bytes that have been acknowledged and are not in memory yet.
struct LateWrite {
    queue_pair: u32,
    key: u32,
    on_gpu: bool,
    address: usize,
    bytes: Vec<u8>,
}

struct QueuePair {
    domain: usize,
    completions: usize,
    peer: Option<u32>,
    failed: bool,
}

/// An `ibv_wc`, whose own fields are private.
#[derive(Default)]
#[repr(C)]
pub struct Completion {
    id: u64,
    status: ibv_wc_status::Type,
    rest: [u32; 9],
}

const _: () = assert!(size_of::<Completion>() == size_of::<ibv_wc>());

struct Fabric {
    /// The latest key or queue pair number. None is used twice.
    latest: u32,
    regions: BTreeMap<u32, Region>,
    queue_pairs: BTreeMap<u32, QueuePair>,
    /// By the address of their queue.
    completions: BTreeMap<usize, VecDeque<Completion>>,
    late: Vec<LateWrite>,
}

static FABRIC: Mutex<Fabric> = Mutex::new(Fabric {
    latest: 0,
    regions: BTreeMap::new(),
    queue_pairs: BTreeMap::new(),
    completions: BTreeMap::new(),
    late: Vec::new(),
});

/// The queue pairs of `adapter` that are connected to another.
pub fn connected_queue_pairs(adapter: &Adapter) -> usize {
    let is_its = |queue: &&QueuePair| queue.domain == adapter.protection.addr();
    FABRIC.lock().queue_pairs.values().filter(is_its).filter(|queue| queue.peer.is_some()).count()
}

/// Gives the region's key, which serves as both lkey and rkey.
pub fn add_region(region: Region) -> u32 {
    let mut fabric = FABRIC.lock();
    let key = fabric.next_number();
    fabric.regions.insert(key, region);
    key
}

pub fn remove_region(key: u32) {
    let mut fabric = FABRIC.lock();
    fabric.land(|write| write.key == key);
    fabric.regions.remove(&key);
}

/// # Safety
/// The bytes are valid, and nothing else uses them during `'a`.
unsafe fn memory<'a>(address: usize, length: usize) -> &'a mut [u8] {
    // SAFETY: by this function's contract.
    unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(address), length) }
}

impl Fabric {
    fn next_number(&mut self) -> u32 {
        self.latest += 1;
        self.latest
    }

    fn land(&mut self, is_due: impl Fn(&LateWrite) -> bool) {
        for write in self.late.extract_if(.., |write| is_due(write)) {
            // SAFETY: the bytes are registered until their late writes have landed.
            unsafe { memory(write.address, write.bytes.len()) }.copy_from_slice(&write.bytes);
        }
    }

    /// Where the bytes of `entry` are and whether that is a GPU, if `queue_pair` has `right` there.
    fn locate(&self, queue_pair: u32, entry: &ibv_sge, right: Flags) -> Option<(usize, bool)> {
        let region = self.regions.get(&entry.lkey)?;
        let offset = entry.addr.checked_sub(region.iova)? as usize;
        (region.domain == self.queue_pairs[&queue_pair].domain
            && region.flags & right.0 == right.0
            && entry.length as usize <= region.length.checked_sub(offset)?)
        .then_some((region.address + offset, region.on_gpu))
    }

    /// # Safety
    /// As for `ibv_post_send`.
    unsafe fn carry_out(
        &mut self,
        number: u32,
        request: &ibv_send_wr,
    ) -> Result<(), ibv_wc_status::Type> {
        let queue = &self.queue_pairs[&number];
        if queue.failed {
            return Err(IBV_WC_WR_FLUSH_ERR);
        }
        let answers = |peer: &u32| self.queue_pairs.get(peer).is_some_and(|peer| !peer.failed);
        let target = queue.peer.filter(answers).ok_or(IBV_WC_RETRY_EXC_ERR)?;
        // SAFETY: the list is valid, and both views of the union are plain numbers.
        let (entries, rdma, atomic) = unsafe {
            let entries = slice::from_raw_parts(request.sg_list, request.num_sge as usize);
            (entries, request.wr.rdma, request.wr.atomic)
        };
        let (key, remote_right, local_right) = match request.opcode {
            IBV_WR_RDMA_WRITE => (rdma.rkey, Flags::IBV_ACCESS_REMOTE_WRITE, Flags(0)),
            IBV_WR_RDMA_READ => {
                (rdma.rkey, Flags::IBV_ACCESS_REMOTE_READ, Flags::IBV_ACCESS_LOCAL_WRITE)
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP => {
                (atomic.rkey, Flags::IBV_ACCESS_REMOTE_ATOMIC, Flags::IBV_ACCESS_LOCAL_WRITE)
            }
            other => unreachable!("the stand-in lacks opcode {other}"),
        };
        let is_inline = request.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0;
        let mut local = Vec::new();
        for entry in entries {
            let address = match is_inline {
                true => entry.addr as usize,
                false => self.locate(number, entry, local_right).ok_or(IBV_WC_LOC_PROT_ERR)?.0,
            };
            // SAFETY: the poster lends these bytes.
            local.push(unsafe { memory(address, entry.length as usize) });
        }
        let length = entries.iter().map(|entry| entry.length).sum();
        let remote = ibv_sge { addr: rdma.remote_addr, length, lkey: key };
        let Some((address, on_gpu)) = self.locate(target, &remote, remote_right) else {
            self.queue_pairs.entry(target).and_modify(|target| target.failed = true);
            return Err(IBV_WC_REM_ACCESS_ERR);
        };
        let late = |bytes| LateWrite { queue_pair: target, key, on_gpu, address, bytes };
        if request.opcode == IBV_WR_RDMA_WRITE {
            self.late.push(late(local.concat()));
            return Ok(());
        }

        self.land(|write| write.queue_pair == target && write.on_gpu == on_gpu);
        // SAFETY: the bytes are registered.
        let mut held = &*unsafe { memory(address, length as usize) };
        if request.opcode != IBV_WR_RDMA_READ {
            let word = u64::from_ne_bytes(held.try_into().expect("an atomic has 8 bytes"));
            let updated = match request.opcode {
                IBV_WR_ATOMIC_FETCH_AND_ADD => word.wrapping_add(atomic.compare_add),
                _ if word == atomic.compare_add => atomic.swap,
                _ => word,
            };
            self.late.push(late(updated.to_ne_bytes().into()));
        }
        for part in local {
            part.copy_from_slice(held.split_off(..part.len()).expect("the parts make the length"));
        }
        Ok(())
    }
}

fn leak<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

pub extern "C" fn create_comp_channel() -> *mut ibv_comp_channel {
    let fd = eventfd(0, EventfdFlags::CLOEXEC).unwrap().into_raw_fd();
    leak(ibv_comp_channel { fd, ..Default::default() })
}

pub extern "C" fn destroy_comp_channel(channel: Box<ibv_comp_channel>) -> c_int {
    // SAFETY: the channel owns the descriptor.
    drop(unsafe { OwnedFd::from_raw_fd(channel.fd) });
    0
}

pub extern "C" fn create_cq() -> *mut ibv_cq {
    leak(ibv_cq::default())
}

pub extern "C" fn destroy_cq(queue: Box<ibv_cq>) -> c_int {
    FABRIC.lock().completions.remove(&ptr::from_ref(&*queue).addr());
    0
}

pub unsafe extern "C" fn poll_cq(queue: *mut ibv_cq, most: c_int, room: *mut ibv_wc) -> c_int {
    let mut fabric = FABRIC.lock();
    let ready = fabric.completions.entry(queue.addr()).or_default();
    let count = ready.len().min(most as usize);
    for (index, completion) in ready.drain(..count).enumerate() {
        // SAFETY: the caller has room for `most`.
        unsafe { room.add(index).cast::<Completion>().write(completion) };
    }
    count as c_int
}

pub extern "C" fn create_srq() -> *mut ibv_srq {
    leak(ibv_srq::default())
}

pub extern "C" fn destroy_srq(_: Box<ibv_srq>) -> c_int {
    0
}

pub extern "C" fn post_srq_recv(
    _: *mut ibv_srq,
    _: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    0
}

pub extern "C" fn create_qp(domain: *mut c_void, wanted: &ibv_qp_init_attr) -> *mut ibv_qp {
    let mut fabric = FABRIC.lock();
    let (qp_num, completions) = (fabric.next_number(), wanted.send_cq.addr());
    let queue = QueuePair { domain: domain.addr(), completions, peer: None, failed: false };
    fabric.queue_pairs.insert(qp_num, queue);
    leak(ibv_qp { qp_num, ..Default::default() })
}

pub extern "C" fn modify_qp(queue: &ibv_qp, attributes: &ibv_qp_attr) -> c_int {
    FABRIC.lock().queue_pairs.entry(queue.qp_num).and_modify(|queue| match attributes.qp_state {
        ibv_qp_state::IBV_QPS_RTR => queue.peer = Some(attributes.dest_qp_num),
        ibv_qp_state::IBV_QPS_ERR => queue.failed = true,
        _ => {}
    });
    0
}

pub extern "C" fn destroy_qp(queue: Box<ibv_qp>) -> c_int {
    let mut fabric = FABRIC.lock();
    fabric.land(|write| write.queue_pair == queue.qp_num);
    fabric.queue_pairs.remove(&queue.qp_num);
    0
}

pub unsafe extern "C" fn post_send(
    queue: *mut ibv_qp,
    mut next: *mut ibv_send_wr,
    _: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the queue pair is live.
    let (mut fabric, number) = (FABRIC.lock(), unsafe { (*queue).qp_num });
    // SAFETY: the chain is valid during the call.
    while let Some(request) = unsafe { next.as_ref() } {
        // SAFETY: as above.
        let status = unsafe { fabric.carry_out(number, request) }.err().unwrap_or(IBV_WC_SUCCESS);
        let queue = fabric.queue_pairs.get_mut(&number).expect("it is live");
        queue.failed |= status != IBV_WC_SUCCESS;
        if queue.failed || request.send_flags & ibv_send_flags::IBV_SEND_SIGNALED.0 != 0 {
            let (completions, id) = (queue.completions, request.wr_id);
            let completion = Completion { id, status, ..Default::default() };
            fabric.completions.entry(completions).or_default().push_back(completion);
        }
        next = request.next;
    }
    0
}
