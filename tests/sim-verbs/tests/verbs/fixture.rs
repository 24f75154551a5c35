//! One end of a connection, with all that it needs. Its objects are leaked unless a test frees them.

use std::cell::Cell;
use std::ffi::c_void;
use std::net::Ipv6Addr;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use libloading::Library;
pub use sim_verbs::abi::*;
pub use sim_verbs::{Fabric, Host, Kind};
use tempfile::TempDir;

/// Once set, verbs come from the shared library.
pub static LIBRARY: OnceLock<Library> = OnceLock::new();
pub const BYTES: usize = 4 << 20;
pub const ALL: u32 = 15;
pub const TO_INIT: u32 = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
pub const TO_RTR: u32 = IBV_QP_STATE
    | IBV_QP_AV
    | IBV_QP_PATH_MTU
    | IBV_QP_DEST_QPN
    | IBV_QP_RQ_PSN
    | IBV_QP_MAX_DEST_RD_ATOMIC
    | IBV_QP_MIN_RNR_TIMER;
pub const TO_RTS: u32 = IBV_QP_STATE
    | IBV_QP_SQ_PSN
    | IBV_QP_MAX_QP_RD_ATOMIC
    | IBV_QP_TIMEOUT
    | IBV_QP_RETRY_CNT
    | IBV_QP_RNR_RETRY;

pub fn find(name: &str) -> *mut c_void {
    match LIBRARY.get() {
        // SAFETY: the address is only passed on.
        Some(library) => unsafe { *library.get(name.as_bytes()).unwrap() },
        None => sim_verbs::symbol(name).unwrap().as_ptr(),
    }
}

/// Calls a verb, with the types that its arguments and its use imply.
macro_rules! verb {
    (@infer $argument:expr) => { _ };
    ($name:ident($($argument:expr),*) -> $result:ty) => {{
        let function: extern "C" fn($(verb!(@infer $argument)),*) -> $result =
            // SAFETY: the tests call each verb as its manual says.
            unsafe { std::mem::transmute(find(stringify!($name))) };
        function($($argument),*)
    }};
}
pub(crate) use verb;

/// A copy of a live object.
pub fn get<T: Copy>(object: *mut T) -> T {
    assert!(!object.is_null(), "{}", io::Error::last_os_error());
    // SAFETY: the tests pass live objects.
    unsafe { *object }
}

pub fn made<T>(object: *mut T) -> Result<*mut T, i32> {
    if object.is_null() {
        Err(io::Error::last_os_error().raw_os_error().unwrap())
    } else {
        Ok(object)
    }
}

pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::yield_now();
    }
}

pub fn readable(fd: i32, milliseconds: i32) -> bool {
    // SAFETY: the entry outlives the call.
    unsafe {
        libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, milliseconds) > 0
    }
}

/// Maps a file, or fresh pages if it is -1.
pub fn map(length: usize, rights: i32, file: i32) -> u64 {
    let flags = if file < 0 { libc::MAP_PRIVATE | libc::MAP_ANONYMOUS } else { libc::MAP_SHARED };
    // SAFETY: the kernel picks free addresses.
    unsafe { libc::mmap(null_mut(), length, rights, flags, file, 0) as u64 }
}

pub fn load(address: u64) -> u64 {
    // SAFETY: the tests pass aligned addresses from `map`.
    unsafe { ptr::read_volatile(address as _) }
}

pub fn store(address: u64, value: u64) {
    // SAFETY: as for `load`.
    unsafe { ptr::write_volatile(address as _, value) }
}

pub fn fabric() -> (TempDir, Fabric) {
    let folder = tempfile::tempdir().unwrap();
    let fabric = Fabric::create(folder.path());
    (folder, fabric)
}

pub struct Pair {
    pub fabric: Fabric,
    pub near: End,
    pub far: End,
    _folder: TempDir,
}

impl Pair {
    /// Two ends on two hosts, not yet connected.
    pub fn of(kind: Kind, devices: [&str; 2]) -> Self {
        let (_folder, fabric) = fabric();
        let [near, far] = devices.map(|device| End::new(&fabric.add_host(kind), device));
        Self { fabric, near, far, _folder }
    }

    pub fn plain() -> Self {
        Self::of(Kind::Plain, ["mlx5_0"; 2])
    }

    pub fn connected() -> Self {
        Self::plain().connect(|_| {}, |_| {})
    }

    pub fn connect(self, near: impl Fn(&mut ibv_qp_attr), far: impl Fn(&mut ibv_qp_attr)) -> Self {
        self.near.connect(&self.far.card(), near);
        self.far.connect(&self.near.card(), far);
        self
    }

