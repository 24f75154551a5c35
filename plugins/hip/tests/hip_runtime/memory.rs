//! Detection and sharing.

use test_driver::{call, get, status};
use ucs::memory::{MemoryFlags, MemoryKind};
use uct::{ErrorKind, Span};

use crate::fixture::{again, alone, argument, open, rocm};

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn detection_loads_nothing_and_notices_a_runtime_that_comes_later() {
    alone(&[], || {
        let (copy, host) = (open("hip_copy", &[]), Box::new(0));
        assert_eq!(copy.allocation_id(&raw const *host as usize), None);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libamdhip64"));
        assert!(copy.allocation_id(get("hipMalloc", &[100])).is_some());
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn each_kind_of_the_applications_memory_is_described_from_within() {
    let copy = open("hip_copy", &[]);
    call("hipSetDevice", &[1]);
    let registered = vec![0_u8; 5000].leak().as_mut_ptr() as usize;
    call("hipHostRegister", &[registered, 5000, 0]);
    for (base, length, kind) in [
        (get("hipMalloc", &[(4 << 30) + 5000]), (4 << 30) + 5000, MemoryKind::PLAIN),
        (get("hipMallocManaged", &[5000, 1]), 5000, MemoryKind::MANAGED),
        (get("hipMallocAsync", &[5000, 0]), 5000, MemoryKind::PLAIN),
        (get("hipHostMalloc", &[5000, 0]), 5000, MemoryKind::PINNED),
        (registered, 5000, MemoryKind::PINNED),
    ] {
        let memory = copy.describe(base + length - 1).unwrap();
        assert_eq!((memory.range(), memory.kind, memory.device), (base..base + length, kind, 1));
        assert_eq!(Some(memory.id), copy.allocation_id(base));
        assert_eq!(memory.flags.contains(MemoryFlags::CPU), kind == MemoryKind::PINNED);
        assert_eq!(memory.flags.contains(MemoryFlags::EXPORTABLE), kind == MemoryKind::PLAIN);
    }
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn the_arena_that_stands_for_unknown_pointers_is_not_taken_for_an_allocation() {
    alone(&[("SIM_HIP_ARENA", "1".as_ref())], || {
        let (copy, host) = (open("hip_copy", &[]), Box::new(0));
        let (heap, mut length) = (&raw const *host as usize, 0_usize);
        get("hipMemGetAddressRange", &[&raw mut length as usize, heap]);
        assert_eq!(length, usize::MAX, "the runtime has no arena");
        assert_eq!(copy.allocation_id(heap), None);
        assert_eq!(copy.describe(heap).unwrap_err().kind(), ErrorKind::Invalid);

        // In 32 bits, the second length is the arena's.
        for length in [100, u32::MAX as usize] {
            let base = get("hipMalloc", &[length]);
            assert_eq!(copy.describe(base + 1).unwrap().range(), base..base + length);
        }
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn an_address_that_returns_as_another_kind_has_a_new_id() {
    alone(&[], || {
        let (copy, address) = (open("hip_copy", &[]), get("hipMalloc", &[100]));
        let before = copy.describe(address).unwrap();
        call("hipFree", &[address]);
        assert_eq!(copy.allocation_id(address), None);
        assert_eq!(get("hipHostMalloc", &[100, 0]), address);
        let after = copy.describe(address).unwrap();
        assert!(after.id != before.id && after.kind == MemoryKind::PINNED);
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn the_application_keeps_its_device_and_finds_no_error_of_ours() {
    let (copy, host) = (open("hip_copy", &[]), Box::new(0));
    call("hipSetDevice", &[1]);
    let own = status("hipSetDevice", &[7]);
    assert_eq!(copy.describe(&raw const *host as usize).unwrap_err().kind(), ErrorKind::Invalid);
    // Before ROCm 7, any call that succeeds erases it.
    assert_eq!(status("hipGetLastError", &[]), if rocm() >= 7 { own } else { 0 });

    // With this the device has too little left for a second allocation of all its memory.
    let _first = copy.allocate(MemoryKind::PLAIN, Some(0), 100).unwrap();
    let error = copy.allocate(MemoryKind::PLAIN, Some(0), 8 << 30).unwrap_err();
    assert_eq!(error.to_string(), "hipMalloc failed: hipErrorOutOfMemory (2)");
    assert_eq!((status("hipGetLastError", &[]), get("hipGetDevice", &[])), (0, 1));
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn only_a_device_with_a_large_bar_registers_whole_allocations() {
    let copy = open("hip_copy", &[]);
    let whole = |device| {
        let allocation = copy.allocate(MemoryKind::PLAIN, Some(device), 100).unwrap();
        allocation.info().flags.contains(MemoryFlags::REGISTER_WHOLE)
    };
    assert_eq!([whole(0), whole(1)], [true, false]);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_dmabuf_says_where_the_memory_is_in_it_if_the_runtime_makes_any() {
    let copy = open("hip_copy", &[]);
    let allocation = copy.allocate(MemoryKind::PLAIN, None, 4 << 20).unwrap();
    let span = Span { address: allocation.info().base + 100_000, length: 10 };
    let offset = copy.export_dmabuf(span).map(|dmabuf| dmabuf.offset).map_err(|error| error.kind());
    assert_eq!(offset, if rocm() >= 7 { Ok(100_000) } else { Err(ErrorKind::Unsupported) });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn another_process_maps_an_allocation_on_the_device_that_holds_it() {
    const DEFAULT_KIND: usize = 4;
    let (copy, ipc, mut word) = (open("hip_copy", &[]), open("hip_ipc", &[]), 0_u64);
    if let Some(key) = argument() {
        let key: Vec<u8> = key.split(',').map(|byte| byte.parse().unwrap()).collect();
        let mapping = ipc.import(&key, None, None).unwrap();
        word = 77;
        call("hipMemcpy", &[mapping.span().address, &raw const word as usize, 8, DEFAULT_KIND]);
        // The second device of the exporter is the first here, and both have one UUID.
        return assert_eq!(copy.describe(mapping.span().address).unwrap().device, 0);
    }
    let allocation = copy.allocate(MemoryKind::PLAIN, Some(1), 100).unwrap();
    // SAFETY: the allocation outlives the peer, and the test touches it only afterwards.
    let key = unsafe { ipc.export(allocation.info()) }.unwrap().key;
    let key = key.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
    again(&key, &[("CUDA_VISIBLE_DEVICES", "1,0".as_ref())]);
    call("hipMemcpy", &[&raw mut word as usize, allocation.info().base, 8, DEFAULT_KIND]);
    assert_eq!(word, 77);
}
