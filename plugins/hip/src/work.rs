//! Streams, events, copies and the gather kernel.

use std::ffi::c_void;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use hip_sys::hiprt::hipError_t::{hipErrorNotReady, hipErrorStreamCaptureImplicit};
use hip_sys::hiprt::hipMemcpyKind::hipMemcpyDefault;
use hip_sys::hiprt::{
    hipEventReleaseToSystem, hipStream_t, hipStreamDefault, hipStreamNonBlocking,
};
use uct::{Error, ErrorKind, Piece, Result};
use uct_gpu::driver::{
    Callback, CaptureMode, CaptureStatus, ContextHandle, Devices, Event, GATHER_THREADS, Kernel,
    Module, Priority, Stream, Work, exit,
};

use crate::loader::Hip;
use crate::status::{Failure, Status};

/// A wait for an event polls without a break for this long, and then with pauses.
const SPIN: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_micros(100);

// SAFETY: these are the runtime's own promises.
unsafe impl Work for Hip {
    fn exchange_capture_mode(&self, CaptureMode(mut mode): CaptureMode) -> CaptureMode {
        // A runtime that lacks the function has no modes.
        // SAFETY: the argument is valid.
        let _ = unsafe { self.hipThreadExchangeStreamCaptureMode(&mut mode) };
        CaptureMode(mode)
    }

    fn capture_status(&self, stream: &Stream) -> Result<CaptureStatus> {
        let mut status = 0;
        // SAFETY: the handle and the output are valid.
        match unsafe { self.hipStreamIsCapturing(stream.raw() as _, &mut status) } {
            Ok(()) if status == 0 => Ok(CaptureStatus::None),
            Ok(()) => Ok(CaptureStatus::Active),
            Err(failure) if failure.is(hipErrorStreamCaptureImplicit) => {
                Ok(CaptureStatus::Implicit)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    fn create_stream(&self, blocking: bool, priority: Priority) -> Result<Stream> {
        let flags = if blocking { hipStreamDefault } else { hipStreamNonBlocking };
        let mut stream = ptr::null_mut();
        // SAFETY: the output is valid, and the stream lives until it is destroyed.
        unsafe {
            self.hipStreamCreateWithPriority(&mut stream, flags, priority.number())?;
            Ok(Stream::new(stream as usize))
        }
    }

    /// `hipStreamDestroy` may wait for the stream's work, so a busy one is left to a later call.
    unsafe fn destroy_stream(&self, stream: &Stream) -> Result<()> {
        let mut retired = self.retired.lock();
        // SAFETY: the caller gives the stream up.
        retired.push(unsafe { Stream::new(stream.raw()) });
        // Querying a stream that has joined a graph capture would invalidate that.
        let is_over = |stream: &mut Stream| {
            self.capture_status(stream) != Ok(CaptureStatus::Active)
                && self.is_idle(stream) != Ok(false)
        };
        let mut first = Ok(());
        for idle in retired.extract_if(.., is_over) {
            // SAFETY: the list was its only owner.
            first = first.and(unsafe { self.hipStreamDestroy(idle.raw() as _) });
        }
        Ok(first?)
    }

    fn is_idle(&self, stream: &Stream) -> Result<bool> {
        // SAFETY: the handle is valid.
        readiness(unsafe { self.hipStreamQuery(stream.raw() as _) })
    }

    fn synchronize(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the handle is valid.
        Ok(unsafe { self.hipStreamSynchronize(stream.raw() as _) }?)
    }

    fn create_event(&self) -> Result<Event> {
        // Without the release, the CPU need not see what was copied into non-coherent host memory.
        // Timing stays on, for `is_done`.
        let flags = hipEventReleaseToSystem;
        let mut event = ptr::null_mut();
        // SAFETY: the output is valid, and the event lives until it is destroyed.
        unsafe {
            self.hipEventCreateWithFlags(&mut event, flags)?;
            Ok(Event::new(event as usize))
        }
    }

    unsafe fn destroy_event(&self, event: &Event) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipEventDestroy(event.raw() as _) }?)
    }

    fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        // SAFETY: the handles are valid.
        Ok(unsafe { self.hipEventRecord(event.raw() as _, stream.raw() as _) }?)
    }

    fn context_of(&self, stream: &Stream) -> Result<ContextHandle> {
        let _under_way = exit::Call::begin()
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the process is exiting"))?;
        // SAFETY: the handle is valid.
        let ordinal = u32::try_from(unsafe { (self.hipGetStreamDeviceId)(stream.raw() as _) })
            .map_err(|_| Error::new(ErrorKind::Invalid, "the stream belongs to no device"))?;
        self.retain_context(ordinal)
    }

    /// `hipEventElapsedTime` fails with "not ready" just as `hipEventQuery` does. Unlike that call and
    /// `hipEventSynchronize`, it does not look at the event's stream, which may have been freed. And
    /// from ROCm 7.0 to 7.2.0 those two invalidate another thread's capture in any capture mode.
    fn is_done(&self, event: &Event) -> Result<bool> {
        let event = event.raw() as _;
        // SAFETY: the handle and the output are valid.
        readiness(unsafe { self.hipEventElapsedTime(&mut 0.0, event, event) })
    }

    fn wait(&self, event: &Event) -> Result<()> {
        let start = Instant::now();
        while !self.is_done(event)? {
            match start.elapsed() < SPIN {
                true => thread::yield_now(),
                false => thread::sleep(PAUSE),
            }
        }
        Ok(())
    }

    fn hold(&self, stream: &Stream, event: &Event) -> Result<()> {
        // SAFETY: the handles are valid.
        Ok(unsafe { self.hipStreamWaitEvent(stream.raw() as _, event.raw() as _, 0) }?)
    }

    fn call_back(&self, stream: &Stream, callback: Callback) -> Result<()> {
        unsafe extern "C" fn run(_: hipStream_t, _: Status, data: *mut c_void) {
            // SAFETY: `data` is the box made below, and the runtime calls this once at most.
            unsafe { Box::from_raw(data.cast::<Callback>())() }
        }

        let data = Box::into_raw(Box::new(callback));
        // SAFETY: the handle is valid, and the box belongs to the runtime only if the call succeeds.
        Ok(unsafe {
            self.hipStreamAddCallback(stream.raw() as _, run, data.cast(), 0)
                .inspect_err(|_| drop(Box::from_raw(data)))
        }?)
    }

    unsafe fn copy(&self, stream: &Stream, piece: Piece) -> Result<()> {
        let (to, from, length) = (piece.destination as _, piece.source as _, piece.length as usize);
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipMemcpyAsync(to, from, length, hipMemcpyDefault, stream.raw() as _) }?)
    }

    unsafe fn zero(&self, stream: &Stream, address: usize, length: usize) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipMemsetAsync(address as _, 0, length, stream.raw() as _) }?)
    }

    fn load_gather(&self) -> Result<(Module, Kernel)> {
        let mut ordinal = 0;
        // SAFETY: the output is valid.
        unsafe { self.hipGetDevice(&mut ordinal)? };
        let code = self.gather_code(&self.properties(ordinal as u32)?.architecture)?;
        let (mut module, mut kernel) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs are valid, the code object is whole and is never freed, the name ends
        // in a zero, and the handles live until the module is unloaded.
        unsafe {
            self.hipModuleLoadData(&mut module, code.as_ptr().cast())?;
            self.hipModuleGetFunction(&mut kernel, module, c"gather".as_ptr())
                .inspect_err(|_| _ = self.hipModuleUnload(module))?;
            Ok((Module::new(module as usize), Kernel::new(kernel as usize)))
        }
    }

    unsafe fn unload(&self, module: &Module) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipModuleUnload(module.raw() as _) }?)
    }

    unsafe fn gather(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        mut list: usize,
        mut count: u32,
    ) -> Result<()> {
        let (kernel, stream, threads) = (kernel.raw() as _, stream.raw() as _, GATHER_THREADS);
        let mut arguments = [(&raw mut list).cast(), (&raw mut count).cast()];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        // SAFETY: by this function's contract, with the kernel's two arguments, which are copied.
        Ok(unsafe {
            self.hipModuleLaunchKernel(
                kernel, count, 1, 1, threads, 1, 1, 0, stream, arguments, extra,
            )
        }?)
    }
}

fn readiness(query: Result<(), Failure<'_>>) -> Result<bool> {
    match query {
        Ok(()) => Ok(true),
        Err(failure) if failure.is(hipErrorNotReady) || failure.is_from_capture() => Ok(false),
        Err(failure) => Err(failure.into()),
    }
}
