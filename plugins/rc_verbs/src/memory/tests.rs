//! Registration, against the stand-in for libibverbs.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use ibverbs_sys::ibv_access_flags as Flags;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use uct::{Dmabuf, ErrorKind, RegisterRequest, Result, Rights, Span};

use super::{Key, Registration};
use crate::host::Host;
use crate::host::tests::{host, on_bus};
use crate::verbs::Adapter;
use crate::verbs::stand_in::{self, Call, STATE};

const SPAN: Span = Span { address: 0x7000_0123, length: 5000 };
const LOCAL: u32 = Flags::IBV_ACCESS_LOCAL_WRITE.0;
const READ: u32 = Flags::IBV_ACCESS_REMOTE_READ.0;
const WRITE: u32 = Flags::IBV_ACCESS_REMOTE_WRITE.0;
const RELAXED: u32 = Flags::IBV_ACCESS_RELAXED_ORDERING.0;

/// Memory of a GPU that is nearest to `nic1`.
fn gpu_memory() -> MemoryInfo {
    let mut memory = MemoryInfo::new(MemoryType::CUDA, 0x7000_0000, 1 << 20, 1);
    memory.pci = on_bus(2);
    memory
}

fn host_memory() -> MemoryInfo {
    MemoryInfo::new(MemoryType::HOST, 0x7000_0000, 1 << 20, 1)
}

/// Offers standard input as the dma-buf.
fn register(host: &Host, memory: &MemoryInfo, rights: Rights) -> Result<Registration> {
    let input = io::stdin();
    let mut request = RegisterRequest::new(memory, SPAN);
    request.rights = rights;
    request.dmabuf = Some(Dmabuf { descriptor: input.as_fd(), offset: 0x123 });
    // SAFETY: the stand-in touches no memory.
    unsafe { Registration::new(host, &request) }
}

fn refuse(verb: &'static str, device: Option<usize>, code: i32) {
    STATE.with_borrow_mut(|state| state.refusals.push((verb, device, code)));
}

/// The verb, device and flags of each registration since the last look.
fn calls() -> Vec<(&'static str, usize, u32)> {
    let brief = |call: Call| (call.verb, call.device, call.flags);
    STATE.with_borrow_mut(|state| state.calls.drain(..).map(brief).collect())
}

fn live() -> isize {
    STATE.with_borrow(|state| state.live)
}

#[test]
fn gpu_memory_is_registered_as_a_dmabuf_with_the_nearest_nic_and_then_released() {
    let host = host(&[], &[]);
    let registration = register(&host, &gpu_memory(), Rights::READ).unwrap();
    let mut bytes = Vec::new();
    registration.write_key(host.id, Rights::READ, &mut bytes);
    let key = Key::parse(&bytes, host.id, 2, Rights::READ).unwrap();
    assert!(key.on_device() && matches!(key.doors, [door] if door.port == 1));
    let expected = Call {
        verb: "ibv_reg_dmabuf_mr",
        device: 1,
        span: (key.iova(0x7000_0123), 5000),
        dmabuf: Some((0, 0x123)),
        flags: LOCAL | READ,
    };
    assert_eq!(STATE.with_borrow(|state| state.calls.clone()), [expected]);
    drop((registration, host));
    assert_eq!(live(), 0);
}

#[test]
fn peer_memory_is_used_if_a_dmabuf_is_switched_off_unknown_or_refused() {
    register(&host(&[("IB_DMABUF", "n")], &[]), &gpu_memory(), Rights::empty()).unwrap();
    register(&host(&[], &["ibv_reg_dmabuf_mr"]), &gpu_memory(), Rights::empty()).unwrap();
    assert_eq!(calls(), [("ibv_reg_mr", 1, LOCAL); 2]);
    refuse("ibv_reg_dmabuf_mr", None, libc::EOPNOTSUPP);
    register(&host(&[], &[]), &gpu_memory(), Rights::empty()).unwrap();
    assert_eq!(calls(), [("ibv_reg_dmabuf_mr", 1, LOCAL), ("ibv_reg_mr", 1, LOCAL)]);
}

