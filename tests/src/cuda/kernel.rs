//! An application's kernel that runs for as long as a test wants.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{Stall, Stream, call, get, is_hip};

/// `spin(flag, nanoseconds)` runs until `*flag` is not 0, or gives up and sets it to all ones.
const SPIN: &std::ffi::CStr = c"
.version 6.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 flag_in, .param .u64 limit_in)
{
    .reg .u64 flag, end, now;
    .reg .u32 value;
    .reg .pred yes;
    ld.param.u64 flag, [flag_in];
    ld.param.u64 end, [limit_in];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    ld.volatile.u32 value, [flag];
    setp.ne.u32 yes, value, 0;
    @yes ret;
    mov.u64 now, %globaltimer;
    setp.lt.u64 yes, now, end;
    @yes bra again;
    st.volatile.u32 [flag], 0xffffffff;
    ret;
}
";

/// After this the kernel gives up, so that a call which waits for it fails its test and does not hang.
const LIMIT_IN_NANOSECONDS: u64 = 30_000_000_000;

/// A running kernel of one thread. Unlike a [`Stall`], it blocks neither a hardware queue of a real
/// CUDA device nor the driver's thread for callbacks. On HIP it is a stall.
#[derive(Debug)]
pub struct LongKernel(Running);

#[derive(Debug)]
enum Running {
    Kernel { flag: &'static AtomicU32 },
    Stall(Stall),
}

impl LongKernel {
    /// Starts one in `stream`, whose context is the thread's and is idle.
    pub fn start(stream: &Stream) -> Self {
        if is_hip() {
            return Self(Running::Stall(stream.stall()));
        }
        let module = get("cuModuleLoadData", &[SPIN.as_ptr() as usize]);
        let kernel = get("cuModuleGetFunction", &[module, c"spin".as_ptr() as usize]);
        let (address, limit) = (get("cuMemAllocHost_v2", &[4]), LIMIT_IN_NANOSECONDS);
        // SAFETY: the pinned word is aligned, and is never freed.
        let flag = unsafe { AtomicU32::from_ptr(address as *mut u32) };
        flag.store(0, Ordering::SeqCst);
        let arguments = [&raw const address as usize, &raw const limit as usize];
        let launch = [kernel, 1, 1, 1, 1, 1, 1, 0, stream.raw(), arguments.as_ptr() as usize];
        call("cuLaunchKernel", &launch);
        Self(Running::Kernel { flag })
    }

    /// Lets it end, and checks that it ran until now.
    pub fn end(self) {
        match self.0 {
            Running::Stall(stall) => stall.end(),
            Running::Kernel { flag } => {
                let before = flag.swap(1, Ordering::SeqCst);
                assert_eq!(before, 0, "something waited for the kernel until it gave up");
            }
        }
    }
}
