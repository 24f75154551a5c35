//! The caller's buffers, as the core takes them.

use ucp::raw::{Gather, Layout, Located};
use ucs::span::Span;

use crate::abi::*;
use crate::context::{Context, code_of};
use crate::memory::MemoryHandle;
use crate::request::Outcome;
use crate::status::{Result, Status, invalid};

/// The memory of one operation.
pub struct Data {
    pub layout: Layout,
    /// What must last as long as the operation.
    pub backing: Option<Box<Backing>>,
}

pub enum Backing {
    Located(Located),
    /// A copy of the bytes to send, or the room for a message.
    Bytes(#[expect(dead_code, reason = "the core reaches them by their address")] Vec<u8>),
    /// The room for a message of a generic datatype.
    Unpacked(Vec<u8>, Conversion),
    /// Where the value goes that an atomic fetches, and its width.
    Fetched(*mut u8, usize),
}

// SAFETY: only a worker that is being destroyed gives one to the core, whose threads just drop it.
unsafe impl Send for Backing {}

/// What the caller has said of a buffer's memory.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    pub is_host: bool,
    pub handle: Option<&'a MemoryHandle>,
}

impl Data {
    pub const EMPTY: Self = Self { layout: Layout::EMPTY, backing: None };

    #[inline(always)]
    pub fn contiguous(context: &Context, span: Span, hints: Hints<'_>) -> Result<Self> {
        if hints.handle.is_none()
            && (hints.is_host || span.length == 0 || context.detection.is_plain_host(span.address))
        {
            return Ok(Self { layout: Layout::heap(span.address, span.length), backing: None });
        }
        Self::gathered(context, [span], hints)
    }

    #[inline(never)]
    pub fn gathered(
        context: &Context,
        spans: impl IntoIterator<Item = Span>,
        hints: Hints<'_>,
    ) -> Result<Self> {
        let mut gather = context.raw.gather();
        spans.into_iter().try_for_each(|span| push(&mut gather, context, span, hints))?;
        Ok(gather.into())
    }

    pub fn copied(bytes: Vec<u8>) -> Self {
        Self {
            layout: Layout::heap(bytes.as_ptr() as usize, bytes.len()),
            backing: Some(Box::new(Backing::Bytes(bytes))),
        }
    }

    /// A copy, if it is one run of host memory of at most `longest` bytes.
    pub fn copy(&self, longest: usize) -> Option<Self> {
        let Span { address, length } =
            self.layout.host_span().filter(|span| span.length <= longest)?;
        // SAFETY: the caller of the operation has lent these bytes.
        let bytes = (length > 0)
            .then(|| unsafe { std::slice::from_raw_parts(address as *const u8, length) });
        Some(Self::copied(bytes.unwrap_or_default().to_vec()))
    }

    /// Its `ucs_memory_type_t`.
    #[inline(always)]
    pub fn memory_type(backing: &Option<Box<Backing>>) -> Enum {
        match backing.as_deref() {
            Some(Backing::Located(located)) => code_of(located.memory()),
            _ => UCS_MEMORY_TYPE_HOST,
        }
    }
}

impl From<Gather> for Data {
    fn from(gather: Gather) -> Self {
        let located = gather.finish();
        Self { layout: located.layout(), backing: Some(Box::new(Backing::Located(located))) }
    }
}

/// Adds a block to a list, asking drivers about it only if the hints do not say where it lies.
#[inline]
pub fn push(
    gather: &mut Gather,
    context: &Context,
    span: Span,
    hints: Hints<'_>,
) -> ucp::Result<()> {
    match hints.handle.and_then(|handle| handle.find(span.address, span.length)) {
        Some((region, offset)) => gather.push_within(region, offset, span.length),
        None if hints.is_host || context.detection.is_surely_host(span.address) => {
            gather.push_host(span)
        }
        None => gather.push(span),
    }
}

impl Backing {
    /// Does what is left once the core has ended the operation.
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "this keeps the freeing out of the callers")]
    pub fn finish(self: Box<Self>, outcome: &mut Outcome) {
        match *self {
            _ if outcome.status != Status::OK => {}
            Self::Unpacked(ref bytes, Conversion { operations, state }) if outcome.length > 0 => {
                // SAFETY: the core has written that many bytes, and the state is not finished.
                outcome.status =
                    unsafe { (operations.unpack)(state, 0, bytes.as_ptr(), outcome.length) };
            }
            // SAFETY: the caller gave the room for the result.
            Self::Fetched(result, 4) => unsafe {
                result.cast::<u32>().write_unaligned(outcome.word as u32)
            },
            // SAFETY: likewise.
            Self::Fetched(result, _) => unsafe {
                result.cast::<u64>().write_unaligned(outcome.word)
            },
            _ => {}
        }
    }
}

/// An empty vector with room for `length` bytes.
pub fn room_for(length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).map_err(|_| {
        Status::NO_MEMORY
            .because(format_args!("there is no memory for a message of {length} bytes"))
    })?;
    Ok(bytes)
}

/// A datatype that the application packs and unpacks. Its address has room for the bits of its class.
#[repr(align(8))]
pub struct Generic {
    pub operations: ucp_generic_dt_ops_t,
    pub context: Opaque,
}

/// The application's state for packing or unpacking one buffer.
pub struct Conversion {
    operations: ucp_generic_dt_ops_t,
    state: Opaque,
}

impl Generic {
    /// # Safety
    /// `count` elements of this type lie at `buffer`.
    pub unsafe fn start_pack(&self, buffer: Opaque, count: usize) -> Conversion {
        // SAFETY: by that contract.
        let state = unsafe { (self.operations.start_pack)(self.context, buffer, count) };
        Conversion { operations: self.operations, state }
    }

    /// # Safety
    /// There is room for `count` elements at `buffer`, until the receive completes.
    pub unsafe fn sink(&self, buffer: Opaque, count: usize) -> Result<Data> {
        // SAFETY: by that contract.
        let state = unsafe { (self.operations.start_unpack)(self.context, buffer, count) };
        let conversion = Conversion { operations: self.operations, state };
        let length = conversion.packed_size();
        let mut bytes = room_for(length)?;
        let layout = Layout::heap(bytes.as_mut_ptr() as usize, length);
        Ok(Data { layout, backing: Some(Box::new(Backing::Unpacked(bytes, conversion))) })
    }
}

impl Conversion {
    pub fn packed_size(&self) -> usize {
        // SAFETY: the state is not finished.
        unsafe { (self.operations.packed_size)(self.state) }
    }

    /// Packs the whole buffer.
    pub fn pack(self) -> Result<Data> {
        let length = self.packed_size();
        let mut bytes = room_for(length)?;
        while bytes.len() < length {
            let (offset, room) = (bytes.len(), length - bytes.len());
            // SAFETY: the vector has that room, and the application says how much of it it wrote.
            unsafe {
                match (self.operations.pack)(
                    self.state,
                    offset,
                    bytes.as_mut_ptr().add(offset),
                    room,
                ) {
                    packed if (1..=room).contains(&packed) => bytes.set_len(offset + packed),
                    packed => {
                        return Err(invalid(format_args!(
                            "a datatype packed {packed} bytes where {room} were left"
                        )));
                    }
                }
            }
        }
        Ok(Data::copied(bytes))
    }
}

impl Drop for Conversion {
    fn drop(&mut self) {
        // SAFETY: this is the state's last use.
        unsafe { (self.operations.finish)(self.state) };
    }
}
