//! Modules, and the one kernel that is emulated: `gather(const Piece *pieces, unsigned count)`.

use std::ffi::c_void;

use crate::driver::{self, Handle};
use crate::entry::{In, Out, Text, call};
use crate::memory::access::{Access, Engine, Spans};
use crate::status::*;

const KERNEL: &str = "gather";
const MOST_THREADS_IN_A_BLOCK: u64 = 1024;

/// A loaded module. Its handle also serves as the handle of its kernel.
pub(crate) struct Module {
    pub(crate) context: Handle,
    has_kernel: bool,
}

/// A `Piece` is three of these: destination, source and length.
const WORD: usize = size_of::<u64>();

fn gather(context: Handle, table: usize, count: usize) -> Result {
    let reach = |address, length, access| {
        driver::lock().reach(context, Engine::Kernel, address, length, access)
    };
    require(table.is_multiple_of(WORD), ILLEGAL_ADDRESS)?;
    let table = reach(table, count * 3 * WORD, Access::Read)?.to_vec();
    let (words, _) = table.as_chunks::<WORD>();
    for piece in words.as_chunks::<3>().0 {
        let [destination, source, length] = piece.map(usize::from_ne_bytes);
        let destination: Spans = reach(destination, length, Access::Write)?;
        destination.copy_from(&reach(source, length, Access::Read)?);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(module: Out<Handle>, image: Text) -> Status {
    call("cuModuleLoadData", || {
        let mut driver = driver::lock();
        let context = driver.current()?.handle;
        let ptx = image.get().ok().filter(|text| text.contains(".version")).ok_or(INVALID_IMAGE)?;
        let has_kernel = ptx
            .split(".entry")
            .skip(1)
            .any(|entry| entry.split('(').next().is_some_and(|name| name.trim() == KERNEL));
        let handle = driver::new_handle();
        module.set(handle)?;
        driver.modules.insert(handle, Module { context, has_kernel });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    call("cuModuleUnload", || {
        let mut driver = driver::lock();
        driver.current()?;
        driver.modules.remove(&module).map(drop).ok_or(INVALID_HANDLE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) -> Status {
    call("cuModuleGetFunction", || {
        let has_kernel = driver::lock().modules.get(&module).ok_or(INVALID_HANDLE)?.has_kernel;
        require(has_kernel && name.get()? == KERNEL, NOT_FOUND)?;
        function.set(module)
    })
}

/// The `kernelParams` array of the kernel.
#[repr(C)]
struct Parameters {
    pieces: In<usize>,
    count: In<u32>,
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    _shared_bytes: u32,
    stream: Handle,
    parameters: Option<&Parameters>,
    extra: *const c_void,
) -> Status {
    call("cuLaunchKernel", || {
        let mut driver = driver::lock();
        driver.current()?;
        let context = driver.modules.get(&function).ok_or(INVALID_HANDLE)?.context;
        require(driver.stream_context(stream)? == context, INVALID_HANDLE)?;
        let threads = [block_x, block_y, block_z].map(u64::from);
        let threads = threads.into_iter().fold(1, u64::saturating_mul);
        require((1..=MOST_THREADS_IN_A_BLOCK).contains(&threads), INVALID_VALUE)?;
        require((1..=i32::MAX as u32).contains(&grid_x), INVALID_VALUE)?;
        require([grid_y, grid_z].iter().all(|size| (1..=65535).contains(size)), INVALID_VALUE)?;
        require(extra.is_null(), NOT_SUPPORTED)?;
        let parameters = parameters.ok_or(INVALID_VALUE)?;
        let (table, count) = (parameters.pieces.get()?, parameters.count.get()? as usize);
        driver.submit(stream, Box::new(move || gather(context, table, count))).map(drop)
    })
}
