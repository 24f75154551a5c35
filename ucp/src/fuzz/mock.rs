//! Transports that play the roles of the real ones, over the [`NETWORK`].
//!
//! They touch all the local memory that they are given, so that a sanitizer sees a bad address.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::rc::{Rc, Weak};

use slab::Slab;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use uct::plugin::{
    Allocator, Bulk, DeviceCopy, Domain, Events, Interface, Mapper, Messaging, Registered,
    Registrar, RemoteAccess, Services,
};
use uct::{
    Access, Attributes, Capabilities, ConnectionId, CopyFlags, Cost, Device, Direction, Error,
    ErrorKind, Export, Flow, Link, Piece, Posted, Precedent, Reach, RegisterRequest, RemoteAtomic,
    Result, Span, Token,
};

use super::network::{DURING_SEND, End, Mood, NETWORK, Packet};
use crate::clock::FROZEN;

/// The memory type of `mock_gpu`.
pub const DEVICE: MemoryType = MemoryType::from_bytes(*b"mock\0\0\0\0");

const TCP: usize = 0;
const SHM: usize = 1;
const CMA: usize = 2;
const NIC: usize = 3;
const GPU: usize = 4;

uct::module!(unsafe "mock": Mock<TCP>, Mock<SHM>, Mock<CMA>, Mock<NIC>, Mock<GPU>);

struct Mock<const ROLE: usize>;

impl<const ROLE: usize> Domain for Mock<ROLE> {
    const NAME: &str = ["mock_tcp", "mock_shm", "mock_cma", "mock_nic", "mock_gpu"][ROLE];
    type Interface = MockInterface;

    fn open(_: &Services<'_>) -> Result<Self> {
        Ok(Self)
    }

    fn attributes(&self) -> Attributes {
        use Capabilities as Can;
        let (maps, accesses) = (Can::ALLOCATE | Can::MAP | Can::KEEP_MAPPINGS, Can::PUT | Can::GET);
        let registers = Can::REGISTER | Can::KEEP_REGISTRATIONS;
        let capabilities = match ROLE {
            TCP => Can::MESSAGES | Can::BULK,
            SHM => Can::MESSAGES | Can::DESCRIPTORS | maps,
            CMA => accesses | Can::ACCESS_USES_CPU,
            NIC => Can::MESSAGES | Can::ATOMICS | accesses | registers,
            _ => Can::COPY | maps | registers,
        };
        let reach = if matches!(ROLE, TCP | NIC) { Reach::NETWORK } else { Reach::HOST };
        let mut attributes = Attributes::new(capabilities, reach);
        attributes.memory_type = if ROLE == GPU { DEVICE } else { MemoryType::HOST };
        attributes.kinds = MemoryKind::PLAIN.bit();
        (attributes.max_message, attributes.max_key) = (Attributes::LEAST_MESSAGE, 8);
        (attributes.message, attributes.access) = (Cost::new(0.1, 5.0), Cost::new(0.1, 20.0));
        (attributes.host_copy, attributes.device_copy) = (attributes.message, attributes.access);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("mock")])
    }

    fn interface(&self) -> Result<MockInterface> {
        let id = NETWORK.with_borrow_mut(|network| {
            network.interfaces += 1;
            network.interfaces
        });
        Ok(MockInterface { id, carries_messages: ROLE != CMA, copies: Vec::new() })
    }

    fn allocator(&self) -> Option<&dyn Allocator> {
        Some(self)
    }

    fn mapper(&self) -> Option<&dyn Mapper> {
        Some(self)
    }

    fn registrar(&self) -> Option<&dyn Registrar> {
        Some(self)
    }
}

/// Memory that lives until it is freed and unmapped.
struct Block(Span);

impl Block {
    fn layout(length: usize) -> Layout {
        Layout::from_size_align(length, 16).unwrap()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout, and nothing holds it any more.
        unsafe { dealloc(self.0.address as *mut u8, Self::layout(self.0.length)) }
    }
}

thread_local! {
    /// The allocations and the mappings, by id and by handle.
    static HOLDS: RefCell<Slab<Rc<Block>>> = RefCell::default();
    /// The allocations that were exported, by key.
    static EXPORTED: RefCell<Vec<Weak<Block>>> = RefCell::default();
}

/// Starts with a new network.
pub fn reset() {
    FROZEN.set(Some(std::time::Duration::ZERO));
    NETWORK.take();
    EXPORTED.take();
}

fn refused() -> Error {
    Error::new(ErrorKind::Invalid, "the mock refuses")
}

