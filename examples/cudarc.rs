//! GPU memory that cudarc allocated, sent from one process to another. It needs an NVIDIA GPU.
//!
//! `cargo run --example cudarc`, with `UCX_PLUGIN_PATH` naming the folder of `libuct_cuda.so`

use std::env;
use std::error::Error;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use ucxide::{After, Buffer, Context, Foreign, MemoryType};

const WEIGHTS: u64 = 1;
const COUNT: usize = 1 << 20;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let (context, stream) = (Context::new()?, CudaContext::new(0)?.new_stream()?);
    let weights: Vec<f32> = (0..COUNT).map(|index| index as f32).collect();
    match env::args().nth(1) {
        None => receive(&context, &stream, &weights),
        Some(address) => send(&context, &stream, &weights, &address),
    }
}

/// Makes a buffer of `slice`, for transfers that start once its stream has done its work.
///
/// # Safety
/// Nothing that is queued later touches the slice until the buffer is gone.
unsafe fn adopt(context: &Context, slice: &Arc<CudaSlice<f32>>) -> Result<After<Buffer>> {
    let stream = slice.stream();
    // The stream may not even have allocated the memory yet, but its address is known.
    let pointer = slice.device_ptr(stream).0 as *mut u8;
    // With an owner the memory outlives every transfer, even one whose request is dropped.
    let foreign = Foreign::new(pointer, slice.num_bytes()).owner(Arc::clone(slice));
    // SAFETY: the owner keeps the memory and its stream alive, transfers wait for earlier work, and
    // the caller vouches for later work.
    unsafe {
        Ok(After::stream(MemoryType::CUDA, stream.cu_stream().cast(), context.adopt(foreign)?))
    }
}

fn send(context: &Context, stream: &Arc<CudaStream>, weights: &[f32], address: &str) -> Result {
    let receiver = context.worker()?.connect_to(address)?;
    // SAFETY: the slice is not used again.
    let buffer = unsafe { adopt(context, &Arc::new(stream.clone_htod(weights)?))? };
    receiver.send(WEIGHTS, &buffer)?;
    Ok(receiver.close()?)
}

fn receive(context: &Context, stream: &Arc<CudaStream>, weights: &[f32]) -> Result {
    let slice = Arc::new(stream.alloc_zeros::<f32>(COUNT)?);
    // SAFETY: the slice is next used after the buffer has been dropped.
    let buffer = unsafe { adopt(context, &slice)? };

    let listener = context.worker()?.listen("127.0.0.1:0")?;
    let address = listener.local_addr().to_string();
    let mut process = Command::new(env::current_exe()?).arg(address).spawn()?;
    let (buffer, _) = listener.accept()?.start_recv(WEIGHTS, buffer).wait()?;
    let memory = buffer.into_inner().memory();

    assert!(stream.clone_dtoh(&*slice)? == weights);
    assert!(process.wait()?.success());
    println!("{COUNT} weights arrived in {} memory", memory.memory_type());
    Ok(())
}
