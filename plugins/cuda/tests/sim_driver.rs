//! What only a simulated driver shows: the calls made, a second device, and failures.

mod fixture;

use std::sync::mpsc;
use std::time::Duration;

use fixture::application::{map_chunk, use_device};
use fixture::{Gpu, alone, assert_passes, pages, pattern, piece, this_test_with};
use test_driver::simulator::{calls, fail, hold, live};
use test_driver::{await_gather_kernel, call, get};
use ucs::memory::{MemoryFlags, MemoryKind};
use uct::{Allocation, CopyFlags, ErrorKind, Piece, Posted, Token};

/// An allocation, and `count` pieces that copy its first half to its second.
fn blocks(gpu: &mut Gpu, count: usize) -> (Allocation, Vec<Piece>) {
    let allocation = gpu.allocate(MemoryKind::PLAIN, 128 * count);
    await_gather_kernel();
    let base = allocation.info().base;
    gpu.write(base, &pattern(count, 64 * count));
    (
        allocation,
        (0..count).map(|index| piece(base + 64 * (count + index), base + 64 * index, 64)).collect(),
    )
}

/// The launches and the copy calls that `work` makes.
fn cost(work: impl FnOnce()) -> (usize, usize) {
    let before = (calls(c"cuLaunchKernel"), calls(c"cuMemcpyAsync"));
    work();
    (calls(c"cuLaunchKernel") - before.0, calls(c"cuMemcpyAsync") - before.1)
}

/// Has a warning end the process.
fn forbid_warnings() {
    struct Strict;
    impl log::Log for Strict {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            eprintln!("{}", record.args());
            std::process::exit(1);
        }
        fn flush(&self) {}
    }

    log::set_logger(&Strict).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
}