    /// The status of an access to the start of the far end's memory.
    pub fn access(&self, opcode: u32, length: u32) -> u32 {
        self.near.run(access(opcode, self.far.memory, self.far.rkey()), length)
    }
}

/// What a peer needs to know: number, LID, GID, address and key.
pub type Card = [u64; 6];

pub struct End {
    pub host: Host,
    pub device: String,
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
    pub channel: *mut ibv_comp_channel,
    pub cq: *mut ibv_cq,
    pub qp: *mut ibv_qp,
    pub mr: *mut ibv_mr,
    pub memory: u64,
    /// The GID that it uses, if it sends a GRH.
    pub gid_index: Cell<Option<u8>>,
}

pub fn access(opcode: u32, remote_addr: u64, rkey: u32) -> ibv_send_wr {
    let wr = match opcode {
        IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP => {
            ibv_remote { atomic: ibv_atomic { remote_addr, compare_add: 1, swap: 99, rkey } }
        }
        _ => ibv_remote { rdma: ibv_rdma { remote_addr, rkey } },
    };
    ibv_send_wr { opcode, send_flags: IBV_SEND_SIGNALED, wr, ..Default::default() }
}

pub fn send(imm_data: u32) -> ibv_send_wr {
    ibv_send_wr { imm_data, ..access(IBV_WR_SEND_WITH_IMM, 0, 0) }
}

