//! Memory and streams that the application made with HIP.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ucxide::{After, Buffer, Foreign, Memory, MemoryType};
use ucxide_tests::cuda::driver::{call, get, status};
use ucxide_tests::cuda::trial::{carry, zeros};
use ucxide_tests::{Job, Rank, pattern};

pub const LONG: usize = 1 << 20;

/// Each test frees the memory only after it has dropped the buffer.
fn adopt(rank: &Rank, address: usize) -> Buffer {
    // SAFETY: as above, and nothing else uses the memory meanwhile.
    unsafe { rank.context().adopt(Foreign::new(address as _, LONG)) }.unwrap()
}

/// Two processes, each on a device of its own.
fn on_two_devices(body: impl Fn(&Rank)) {
    Job::pair().over("sm").also("hip").run(|rank| {
        call("hipSetDevice", &[rank.index()]);
        body(rank);
        assert_eq!((status("hipGetLastError", &[]), get("hipGetDevice", &[])), (0, rank.index()));
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn each_kind_arrives_when_it_follows_another_at_the_same_address() {
    on_two_devices(|rank| {
        let kinds =
            ["hipMalloc", "hipMalloc", "hipHostMalloc", "hipMallocAsync", "hipMallocManaged"];
        let mut first = None;
        for (seed, allocate) in (0..).zip(kinds) {
            let address = get(allocate, &[LONG, (allocate == "hipMallocManaged").into()]);
            assert!(seed != 1 || first == Some(address), "the address did not return");
            first.get_or_insert(address);
            let mut buffer = adopt(rank, address);
            for from in [0, 1] {
                let protocol = carry(rank, from, 2 * seed + from as u64, &mut buffer);
                assert!(allocate != "hipMalloc" || protocol.starts_with("mapped"), "by {protocol}");
            }
            drop(buffer);
            rank.barrier();
            call(if allocate == "hipHostMalloc" { "hipHostFree" } else { "hipFree" }, &[address]);
        }
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_send_waits_for_the_applications_stream() {
    extern "C" fn block(gate: *mut Receiver<()>) {
        // SAFETY: the box was made for this one call.
        let _ = unsafe { Box::from_raw(gate) }.recv();
    }

    on_two_devices(|rank| {
        if rank.index() == 1 {
            let (sink, _) =
                rank.endpoint().start_recv(0, zeros(rank, Memory::HIP, LONG)).wait().unwrap();
            return assert!(sink.to_vec().unwrap() == [7; LONG]);
        }
        let (address, stream) = (get("hipMalloc", &[LONG]), get("hipStreamCreateWithFlags", &[1]));
        let mut buffer = adopt(rank, address);
        buffer.write(0, &pattern::bytes(1, LONG)).unwrap();
        let (release, gate) = mpsc::channel::<()>();
        let gate = Box::into_raw(Box::new(gate));
        call("hipLaunchHostFunc", &[stream, block as *const () as usize, gate as usize]);
        call("hipMemsetAsync", &[address, 7, LONG, stream]);
        // SAFETY: the stream is never destroyed.
        let buffer = unsafe { After::stream(MemoryType::HIP, stream as _, buffer) };
        let mut send = rank.endpoint().start_send(0, buffer);
        assert!(!send.wait_for(Duration::from_millis(30)));
        drop(release);
        send.wait().unwrap();
    });
}