// SAFETY: each allocation is new and zeroed, and is held until it is freed.
unsafe impl<const ROLE: usize> Allocator for Mock<ROLE> {
    fn allocate(&self, _: MemoryKind, _: Option<u32>, length: usize) -> Result<MemoryInfo> {
        // SAFETY: the length is not 0.
        let address = unsafe { alloc_zeroed(Block::layout(length)) } as usize;
        let id =
            HOLDS.with_borrow_mut(|holds| holds.insert(Block(Span { address, length }).into()));
        let mut memory = MemoryInfo::new(self.attributes().memory_type, address, length, id as u64);
        memory.flags = MemoryFlags::EXPORTABLE;
        memory.flags.set(MemoryFlags::CPU, ROLE != GPU);
        Ok(memory)
    }

    unsafe fn free(&self, memory: &MemoryInfo) {
        HOLDS.with_borrow_mut(|holds| holds.remove(memory.id as usize));
    }
}

// SAFETY: a mapping holds its block.
unsafe impl<const ROLE: usize> Mapper for Mock<ROLE> {
    fn export(&self, memory: &MemoryInfo) -> Result<Export> {
        let block = HOLDS.with_borrow(|holds| Rc::downgrade(&holds[memory.id as usize]));
        EXPORTED.with_borrow_mut(|exported| {
            exported.push(block);
            Ok(Export { key: (exported.len() - 1).to_le_bytes().into(), descriptor: None })
        })
    }

    fn import(&self, key: &[u8], _: Option<BorrowedFd<'_>>, _: Option<u32>) -> Result<Registered> {
        let key = usize::from_le_bytes(key.try_into().map_err(|_| refused())?);
        let block = EXPORTED.with_borrow(|exported| exported.get(key)?.upgrade());
        let block = block.ok_or_else(refused)?;
        let span = block.0;
        Ok(Registered::new(HOLDS.with_borrow_mut(|holds| holds.insert(block)) as u64, span))
    }

    unsafe fn unmap(&self, handle: u64) {
        HOLDS.with_borrow_mut(|holds| holds.remove(handle as usize));
    }
}

// SAFETY: nothing reaches memory through a registration.
unsafe impl<const ROLE: usize> Registrar for Mock<ROLE> {
    unsafe fn register(
        &self,
        request: &RegisterRequest<'_>,
        key: &mut Vec<u8>,
    ) -> Result<Registered> {
        key.extend(b"mock key");
        Ok(Registered::new(1, request.span))
    }

    unsafe fn deregister(&self, _: u64) {}
}

struct MockInterface {
    id: u8,
    carries_messages: bool,
    /// The copies that end at the next progress call.
    copies: Vec<(Vec<Piece>, Token)>,
}

/// # Safety
/// The span is readable, or for a get writable.
unsafe fn touch(span: Span, direction: Direction) {
    let bytes = span.address as *mut u8;
    // SAFETY: by this function's contract.
    unsafe {
        match direction {
            Direction::Get => bytes.write_bytes(0x5a, span.length),
            _ => {
                drop(std::hint::black_box(std::slice::from_raw_parts(bytes, span.length).to_vec()))
            }
        }
    }
}

/// # Safety
/// Both sides of each piece are valid.
unsafe fn copy(pieces: &[Piece]) {
    for &Piece { destination, source, length } in pieces {
        // SAFETY: by this function's contract.
        unsafe { std::ptr::copy(source as *const u8, destination as *mut u8, length as usize) };
    }
}

/// Posts an operation, which sends `packet` or else is an access, as the network's mood says.
fn post(connection: ConnectionId, token: Token, packet: Option<Packet>) -> Result<Posted> {
    NETWORK.with_borrow_mut(|network| {
        let end = &mut network.ends[connection.0 as usize];
        match network.mood {
            _ if end.ended => return Err(Error::new(ErrorKind::Closed, "it has ended")),
            Mood::Busy => return Ok(Posted::Busy),
            Mood::Failing if packet.is_none() => return Err(refused()),
            Mood::Late => end.pending.push(token),
            Mood::Prompt | Mood::Failing => {}
        }
        end.sent.extend(packet);
        Ok(if network.mood == Mood::Late { Posted::Pending } else { Posted::Done })
    })
}