#[test]
fn gpu_memory_that_neither_way_takes_is_unsupported_for_both_reasons() {
    refuse("ibv_reg_dmabuf_mr", None, libc::EOPNOTSUPP);
    refuse("ibv_reg_mr_iova2", None, libc::EFAULT);
    let error = register(&host(&[], &[]), &gpu_memory(), Rights::READ).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for words in ["nic1", "not supported", "nvidia_peermem", "Bad address"] {
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn gpu_memory_that_either_way_has_no_room_for_is_exhausted() {
    for (dmabuf, peer_memory) in [(libc::ENOSPC, libc::EFAULT), (libc::EOPNOTSUPP, libc::ENOMEM)] {
        STATE.with_borrow_mut(|state| state.refusals.clear());
        refuse("ibv_reg_dmabuf_mr", None, dmabuf);
        refuse("ibv_reg_mr_iova2", None, peer_memory);
        let error = register(&host(&[], &[]), &gpu_memory(), Rights::READ).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
    }
}

#[test]
fn forbidden_and_managed_gpu_memory_never_reaches_the_device() {
    let mut managed = gpu_memory();
    managed.kind = MemoryKind::MANAGED;
    for (setting, memory) in [("no", gpu_memory()), ("yes", managed)] {
        let refused =
            register(&host(&[("IB_GPU_DIRECT_RDMA", setting)], &[]), &memory, Rights::READ);
        assert_eq!(refused.err().unwrap().kind(), ErrorKind::Unsupported);
    }
    assert_eq!(calls(), []);
}

#[test]
fn a_peer_that_may_only_write_is_never_let_read() {
    let host = host(&[("MAX_RNDV_RAILS", "1")], &[]);
    for rights in [Rights::WRITE, Rights::ATOMIC] {
        let refused = register(&host, &gpu_memory(), rights);
        assert_eq!(refused.err().unwrap().kind(), ErrorKind::Unsupported);
    }
    let mut pinned = gpu_memory();
    pinned.flags = MemoryFlags::CPU;
    register(&host, &pinned, Rights::WRITE).unwrap();
    assert_eq!(calls(), [("ibv_reg_mr_iova2", 0, LOCAL | WRITE)]);
}

#[test]
fn each_key_has_an_iova_of_its_own_if_the_library_can_choose_one() {
    let iova = |absent, rights| {
        register(&host(&[], absent), &host_memory(), rights).unwrap().iova(0x7000_0123)
    };
    assert_ne!(iova(&[], Rights::READ), iova(&[], Rights::READ));
    assert_eq!(iova(&[], Rights::empty()), 0x7000_0123);
    assert_eq!(iova(&["ibv_reg_mr_iova2"], Rights::READ), 0x7000_0123);
}

#[test]
fn host_memory_is_on_every_rail_unless_it_takes_atomics_or_a_device_refuses() {
    let host = host(&[], &[]);
    let ports = |rights| register(&host, &host_memory(), rights).unwrap().ports().count();
    assert_eq!([ports(Rights::WRITE), ports(Rights::all())], [2, 1]);
    refuse("ibv_reg_mr_iova2", Some(1), libc::ENOMEM);
    assert_eq!(ports(Rights::WRITE), 1);
}

#[test]
fn ordering_is_relaxed_only_where_the_setting_and_the_library_allow() {
    let flags = |setting, absent, rights| {
        let host = host(&[("IB_PCI_RELAXED_ORDERING", setting)], absent);
        register(&host, &host_memory(), rights).unwrap();
        calls()[0].2
    };
    assert_eq!(flags("auto", &[], Rights::empty()), LOCAL | RELAXED);
    assert_eq!(flags("auto", &[], Rights::WRITE), LOCAL | WRITE);
    assert_eq!(flags("yes", &[], Rights::WRITE), LOCAL | WRITE | RELAXED);
    assert_eq!(flags("no", &[], Rights::empty()), LOCAL);
    assert_eq!(flags("yes", &["ibv_reg_mr_iova2"], Rights::empty()), LOCAL);
}

#[test]
fn a_device_that_fails_to_open_leaves_nothing() {
    let api = Arc::new(stand_in::api(&[]));
    for verb in ["ibv_alloc_pd", "ibv_open_device", "ibv_get_device_list"] {
        refuse(verb, None, libc::EACCES);
        let error = Adapter::open(&api, "nic1").err().unwrap().to_string();
        assert!(error.contains("nic1") && error.contains("denied"), "{error}");
        assert_eq!(live(), 0, "after {verb}");
    }
}