fn post_each(gpu: &mut Gpu, pieces: &[Piece], flags: CopyFlags) {
    for (token, piece) in (1..).zip(pieces) {
        gpu.post(&[*piece], flags, token);
    }
    gpu.finish(pieces.len());
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_lone_copy_starts_at_once_and_queued_ones_share_a_launch() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        let (_allocation, pieces) = blocks(&mut gpu, 32);
        assert_eq!(cost(|| gpu.post(&pieces[..1], CopyFlags::KERNEL, 1)), (0, 1));
        while gpu.progress(false).is_empty() {
            std::thread::yield_now();
        }
        assert_eq!(calls(c"cuStreamAddCallback"), 0);

        assert_eq!(cost(|| post_each(&mut gpu, &pieces, CopyFlags::KERNEL)), (1, 1));
        assert_eq!(cost(|| post_each(&mut gpu, &pieces, CopyFlags::KERNEL)), (1, 0));
        assert_eq!(cost(|| post_each(&mut gpu, &pieces, CopyFlags::empty())), (0, 32));
        assert_eq!(gpu.read(pieces[0].destination as usize, 64 * 32), pattern(32, 64 * 32));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_few_copies_to_the_host_stay_off_the_compute_engine() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        let (_allocation, mut pieces) = blocks(&mut gpu, 4);
        let host = gpu.allocate(MemoryKind::PINNED, 64);
        pieces.iter_mut().for_each(|piece| piece.destination = host.info().base as u64);
        let flags = CopyFlags::KERNEL | CopyFlags::TO_HOST;
        assert_eq!(cost(|| post_each(&mut gpu, &pieces, flags)), (0, 4));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn without_the_kernel_each_piece_is_a_copy_call() {
    alone(&[("SIM_CUDA_FAIL", "cuModuleLoadData=222")], || {
        for (kernel, loads) in [("no", 0), ("yes", 1)] {
            let mut gpu = Gpu::open(&[("CUDA_COPY_KERNEL", kernel)]);
            let (_allocation, pieces) = blocks(&mut gpu, 8);
            for _ in 0..2 {
                assert_eq!(cost(|| gpu.post(&pieces, CopyFlags::KERNEL, 1)), (0, 8));
                gpu.finish(1);
            }
            assert_eq!(calls(c"cuModuleLoadData"), loads);
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_list_of_unregistered_memory_goes_by_copy_calls_while_the_kernel_cannot_be_loaded() {
    extern "C" fn block(gate: Box<mpsc::Receiver<()>>) {
        let _ = gate.recv_timeout(Duration::from_secs(60));
    }

    alone(&[], || {
        use_device(0);
        let (mut gpu, base) = (Gpu::open(&[]), get("cuMemAlloc_v2", &[1024]));
        let pieces =
            Vec::from_iter((0..8).map(|at| piece(base + 512 + 64 * at, base + 64 * at, 64)));
        let mut copy = |seed| {
            gpu.write(base, &pattern(seed, 512));
            let cost = cost(|| gpu.post(&pieces, CopyFlags::KERNEL, 1));
            gpu.finish(1);
            assert_eq!(gpu.read(base + 512, 512), pattern(seed, 512));
            cost
        };
        let (open, gate) = mpsc::channel::<()>();
        let (stream, gate) = (get("cuStreamCreate", &[1]), Box::into_raw(Box::new(gate)));
        call("cuLaunchHostFunc", &[stream, block as *const () as usize, gate as usize]);
        assert_eq!([copy(1), copy(2)], [(0, 8); 2]);
        while calls(c"cuModuleLoadData") == 0 {
            std::thread::yield_now();
        }
        open.send(()).expect("something waited for the stream until it gave up");

        await_gather_kernel();
        let pinned = calls(c"cuMemHostAlloc");
        assert_eq!((copy(3), calls(c"cuMemHostAlloc")), ((1, 0), pinned));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_copy_waits_for_the_only_stream_even_if_its_last_user_never_calls_again() {
    alone(&[], || {
        let [mut absent, mut present] =
            [(); 2].map(|()| Gpu::open(&[("CUDA_COPY_MAX_STREAMS", "1")]));
        let (_allocation, pieces) = blocks(&mut absent, 2);
        hold(true);
        absent.post(&pieces[..1], CopyFlags::empty(), 1);
        assert_eq!(cost(|| present.post(&pieces[1..], CopyFlags::empty(), 2)), (0, 0));
        assert_eq!(live(c"streams"), 1);
        assert!(present.interface.arm() && !present.signalled(Duration::from_millis(20)));
        hold(false);
        assert!(present.signalled(Duration::from_secs(60)));
        assert_eq!(present.finish(1), [2]);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_refused_call_fails_its_copy_and_no_other() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        let (_allocation, pieces) = blocks(&mut gpu, 4);
        for (function, flags) in [
            (c"cuMemcpyAsync", CopyFlags::empty()),
            (c"cuEventRecord", CopyFlags::empty()),
            (c"cuLaunchKernel", CopyFlags::KERNEL),
        ] {
            fail(function, 2, 1);
            gpu.post(&pieces, flags, 1);
            gpu.post(&pieces, flags, 2);
            let mut ended = gpu.outcomes(2);
            ended.sort_by_key(|(token, _)| *token);
            let error = ended[0].1.as_ref().unwrap_err().to_string();
            assert!(error.contains(function.to_str().unwrap()) && ended[1].1.is_ok(), "{ended:?}");
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_fault_on_the_device_wakes_a_sleeper_with_an_error() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        use_device(0);
        let base = get("cuMemAddressReserve", &[2 << 20]);
        map_chunk(base, 2 << 20, false, true);
        hold(true);
        gpu.post(&[piece(base + 64, base, 64)], CopyFlags::empty(), 1);
        assert!(gpu.interface.arm());
        call("cuMemUnmap", &[base, 2 << 20]);
        hold(false);
        assert!(gpu.signalled(Duration::from_secs(60)));
        assert!(gpu.outcomes(1)[0].1.as_ref().unwrap_err().to_string().contains("ILLEGAL_ADDRESS"));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn dropping_everything_waits_for_copies_and_leaves_nothing() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        let (allocation, pieces) = blocks(&mut gpu, 4);
        let kinds = MemoryKind::NAMED.iter().filter(|(kind, _)| *kind != MemoryKind::HEAP);
        let kinds: Vec<_> = kinds.map(|&(kind, _)| gpu.allocate(kind, 10)).collect();
        let pin = gpu.pin(pages(4096)).unwrap();
        // SAFETY: the allocation is live, and only this test uses it.
        let export = unsafe { gpu.ipc.export(kinds[4].info()) }.unwrap();
        let descriptor = export.descriptor.as_ref().map(std::os::fd::AsFd::as_fd);
        let mapping = gpu.ipc.import(&export.key, descriptor, None).unwrap();
        gpu.post(&pieces, CopyFlags::KERNEL, 1);
        gpu.interface.arm();
        gpu.interface = gpu.copy.interface().unwrap();
        assert_eq!(gpu.read(pieces[0].destination as usize, 256), pattern(4, 256));

        drop((gpu, mapping, pin, kinds, allocation));
        for what in [c"allocations", c"imports", c"pins", c"streams", c"events", c"contexts"] {
            assert_eq!(live(what), 0, "{what:?}");
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_driver_that_has_shut_down_is_left_in_silence() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        let (allocation, pieces) = blocks(&mut gpu, 4);
        gpu.post(&pieces, CopyFlags::KERNEL, 1);
        forbid_warnings();
        let events = [c"cuEventQuery", c"cuEventSynchronize", c"cuEventDestroy"];
        for function in [c"cuCtxPushCurrent", c"cuDeviceGet"].into_iter().chain(events) {
            fail(function, 4, -1);
        }
        assert_eq!(gpu.outcomes(1)[0].1.as_ref().unwrap_err().kind(), ErrorKind::Closed);
        drop((gpu, allocation));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn detecting_pinning_and_allocating_make_no_context_on_an_unused_device() {
    alone(&[], || {
        let gpu = Gpu::open(&[]);
        call("cuInit", &[0]);
        get("cuCtxCreate_v2", &[0, 1]);
        let address = get("cuMemAlloc_v2", &[100]);
        assert_eq!(gpu.copy.describe(address).unwrap().device, 1);
        assert_eq!((gpu.copy.devices().unwrap().len(), live(c"contexts")), (2, 1));

        use_device(1);
        call("cuCtxSetCurrent", &[0]);
        let _pin = gpu.pin(pages(4096)).unwrap();
        let allocation = gpu.copy.allocate(MemoryKind::PLAIN, None, 1).unwrap();
        assert_eq!((allocation.info().device, live(c"contexts")), (1, 2));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_device_settings_take_effect_and_are_named_in_errors() {
    let allocate = |values: &[(&str, &str)], device| {
        let allocation = Gpu::open(values).copy.allocate(MemoryKind::PLAIN, device, 1);
        allocation.map(|allocation| allocation.info().device).map_err(|error| error.to_string())
    };
    assert_eq!(allocate(&[("CUDA_COPY_DEFAULT_DEVICE", "1")], None), Ok(1));
    assert_eq!(allocate(&[("CUDA_COPY_DEVICES", "1")], None), Ok(1));
    for (name, value, device) in [
        ("UCX_CUDA_COPY_DEVICES", "1", Some(0)),
        ("UCX_CUDA_COPY_DEVICES", "0,5", None),
        ("UCX_CUDA_COPY_DEFAULT_DEVICE", "2", None),
    ] {
        assert!(allocate(&[(name, value)], device).unwrap_err().contains(name));
    }
    assert!(allocate(&[], Some(2)).unwrap_err().contains("there is no GPU 2"));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn blocking_streams_order_copies_after_the_default_stream() {
    alone(&[("SIM_CUDA_DELAY_US", "0")], || {
        extern "C" fn dawdle(_: usize) {
            std::thread::sleep(Duration::from_millis(100));
        }
        use_device(0);
        let mut gpu = Gpu::open(&[("CUDA_COPY_BLOCKING_STREAMS", "yes")]);
        let allocation = gpu.allocate(MemoryKind::PLAIN, 8);
        call("cuLaunchHostFunc", &[0, dawdle as *const () as usize, 0]);
        call("cuMemsetD8Async", &[allocation.info().base, 7, 8, 0]);
        assert_eq!(gpu.read(allocation.info().base, 8), [7; 8]);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn an_import_is_addressable_by_the_kernel_of_the_device_that_asked() {
    alone(&[], || {
        let mut gpu = Gpu::open(&[]);
        for kind in [MemoryKind::PLAIN, MemoryKind::VMM] {
            let allocation = gpu.allocate(kind, 100);
            gpu.write(allocation.info().base, &pattern(1, 50));
            // SAFETY: the allocation is live, and only this test uses it.
            let export = unsafe { gpu.ipc.export(allocation.info()) }.unwrap();
            let descriptor = export.descriptor.as_ref().map(std::os::fd::AsFd::as_fd);

            fail(c"cuDeviceCanAccessPeer", 801, 1);
            let refusal = gpu.ipc.import(&export.key, descriptor, Some(1)).err().unwrap();
            assert_eq!(refusal.kind(), ErrorKind::Unreachable);

            let mapping = gpu.ipc.import(&export.key, descriptor, Some(1)).unwrap();
            let base = mapping.span().address;
            let pieces = [0, 25].map(|at| piece(base + 50 + at, base + at, 25));
            let flags = CopyFlags::KERNEL | CopyFlags::WAIT;
            // SAFETY: the mapping outlives the call, which waits.
            let posted = unsafe { gpu.interface.copy(1, &pieces, flags, Token::NONE) };
            assert_eq!(posted, Ok(Posted::Done));
            assert_eq!(gpu.read(allocation.info().base + 50, 50), pattern(1, 50));
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_card_with_a_small_bar_never_registers_whole_allocations() {
    alone(&[("SIM_CUDA_NAME", "Tesla T4")], || {
        let gpu = Gpu::open(&[("CUDA_COPY_REG_WHOLE_ALLOC", "on")]);
        let flags = gpu.allocate(MemoryKind::PLAIN, 100).info().flags;
        assert!(!flags.contains(MemoryFlags::REGISTER_WHOLE));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_driver_with_no_device_says_so() {
    alone(&[("SIM_CUDA_DEVICES", "0")], || {
        let error = Gpu::open(&[]).copy.devices().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoDevice);
        assert!(error.to_string().contains("CUDA_ERROR_NO_DEVICE"), "{error}");
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_device_with_little_memory_keeps_few_lists_in_flight() {
    // The device is slow enough that a launch must wait for one of its two lists.
    alone(&[("SIM_CUDA_MEMORY", "268435456"), ("SIM_CUDA_DELAY_US", "50000")], || {
        const COUNT: usize = 5 * (16 << 10);
        let mut gpu = Gpu::open(&[]);
        let (_allocation, pieces) = blocks(&mut gpu, COUNT);
        let before = live(c"allocations");
        assert_eq!(cost(|| gpu.post(&pieces, CopyFlags::KERNEL, 1)), (5, 0));
        assert_eq!(live(c"allocations"), before);
        gpu.finish(1);
        assert!(gpu.read(pieces[0].destination as usize, 64 * COUNT) == pattern(COUNT, 64 * COUNT));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn after_a_device_reset_nothing_old_is_touched_and_a_new_domain_works() {
    alone(&[], || {
        forbid_warnings();
        let host = pages(4096);
        for is_used_again in [false, true] {
            let mut old = Gpu::open(&[]);
            let (allocation, pieces) = blocks(&mut old, 4);
            let (chunk, pin) = (old.allocate(MemoryKind::VMM, 1), old.pin(host).unwrap());
            old.post(&pieces, CopyFlags::KERNEL, 1);
            call("cuDevicePrimaryCtxReset_v2", &[0]);

            let new = is_used_again.then(|| {
                let mut new = Gpu::open(&[]);
                (blocks(&mut new, 4), new.pin(host).unwrap(), new)
            });
            let destroyed = || [c"cuEventDestroy", c"cuStreamDestroy", c"cuMemFree"].map(calls);
            let (before, queries) = (destroyed(), calls(c"cuEventQuery"));
            old.post(&pieces, CopyFlags::KERNEL, 2);
            for (_, outcome) in old.outcomes(2) {
                assert!(outcome.unwrap_err().to_string().contains("GPU 0 has been reset"));
            }
            drop((old, allocation, chunk, pin));
            assert_eq!((destroyed(), calls(c"cuEventQuery")), (before, queries));

            if let Some(((_allocation, pieces), _pin, mut new)) = new {
                assert_eq!(live(c"pins"), 1);
                new.post(&pieces, CopyFlags::KERNEL, 1);
                new.finish(1);
                assert_eq!(new.read(pieces[0].destination as usize, 256), pattern(4, 256));
            }
            assert_eq!([c"allocations", c"contexts"].map(live), [0, 0]);
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_chunk_in_host_memory_belongs_to_a_device_that_can_reach_it_or_to_none() {
    const LENGTH: usize = 2 << 20;
    alone(&[], || {
        use_device(1);
        let (mut gpu, base) = (Gpu::open(&[]), get("cuMemAddressReserve", &[LENGTH]));
        // `CUmemAllocationProp` for NUMA node 0, and `CUmemAccessDesc` for device 1.
        let (properties, access) = ([1_u32, 0, 3, 0, 0, 0, 0, 0], [1_u32, 1, 3]);
        let chunk = get("cuMemCreate", &[LENGTH, properties.as_ptr() as usize, 0]);
        call("cuMemMap", &[base, LENGTH, 0, chunk, 0]);
        assert_eq!(gpu.copy.allocation_id(base), None);

        call("cuMemSetAccess", &[base, LENGTH, access.as_ptr() as usize, 1]);
        let memory = gpu.copy.describe(base).unwrap();
        assert_eq!((gpu.copy.allocation_id(base), memory.device), (Some(memory.id), 1));
        assert!(memory.flags.contains(MemoryFlags::KERNEL));
        let (bytes, mut back) = (pattern(1, 100), vec![0_u8; 100]);
        for (piece, flags) in [
            (piece(base, bytes.as_ptr() as usize, 100), CopyFlags::FROM_HOST),
            (piece(back.as_mut_ptr() as usize, base, 100), CopyFlags::TO_HOST),
        ] {
            let flags = flags | CopyFlags::WAIT;
            // SAFETY: both sides outlive the call, which waits.
            let posted = unsafe { gpu.interface.copy(memory.device, &[piece], flags, Token::NONE) };
            assert_eq!(posted, Ok(Posted::Done));
        }
        assert_eq!((back, live(c"contexts")), (bytes, 1));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_handle_that_an_older_mapping_stands_in_the_way_of_is_refused_only_for_now() {
    const KEYS: &str = "UCXIDE_TEST_KEYS";
    if let Ok(keys) = std::env::var(KEYS) {
        let keys: Vec<u8> = keys.split(',').map(|byte| byte.parse().unwrap()).collect();
        let (gpu, (older, newer)) = (Gpu::open(&[]), keys.split_at(keys.len() / 2));
        let mapping = gpu.ipc.import(older, None, None).unwrap();
        assert_eq!(gpu.ipc.import(newer, None, None).err().unwrap().kind(), ErrorKind::Exhausted);
        drop(mapping);
        while live(c"imports") > 0 {
            std::thread::yield_now();
        }
        return drop(gpu.ipc.import(newer, None, None).unwrap());
    }
    alone(&[], || {
        use_device(0);
        let gpu = Gpu::open(&[]);
        // SAFETY: the allocation is live, and only this test uses it.
        let key = |base| unsafe { gpu.ipc.export(&gpu.copy.describe(base).unwrap()) }.unwrap().key;
        let base = get("cuMemAlloc_v2", &[100]);
        let older = key(base);
        call("cuMemFree_v2", &[base]);
        assert_eq!(get("cuMemAlloc_v2", &[100]), base);
        let keys = Vec::from_iter([older, key(base)].concat().iter().map(u8::to_string));
        assert_passes(this_test_with(KEYS, &keys.join(",")).env("SIM_CUDA_ALREADY_MAPPED", "1"));
    });
}
