//! Detection, registration and sharing, on any driver.

mod fixture;

use std::os::fd::AsFd;
use std::{env, io, thread};

use fixture::application::{map_chunk, use_device};
use fixture::{Gpu, alone, assert_passes, pages, pattern, piece, this_test_with};
use test_driver::{call, get};
use ucs::memory::{MemoryFlags, MemoryKind};
use uct::{CopyFlags, ErrorKind, RegisterRequest, Span};

const CHUNK: usize = 2 << 20;
/// The settings with which a description has only the flags that come from the memory itself.
const PLAINLY: [(&str, &str); 2] =
    [("CUDA_COPY_REG_WHOLE_ALLOC", "off"), ("CUDA_COPY_SYNC_MEMOPS", "no")];

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn each_kind_is_described_with_what_can_be_done_with_it() {
    let gpu = Gpu::open(&PLAINLY);
    let pci = gpu.copy.devices().unwrap()[0].pci;
    for (kind, flags) in [
        (MemoryKind::PLAIN, MemoryFlags::EXPORTABLE),
        (MemoryKind::PINNED, MemoryFlags::CPU),
        (MemoryKind::MANAGED, MemoryFlags::empty()),
        (MemoryKind::POOL, MemoryFlags::empty()),
        (MemoryKind::VMM, MemoryFlags::EXPORTABLE | MemoryFlags::EXPORTS_DESCRIPTOR),
    ] {
        let allocation = gpu.allocate(kind, 5000);
        let memory = gpu.copy.describe(allocation.info().base + 4999).unwrap();
        assert_eq!((memory.kind, memory.flags), (kind, flags | MemoryFlags::KERNEL));
        assert_eq!((&memory, memory.pci.known()), (allocation.info(), pci));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn memory_from_a_driver_that_is_loaded_later_is_detected_and_gets_sync_memops() {
    alone(&[], || {
        let (gpu, host) = (Gpu::open(&[]), pages(4096).address);
        assert_eq!(gpu.copy.allocation_id(host), None);
        assert!(gpu.interface.descriptor().is_some());
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda.so"));

        get("cuDriverGetVersion", &[]);
        assert_eq!(gpu.copy.allocation_id(host), None);
        use_device(0);
        let address = get("cuMemAlloc_v2", &[100]);
        let sync_memops = || get("cuPointerGetAttribute", &[6, address]);
        assert_eq!(sync_memops(), 0);
        let described = thread::scope(|scope| scope.spawn(|| gpu.copy.describe(address)).join());
        assert_eq!(gpu.copy.allocation_id(address), Some(described.unwrap().unwrap().id));
        assert_eq!((sync_memops(), gpu.copy.allocation_id(host)), (1, None));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn vmm_memory_is_described_chunk_by_chunk() {
    use_device(0);
    let gpu = Gpu::open(&PLAINLY);
    let base = get("cuMemAddressReserve", &[8 * CHUNK]);
    map_chunk(base, CHUNK, false, true);
    map_chunk(base + CHUNK, 2 * CHUNK, false, false);
    let [first, second] = [base, base + 2 * CHUNK].map(|at| gpu.copy.describe(at + 1).unwrap());
    assert_eq!((first.range(), first.flags), (base..base + CHUNK, MemoryFlags::KERNEL));
    assert_eq!(
        (second.range(), second.flags),
        (base + CHUNK..base + 3 * CHUNK, MemoryFlags::empty())
    );
    assert_eq!(gpu.copy.allocation_id(base + 3 * CHUNK), None);

    call("cuMemUnmap", &[base + CHUNK, 2 * CHUNK]);
    map_chunk(base + CHUNK, 2 * CHUNK, true, true);
    assert_ne!(gpu.copy.allocation_id(base + CHUNK).unwrap(), second.id);
    assert_eq!(gpu.copy.allocation_id(base), Some(first.id));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn memory_of_another_context_is_copied_and_that_context_stays_current() {
    alone(&[], || {
        call("cuInit", &[0]);
        let context = get("cuCtxCreate_v2", &[0, 0]);
        let address = get("cuMemAlloc_v2", &[1000]);
        let mut gpu = Gpu::open(&[]);
        gpu.write(address, &pattern(1, 500));
        gpu.post(&[piece(address + 500, address, 500)], CopyFlags::empty(), 1);
        gpu.finish(1);
        assert_eq!(gpu.read(address + 500, 500), pattern(1, 500));
        assert!(!gpu.copy.describe(address).unwrap().flags.contains(MemoryFlags::KERNEL));
        drop(gpu);
        assert_eq!(get("cuCtxGetCurrent", &[]), context);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_registration_is_widened_as_the_settings_say() {
    for (whole, ratio, widened) in
        [("on", "0", true), ("off", "1", false), ("auto", "0.1", true), ("auto", "0.000001", false)]
    {
        let gpu =
            Gpu::open(&[("CUDA_COPY_REG_WHOLE_ALLOC", whole), ("CUDA_COPY_MAX_REG_RATIO", ratio)]);
        let allocation = gpu.allocate(MemoryKind::PLAIN, CHUNK);
        let memory = allocation.info();
        let part = Span { address: memory.base + 100, length: 10 };
        // SAFETY: the allocation outlives the registration.
        let span =
            unsafe { gpu.copy.register(&RegisterRequest::new(memory, part)) }.unwrap().span();
        assert_eq!(span, if widened { memory.range().into() } else { part }, "{whole} {ratio}");
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn host_memory_stays_pinned_until_its_last_user_is_done() {
    use_device(0);
    let (first, second, span) = (Gpu::open(&[]), Gpu::open(&[]), pages(CHUNK));
    let is_pinned = || first.copy.allocation_id(span.address).is_some();
    let pins = (first.pin(span).unwrap(), second.pin(span).unwrap());
    drop(pins.0);
    assert!(is_pinned());
    drop(pins.1);
    assert!(!is_pinned());

    // What the application pinned is left to it, but half a span is not enough.
    let half = Span { length: CHUNK / 2, ..span };
    call("cuMemHostRegister_v2", &[half.address, half.length, 0]);
    drop(first.pin(half).unwrap());
    assert!(is_pinned() && first.pin(span).is_err());
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn more_memory_than_the_device_has_is_refused() {
    let gpu = Gpu::open(&[]);
    for kind in [MemoryKind::PLAIN, MemoryKind::MANAGED, MemoryKind::POOL, MemoryKind::VMM] {
        let error = gpu.copy.allocate(kind, None, usize::MAX).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_dmabuf_covers_whole_pages_and_can_be_turned_off() {
    let gpu = Gpu::open(&[]);
    let allocation = gpu.allocate(MemoryKind::PLAIN, CHUNK);
    let span = Span { address: allocation.info().base + 100, length: 10_000 };
    match gpu.copy.export_dmabuf(span) {
        Ok(dmabuf) => assert_eq!(dmabuf.offset, 100),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}"),
    }
    let off = Gpu::open(&[("CUDA_COPY_DMABUF", "no")]);
    assert!(off.copy.export_dmabuf(span).is_err());
    assert!(!off.copy.attributes().can(uct::Capabilities::DMABUF_EXPORT));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn another_process_reads_and_writes_an_export_with_its_kernel() {
    const KEY: &str = "UCXIDE_TEST_KEY";
    let mut gpu = Gpu::open(&[]);
    if let Ok(key) = env::var(KEY) {
        let key: Vec<u8> = key.split(',').map(|byte| byte.parse().unwrap()).collect();
        let mapping = gpu.ipc.import(&key, Some(io::stdin().as_fd()), None).unwrap();
        let Span { address, length } = mapping.span();
        assert!([1024, CHUNK].contains(&length));
        let pieces = [0, 250].map(|at| piece(address + 500 + at, address + at, 250));
        gpu.post(&pieces, CopyFlags::KERNEL, 1);
        gpu.finish(1);
        return;
    }
    // The second small allocation lies in the middle of a block of the driver.
    let _neighbour = gpu.allocate(MemoryKind::PLAIN, 1000);
    for kind in [MemoryKind::PLAIN, MemoryKind::VMM] {
        let allocation = gpu.allocate(kind, 1000);
        let base = allocation.info().base;
        gpu.write(base, &pattern(3, 500));
        // SAFETY: the allocation is live, and only this test uses it.
        let export = unsafe { gpu.ipc.export(allocation.info()) }.unwrap();
        let key: Vec<_> = export.key.iter().map(u8::to_string).collect();
        let mut importer = this_test_with(KEY, &key.join(","));
        if let Some(descriptor) = export.descriptor {
            importer.stdin(descriptor);
        }
        assert_passes(&mut importer);
        assert_eq!(gpu.read(base + 500, 500), pattern(3, 500), "{kind}");
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn in_the_exporting_process_a_key_dies_with_its_allocation() {
    let gpu = Gpu::open(&[]);
    let allocation = gpu.allocate(MemoryKind::PLAIN, CHUNK);
    // SAFETY: the allocation is live, and only this test uses it.
    let key = unsafe { gpu.ipc.export(allocation.info()) }.unwrap().key;
    let mapping = gpu.ipc.import(&key, None, None).unwrap();
    assert_eq!((mapping.span().range(), mapping.is_alias()), (allocation.info().range(), true));
    drop(allocation);
    let _successor = gpu.allocate(MemoryKind::PLAIN, CHUNK);
    assert!(gpu.ipc.import(&key, None, None).err().unwrap().to_string().contains("freed"));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_key_that_was_altered_to_name_memory_that_was_never_exported_is_refused() {
    let gpu = Gpu::open(&[]);
    let [offered, private] = [(); 2].map(|()| gpu.allocate(MemoryKind::PLAIN, CHUNK));
    // SAFETY: the allocation is live, and only this test uses it.
    let mut key = unsafe { gpu.ipc.export(offered.info()) }.unwrap().key;

    // The key has the allocation's base, length and id, and starts with an FNV-1a sum of the rest.
    let name = |memory: &ucs::memory::MemoryInfo| {
        [memory.base as u64, memory.length as u64, memory.id].map(u64::to_ne_bytes).concat()
    };
    let at = key.windows(24).position(|bytes| bytes == name(offered.info())).unwrap();
    key[at..at + 24].copy_from_slice(&name(private.info()));
    let step = |sum: u64, &byte: &u8| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let sum = key[8..].iter().fold(0xcbf2_9ce4_8422_2325, step);
    key[..8].copy_from_slice(&sum.to_ne_bytes());

    let error = gpu.ipc.import(&key, None, None).expect_err("the altered key was accepted");
    assert!(!error.to_string().contains("damaged"), "{error}");
}
