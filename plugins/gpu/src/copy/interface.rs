//! One worker's copies.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ucs::memory::MemoryInfo;
use uct::plugin::{DeviceCopy, Events, Interface};
use uct::{CopyFlags, Piece, Posted, Precedent, Result, Token};

use super::follow::Followers;
use super::gather;
use super::lane::Lane;
use super::marker::Marker;
use super::memops::Memops;
use super::route::Route;
use super::signal::Signal;
use crate::Vendor;
use crate::vendor::LazyRuntime;

/// The interface of a [`crate::CopyDomain`]. It touches no driver before its first operation.
pub struct CopyInterface<V> {
    lanes: Vec<Lane>,
    followers: Followers,
    signal: Signal,
    kernel_allowed: bool,
    memops: Arc<Memops>,
    runtime: Arc<LazyRuntime<V>>,
}

impl<V: Vendor> CopyInterface<V> {
    pub(super) fn new(
        runtime: Arc<LazyRuntime<V>>,
        memops: Arc<Memops>,
        kernel_allowed: bool,
    ) -> Result<Self> {
        let signal = Signal::new()?;
        Ok(Self {
            lanes: Vec::new(),
            followers: Followers::default(),
            signal,
            kernel_allowed,
            memops,
            runtime,
        })
    }
}

impl<V: Vendor> Interface for CopyInterface<V> {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.signal.descriptor())
    }

    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        if signalled {
            self.signal.clear();
        }
        for lane in &mut self.lanes {
            lane.progress(events);
        }
        self.followers.progress(events);
        Ok(())
    }

    fn arm(&mut self) -> bool {
        self.lanes.iter_mut().all(|lane| lane.arm(&self.signal)) && self.followers.arm(&self.signal)
    }

    fn device_copy(&mut self) -> Option<&mut dyn DeviceCopy> {
        Some(self)
    }
}

// SAFETY: a token is reported only after its completion, or after a failure that has drained the
// stream, and dropping a lane waits for what it has started.
unsafe impl<V: Vendor> DeviceCopy for CopyInterface<V> {
    unsafe fn copy(
        &mut self,
        ordinal: u32,
        pieces: &[Piece],
        flags: CopyFlags,
        token: Token,
    ) -> Result<Posted> {
        if pieces.is_empty() {
            return Ok(Posted::Done);
        }
        let device = self.runtime.get()?.device(ordinal)?;
        let route = Route::of(flags);
        let kernel = self.kernel_allowed
            && flags.contains(CopyFlags::KERNEL)
            && (route == Route::Within || device.properties().kernels_reach_host);

        if flags.contains(CopyFlags::WAIT) {
            let lease = device.streams().acquire()?;
            // SAFETY: the pieces are valid during this call, which waits for them.
            unsafe { gather::enqueue(device, &lease, route, pieces, kernel)? };
            return lease.wait().map(|()| Posted::Done);
        }

        let known = self.lanes.iter().position(|lane| lane.serves(ordinal, route));
        let index = known.unwrap_or_else(|| {
            self.lanes.push(Lane::new(Arc::clone(device), route));
            self.lanes.len() - 1
        });
        // SAFETY: the caller's contract is the lane's.
        unsafe { self.lanes[index].post(pieces, kernel, token) };
        Ok(Posted::Pending)
    }

    unsafe fn follow(&mut self, precedent: Precedent, token: Token) -> Result<Posted> {
        // SAFETY: the handle is valid during this call.
        let markers = unsafe { Marker::all_for(self.runtime.get()?, precedent, None)? };
        Ok(self.followers.push(token, markers))
    }

    unsafe fn follow_for(
        &mut self,
        memory: &MemoryInfo,
        precedent: Option<Precedent>,
        token: Token,
    ) -> Result<Posted> {
        let mut markers = self.memops.markers(&self.runtime, memory)?;
        match precedent {
            // SAFETY: the handle is valid during this call.
            Some(precedent) => markers
                .extend(unsafe { Marker::all_for(self.runtime.get()?, precedent, Some(memory))? }),
            None if token == Token::NONE => {
                markers.drain(..).try_for_each(|marker| marker.completion.wait())?
            }
            None => {}
        }
        Ok(self.followers.push(token, markers))
    }
}
