//! Modules, and the kernels that are emulated.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use crate::context;
use crate::driver::{self, Handle};
use crate::entry::{In, Out, Text, call};
use crate::memory::access::{Access, Engine, Spans};
use crate::status::*;

const MOST_THREADS_IN_A_BLOCK: u64 = 1024;

/// A loaded module. Its handle also serves as the handle of its kernel.
pub(crate) struct Module {
    pub(crate) context: Handle,
    kernel: Option<Kernel>,
}

#[derive(Clone, Copy)]
enum Kernel {
    Gather,
    Push,
    Spin,
}

impl Kernel {
    fn name(self) -> &'static str {
        match self {
            Self::Gather => "gather",
            Self::Push => "push",
            Self::Spin => "spin",
        }
    }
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

/// Copies `length` bytes from `source` to `offset` past the base that is stored at `entry`.
fn push(context: Handle, entry: usize, offset: usize, source: usize, length: usize) -> Result {
    let reach = |address, length, access| {
        driver::lock().reach(context, Engine::Kernel, address, length, access)
    };
    let base = reach(entry, WORD, Access::Read)?.to_vec();
    let target = usize::from_ne_bytes(base.as_chunks().0[0]).wrapping_add(offset);
    require(entry.is_multiple_of(WORD) && (target | source).is_multiple_of(4), ILLEGAL_ADDRESS)?;
    reach(target, length, Access::Write)?.copy_from(&reach(source, length, Access::Read)?);
    Ok(())
}

/// Runs until the word at `flag` is not 0. If that takes too long, it sets the word to all ones.
fn spin(context: Handle, flag: usize, limit: Duration) -> Result {
    let word = driver::lock().reach(context, Engine::Kernel, flag, 4, Access::Write)?;
    let start = Instant::now();
    while word.to_vec() == [0; 4] {
        if start.elapsed() > limit {
            word.fill(u8::MAX);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(module: Out<Handle>, image: Text) -> Status {
    call("cuModuleLoadData", || {
        let context = driver::lock().current()?.handle;
        context::synchronize(context)?;
        let mut driver = driver::lock();
        let ptx = image.get().ok().filter(|text| text.contains(".version")).ok_or(INVALID_IMAGE)?;
        let kernel = ptx.split(".entry").skip(1).find_map(|entry| {
            let name = entry.split('(').next()?.trim();
            [Kernel::Gather, Kernel::Push, Kernel::Spin]
                .into_iter()
                .find(|kernel| kernel.name() == name)
        });
        let handle = driver::new_handle();
        module.set(handle)?;
        driver.modules.insert(handle, Module { context, kernel });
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
        let kernel = driver::lock().modules.get(&module).ok_or(INVALID_HANDLE)?.kernel;
        require(kernel.ok_or(NOT_FOUND)?.name() == name.get()?, NOT_FOUND)?;
        function.set(module)
    })
}

/// The `kernelParams` array of `gather`.
#[repr(C)]
struct GatherParameters {
    pieces: In<usize>,
    count: In<u32>,
}

/// The same for `push`.
#[repr(C)]
struct PushParameters {
    bases: In<usize>,
    peer: In<u32>,
    offset: In<usize>,
    words: In<usize>,
    count: In<u32>,
}

/// The same for `spin`.
#[repr(C)]
struct SpinParameters {
    flag: In<usize>,
    nanoseconds: In<u64>,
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
    parameters: *const c_void,
    extra: *const c_void,
) -> Status {
    call("cuLaunchKernel", || {
        let mut driver = driver::lock();
        driver.current()?;
        let Module { context, kernel } = *driver.modules.get(&function).ok_or(INVALID_HANDLE)?;
        require(driver.stream_context(stream)? == context, INVALID_HANDLE)?;
        let threads = [block_x, block_y, block_z].map(u64::from);
        let threads = threads.into_iter().fold(1, u64::saturating_mul);
        require((1..=MOST_THREADS_IN_A_BLOCK).contains(&threads), INVALID_VALUE)?;
        require((1..=i32::MAX as u32).contains(&grid_x), INVALID_VALUE)?;
        require([grid_y, grid_z].iter().all(|size| (1..=65535).contains(size)), INVALID_VALUE)?;
        require(extra.is_null(), NOT_SUPPORTED)?;
        require(!parameters.is_null(), INVALID_VALUE)?;
        match kernel.ok_or(INVALID_HANDLE)? {
            Kernel::Gather => {
                // SAFETY: the C caller passed a pointer for each of the kernel's parameters.
                let GatherParameters { pieces, count } = unsafe { &*parameters.cast() };
                let (table, count) = (pieces.get()?, count.get()? as usize);
                driver.submit(stream, Box::new(move || gather(context, table, count))).map(drop)
            }
            Kernel::Spin => {
                // SAFETY: as above.
                let SpinParameters { flag, nanoseconds } = unsafe { &*parameters.cast() };
                let (flag, limit) = (flag.get()?, Duration::from_nanos(nanoseconds.get()?));
                driver.submit(stream, Box::new(move || spin(context, flag, limit))).map(drop)
            }
            Kernel::Push => {
                // SAFETY: as above.
                let PushParameters { bases, peer, offset, words, count } =
                    unsafe { &*parameters.cast() };
                let entry = bases.get()?.wrapping_add(peer.get()? as usize * WORD);
                let (offset, source) = (offset.get()?, words.get()?);
                // Each thread stores one word.
                let length = 4 * (count.get()? as usize).min(grid_x as usize * block_x as usize);
                let work = move || push(context, entry, offset, source, length);
                driver.submit(stream, Box::new(work)).map(drop)
            }
        }
    })
}
