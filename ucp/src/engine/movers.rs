//! Copying within this process for the protocols: by the CPU, or by a GPU's copier.

use std::sync::Arc;
use std::time::Duration;

use ucs::memory::{MemoryFlags, MemoryType};
use ucs::volatile::VolatileSlice;
use uct::{Direction, Posted, Span};

use super::ports::PortId;
use super::timers::now;
use super::tokens::Site;
use super::{Engine, OpId, PeerKey, Stage, Then};
use crate::memory::{Class, CopyJob, Gate, Layout, Runs, Slot};
use crate::{Error, ErrorKind, Result};

/// An eager payload of up to this length is uploaded in the background, while fewer copies than this
/// are in flight. So one slab of each size holds them all.
const LONGEST_UPLOAD: usize = 32 << 10;
const MOST_UPLOADS: usize = 128;
const SMALLEST_UPLOAD_SLOT: usize = 1 << 10;

impl Engine {
    #[inline]
    fn copier(&self, memory_type: MemoryType) -> Result<PortId> {
        self.ports.copier(memory_type).ok_or_else(|| self.no_copier(memory_type))
    }

    #[cold]
    fn no_copier(&self, memory_type: MemoryType) -> Error {
        self.resources.memory.domains.copier(memory_type).err().unwrap_or_else(|| {
            let absent = self.ports.absent.join("; ");
            Error::new(
                ErrorKind::Unsupported,
                format!("{memory_type} memory cannot be copied: {absent}"),
            )
        })
    }

    /// Makes an operation, having checked that its memory can be moved. If it must wait for GPU work,
    /// `resume` is called once that is done.
    #[inline(always)]
    pub(super) fn new_op(
        &mut self,
        layout: Layout,
        gate: Gate,
        resume: impl FnOnce(&mut Self, OpId) + Send + 'static,
    ) -> Result<OpId> {
        if layout.is_host() && gate.is_none() {
            return Ok(self.ops.insert(layout));
        }
        let followed = self.follow(&layout, gate)?;
        let op = self.ops.insert(layout);
        if let Some(port) = followed {
            self.ops[op].gate_is_named = gate.is_some();
            self.gate(op, port, resume);
        }
        Ok(op)
    }

    /// Has a copier follow the GPU work that an operation on `layout` must wait for: that of its
    /// gate, and the application's queued copies. Gives the copier, if there is anything to wait for.
    #[inline(never)]
    pub(super) fn follow(&mut self, layout: &Layout, gate: Gate) -> Result<Option<PortId>> {
        let mut memory = layout.gpu_memory();
        let own = memory.map(|memory| self.copier(memory.memory_type)).transpose()?;
        let queued = memory.is_some_and(|it| it.flags.contains(MemoryFlags::QUEUED_COPIES));
        let port = match (gate, own) {
            (Some((vendor, _)), _) => self.copier(vendor)?,
            (None, Some(own)) if queued => own,
            (None, _) => return Ok(None),
        };
        // One vendor's copier cannot follow another's copies.
        if let Some(others) = memory.take_if(|_| own != Some(port)) {
            self.resources.memory.wait_for_queued_copies(others)?;
        }
        let (precedent, token) = (gate.map(|(_, precedent)| precedent), self.tokens.next());
        let copier = self.ports[port].interface()?;
        // SAFETY: whoever made the gate vouched for its handle.
        let posted = unsafe {
            match (memory, precedent) {
                (Some(memory), _) => copier.follow_for(memory, precedent, token)?,
                (None, Some(precedent)) => copier.follow(precedent, token)?,
                (None, None) => Posted::Done,
            }
        };
        Ok((posted == Posted::Pending).then_some(port))
    }

    /// Holds `op` back until what [`Engine::follow`] has just posted is done.
    #[cold]
    pub(super) fn gate(
        &mut self,
        op: OpId,
        port: PortId,
        resume: impl FnOnce(&mut Self, OpId) + Send + 'static,
    ) {
        self.ops[op].gated = true;
        // This holds no part: an operation that has not started can end however long the GPU takes.
        let open = Then::call(move |engine, result| {
            if let Some(running) = engine.ops.running(op) {
                running.gated = false;
                running.error = running.error.take().or(result.err());
                resume(engine, op);
            }
        });
        self.proceed_when_done(Site::Copier(port), Ok(Posted::Pending), open);
    }

    /// A pinnable, shareable buffer for staging memory of `class`.
    pub fn staging_buffer(&mut self, class: Class) -> Result<Slot> {
        self.staging.take(&self.resources.memory.domains, self.config().fragment(class.memory_type))
    }

