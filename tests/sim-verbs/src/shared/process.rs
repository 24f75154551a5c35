//! What one process shows of itself on one host: all that a responder needs, and its counters.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, io};

use super::fabric::MAX_DEVICES;
use super::lock::Lock;
use super::mapping::{Shareable, Table, Word};
use super::posted_writes::PostedWrites;
use super::span::Span;
use crate::abi::*;
use crate::hosts::Counters;

pub(crate) const MAX_QUEUE_PAIRS: usize = 4096;
pub(crate) const MAX_REGIONS: usize = 16384;
/// Tells a local key from a remote one.
pub(crate) const LOCAL_KEY: u32 = 1 << 31;

/// The verbs that a test can make fail.
#[derive(Clone, Copy)]
pub(crate) enum Verb {
    RegMr,
    RegMrIova2,
    RegDmabufMr,
    OpenDevice,
    AllocPd,
    CreateCompChannel,
    CreateCq,
    CreateSrq,
    CreateQp,
    ModifyQp,
}

impl Verb {
    pub const NAMES: [&str; 10] = [
        "ibv_reg_mr",
        "ibv_reg_mr_iova2",
        "ibv_reg_dmabuf_mr",
        "ibv_open_device",
        "ibv_alloc_pd",
        "ibv_create_comp_channel",
        "ibv_create_cq",
        "ibv_create_srq",
        "ibv_create_qp",
        "ibv_modify_qp",
    ];
}

/// A process on a host: 32 bits of its start time, 10 of host and 22 of pid.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Identity(pub u64);

impl Identity {
    pub fn current(host: usize) -> io::Result<Self> {
        let stat = fs::read_to_string("/proc/self/stat")?;
        let started = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(19));
        let started: u64 =
            started.and_then(|ticks| ticks.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self(started << 32 | (host as u64) << 22 | u64::from(std::process::id())))
    }

    pub fn pid(self) -> i32 {
        (self.0 & ((1 << 22) - 1)) as i32
    }

    pub fn host(self) -> usize {
        (self.0 >> 22 & 1023) as usize
    }

    fn without_host(self) -> u64 {
        self.0 & !(1023 << 22)
    }

    /// Whether no process has its pid.
    pub fn is_gone(self) -> bool {
        // SAFETY: signal 0 is not sent.
        let failed = unsafe { libc::kill(self.pid(), 0) } != 0;
        failed && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
}

/// How others get the attention of an open device.
#[repr(C)]
pub(crate) struct Doorbell {
    /// Rises after a receive is filled.
    pub arrivals: Word,
    /// Rises after a requester has stopped one of the device's queue pairs.
    pub faults: Word,
    /// How many completion queues want an event.
    pub armed: Word,
    /// Whether the device's thread sleeps without an eye on posted writes.
    pub idle: Word,
    futex: AtomicU32,
}

impl Doorbell {
    pub fn rings(&self) -> u32 {
        self.futex.load(SeqCst)
    }

    pub fn ring(&self) {
        self.futex.fetch_add(1, SeqCst);
        // SAFETY: the word outlives the call.
        unsafe { libc::syscall(libc::SYS_futex, self.futex.as_ptr(), libc::FUTEX_WAKE, 1) };
    }

    /// Sleeps, unless it has rung since [`Self::rings`] gave `seen`.
    pub fn wait(&self, seen: u32, time: Duration) {
        let time =
            libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
        // SAFETY: the word and the time outlive the call.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.futex.as_ptr(),
                libc::FUTEX_WAIT,
                seen,
                &raw const time,
            )
        };
    }

    pub fn announce_posted_write(&self) {
        if self.idle.replace(1, 0) {
            self.ring();
        }
    }
}

/// A queue pair's context. Requesters change `expected_psn` and `fault`, and its owner the rest.
#[repr(C)]
pub(crate) struct QueuePairContext {
    pub number: Word,
    pub state: Word,
    /// The status with which it refused a request, and so stopped.
    pub fault: Word,
    pub expected_psn: Word,
    /// Where its owner has mapped this file, and its place in the owner's own list.
    pub home: Word,
    pub handle: Word,
    pub device: Word,
    pub doorbell: Word,
    pub domain: Word,
    pub receive_queue: Word,
    pub rights: Word,
    pub pkey: Word,
    pub responder_resources: Word,
    pub rnr_timer: Word,
    pub mtu: Word,
    pub peer_number: Word,
    /// How often the port had been renumbered when the path was set.
    pub numbering: Word,
    pub dlid: Word,
    pub is_global: Word,
    pub dgid: [Word; 2],
    pub sgid_index: Word,
    pub traffic_class: Word,
    pub hop_limit: Word,
    pub service_level: Word,
}

