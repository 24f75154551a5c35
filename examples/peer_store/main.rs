//! A kernel on each rank stores straight into the next rank's GPU heap, through the table of bases.
//! It needs an NVIDIA GPU, which the ranks may share.
//!
//! `torchrun --nproc-per-node 2 --no-python target/debug/examples/peer_store`, with `UCX_PLUGIN_PATH`
//! naming the folder of `libuct_cuda.so`

use std::error::Error;
use std::ffi::{CString, c_void};

use cudarc::driver::CudaContext;
use cudarc::driver::result::{launch_kernel, module};
use ucxide::job::{Group, Heap};
use ucxide::{Context, Memory};

const COUNT: u32 = 1 << 20;
const THREADS: u32 = 256;

fn main() -> Result<(), Box<dyn Error>> {
    let group = Group::join(&Context::new()?)?;
    let (rank, size) = (group.rank(), group.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let device = rank % CudaContext::device_count()?.max(1) as usize;
    let stream = CudaContext::new(device)?.new_stream()?;

    let heap = Heap::new(&group, Memory::CUDA.on_device(device as u32), 8 * COUNT as usize)?;
    let outbox = heap.allocate::<u32>(COUNT as usize)?;
    let inbox = heap.allocate::<u32>(COUNT as usize)?;
    outbox.write(0, &words_of(rank))?;
    if heap.base(next)?.is_none() {
        return Err(
            format!("rank {next}'s heap cannot be mapped; UCX_LOG_LEVEL=info says why").into()
        );
    }

    let ptx = CString::new(include_str!("push.ptx"))?;
    let (mut bases, mut peer, mut offset) = (heap.bases()?, next as u32, inbox.offset() as u64);
    let (mut words, mut count) = (outbox.as_ptr(), COUNT);
    let mut arguments: [*mut c_void; 5] = [
        (&raw mut bases).cast(),
        (&raw mut peer).cast(),
        (&raw mut offset).cast(),
        (&raw mut words).cast(),
        (&raw mut count).cast(),
    ];
    stream.context().bind_to_thread()?;
    // SAFETY: the arguments are those of push.cu. Both arrays have `COUNT` words, the peer's heap is
    // mapped, and it stays until the barrier.
    unsafe {
        let push = module::get_function(module::load_data(ptx.as_ptr().cast())?, c"push".into())?;
        let (grid, block) = ((COUNT.div_ceil(THREADS), 1, 1), (THREADS, 1, 1));
        launch_kernel(push, grid, block, 0, stream.cu_stream(), &mut arguments)?;
    }
    stream.synchronize()?;
    group.barrier()?;

    let right = inbox.to_vec()? == words_of(previous);
    let verdicts = group.allgather(&[right.into()])?;
    if let Some(wrong) = verdicts.iter().position(|verdict| verdict != &[1]) {
        return Err(format!("rank {wrong} read the wrong words").into());
    }
    if rank == 0 {
        println!("in a job of {size}, each rank read the {COUNT} words that a kernel stored");
    }
    Ok(())
}

/// No word is zero, as a new array's are, and no two ranks have the same words.
fn words_of(rank: usize) -> Vec<u32> {
    (0..COUNT).map(|index| (index + rank as u32 * COUNT).wrapping_mul(2) | 1).collect()
}
