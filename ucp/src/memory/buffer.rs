//! Memory that knows what it is.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr, slice};

use parking_lot::Mutex;
use ucs::fork::Birth;
use ucs::memory::{MemoryInfo, MemoryType};
use uct::{Capabilities, RegisterRequest, Span};

use super::arenas::Carving;
use super::{Allocation, Class, CopyJob, Memory, MemoryManager, Runs, Slot, bounded, probe};
use crate::{Error, ErrorKind, Failure, Result};

/// Bytes in host or GPU memory, with one owner.
///
/// It comes from [`Context::allocate`](crate::Context::allocate), from
/// [`Context::adopt`](crate::Context::adopt) for memory that something else allocated, or from a
/// `Vec<u8>`. In a forked child the accessors of a library buffer refuse, since the parent shares
/// its pages.
///
/// A transfer takes a whole buffer. For a part, [split it off](Buffer::split_off) and
/// [join it again](Buffer::unsplit) afterwards.
///
/// # Errors
/// A call whose offset and length leave the buffer is [`OutOfBounds`](ErrorKind::OutOfBounds).
/// Writing foreign memory that is read-only, in any way, is [`Forbidden`](ErrorKind::Forbidden).
pub struct Buffer {
    storage: Arc<Storage>,
    span: Span,
}

/// What the views of one buffer share.
pub(super) struct Storage {
    backing: Backing,
    memory: Memory,
    pub class: Class,
    /// Its first allocation, if that is on a GPU.
    pub gpu: Option<MemoryInfo>,
    /// The process that owns it, unless it is ordinary memory that `fork` copies.
    birth: Option<Birth>,
    manager: Option<Arc<MemoryManager>>,
}

pub(super) enum Backing {
    Whole(Arc<Allocation>),
    Pooled(Slot),
    Carved(Carving),
    Foreign {
        span: Span,
        /// Found out before the first write, since asking dirties the pages of a mapped file.
        writable: OnceLock<bool>,
        /// The owner is only ever dropped. The mutex makes that fact `Sync`.
        _owner: Mutex<Option<Box<dyn Send>>>,
    },
}

impl Storage {
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.birth.is_some_and(Birth::inherited) { Err(Error::forked()) } else { Ok(()) }
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        match &self.backing {
            Backing::Foreign { span, writable, .. } if writable.get() != Some(&true) => {
                self.probe_writable(*span, writable)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn probe_writable(&self, span: Span, writable: &OnceLock<bool>) -> Result<()> {
        if writable.get().is_none() {
            let found = !self.class.is_host() || probe::is_writable(span)?;
            writable.get_or_init(|| found);
        }
        if writable.get() == Some(&true) {
            return Ok(());
        }
        let message = format!("the memory that was adopted at {:#x} is read-only", span.address);
        Err(Error::new(ErrorKind::Forbidden, message))
    }

    /// Foreign GPU memory is resolved afresh each time, since its chunks can be remapped.
    pub fn resolve(&self, span: Span) -> Result<Runs> {
        match (&self.backing, &self.manager) {
            (Backing::Whole(allocation), _) => Ok(Runs::within(allocation, span)),
            (Backing::Pooled(slot), _) => Ok(Runs::within(slot.allocation(), span)),
            (Backing::Carved(carving), _) => Ok(Runs::within(&carving.allocation, span)),
            (Backing::Foreign { .. }, Some(manager)) => {
                manager.resolve(span, self.memory.memory_type())
            }
            (Backing::Foreign { .. }, None) => Ok(Runs::heap(span)),
        }
    }
}

impl Buffer {
    /// `span` of the allocation that `info` describes, or of heap memory if there is none.
    pub(super) fn new(
        manager: &Arc<MemoryManager>,
        backing: Backing,
        info: Option<&MemoryInfo>,
        span: Span,
    ) -> Self {
        let Some(info) = info else { return Self::heap(backing, span) };
        let (memory, class) = (Memory::of(info), Class::of(info));
        let storage = Storage {
            backing,
            memory,
            class,
            gpu: (!class.is_host()).then_some(*info),
            birth: Some(Birth::now()),
            manager: Some(Arc::clone(manager)),
        };
        Self { storage: Arc::new(storage), span }
    }

    fn heap(backing: Backing, span: Span) -> Self {
        let storage = Storage {
            backing,
            memory: Memory::HEAP,
            class: Class::HEAP,
            gpu: None,
            birth: None,
            manager: None,
        };
        Self { storage: Arc::new(storage), span }
    }

    #[inline]
    pub(super) fn parts(&self) -> (&Storage, Span) {
        (&self.storage, self.span)
    }

    #[inline]
    pub(super) fn check_writable(&self) -> Result<()> {
        self.storage.check_writable()
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.span.length
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory that it lies in.
    pub fn memory(&self) -> Memory {
        self.storage.memory
    }

    /// Its first address, for a kernel or another library.
    pub fn as_ptr(&self) -> *mut u8 {
        self.span.address as *mut u8
    }

    /// Its bytes, if it is host or pinned memory.
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: this view alone covers the bytes, and whatever writes them borrows it mutably.
        self.host_pointer().map(|pointer| unsafe { slice::from_raw_parts(pointer, self.len()) })
    }

    /// Its bytes, if it is host or pinned memory, and not read-only.
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        self.storage.check_writable().ok()?;
        // SAFETY: this view alone covers the bytes, and it is borrowed mutably.
        self.host_pointer().map(|pointer| unsafe { slice::from_raw_parts_mut(pointer, self.len()) })
    }

    fn host_pointer(&self) -> Option<*mut u8> {
        let pointer = if self.is_empty() { ptr::dangling_mut() } else { self.as_ptr() };
        (self.storage.class.is_host() && self.storage.check_process().is_ok()).then_some(pointer)
    }

    /// Copies the bytes at `offset` into `bytes`, from any memory.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let outside =
            Runs::heap(Span { address: bytes.as_mut_ptr() as usize, length: bytes.len() });
        let inside = self.resolve(offset, bytes.len())?;
        // SAFETY: `bytes` is borrowed mutably, and is not used during the copy.
        unsafe { self.copy(&outside, &inside) }
    }

