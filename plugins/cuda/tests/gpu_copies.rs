//! Copies and their order, on any driver.

mod fixture;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fixture::application::use_device;
use fixture::{Gpu, alone, pages, pattern, piece};
use test_driver::{call, get};
use ucs::memory::MemoryKind;
use uct::{CopyFlags, Posted, Precedent, Token};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn gathered_pieces_of_any_length_and_alignment_arrive_and_touch_nothing_else() {
    const ROOM: usize = 16 << 20;
    let mut gpu = Gpu::open(&[]);
    let bytes = pattern(1, ROOM);
    // More entries than one launch takes, some that are cut up, and one that is left to a copy call.
    let short = (1..=70).flat_map(|length| (0..256).map(move |skews| (length, skews)));
    let long = [2047, 4096, 64 << 10, (64 << 10) + 1, 100_003].into_iter();
    let long = long.flat_map(|length| [0, 1, 4, 0x10, 0x33, 0x8f].map(|skews| (length, skews)));
    let (mut runs, mut expected, mut next) = (Vec::new(), vec![0; ROOM], 0);
    for (length, skews) in short.chain(long).chain([((8 << 20) + 5, 0x21)]) {
        let (to, from) = (next + skews / 16, next + skews % 16);
        expected[to..to + length].copy_from_slice(&bytes[from..from + length]);
        runs.push((to, from, length));
        next = (next + length + 32).next_multiple_of(16);
    }

    let device = [(); 2].map(|()| gpu.allocate(MemoryKind::PLAIN, ROOM));
    let host = [(); 2].map(|()| gpu.pin(pages(ROOM)).unwrap());
    let [source, first] = device.each_ref().map(|allocation| allocation.info().base);
    let second = gpu.allocate(MemoryKind::VMM, ROOM);
    let [upload, download] = host.each_ref().map(|pin| pin.span().address);
    gpu.write(source, &bytes);
    // SAFETY: the pages are the test's, and no device is using them.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), upload as *mut u8, ROOM) };

    for (destination, source, flags) in [
        (first, source, CopyFlags::empty()),
        (second.info().base, upload, CopyFlags::FROM_HOST),
        (download, source, CopyFlags::TO_HOST),
    ] {
        let pieces =
            runs.iter().map(|&(to, from, length)| piece(destination + to, source + from, length));
        gpu.post(&pieces.collect::<Vec<_>>(), flags | CopyFlags::KERNEL, 1);
        gpu.finish(1);
        assert!(gpu.read(destination, ROOM) == expected, "{flags:?}");
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn copies_along_one_route_run_and_end_in_posting_order() {
    let mut gpu = Gpu::open(&[]);
    let (device, host) =
        (gpu.allocate(MemoryKind::PLAIN, 4 << 20), gpu.allocate(MemoryKind::PINNED, 4 << 20));
    let flags = CopyFlags::TO_HOST | CopyFlags::KERNEL;
    for token in 1..=40 {
        let length = [4 << 20, 8, 1 << 20, 100][token as usize % 4];
        gpu.post(&[piece(host.info().base, device.info().base, length)], flags, token);
    }
    assert_eq!(gpu.finish(40), Vec::from_iter(1..=40));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn following_the_applications_work_ends_with_it_and_holds_up_no_copy() {
    extern "C" fn block(gate: *mut Receiver<()>) {
        // SAFETY: the box was made for this one call.
        let gate = unsafe { Box::from_raw(gate) };
        // A call that waits for the stream must fail the test, and not hang it.
        let _ = gate.recv_timeout(Duration::from_secs(60));
    }

    // A blocked stream would also block the calls of other tests that wait for the whole device.
    alone(&[], || {
        use_device(0);
        let mut gpu = Gpu::open(&[("CUDA_COPY_MAX_STREAMS", "1")]);
        let allocation = gpu.allocate(MemoryKind::PLAIN, 100);
        let (stream, event) = (get("cuStreamCreate", &[1]), get("cuEventCreate", &[2]));
        let (open, gate) = mpsc::channel::<()>();
        let gate = Box::into_raw(Box::new(gate));
        call("cuLaunchHostFunc", &[stream, block as *const () as usize, gate as usize]);
        call("cuEventRecord", &[event, stream]);

        call("cuCtxSetCurrent", &[0]);
        for (precedent, token) in [(Precedent::Stream(stream), 1), (Precedent::Event(event), 2)] {
            // SAFETY: the handles are valid.
            let posted = unsafe { gpu.interface.follow(precedent, Token(token)) };
            assert_eq!(posted, Ok(Posted::Pending));
        }
        call("cuEventDestroy_v2", &[event]);
        assert!(gpu.interface.arm() && !gpu.signalled(Duration::from_millis(20)));
        assert_eq!(gpu.read(allocation.info().base, 100), [0; 100]);
        assert_eq!(gpu.progress(false), []);

        open.send(()).expect("something waited for the stream until it gave up");
        let mut ended = gpu.finish(2);
        ended.sort();
        assert_eq!((ended, get("cuCtxGetCurrent", &[])), (vec![1, 2], 0));
    });
}
