//! Accesses on the simulated libibverbs, where an acknowledged write is not yet in memory.

use std::os::fd::AsFd;

use ucs::memory::{MemoryInfo, MemoryType};
use uct::plugin::{Interface, RemoteAccess};
use uct::{
    Access, ConnectionId, Direction, Dmabuf, ErrorKind, Piece, Posted, RegisterRequest,
    RemoteAtomic, Result, Rights, Token,
};

use super::harness::{Worker, until};
use crate::memory::Registration;
use crate::memory::tests::Pages;

/// Registered bytes.
struct Memory {
    pages: Pages,
    handle: u64,
    key: Vec<u8>,
}

impl Memory {
    fn new(owner: &Worker, memory_type: MemoryType, rights: Rights, content: &[u8]) -> Self {
        let pages = Pages::new(content);
        let (span, info) =
            (pages.span, MemoryInfo::new(memory_type, pages.span.address, content.len(), 0));
        let mut request = RegisterRequest::new(&info, span);
        request.rights = rights;
        request.dmabuf = Some(Dmabuf { descriptor: pages.file.as_fd(), offset: 0 });
        // SAFETY: the bytes outlive the registration.
        let registration = unsafe { Registration::new(&owner.host, &request) }.unwrap();
        let mut key = Vec::new();
        registration.write_key(owner.host.info.id, rights, &mut key);
        Self { pages, handle: registration.into_handle(), key }
    }

    fn at(&self, offset: usize) -> u64 {
        (self.pages.span.address + offset) as u64
    }

    fn deregister(&mut self) {
        if self.handle != 0 {
            // SAFETY: the handle is released once.
            unsafe { Registration::release(std::mem::take(&mut self.handle)) };
        }
    }

    fn content(&self) -> Vec<u8> {
        self.pages.content()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.deregister();
    }
}

struct Pair {
    near: Worker,
    far: Worker,
    connection: ConnectionId,
}

impl Pair {
    fn new(settings: &[(&str, &str)]) -> Self {
        let [mut near, far] = Worker::pair(settings);
        far.host.simulated.hold_writes(true);
        let connection = near.connect(&far.interface.address()).unwrap();
        Self { near, far, connection }
    }

    /// Memory to put from, in which no byte is 0.
    fn source(&self, length: usize) -> Memory {
        let content: Vec<u8> = (1..=251).cycle().take(length).collect();
        Memory::new(&self.near, MemoryType::HOST, Rights::empty(), &content)
    }

    fn target(&self, rights: Rights, length: usize) -> Memory {
        Memory::new(&self.far, MemoryType::HOST, rights, &vec![0; length])
    }

    fn start(&mut self, access: &Access<'_>) {
        // SAFETY: each test waits for its accesses before it drops their memory.
        let posted = unsafe { self.near.interface.access(self.connection, access, Token(1)) };
        assert_eq!(posted, Ok(Posted::Pending));
    }

    /// Starts a put of `length` bytes at `offset` of both sides.
    fn put(&mut self, from: &Memory, to: &Memory, offset: usize, length: usize) {
        let (destination, source) = (to.at(offset), from.at(offset));
        let pieces = &[Piece { destination, source, length: length as u64 }];
        let mut access = Access::new(Direction::Put, pieces);
        // Short ones go with no registration, as the protocol layer sends them.
        (access.registration, access.key) = (if length > 8 { from.handle } else { 0 }, &to.key);
        self.start(&access);
    }

    fn outcomes(&mut self, count: usize) -> Vec<Result<()>> {
        until(|| self.near.step().completed.len() >= count || !self.near.seen.closed.is_empty());
        self.near.seen.completed.drain(..).map(|(_, outcome)| outcome).collect()
    }
}

#[test]
fn a_put_is_in_memory_when_it_completes_on_one_rail_or_two_whatever_the_rights_and_ordering() {
    for ordering in ["no", "yes"] {
        let mut pair = Pair::new(&[("IB_PCI_RELAXED_ORDERING", ordering)]);
        for rights in [Rights::WRITE, Rights::READ | Rights::WRITE] {
            for length in [8, 5000, 3 << 20] {
                let (from, to) = (pair.source(length), pair.target(rights, length));
                pair.put(&from, &to, 0, length);
                assert_eq!(pair.outcomes(1), [Ok(())]);
                assert!(to.content() == from.content(), "{length} bytes with {rights:?}");
            }
        }
    }
}