    /// Copies `bytes` to `offset`, in any memory.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffer is borrowed mutably.
        unsafe { self.write_shared(offset, bytes) }
    }

    /// # Safety
    /// No reference to the buffer's bytes exists.
    pub(super) unsafe fn write_shared(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.storage.check_writable()?;
        let outside = Runs::heap(Span { address: bytes.as_ptr() as usize, length: bytes.len() });
        // SAFETY: the caller vouches for the destination.
        unsafe { self.copy(&self.resolve(offset, bytes.len())?, &outside) }
    }

    /// The bytes as a vector, from any memory.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len()];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    /// Keeps the first `at` bytes, and returns the rest as a view that can be used apart. The views
    /// share one allocation, with its registrations, which is freed with the last of them.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        bounded(at, 0, self.len(), "buffer")?;
        let span = Span { address: self.span.address + at, length: self.len() - at };
        self.span.length = at;
        Ok(Self { storage: Arc::clone(&self.storage), span })
    }

    /// Undoes a [`Buffer::split_off`], with no copy.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput), unless `rest` is the view that starts where
    /// this one ends. The [`Failure`] holds `rest`.
    pub fn unsplit(&mut self, rest: Self) -> Result<(), Failure<Self>> {
        if !Arc::ptr_eq(&self.storage, &rest.storage) || self.span.range().end != rest.span.address
        {
            let error = Error::invalid("the two buffers are not neighbouring views of one buffer");
            return Err(Failure { error, buffer: Some(rest) });
        }
        self.span.length += rest.len();
        Ok(())
    }

    pub(super) fn resolve(&self, offset: usize, length: usize) -> Result<Runs> {
        self.storage.check_process()?;
        bounded(offset, length, self.len(), "buffer")?;
        self.storage.resolve(Span { address: self.span.address + offset, length })
    }

    /// # Safety
    /// One side is this buffer and the other is live heap memory of the same length. No reference
    /// to the destination is used meanwhile.
    unsafe fn copy(&self, destination: &Runs, source: &Runs) -> Result<()> {
        let job =
            CopyJob { destination: (destination, 0), source: (source, 0), length: source.len() };
        // SAFETY: the caller vouches for the memory. Device memory always has a manager.
        unsafe {
            match (job.vendor(), &self.storage.manager) {
                (Some(vendor), Some(manager)) if job.length > 0 => {
                    self.wait_for_queued_copies()?;
                    return manager.copy_now(vendor, job);
                }
                _ => {
                    // Each side is one range of addresses, in however many runs.
                    if let Some((to, from)) = destination.list.iter().zip(source.list.iter()).next()
                    {
                        copy_unseen(to.span.address, from.span.address, job.length);
                    }
                }
            }
        }
        Ok(())
    }

    /// Blocks until the application's copies of it, whose calls have returned, have run.
    pub(super) fn wait_for_queued_copies(&self) -> Result<()> {
        match (&self.storage.gpu, &self.storage.manager) {
            (Some(memory), Some(manager)) => manager.wait_for_queued_copies(memory),
            _ => Ok(()),
        }
    }

    /// Lets its GPU's copier do now what would otherwise slow the first transfers.
    pub(super) fn prepare_copies(&self) {
        if let (Ok(()), Some(memory), Some(manager)) =
            (self.storage.check_process(), &self.storage.gpu, &self.storage.manager)
            && let Ok(copier) = manager.domains.find(Capabilities::COPY, memory.memory_type)
        {
            // What it prepares outlasts the registration, and transfers work without it.
            // SAFETY: the buffer keeps the memory for as long as the registration lasts.
            drop(unsafe { copier.register(&RegisterRequest::new(memory, memory.range().into())) });
        }
    }

    /// Its memory type and device, as a transfer sees them. All blocks of a list agree in this.
    pub(super) fn place(&self) -> (MemoryType, Option<u32>) {
        let class = self.storage.class;
        (class.memory_type, self.memory().device().filter(|_| !class.is_host()))
    }
}

/// Copies host memory that other threads or processes may be writing, as they may a region's.
///
/// The compiler assumes that nothing races with a copy that it knows of, and could read the source
/// again in the place of the destination, so that one byte has two values. It cannot tell what this
/// function pointer does, and the machine's own copy gives each byte one value.
///
/// # Safety
/// Both ranges are live host memory, and no reference to the destination is used meanwhile.
unsafe fn copy_unseen(destination: usize, source: usize, length: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memmove;
    // SAFETY: the static is a valid place to read, and the caller vouches for the memory.
    unsafe { ptr::read_volatile(&MEMMOVE)(destination as _, source as _, length) };
}

impl From<Vec<u8>> for Buffer {
    /// Takes the vector's memory, with no copy.
    fn from(mut bytes: Vec<u8>) -> Self {
        let span = Span { address: bytes.as_mut_ptr() as usize, length: bytes.len() };
        let (writable, owner) = (OnceLock::from(true), Mutex::new(Some(Box::new(bytes) as _)));
        Self::heap(Backing::Foreign { span, writable, _owner: owner }, span)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Buffer({} bytes of {} at {:p})",
            self.len(),
            self.memory(),
            self.as_ptr()
        )
    }
}
