//! Registration, on the simulated libibverbs.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::ptr;

use ibverbs_sys::ibv_access_flags as Flags;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use ucs::processor::{self, Maker};
use uct::{Dmabuf, ErrorKind, RegisterRequest, Result, Rights, Span};

use super::{Key, Registration};
use crate::host::tests::TestHost;

const LOCAL: u32 = Flags::IBV_ACCESS_LOCAL_WRITE.0;
const READ: u32 = Flags::IBV_ACCESS_REMOTE_READ.0;
const WRITE: u32 = Flags::IBV_ACCESS_REMOTE_WRITE.0;
const RELAXED: u32 = Flags::IBV_ACCESS_RELAXED_ORDERING.0;

/// The offset of the registered bytes in their pages.
const OFFSET: usize = 0x123;

/// Memory in a file, which serves as its dma-buf.
pub struct Pages {
    pub file: File,
    pub span: Span,
}

impl Pages {
    pub fn new(content: &[u8]) -> Self {
        let mut file = File::from(memfd_create("pages", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(content).unwrap();
        file.set_len(content.len().next_multiple_of(4096) as u64).unwrap();
        // SAFETY: the mapping is new.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                content.len(),
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
                &file,
                0,
            )
        };
        Self {
            file,
            span: Span { address: start.unwrap().expose_provenance(), length: content.len() },
        }
    }

    pub fn content(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.span.length];
        self.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping.
        unsafe { munmap(ptr::with_exposed_provenance_mut(self.span.address), self.span.length) }
            .unwrap();
    }
}

struct Fixture {
    host: TestHost,
    pages: Pages,
}

impl Fixture {
    /// Ordering is strict unless `settings` say otherwise.
    fn new(settings: &[(&str, &str)], absent: &[&str]) -> Self {
        let settings = [&[("IB_PCI_RELAXED_ORDERING", "no")], settings].concat();
        Self { host: TestHost::new(&settings, absent), pages: Pages::new(&[0; 8192]) }
    }

    fn address(&self) -> u64 {
        (self.pages.span.address + OFFSET) as u64
    }

    fn host_memory(&self) -> MemoryInfo {
        MemoryInfo::new(MemoryType::HOST, self.pages.span.address, self.pages.span.length, 1)
    }

    /// Memory of the GPU that is nearest to `mlx5_1`.
    fn gpu_memory(&self) -> MemoryInfo {
        let mut memory =
            MemoryInfo::new(MemoryType::CUDA, self.pages.span.address, self.pages.span.length, 1);
        memory.pci = self.host.topology.gpus()[0].pci;
        memory
    }

    fn register(&self, memory: &MemoryInfo, rights: Rights) -> Result<Registration> {
        let mut request =
            RegisterRequest::new(memory, Span { address: self.address() as usize, length: 5000 });
        request.rights = rights;
        request.dmabuf =
            Some(Dmabuf { descriptor: self.pages.file.as_fd(), offset: OFFSET as u64 });
        // SAFETY: the pages outlive the test's registrations.
        unsafe { Registration::new(&self.host, &request) }
    }

    /// The verb, device and flags of each region that is made for `memory`.
    fn regions(&self, memory: &MemoryInfo, rights: Rights) -> Vec<(&'static str, String, u32)> {
        let _registration = self.register(memory, rights).unwrap();
        self.host
            .simulated
            .registrations()
            .into_iter()
            .map(|it| (it.verb, it.device, it.access))
            .collect()
    }

    fn refuse(&self, verb: &str, code: i32) {
        self.host.simulated.refuse(verb, None, code);
    }
}

#[test]
fn gpu_memory_is_registered_as_a_dmabuf_with_the_nearest_nic_and_then_released() {
    let it = Fixture::new(&[], &[]);
    let (registration, mut bytes) =
        (it.register(&it.gpu_memory(), Rights::READ).unwrap(), Vec::new());
    registration.write_key(it.host.info.id, Rights::READ, &mut bytes);
    let key = Key::parse(&bytes, it.host.info.id, 2, Rights::READ).unwrap();
    assert!(key.on_device() && matches!(key.ports, [only] if only.port == 1));
    let [region] = &it.host.simulated.registrations()[..] else {
        panic!("there is not one region")
    };
    assert_eq!(
        (region.verb, &*region.device, region.access),
        ("ibv_reg_dmabuf_mr", "mlx5_1", LOCAL | READ)
    );
    assert_eq!(
        (region.iova, region.length, region.dmabuf_offset),
        (key.iova(it.address()), 5000, Some(OFFSET as u64))
    );
    drop(registration);
    assert!(it.host.simulated.registrations().is_empty());
}

#[test]
fn peer_memory_is_used_if_a_dmabuf_is_switched_off_unknown_or_refused() {
    let refusing = Fixture::new(&[], &[]);
    refusing.refuse("ibv_reg_dmabuf_mr", libc::EOPNOTSUPP);
    for it in [
        Fixture::new(&[("IB_DMABUF", "n")], &[]),
        Fixture::new(&[], &["ibv_reg_dmabuf_mr"]),
        refusing,
    ] {
        assert_eq!(
            it.regions(&it.gpu_memory(), Rights::empty()),
            [("ibv_reg_mr", "mlx5_1".into(), LOCAL)]
        );
    }
}