#[test]
fn an_atomic_is_in_memory_when_it_completes() {
    let mut pair = Pair::new(&[]);
    let (word, mut fetched) = (pair.target(Rights::ATOMIC, 8), u64::MAX);
    for (compare, held, result) in [(false, 0, 5u64), (false, 5, 10), (true, 10, 5)] {
        let atomic = RemoteAtomic { address: word.at(0), operand: 5, expected: 10, compare };
        let interface = &mut pair.near.interface;
        // SAFETY: `fetched` outlives the atomic.
        let posted = unsafe {
            interface.atomic(pair.connection, &atomic, &word.key, &raw mut fetched, Token(1))
        };
        assert_eq!(posted, Ok(Posted::Pending));
        assert_eq!(pair.outcomes(1), [Ok(())]);
        assert_eq!((fetched, word.content()), (held, result.to_ne_bytes().into()));
    }
}

#[test]
fn a_burst_of_short_puts_shares_two_flushes() {
    let mut pair = Pair::new(&[]);
    let (from, to) = (pair.source(808), pair.target(Rights::WRITE, 808));
    pair.put(&from, &to, 800, 8);
    pair.outcomes(1);
    let earlier = pair.near.interface.ports.counts.requests;
    (0..100).for_each(|index| pair.put(&from, &to, 8 * index, 8));
    assert_eq!(pair.outcomes(100), vec![Ok(()); 100]);
    assert_eq!(to.content(), from.content());
    assert_eq!(pair.near.interface.ports.counts.requests - earlier, 102);
}

#[test]
fn puts_to_a_gpu_and_to_the_host_are_in_memory_though_one_among_them_is_refused() {
    let mut pair = Pair::new(&[("MAX_RNDV_RAILS", "1")]);
    let (from, host) = (pair.source(32), pair.target(Rights::WRITE, 32));
    let gpu = Memory::new(&pair.far, MemoryType::CUDA, Rights::READ | Rights::WRITE, &[0; 32]);
    let mut dead = pair.target(Rights::WRITE, 32);
    dead.deregister();
    // With the rail there, the short puts are posted at once.
    pair.put(&from, &host, 0, 8);
    pair.outcomes(1);
    for offset in [0, 8, 16, 24] {
        pair.put(&from, &host, offset, 8);
        pair.put(&from, &gpu, offset, 8);
        if offset == 16 {
            pair.put(&from, &dead, 0, 8);
        }
    }
    let errors = pair.outcomes(9).into_iter().filter_map(|outcome| Some(outcome.err()?.kind()));
    assert_eq!(errors.collect::<Vec<_>>(), [ErrorKind::Invalid]);
    assert_eq!([host.content(), gpu.content()], [from.content(), from.content()]);
    assert_eq!(dead.content(), [0; 32]);
}

#[test]
fn the_rkeys_and_the_address_of_memory_do_not_reach_it_without_its_key() {
    let mut pair = Pair::new(&[("MAX_RNDV_RAILS", "1")]);
    let (from, given) = (pair.source(8), pair.target(Rights::WRITE, 8));
    let mut other = pair.target(Rights::WRITE, 8);
    // A key that the peer was given, changed to have the other's rkey, and its address in both places.
    let (mut forged, rkey) = (given.key.clone(), given.key.len() - 4..);
    for place in [8, 24] {
        forged[place..][..8].copy_from_slice(&other.at(0).to_le_bytes());
    }
    forged[rkey.clone()].copy_from_slice(&other.key[rkey]);
    other.key = forged;
    pair.put(&from, &other, 0, 8);
    assert_eq!(pair.outcomes(1)[0].as_ref().unwrap_err().kind(), ErrorKind::Invalid);
    other.deregister();
    assert_eq!(other.content(), [0; 8]);
}

#[test]
fn memory_that_has_a_key_serves_as_the_local_side_too() {
    let mut pair = Pair::new(&[]);
    for length in [8, 5000] {
        let from = Memory::new(&pair.near, MemoryType::HOST, Rights::READ, &vec![7; length]);
        let to = pair.target(Rights::WRITE, length);
        pair.put(&from, &to, 0, length);
        assert_eq!((pair.outcomes(1), to.content()), (vec![Ok(())], from.content()));
    }
}

#[test]
fn a_get_of_no_pieces_tells_whether_its_key_lives() {
    let mut pair = Pair::new(&[]);
    let mut memory = pair.target(Rights::READ, 8);
    for expected in [Ok(()), Err(ErrorKind::Invalid)] {
        let mut access = Access::new(Direction::Get, &[]);
        access.key = &memory.key;
        pair.start(&access);
        assert_eq!(pair.outcomes(1).remove(0).map_err(|error| error.kind()), expected);
        memory.deregister();
    }
}