impl QueuePairContext {
    pub fn is_connected(&self) -> bool {
        matches!(self.state.get() as u32, IBV_QPS_RTR | IBV_QPS_RTS) && !self.fault.is_set()
    }
}

/// A ring of receive requests, whose entries are in its owner's heap.
#[repr(C)]
pub(crate) struct ReceiveRing {
    pub domain: Word,
    pub address: Word,
    pub depth: Word,
    pub entry_bytes: Word,
    pub posted: Word,
    pub filled: Word,
}

#[repr(C)]
pub(crate) struct Region {
    /// The remote key, or zero.
    pub key: Word,
    pub domain: Word,
    pub iova: Word,
    pub address: Word,
    pub length: Word,
    pub access: Word,
    pub gpu: Word,
    pub device: Word,
    pub verb: Word,
    pub dmabuf_offset: Word,
}

/// Registered bytes that a key and an iova lead to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Located {
    pub span: Span,
    pub gpu: bool,
    pub key: u64,
}

#[repr(C)]
pub(crate) struct Process {
    pub identity: Word,
    /// Its place in the fabric's directory, which is the top of its queue pairs' numbers.
    pub slot: Word,
    /// Where it keeps a word by which others see that its pid still means it.
    beacon: Word,
    pub domains: Word,
    pub counters: Counters,
    pub bytes_carried: [Word; MAX_DEVICES],
    pub most_reads_in_flight: Word,
    pub refusals: [[Word; MAX_DEVICES]; Verb::NAMES.len()],
    pub lock: Lock,
    pub doorbells: Table<Doorbell, 256>,
    pub queue_pairs: Table<QueuePairContext, MAX_QUEUE_PAIRS>,
    pub receive_rings: Table<ReceiveRing, { 2 * MAX_QUEUE_PAIRS }>,
    pub regions: Table<Region, MAX_REGIONS>,
    pub posted_writes: PostedWrites,
}

// SAFETY: it consists of atomics and a cell of bytes.
unsafe impl Shareable for Process {}

impl Process {
    pub fn identity(&self) -> Identity {
        Identity(self.identity.get())
    }

    /// Called by the process itself before it makes a queue pair.
    pub fn light_beacon(&self) {
        static BEACON: Word = Word::zero();
        BEACON.set(self.identity().without_host());
        self.beacon.set(Span::of(&BEACON).address);
    }

    /// Whether it runs or is stopped, and has not replaced its program.
    pub fn is_alive(&self) -> bool {
        let mut seen = 0u64;
        let (local, remote) =
            (Span::of_mut(&mut seen), Span { address: self.beacon.get(), length: 8 });
        let (local, remote) = ((&raw const local).cast(), (&raw const remote).cast());
        // SAFETY: a span has the layout of an `iovec`, and only `seen` is written.
        let read = unsafe { libc::process_vm_readv(self.identity().pid(), local, 1, remote, 1, 0) };
        if read < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EPERM) {
            crate::misuse("the processes of a fabric must be allowed to trace one another");
        }
        read == 8 && seen == self.identity().without_host()
    }

    /// The bytes at `iova` under a remote key, if the region is of `domain` and grants `rights`.
    pub fn locate(
        &self,
        domain: u64,
        key: u32,
        iova: u64,
        length: u64,
        rights: u32,
    ) -> Option<Located> {
        let (key, region) = (u64::from(key), self.regions.at(key.into()));
        let live = key != 0 && region.key.get() == key && region.domain.get() == domain;
        let offset = iova.checked_sub(region.iova.get())?;
        let inside = offset.checked_add(length)? <= region.length.get();
        (live && inside && region.access.get() as u32 & rights == rights).then(|| Located {
            span: Span { address: region.address.get() + offset, length },
            gpu: region.gpu.is_set(),
            key,
        })
    }

    /// The same for a local scatter-gather entry.
    pub fn locate_entry(&self, domain: u64, entry: &ibv_sge, rights: u32) -> Option<Located> {
        self.locate(domain, entry.lkey ^ LOCAL_KEY, entry.addr, entry.length.into(), rights)
    }
}