    /// Copies for `op`, whose layout is one side of `job`, and then calls `then`. The other side is
    /// a mapping, or a staging buffer that `then` keeps.
    pub fn copy(
        &mut self,
        peer: PeerKey,
        op: OpId,
        job: CopyJob<'_>,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let Some(vendor) = job.vendor() else {
            // SAFETY: the caller holds a part of the operation, and the runs keep the other side.
            unsafe { job.on_host_with(&self.resources.memory.crew) };
            return then(self, Ok(()));
        };
        match self.peers.open(peer).map(|session| Arc::clone(&session.activity)) {
            Ok(activity) => self.copy_on_device((peer, op), Some(activity), (vendor, job), then),
            Err(error) => then(self, Err(error)),
        }
    }

    /// `activity` is the session's, if the copy may touch the peer's memory.
    fn copy_on_device(
        &mut self,
        (peer, op): (PeerKey, OpId),
        activity: Option<Arc<()>>,
        (vendor, job): (MemoryType, CopyJob<'_>),
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let port = match self.copier(vendor) {
            Ok(port) => port,
            Err(error) => return then(self, Err(error)),
        };
        let (copy, token) = (job.for_device(&self.ports[port].domain), self.tokens.next());
        // SAFETY: what follows the token holds a part of the operation, and keeps both sides' allocations.
        let posted =
            self.ports[port].interface().and_then(|copier| unsafe { copy.start(copier, token) });
        let kept =
            (job.destination.0.allocations.clone(), job.source.0.allocations.clone(), activity);
        let watched = self.copies.insert((now() + self.config().staging_timeout, peer, op));
        self.ops.hold(op);
        let then = Then::call(move |engine, result| {
            engine.copies.remove(watched);
            drop(kept);
            then(engine, result);
            engine.release(op);
        });
        self.proceed_when_done(Site::Copier(port), posted, then);
    }

    /// Gives up on the copies that a device has not finished in time, and on their endpoints, whose
    /// later transfers would wait behind them. What the copies use stays until they do end.
    pub(super) fn time_out_copies(&mut self, now: Duration) {
        let late = self.copies.iter_mut().filter(|(_, (deadline, ..))| *deadline <= now);
        let late: Vec<(PeerKey, OpId)> = late
            .map(|(_, copy)| std::mem::replace(copy, (Duration::MAX, copy.1, copy.2)))
            .map(|(_, peer, op)| (peer, op))
            .collect();
        for (peer, op) in late {
            let cause = format!(
                "a GPU copy has not ended within {:?} (UCX_STAGING_TIMEOUT)",
                self.config().staging_timeout
            );
            self.give_up(
                op,
                Error::new(
                    ErrorKind::TimedOut,
                    format!("{cause}, so the buffer was set aside and not handed back"),
                ),
            );
            self.lose_peer(peer, Error::new(ErrorKind::TimedOut, cause));
            // The receives behind it must not wait for the copy either.
            self.leave_sequence(op);
        }
    }

    /// Starts copying a message's payload into the device memory of `op`, and takes over a part of
    /// that. The next messages then need not wait for the device. False means that it has done nothing.
    #[inline(never)]
    pub(super) fn start_upload(
        &mut self,
        peer: PeerKey,
        op: OpId,
        payload: VolatileSlice<'_>,
    ) -> bool {
        let length = payload.len();
        if !(1..=LONGEST_UPLOAD).contains(&length)
            || self.copies.len() >= MOST_UPLOADS
            || self.peers.session(peer).is_none()
        {
            return false;
        }
        let size = length.next_power_of_two().max(SMALLEST_UPLOAD_SLOT);
        let slot = self.staging.take(&self.resources.memory.domains, size);
        let (Ok(slot), Ok(sink)) = (slot, self.ops[op].layout.resolve()) else { return false };
        // SAFETY: the slot is ours alone, and has room.
        unsafe { payload.copy_to(slot.span().address as *mut u8) };
        self.ops[op].stage = Stage::Moving;
        let job = CopyJob { destination: (&sink, 0), source: (&slot.runs(length), 0), length };
        self.copy_on_device(
            (peer, op),
            None,
            (sink.class.memory_type, job),
            move |engine, result| {
                drop(slot);
                engine.release_with(op, result);
            },
        );
        true
    }

    /// Copies `bytes` to `offset` in the layout of `op`, which has room for them.
    #[inline(always)]
    pub(super) fn write_local(
        &mut self,
        op: OpId,
        offset: usize,
        bytes: VolatileSlice<'_>,
    ) -> Result<()> {
        let Some(span) = self.ops[op].layout.host_span() else {
            return self.copy_local(
                self.ops[op].layout,
                offset,
                Span { address: bytes.as_ptr() as usize, length: bytes.len() },
                Direction::Put,
            );
        };
        assert!(offset + bytes.len() <= span.length);
        // SAFETY: the caller holds a part of the layout's operation, and the bytes fit.
        unsafe { bytes.copy_to((span.address + offset) as *mut u8) };
        Ok(())
    }

    /// Fills `bytes` from a layout of the same length.
    pub fn read_local(&mut self, layout: Layout, bytes: &mut [u8]) -> Result<()> {
        self.copy_local(
            layout,
            0,
            Span { address: bytes.as_mut_ptr() as usize, length: bytes.len() },
            Direction::Get,
        )
    }

    /// Copies now between `bytes` and a layout that is scattered or on a device. A device's copy
    /// goes through a staging buffer, since a GPU is much quicker with pinned memory.
    fn copy_local(
        &mut self,
        layout: Layout,
        offset: usize,
        bytes: Span,
        direction: Direction,
    ) -> Result<()> {
        let (runs, bytes) = (layout.resolve()?, Runs::heap(bytes));
        let job = |inside, outside, length| {
            let (destination, source) =
                if direction == Direction::Put { (inside, outside) } else { (outside, inside) };
            CopyJob { destination, source, length }
        };
        if runs.class.is_host() {
            // SAFETY: the caller holds a part of the layout's operation, and lends the bytes.
            unsafe { job((&*runs, offset), (&bytes, 0), bytes.len()).on_host() };
            return Ok(());
        }
        let (port, slot) = (self.copier(runs.class.memory_type)?, self.staging_buffer(runs.class)?);
        let (staged, port) = (slot.runs(usize::MAX), &mut self.ports[port]);
        for start in (0..bytes.len()).step_by(staged.len()) {
            let length = staged.len().min(bytes.len() - start);
            let on_cpu = job((&staged, 0), (&bytes, start), length);
            let on_device =
                job((&*runs, offset + start), (&staged, 0), length).for_device(&port.domain);
            // SAFETY: as above, and the slot is ours alone.
            unsafe {
                if direction == Direction::Put {
                    on_cpu.on_host();
                }
                on_device.finish(port.interface()?)?;
                if direction == Direction::Get {
                    on_cpu.on_host();
                }
            }
        }
        Ok(())
    }
}
