//! Memory that the application allocates through the driver.

use std::thread;

use ucxide::{ErrorKind, Foreign, Memory, MemoryKind};
use ucxide_tests::cuda::trial::{carry, contents, expose, warnings};
use ucxide_tests::cuda::{self, Allocation, CHUNK, DriverContext, Kind};
use ucxide_tests::{Rank, pattern};

use crate::{LONG, over_each, over_shm, pair};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn memory_is_detected_whether_the_driver_starts_before_or_after_the_library() {
    over_shm().unconnected().run(|rank| {
        if rank.index() == 1 {
            let mut bytes = [0_u8; 8];
            // SAFETY: the buffer goes before the bytes.
            let heap = unsafe { rank.context().adopt(Foreign::new(bytes.as_mut_ptr(), 8)) };
            assert_eq!(heap.unwrap().memory(), Memory::HEAP);
            rank.worker();
            assert!(!cuda::is_loaded());
        }
        DriverContext::primary(0);
        let allocations = Kind::ALL.map(|kind| (kind, Allocation::new(kind, LONG)));
        rank.connect();
        for (kind, allocation) in allocations {
            let mut buffer = allocation.adopt(rank.context());
            assert_eq!(buffer.memory(), Memory::CUDA.with_kind(kind.detected()).on_device(0));
            carry(rank, 0, 1, &mut buffer);
            carry(rank, 1, 2, &mut buffer);
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn an_address_that_returns_has_its_new_bytes_size_and_kind() {
    use Kind::*;
    // Each comes after memory of the same size, of another size, or of another kind.
    let lives = [(Device, 2), (Device, 2), (Device, 4), (Device, 1), (Managed, 2), (Device, 2)];
    let lives =
        lives.into_iter().chain([Pinned, Device, Vmm, Vmm, PrivateVmm, Vmm].map(|kind| (kind, 2)));
    let lives: Vec<_> = lives.chain([Pool, Pool, Device].map(|kind| (kind, 2))).collect();
    over_each(pair(true), |rank| {
        DriverContext::primary(0);
        let mut addresses = Vec::new();
        for (&(kind, chunks), seed) in lives.iter().zip((0..).step_by(2)) {
            let allocation = Allocation::new(kind, chunks * CHUNK);
            addresses.push(allocation.pointer());
            // SAFETY: the buffer goes first, and no request keeps it.
            let mut buffer = unsafe { allocation.lend(rank.context()) };
            assert_eq!(buffer.memory().kind(), kind.detected());
            for from in 0..2 {
                let protocol = carry(rank, from, seed + from as u64, &mut buffer);
                assert!(kind != Device || protocol.starts_with("mapped"), "by {protocol}");
                pattern::check(seed + from as u64, &allocation.read());
            }
        }
        assert!(addresses.windows(2).any(|two| two[0] == two[1]), "no address came back");
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

/// How many puts this rank has copied into its peer by itself.
fn mapped_puts(rank: &Rank) -> u64 {
    let used = rank.endpoint().counters().protocols;
    used.iter().filter(|used| used.protocol == "mapped put").map(|used| used.sent.operations).sum()
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn ipc_is_decided_for_each_allocation() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        for (kind, seed) in Kind::ALL.into_iter().chain([Kind::Device]).zip(1..) {
            let mut buffer = Allocation::new(kind, 3 * CHUNK + 5).adopt(rank.context());
            let protocol = carry(rank, 0, seed, &mut buffer);
            let mappable = matches!(kind, Kind::Device | Kind::Vmm);
            assert_eq!(protocol.starts_with("mapped"), mappable, "{kind:?} went by {protocol}");

            let (region, key) = expose(rank, buffer);
            if rank.index() == 0 {
                region.write(0, &pattern::bytes(seed + 100, region.len())).unwrap();
                let before = mapped_puts(rank);
                rank.endpoint().put(&region, &key).unwrap();
                assert_eq!(mapped_puts(rank) - before, mappable.into(), "{kind:?}");
            }
            rank.barrier();
            pattern::check(seed + 100, &contents(&region));
        }
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn vmm_memory_goes_by_ipc_if_exportable_and_else_is_staged_with_one_warning() {
    over_shm().set("UCX_LOG_LEVEL", "warn").run(|rank| {
        DriverContext::primary(0);
        let mut exportable = Allocation::new(Kind::Vmm, 2 * CHUNK).adopt(rank.context());
        assert!(carry(rank, 0, 1, &mut exportable).starts_with("mapped"));
        // Nothing would let these go by IPC, so they earn no warning.
        for kind in [Kind::Managed, Kind::Pool] {
            let mut buffer = Allocation::new(kind, 2 * CHUNK).adopt(rank.context());
            assert_eq!(carry(rank, 0, 1, &mut buffer), "shared staging");
        }
        assert_eq!(warnings(rank), [""; 0]);

        for seed in 2..5 {
            let mut private = Allocation::new(Kind::PrivateVmm, 2 * CHUNK).adopt(rank.context());
            assert_eq!(carry(rank, 0, seed, &mut private), "shared staging");
        }
        let warnings = warnings(rank);
        assert!(matches!(&warnings[..], [only] if only.contains("VMM")), "{warnings:?}");
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn strict_paths_make_staging_an_error_on_both_sides() {
    over_shm().set("UCX_STRICT_PATHS", "y").run(|rank| {
        DriverContext::primary(0);
        let own = rank.index() as u64;
        let private = Allocation::holding(Kind::PrivateVmm, &pattern::bytes(own, CHUNK));
        let mut private = private.adopt(rank.context());
        let error = match rank.index() {
            0 => rank.endpoint().send(0, &private).unwrap_err(),
            _ => rank.endpoint().recv(0, &mut private).unwrap_err(),
        };
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("UCX_STRICT_PATHS"), "{error}");
        pattern::check_buffer(own, &private);
        carry(rank, 0, 2, &mut Allocation::new(Kind::Vmm, CHUNK).adopt(rank.context()));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_vmm_buffer_is_exact_across_its_seams_before_and_after_a_chunk_is_remapped() {
    const MARGIN: usize = 4097;
    over_each(pair(true), |rank| {
        DriverContext::primary(0);
        for kind in [Kind::Vmm, Kind::PrivateVmm] {
            let mut expected = pattern::bytes(0, 3 * CHUNK);
            let (allocation, inner) =
                (Allocation::holding(kind, &expected), MARGIN..3 * CHUNK - MARGIN);
            // SAFETY: the views go first, and chunks are remapped only between transfers.
            let mut buffer = unsafe { allocation.lend(rank.context()) }.split_off(MARGIN).unwrap();
            buffer.split_off(inner.len()).unwrap();
            // Whichever side maps the other's memory, it meets a remapped source and sink.
            for (seed, from) in (1..).zip([0, 0, 1, 1]) {
                carry(rank, from, seed, &mut buffer);
                pattern::fill_at(seed, 0, &mut expected[inner.clone()]);
                pattern::assert_same(&allocation.read(), &expected);
                allocation.replace_chunk(1);
            }
        }
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

/// Moves the application's memory and the library's, by every sort of path.
fn carry_all(rank: &Rank, allocations: [Allocation; 3]) {
    let before = DriverContext::current();
    let own = rank.context().allocate(Memory::CUDA, LONG).unwrap();
    for mut buffer in
        allocations.map(|allocation| allocation.adopt(rank.context())).into_iter().chain([own])
    {
        assert_ne!(buffer.memory().kind(), MemoryKind::HEAP);
        carry(rank, 0, 1, &mut buffer);
        carry(rank, 1, 2, &mut buffer);
        carry(rank, 0, 3, &mut buffer.split_off(LONG - 8).unwrap());
        assert_eq!(DriverContext::current(), before);
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn any_thread_moves_memory_of_any_context_and_keeps_its_own() {
    over_shm().run(|rank| {
        let allocate =
            || [Kind::Device, Kind::Managed, Kind::Pinned].map(|kind| Allocation::new(kind, LONG));
        let on_a_bare_thread = |allocations| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    assert_eq!(DriverContext::current(), None);
                    carry_all(rank, allocations);
                });
            });
        };
        let created = DriverContext::create();
        carry_all(rank, allocate());
        on_a_bare_thread(allocate());

        let of_created = allocate();
        assert_ne!(DriverContext::primary(0), created);
        carry_all(rank, of_created);
        on_a_bare_thread(allocate());
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}