impl End {
    pub fn new(host: &Host, device: &str) -> Self {
        host.enter();
        host.hold_writes(true);
        let mut count = 0i32;
        let list = verb!(ibv_get_device_list(&raw mut count) -> *mut *mut ibv_device);
        let mut devices = (0..count as usize).map(|index| get(list.wrapping_add(index)));
        let listed = devices.find(|&listed| get(listed).name.starts_with(device.as_bytes()));
        let context = verb!(ibv_open_device(listed.unwrap()) -> *mut ibv_context);
        verb!(ibv_free_device_list(list) -> ());
        let pd = verb!(ibv_alloc_pd(context) -> *mut ibv_pd);
        let channel = verb!(ibv_create_comp_channel(context) -> *mut ibv_comp_channel);
        for fd in [get(context).async_fd, get(channel).fd] {
            // SAFETY: the descriptor is open.
            unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) };
        }
        let cq = verb!(ibv_create_cq(context, 8, 7usize, channel, 0) -> *mut ibv_cq);
        let memory = map(BYTES, libc::PROT_READ | libc::PROT_WRITE, -1);
        let mr = verb!(ibv_reg_mr(pd, memory, BYTES, ALL) -> *mut ibv_mr);
        let (host, device, gid_index) = (host.clone(), device.into(), Cell::new(None));
        let mut end =
            Self { host, device, context, pd, channel, cq, qp: null_mut(), mr, memory, gid_index };
        end.qp = end.create_qp(|_| {}).unwrap();
        end
    }

    pub fn create_qp(&self, change: impl Fn(&mut ibv_qp_init_attr)) -> Result<*mut ibv_qp, i32> {
        let cap = ibv_qp_cap {
            max_send_wr: 4,
            max_recv_wr: 16,
            max_send_sge: 2,
            max_recv_sge: 1,
            max_inline_data: 64,
        };
        let mut wanted = ibv_qp_init_attr {
            send_cq: self.cq,
            recv_cq: self.cq,
            cap,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        change(&mut wanted);
        made(verb!(ibv_create_qp(self.pd, &raw mut wanted) -> *mut ibv_qp))
    }

    pub fn create_srq(&self, max_wr: u32) -> Result<*mut ibv_srq, i32> {
        let mut wanted = ibv_srq_init_attr { max_wr, max_sge: 1, ..Default::default() };
        made(verb!(ibv_create_srq(self.pd, &raw mut wanted) -> *mut ibv_srq))
    }

    pub fn register(&self, address: u64, length: usize, access: u32) -> Result<*mut ibv_mr, i32> {
        made(verb!(ibv_reg_mr(self.pd, address, length, access) -> *mut ibv_mr))
    }

    pub fn rkey(&self) -> u32 {
        get(self.mr).rkey
    }

    pub fn sysfs(&self, file: &str) -> String {
        let path = format!("class/infiniband/{}/ports/1/{file}", self.device);
        fs::read_to_string(self.host.sysfs().join(path)).unwrap().trim().into()
    }

    pub fn card(&self) -> Card {
        let lid = u64::from_str_radix(&self.sysfs("lid")[2..], 16).unwrap();
        let gid: Ipv6Addr =
            self.sysfs(&format!("gids/{}", self.gid_index.get().unwrap_or(0))).parse().unwrap();
        let [high, low] = [gid.to_bits() >> 64, gid.to_bits()].map(|half| (half as u64).to_be());
        [get(self.qp).qp_num.into(), lid, high, low, self.memory, self.rkey().into()]
    }

    /// Attributes with which a silent peer is given up after 8 ms.
    pub fn attributes(&self, peer: &Card) -> ibv_qp_attr {
        let sgid_index = self.gid_index.get().unwrap_or(0);
        let grh = ibv_global_route {
            dgid: [peer[2], peer[3]],
            sgid_index,
            hop_limit: 9,
            ..Default::default()
        };
        let is_global = self.gid_index.get().is_some().into();
        ibv_qp_attr {
            ah_attr: ibv_ah_attr {
                grh,
                dlid: peer[1] as u16,
                is_global,
                port_num: 1,
                ..Default::default()
            },
            dest_qp_num: peer[0] as u32,
            path_mtu: IBV_MTU_1024,
            qp_access_flags: ALL,
            port_num: 1,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            timeout: 8,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        }
    }

    pub fn modify(&self, qp_state: u32, attributes: ibv_qp_attr, mask: u32) -> i32 {
        let mut attributes = ibv_qp_attr { qp_state, ..attributes };
        verb!(ibv_modify_qp(self.qp, &raw mut attributes, mask) -> i32)
    }

    pub fn connect(&self, peer: &Card, change: impl Fn(&mut ibv_qp_attr)) {
        let mut attributes = self.attributes(peer);
        change(&mut attributes);
        for (state, mask) in [(IBV_QPS_INIT, TO_INIT), (IBV_QPS_RTR, TO_RTR), (IBV_QPS_RTS, TO_RTS)]
        {
            assert_eq!(self.modify(state, attributes, mask), 0);
        }
    }

    pub fn entry(&self, length: u32) -> ibv_sge {
        ibv_sge { addr: self.memory, length, lkey: get(self.mr).lkey }
    }

    pub fn post(&self, request: ibv_send_wr, list: &[ibv_sge]) -> i32 {
        let mut request = ibv_send_wr {
            sg_list: list.as_ptr().cast_mut(),
            num_sge: list.len() as i32,
            ..request
        };
        // SAFETY: the queue pair is live, and the request valid.
        unsafe { get(self.context).ops.post_send.unwrap()(self.qp, &mut request, &mut null_mut()) }
    }

    pub fn post_receive(&self, wr_id: u64, mut entry: ibv_sge) -> i32 {
        let mut request = ibv_recv_wr { wr_id, sg_list: &mut entry, num_sge: 1, next: null_mut() };
        let (ops, srq) = (get(self.context).ops, get(self.qp).srq);
        // SAFETY: the queue is live, and the request valid.
        unsafe {
            match srq.is_null() {
                true => ops.post_recv.unwrap()(self.qp, &mut request, &mut null_mut()),
                false => ops.post_srq_recv.unwrap()(srq, &mut request, &mut null_mut()),
            }
        }
    }

    pub fn arm(&self) {
        // SAFETY: the queue is live.
        assert_eq!(unsafe { get(self.context).ops.req_notify_cq.unwrap()(self.cq, 0) }, 0);
    }

    pub fn poll(&self) -> (i32, ibv_wc) {
        let mut entry = ibv_wc::default();
        // SAFETY: the queue is live, and there is room for one entry.
        (unsafe { get(self.context).ops.poll_cq.unwrap()(self.cq, 1, &mut entry) }, entry)
    }

    pub fn wait(&self) -> ibv_wc {
        eventually(|| Some(self.poll()).filter(|(count, _)| *count == 1)).1
    }

    /// Posts a request for the start of this end's memory, and gives its status.
    pub fn run(&self, request: ibv_send_wr, length: u32) -> u32 {
        assert_eq!(self.post(request, &[self.entry(length)]), 0);
        self.wait().status
    }

    /// Sleeps until there is an asynchronous event, and acknowledges it.
    pub fn async_event(&self) -> u32 {
        assert!(readable(get(self.context).async_fd, 60_000));
        let mut event = ibv_async_event::default();
        assert_eq!(verb!(ibv_get_async_event(self.context, &raw mut event) -> i32), 0);
        verb!(ibv_ack_async_event(&raw mut event) -> ());
        event.event_type
    }

    /// Sleeps until there is a completion event, which it does not acknowledge.
    pub fn completion_event(&self) {
        assert!(readable(get(self.channel).fd, 60_000));
        let (mut cq, mut value) = (null_mut::<ibv_cq>(), 0usize);
        assert_eq!(verb!(ibv_get_cq_event(self.channel, &raw mut cq, &raw mut value) -> i32), 0);
        assert_eq!((cq, value), (self.cq, 7));
    }
}
