//! The CUDA driver's own copies, within one process.

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, sys};

use super::{bandwidth, time};

/// Copies that are queued together, so that the device is never idle between them.
const QUEUED: usize = 8;

/// Each with the length of one copy.
#[derive(Clone, Copy)]
pub enum Device {
    Copy(usize),
    /// The latency of a copy within the device.
    CopyAndWait(usize),
    /// From pinned host memory, and to it.
    Upload(usize),
    Download(usize),
    UploadPageable(usize),
}

impl Device {
    pub(super) fn measure(self) -> Result<f64> {
        // SAFETY: this loads NVIDIA's driver, whose initialisers are sound.
        ensure!(unsafe { sys::is_culib_present() }, "this machine has no CUDA driver");
        let (Self::Copy(length)
        | Self::CopyAndWait(length)
        | Self::Upload(length)
        | Self::Download(length)
        | Self::UploadPageable(length)) = self;
        let context = CudaContext::new(0)?;
        // SAFETY: there is one stream, which is drained before any memory is dropped.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        let (source, mut sink) = (stream.alloc_zeros::<u8>(length)?, stream.alloc_zeros(length)?);
        // SAFETY: only the device reads the bytes, which may be anything.
        let pinned = || unsafe { context.alloc_pinned::<u8>(length) };
        let seconds = |count: usize, copy: &mut dyn FnMut() -> Result<(), _>| {
            let queue = time(|| {
                (0..count).try_for_each(|_| copy())?;
                Ok(stream.synchronize()?)
            });
            queue.map(|seconds| seconds / count as f64)
        };
        let seconds: f64 = match self {
            Self::CopyAndWait(_) => {
                return Ok(1e6 * seconds(1, &mut || stream.memcpy_dtod(&source, &mut sink))?);
            }
            Self::Copy(_) => seconds(QUEUED, &mut || stream.memcpy_dtod(&source, &mut sink))?,
            Self::Upload(_) => {
                let host = pinned()?;
                seconds(QUEUED, &mut || stream.memcpy_htod(&host, &mut sink))?
            }
            Self::Download(_) => {
                let mut host = pinned()?;
                seconds(QUEUED, &mut || stream.memcpy_dtoh(&source, &mut host))?
            }
            Self::UploadPageable(_) => {
                let host = vec![1u8; length];
                seconds(1, &mut || stream.memcpy_htod(&host, &mut sink))?
            }
        };
        Ok(bandwidth(length, seconds))
    }
}
