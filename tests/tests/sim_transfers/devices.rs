//! Two GPUs.

use std::thread;

use ucxide::{After, ErrorKind, Memory, MemoryKind, MemoryType};
use ucxide_tests::cuda::trial::{carry, send_after_default_stream, zeros};
use ucxide_tests::cuda::{Allocation, DriverContext, Kind};
use ucxide_tests::model::Game;

use crate::{LONG, over_shm, pair};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn memory_of_any_device_is_mapped_for_any_other() {
    over_shm().run(|rank| {
        for kind in [MemoryKind::PLAIN, MemoryKind::VMM] {
            let memory = |device| Memory::CUDA.with_kind(kind).on_device(device);
            // The buffers stay, so that each is mapped for one device and then for the other.
            let mut buffers = [0, 1].map(|device| zeros(rank, memory(device), LONG));
            for (devices, seed) in
                [[0, 0], [0, 1], [1, 0], [1, 1]].into_iter().zip((0..).step_by(2))
            {
                for from in 0..2 {
                    let protocol =
                        carry(rank, from, seed + from as u64, &mut buffers[devices[rank.index()]]);
                    assert!(
                        protocol.starts_with("mapped"),
                        "{kind} {devices:?} went by {protocol}"
                    );
                }
            }
        }
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn foreign_memory_of_one_device_moves_while_another_is_current() {
    over_shm().run(|rank| {
        DriverContext::primary(1);
        let allocation = Allocation::new(Kind::Device, LONG);
        let current = DriverContext::primary(0);
        let mut buffer = allocation.adopt(rank.context());
        assert_eq!(buffer.memory(), Memory::CUDA.on_device(1));
        carry(rank, 0, 1, &mut buffer);
        assert_eq!(DriverContext::current(), Some(current));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn ranks_that_number_or_see_the_devices_differently_still_move_every_byte() {
    for visible in [["0,1", "1,0"], ["0", "1"]] {
        let job = over_shm().set_on(0, "CUDA_VISIBLE_DEVICES", visible[0]);
        job.set_on(1, "CUDA_VISIBLE_DEVICES", visible[1]).run(|rank| {
            let memories =
                vec![Memory::HOST, Memory::CUDA, Memory::CUDA.with_kind(MemoryKind::VMM)];
            Game { memories, longest: LONG, rounds: 15 }.play(rank, 400);
        });
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn random_operations_on_two_devices_agree_with_the_model() {
    let kinds = [MemoryKind::PLAIN, MemoryKind::VMM, MemoryKind::POOL];
    let on = |device| kinds.map(|kind| Memory::CUDA.with_kind(kind).on_device(device));
    let game = Game {
        memories: [&on(0)[..], &on(1), &[Memory::HOST]].concat(),
        longest: LONG,
        rounds: 40,
    };
    for transports in ["sm", "tcp"] {
        pair().over(transports).run(|rank| game.play(rank, 500));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_default_stream_is_that_of_the_buffers_gpu() {
    over_shm().run(|rank| {
        let [first, second] = [0, 1].map(DriverContext::primary);
        for (handle, kind) in
            [MemoryKind::PLAIN, MemoryKind::VMM, MemoryKind::POOL].iter().enumerate()
        {
            for poster in [None, Some(first)] {
                let buffer = zeros(rank, Memory::CUDA.with_kind(*kind).on_device(1), LONG);
                send_after_default_stream(rank, second, poster, handle, buffer);
            }
        }
        // A kernel of the posting thread's GPU may be writing another GPU's memory.
        let buffer = zeros(rank, Memory::CUDA.on_device(1), LONG);
        send_after_default_stream(rank, first, Some(first), 0, buffer);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_default_stream_for_a_host_buffer_is_refused_if_it_could_be_either_gpus() {
    over_shm().run(|rank| {
        let second = DriverContext::primary(1);
        send_after_default_stream(
            rank,
            second,
            None,
            0,
            zeros(rank, Memory::CUDA.with_kind(MemoryKind::PINNED), LONG),
        );

        DriverContext::primary(0);
        let endpoint = rank.endpoint();
        // SAFETY: a default stream is always valid.
        let send = || endpoint.send(0, &unsafe { After::stream(MemoryType::CUDA, 0 as _, [7]) });
        let error = thread::scope(|scope| scope.spawn(send).join().unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains("default stream"), "{error}");
    });
}