#[test]
fn gpu_memory_that_neither_way_takes_is_unsupported_for_both_reasons_or_else_exhausted() {
    for (dmabuf, peer_memory, kind) in [
        (libc::EOPNOTSUPP, libc::EFAULT, ErrorKind::Unsupported),
        (libc::ENOSPC, libc::EFAULT, ErrorKind::Exhausted),
        (libc::EOPNOTSUPP, libc::ENOMEM, ErrorKind::Exhausted),
    ] {
        let it = Fixture::new(&[], &[]);
        it.refuse("ibv_reg_dmabuf_mr", dmabuf);
        it.refuse("ibv_reg_mr_iova2", peer_memory);
        let error = it.register(&it.gpu_memory(), Rights::READ).err().unwrap();
        assert_eq!(error.kind(), kind, "{error}");
        let causes =
            [dmabuf, peer_memory].map(|code| std::io::Error::from_raw_os_error(code).to_string());
        assert!(
            ["mlx5_1", "nvidia_peermem", &causes[0], &causes[1]]
                .iter()
                .all(|words| error.to_string().contains(words)),
            "{error}"
        );
    }
}

#[test]
fn forbidden_and_managed_gpu_memory_never_reaches_the_device() {
    for (setting, kind) in [("no", MemoryKind::PLAIN), ("yes", MemoryKind::MANAGED)] {
        let it = Fixture::new(&[("IB_GPU_DIRECT_RDMA", setting)], &[]);
        let mut memory = it.gpu_memory();
        memory.kind = kind;
        assert_eq!(
            it.register(&memory, Rights::READ).err().unwrap().kind(),
            ErrorKind::Unsupported
        );
        assert_eq!(it.host.simulated.counts().registrations, 0);
    }
}

#[test]
fn a_peer_that_may_only_write_is_never_let_read() {
    let it = Fixture::new(&[("MAX_RNDV_RAILS", "1")], &[]);
    for rights in [Rights::WRITE, Rights::ATOMIC] {
        assert_eq!(
            it.register(&it.gpu_memory(), rights).err().unwrap().kind(),
            ErrorKind::Unsupported
        );
    }
    let mut pinned = it.gpu_memory();
    pinned.flags = MemoryFlags::CPU;
    assert_eq!(
        it.regions(&pinned, Rights::WRITE),
        [("ibv_reg_mr_iova2", "mlx5_0".into(), LOCAL | WRITE)]
    );
}

#[test]
fn each_key_has_an_iova_of_its_own_if_the_library_can_choose_one() {
    let shift = |absent, rights| {
        let it = Fixture::new(&[], absent);
        it.register(&it.host_memory(), rights).unwrap().iova_shift()
    };
    assert_ne!(shift(&[], Rights::READ), shift(&[], Rights::READ));
    assert_eq!([shift(&[], Rights::empty()), shift(&["ibv_reg_mr_iova2"], Rights::READ)], [0, 0]);
}

#[test]
fn host_memory_is_on_every_rail_unless_it_takes_atomics_or_a_device_refuses() {
    let it = Fixture::new(&[], &[]);
    let devices = |rights| it.regions(&it.host_memory(), rights).len();
    assert_eq!([devices(Rights::WRITE), devices(Rights::all())], [2, 1]);
    it.host.simulated.refuse("ibv_reg_mr_iova2", Some("mlx5_1"), libc::ENOMEM);
    assert_eq!(devices(Rights::WRITE), 1);
}

#[test]
fn a_further_port_gets_no_right_for_peers() {
    let it = Fixture::new(&[("MAX_RNDV_RAILS", "1")], &[]);
    let registration = it.register(&it.host_memory(), Rights::READ | Rights::WRITE).unwrap();
    registration.local_key(&it.host, 1).unwrap();
    let further = it
        .host
        .simulated
        .registrations()
        .into_iter()
        .find(|region| region.device == "mlx5_1")
        .unwrap();
    assert_eq!((further.access, further.iova), (LOCAL, registration.iova(it.address())));
}

#[test]
fn ordering_is_relaxed_only_where_the_setting_the_processor_and_the_library_allow() {
    let flags = |setting, absent, rights| {
        let it = Fixture::new(&[("IB_PCI_RELAXED_ORDERING", setting)], absent);
        it.regions(&it.host_memory(), rights)[0].2
    };
    let on_amd = if processor::maker() == Maker::Amd { RELAXED } else { 0 };
    assert_eq!(flags("auto", &[], Rights::empty()), LOCAL | RELAXED);
    assert_eq!(flags("auto", &[], Rights::WRITE), LOCAL | WRITE | on_amd);
    assert_eq!(flags("try", &[], Rights::WRITE), LOCAL | WRITE | RELAXED);
    assert_eq!(flags("no", &[], Rights::empty()), LOCAL);
    assert_eq!(flags("yes", &["ibv_reg_mr_iova2"], Rights::empty()), LOCAL);
}

#[test]
fn a_device_that_fails_to_open_is_named_and_can_be_tried_again() {
    let it = Fixture::new(&[], &[]);
    for verb in ["ibv_alloc_pd", "ibv_open_device"] {
        it.refuse(verb, libc::EACCES);
        let error = it.host.nic(1).err().unwrap().to_string();
        assert!(error.contains("mlx5_1") && error.contains("denied"), "{error}");
    }
    it.host.simulated.clear_refusals();
    it.host.nic(1).unwrap();
}
