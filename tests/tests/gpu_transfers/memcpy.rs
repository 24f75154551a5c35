//! Transfers right after a `cuMemcpy` or a `cuMemset` that has returned, and may not have run.

use ucxide::{Buffer, Context, Foreign, Memory, MemoryKind};
use ucxide_tests::cuda::driver::is_hip;
use ucxide_tests::cuda::trial::{contents, expose, zeros};
use ucxide_tests::cuda::{Allocation, DefaultStream, DriverContext, Kind};
use ucxide_tests::machine::gpu;
use ucxide_tests::{Rank, pattern};

use crate::{LONG, matrix, over_each, pair};

const OLD: u64 = 1;
const NEW: u64 = 2;

/// A use of rank 0's buffer. The other rank's is as long.
#[derive(Clone, Copy, Debug)]
enum Use {
    Send,
    Put,
    PeerGet,
    Read,
    Receive,
    PeerPut,
}

const USES: [Use; 6] = [Use::Send, Use::Put, Use::PeerGet, Use::Read, Use::Receive, Use::PeerPut];

impl Use {
    /// Has the default stream write the memory late: with the new bytes if the use reads it, and
    /// otherwise with bytes that must not outlast the new ones.
    fn write_late(self, to: *mut u8, length: usize, new: &Allocation) {
        DefaultStream::delay();
        // SAFETY: the tests wait for the stream before they free either.
        unsafe {
            match self {
                Self::Receive | Self::PeerPut => DefaultStream::memset(to, 7, length),
                _ => DefaultStream::memcpy(to, new.pointer(), length),
            }
        }
    }

    /// Rank 0's part. It calls `just_before` as late as it can.
    fn own_side(self, rank: &Rank, mut buffer: Buffer, just_before: impl FnOnce()) {
        let endpoint = rank.endpoint();
        if let Self::Send | Self::Read | Self::Receive = self {
            just_before();
            match self {
                Self::Send => endpoint.send(0, &buffer).unwrap(),
                Self::Receive => drop(endpoint.recv(0, &mut buffer).unwrap()),
                _ => pattern::check_buffer(NEW, &buffer),
            }
            DefaultStream::synchronize();
            return pattern::check_buffer(NEW, &buffer);
        }
        let (region, key) = expose(rank, buffer);
        just_before();
        if let Self::Put = self {
            endpoint.put(&region, &key).unwrap();
        }
        // The barriers do not go through Ucxide.
        rank.barrier();
        rank.barrier();
        DefaultStream::synchronize();
        pattern::check(NEW, &contents(&region));
    }

    fn peers_side(self, rank: &Rank, mut buffer: Buffer) {
        let endpoint = rank.endpoint();
        let seed = if let Self::Receive | Self::PeerPut = self { NEW } else { OLD };
        buffer.write(0, &pattern::bytes(seed, buffer.len())).unwrap();
        match self {
            Self::Send => {
                endpoint.recv(0, &mut buffer).unwrap();
                pattern::check_buffer(NEW, &buffer);
            }
            Self::Receive => endpoint.send(0, &buffer).unwrap(),
            Self::Read => {}
            Self::Put | Self::PeerGet | Self::PeerPut => {
                let (mut region, key) = expose(rank, buffer);
                rank.barrier();
                match self {
                    Self::PeerGet => endpoint.get(&mut region, &key).unwrap(),
                    Self::PeerPut => endpoint.put(&region, &key).unwrap(),
                    _ => {}
                }
                pattern::check(NEW, &contents(&region));
                rank.barrier();
            }
        }
    }
}

/// A second handle for memory that the test keeps.
fn lend(context: &Context, pointer: *mut u8, length: usize) -> Buffer {
    // SAFETY: each test keeps the memory for longer, and uses one handle at a time.
    unsafe { context.adopt(Foreign::new(pointer, length)) }.unwrap()
}

/// Runs `case` on rank 0 for each use of each of `memories`, with a source of the new bytes.
fn for_each_use<M: Copy + std::fmt::Debug>(
    memories: impl Fn(&Rank) -> Vec<M>,
    case: impl Fn(&Rank, M, Use, usize, &Allocation),
) {
    over_each(pair(true), |rank| {
        DriverContext::primary(0);
        let theirs = zeros(rank, gpu(), LONG);
        for (index, memory) in memories(rank).into_iter().enumerate() {
            // Each use is tried with an eager and with a long message, though not in each memory.
            let length = [LONG, 64][index % 2];
            let new = Allocation::holding(Kind::Device, &pattern::bytes(NEW, length));
            for usage in USES {
                eprintln!("{usage:?} of {length} bytes of {memory:?}");
                match rank.index() {
                    0 => case(rank, memory, usage, length, &new),
                    _ => usage.peers_side(rank, lend(rank.context(), theirs.as_ptr(), length)),
                }
                rank.barrier();
            }
        }
    });
}

fn kinds(_: &Rank) -> Vec<Kind> {
    let kinds = [Kind::Vmm, Kind::PrivateVmm, Kind::Device, Kind::Pool, Kind::Managed];
    kinds[if is_hip() { 2 } else { 0 }..].to_vec()
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_copy_into_adopted_memory_of_any_kind_comes_before_its_next_use() {
    for_each_use(kinds, |rank, kind, usage, length, new| {
        let memory = Allocation::holding(kind, &pattern::bytes(OLD, length));
        let buffer = lend(rank.context(), memory.pointer(), length);
        usage.own_side(rank, buffer, || usage.write_late(memory.pointer(), length, new));
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_copy_from_before_the_memory_was_adopted_comes_before_its_first_use() {
    for_each_use(kinds, |rank, kind, usage, length, new| {
        let memory = Allocation::holding(kind, &pattern::bytes(OLD, length));
        usage.write_late(memory.pointer(), length, new);
        usage.own_side(rank, lend(rank.context(), memory.pointer(), length), || ());
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_copy_into_a_library_buffer_of_any_kind_comes_before_its_next_use() {
    let on_gpu = |rank: &Rank| {
        let mut memories: Vec<Memory> = matrix::memories(rank);
        memories.retain(|memory| memory.memory_type() == gpu().memory_type());
        memories.retain(|memory| memory.kind() != MemoryKind::PINNED);
        memories
    };
    for_each_use(on_gpu, |rank, memory, usage, length, new| {
        let buffer = pattern::buffer(rank.context(), memory, OLD, length);
        let pointer = buffer.as_ptr();
        usage.own_side(rank, buffer, || usage.write_late(pointer, length, new));
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_copy_comes_first_too_where_the_application_has_made_its_context_synchronous() {
    for_each_use(kinds, |rank, kind, usage, length, new| {
        DefaultStream::set_sync_memops(true);
        let memory = Allocation::holding(kind, &pattern::bytes(OLD, length));
        let buffer = lend(rank.context(), memory.pointer(), length);
        usage.own_side(rank, buffer, || {
            // The owner's own uses notice if it is cleared again.
            DefaultStream::set_sync_memops(matches!(usage, Use::PeerGet | Use::PeerPut));
            usage.write_late(memory.pointer(), length, new);
        });
    });
}
