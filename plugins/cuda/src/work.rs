//! Streams, events, copies and the gather kernel.

use std::ffi::{c_uint, c_void};
use std::ptr;

use cuda_driver_sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;
use cuda_driver_sys::CUresult::{CUDA_ERROR_NOT_READY, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
use cuda_driver_sys::CUstream;
use cuda_driver_sys::CUstream_flags::{CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING};
use uct::{Piece, Result};
use uct_gpu::driver::{
    Callback, CaptureMode, CaptureStatus, ContextHandle, Event, GATHER_THREADS, Kernel, Module,
    Priority, Stream, Work,
};

use crate::api::Cuda;
use crate::status::{Failure, Status};

const GATHER: &str = concat!(include_str!("../kernel/gather.ptx"), "\0");

// SAFETY: these are the driver's own promises. An error that every call repeats has ended the
// context's work, unless it comes from a graph capture.
unsafe impl Work for Cuda {
    fn exchange_capture_mode(&self, CaptureMode(mut mode): CaptureMode) -> CaptureMode {
        // It fails only where every other call does too.
        // SAFETY: the argument is valid.
        let _ = unsafe { self.cuThreadExchangeStreamCaptureMode(&mut mode) };
        CaptureMode(mode)
    }

    fn capture_status(&self, stream: &Stream) -> Result<CaptureStatus> {
        let mut status = 0;
        // SAFETY: the handle and the output are valid.
        match unsafe { self.cuStreamIsCapturing(stream.raw() as _, &mut status) } {
            Ok(()) if status == 0 => Ok(CaptureStatus::None),
            Ok(()) => Ok(CaptureStatus::Active),
            Err(failure) if failure.is(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => {
                Ok(CaptureStatus::Implicit)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    fn create_stream(&self, blocking: bool, priority: Priority) -> Result<Stream> {
        let flags = if blocking { CU_STREAM_DEFAULT } else { CU_STREAM_NON_BLOCKING };
        let mut stream = ptr::null_mut();
        // SAFETY: the output is valid, and the stream lives until it is destroyed.
        unsafe {
            self.cuStreamCreateWithPriority(&mut stream, flags as c_uint, priority.number())?;
            Ok(Stream::new(stream as usize))
        }
    }

    unsafe fn destroy_stream(&self, stream: &Stream) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuStreamDestroy_v2(stream.raw() as _) }?)
    }

    fn is_idle(&self, stream: &Stream) -> Result<bool> {
        // SAFETY: the handle is valid.
        readiness(unsafe { self.cuStreamQuery(stream.raw() as _) })
    }

    fn synchronize(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the handle is valid.
        Ok(unsafe { self.cuStreamSynchronize(stream.raw() as _) }?)
    }

    fn create_event(&self) -> Result<Event> {
        let mut event = ptr::null_mut();
        // SAFETY: the output is valid, and the event lives until it is destroyed.
        unsafe {
            self.cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING as c_uint)?;
            Ok(Event::new(event as usize))
        }
    }

    unsafe fn destroy_event(&self, event: &Event) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuEventDestroy_v2(event.raw() as _) }?)
    }

    fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        // SAFETY: the handles are valid.
        Ok(unsafe { self.cuEventRecord(event.raw() as _, stream.raw() as _) }?)
    }

    fn context_of(&self, stream: &Stream) -> Result<ContextHandle> {
        let mut context = ptr::null_mut();
        // SAFETY: the handle and the output are valid, and a context outlives its streams.
        unsafe {
            self.cuStreamGetCtx(stream.raw() as _, &mut context)?;
            Ok(ContextHandle::new(context as usize))
        }
    }

    fn is_done(&self, event: &Event) -> Result<bool> {
        // SAFETY: the handle is valid.
        readiness(unsafe { self.cuEventQuery(event.raw() as _) })
    }

    fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: the handle is valid.
        Ok(unsafe { self.cuEventSynchronize(event.raw() as _) }?)
    }

    fn hold(&self, stream: &Stream, event: &Event) -> Result<()> {
        // SAFETY: the handles are valid.
        Ok(unsafe { self.cuStreamWaitEvent(stream.raw() as _, event.raw() as _, 0) }?)
    }

    fn call_back(&self, stream: &Stream, callback: Callback) -> Result<()> {
        unsafe extern "C" fn run(data: *mut c_void) {
            // SAFETY: `data` is the box made below, and the driver calls this once at most.
            unsafe { Box::from_raw(data.cast::<Callback>())() }
        }
        unsafe extern "C" fn run_with_status(_: CUstream, _: Status, data: *mut c_void) {
            // SAFETY: as for `run`.
            unsafe { run(data) }
        }

        let (stream, data) = (stream.raw() as CUstream, Box::into_raw(Box::new(callback)));
        // A host function is skipped after a fault, which would leave a sleeper asleep. The older
        // callback is not, so it serves for as long as drivers have it.
        // SAFETY: the handle is valid, and the box belongs to the driver only if a call succeeds.
        unsafe {
            self.cuStreamAddCallback(stream, run_with_status, data.cast(), 0)
                .or_else(|failure| match failure.status {
                    None => self.cuLaunchHostFunc(stream, run, data.cast()),
                    Some(_) => Err(failure),
                })
                .inspect_err(|_| drop(Box::from_raw(data)))?;
        }
        Ok(())
    }

    unsafe fn copy(&self, stream: &Stream, piece: Piece) -> Result<()> {
        let Piece { destination, source, length } = piece;
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuMemcpyAsync(destination, source, length as usize, stream.raw() as _) }?)
    }

    unsafe fn zero(&self, stream: &Stream, address: usize, length: usize) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuMemsetD8Async(address as _, 0, length, stream.raw() as _) }?)
    }

    fn load_gather(&self) -> Result<(Module, Kernel)> {
        let (mut module, mut kernel) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs are valid, both texts end in a zero, and the handles live until the
        // module is unloaded.
        unsafe {
            self.cuModuleLoadData(&mut module, GATHER.as_ptr().cast())?;
            self.cuModuleGetFunction(&mut kernel, module, c"gather".as_ptr())
                .inspect_err(|_| _ = self.cuModuleUnload(module))?;
            Ok((Module::new(module as usize), Kernel::new(kernel as usize)))
        }
    }

    unsafe fn unload(&self, module: &Module) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuModuleUnload(module.raw() as _) }?)
    }

    unsafe fn gather(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        mut list: usize,
        mut count: u32,
    ) -> Result<()> {
        let (kernel, stream) = (kernel.raw() as _, stream.raw() as _);
        let mut arguments = [(&raw mut list).cast(), (&raw mut count).cast()];
        let (arguments, extra) = (arguments.as_mut_ptr(), ptr::null_mut());
        // SAFETY: by this function's contract, with the kernel's two arguments, which are copied.
        Ok(unsafe {
            self.cuLaunchKernel(
                kernel,
                count,
                1,
                1,
                GATHER_THREADS,
                1,
                1,
                0,
                stream,
                arguments,
                extra,
            )
        }?)
    }
}

fn readiness(query: Result<(), Failure<'_>>) -> Result<bool> {
    match query {
        Ok(()) => Ok(true),
        Err(failure) if failure.is(CUDA_ERROR_NOT_READY) || failure.is_from_capture() => Ok(false),
        Err(failure) => Err(failure.into()),
    }
}