impl MockInterface {
    fn serve(&self, index: usize, events: &mut Events<'_>) {
        // An event may call another transport, so the network is never borrowed during one.
        fn with<T>(index: usize, act: impl FnOnce(&mut End) -> T) -> T {
            NETWORK.with_borrow_mut(|network| act(&mut network.ends[index]))
        }
        let id = ConnectionId(index as u32);
        if with(index, |end| end.interface != self.id || end.ended) {
            return;
        }
        if self.carries_messages && !with(index, |end| std::mem::replace(&mut end.reported, true)) {
            events.connected(id, &Link::default());
        }
        for token in with(index, |end| std::mem::take(&mut end.pending)) {
            events.completed(token, Ok(()));
        }
        while let Some(Packet { bytes, bulk }) = with(index, |end| end.arrived.pop_front()) {
            let Some(length) = bulk else {
                match events.message(id, &bytes) {
                    Flow::More => continue,
                    Flow::Enough => return,
                }
            };
            if let Some((spans, token)) = events.place(id, &bytes, length) {
                assert_eq!(spans.iter().map(|span| span.length).sum::<usize>(), length);
                // SAFETY: the spans are lent until the token is reported.
                spans.iter().for_each(|&span| unsafe { touch(span, Direction::Get) });
                events.completed(token, Ok(()));
            }
        }
        if with(index, |end| end.cut) {
            with(index, |end| end.ended = true);
            events.closed(id, &Error::new(ErrorKind::Closed, "the connection was cut"));
        }
    }
}

impl Interface for MockInterface {
    fn address(&self) -> Vec<u8> {
        vec![self.id]
    }

    fn progress(&mut self, _: bool, events: &mut Events<'_>) -> Result<()> {
        for (pieces, token) in std::mem::take(&mut self.copies) {
            // SAFETY: the caller lends the pieces until the token is reported.
            unsafe { copy(&pieces) };
            events.completed(token, Ok(()));
        }
        let ends = NETWORK.with_borrow(|network| network.ends.len());
        (0..ends).for_each(|index| self.serve(index, events));
        Ok(())
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        // An access connection is one whose other end knows nothing of it.
        let (&[peer], ended) = (address, !self.carries_messages) else { return Err(refused()) };
        NETWORK.with_borrow_mut(|network| {
            network.ends.push(End { interface: self.id, ..End::default() });
            network.ends.push(End { interface: peer, ended, ..End::default() });
            Ok(ConnectionId(network.ends.len() as u32 - 2))
        })
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        NETWORK.with_borrow_mut(|network| network.ends[connection.0 as usize].ended = true);
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }

    fn bulk(&mut self) -> Option<&mut dyn Bulk> {
        Some(self)
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        Some(self)
    }

    fn device_copy(&mut self) -> Option<&mut dyn DeviceCopy> {
        Some(self)
    }
}

impl Messaging for MockInterface {
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        token: Token,
    ) -> Result<Posted> {
        let bytes = [header, payload].concat();
        DURING_SEND.with_borrow_mut(|hook| hook.as_mut().map(|hook| hook()));
        assert!(bytes.ends_with(std::hint::black_box(payload)), "a slice has changed");
        assert!((1..=Attributes::LEAST_MESSAGE).contains(&bytes.len()));
        post(connection, token, Some(Packet { bytes, bulk: None }))
    }
}

// SAFETY: it touches the spans only during the call.
unsafe impl Bulk for MockInterface {
    unsafe fn send_bulk(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[Span],
        token: Token,
    ) -> Result<Posted> {
        // SAFETY: the caller lends the spans.
        payload.iter().for_each(|&span| unsafe { touch(span, Direction::Put) });
        let bulk = Some(payload.iter().map(|span| span.length).sum());
        post(connection, token, Some(Packet { bytes: header.into(), bulk }))
    }
}

// SAFETY: it touches only the local side, and only during the call.
unsafe impl RemoteAccess for MockInterface {
    unsafe fn access(
        &mut self,
        connection: ConnectionId,
        access: &Access<'_>,
        token: Token,
    ) -> Result<Posted> {
        for &Piece { destination, source, length } in access.pieces {
            let local = if access.direction == Direction::Get { destination } else { source };
            let span = Span { address: local as usize, length: length as usize };
            // SAFETY: the caller lends the local side.
            unsafe { touch(span, access.direction) };
        }
        post(connection, token, None)
    }

    unsafe fn atomic(
        &mut self,
        connection: ConnectionId,
        _: &RemoteAtomic,
        _: &[u8],
        _: *mut u64,
        token: Token,
    ) -> Result<Posted> {
        post(connection, token, None)
    }
}

// SAFETY: it touches the pieces only until it reports their token.
unsafe impl DeviceCopy for MockInterface {
    unsafe fn copy(
        &mut self,
        _: u32,
        pieces: &[Piece],
        flags: CopyFlags,
        token: Token,
    ) -> Result<Posted> {
        if flags.contains(CopyFlags::WAIT) {
            // SAFETY: the caller lends the pieces.
            unsafe { copy(pieces) };
            return Ok(Posted::Done);
        }
        if NETWORK.with_borrow(|network| network.mood == Mood::Failing) {
            return Err(refused());
        }
        self.copies.push((pieces.into(), token));
        Ok(Posted::Pending)
    }

    unsafe fn follow(&mut self, _: Precedent, _: Token) -> Result<Posted> {
        Ok(Posted::Done)
    }
}
