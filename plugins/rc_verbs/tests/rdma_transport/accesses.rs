//! Rails, chains and flushes, by what they cost.

use ucs::memory::{MemoryInfo, MemoryType};
use uct::{
    Access, Direction, ErrorKind, Piece, Posted, RegisterRequest, Registration, Rights, Span, Token,
};

use crate::worker::{Worker, until};

/// Soft-RoCE takes host pages by the same call as a peer-memory client takes a GPU's, so they can
/// stand for those.
fn register(
    worker: &Worker,
    bytes: &[u8],
    memory_type: MemoryType,
    rights: Rights,
) -> Registration {
    let span = Span { address: bytes.as_ptr().expose_provenance(), length: bytes.len() };
    let memory = MemoryInfo::new(memory_type, span.address, span.length, 0);
    let mut request = RegisterRequest::new(&memory, span);
    request.rights = rights;
    // SAFETY: each test keeps its bytes for longer than their registration.
    unsafe { worker.interface.domain().register(&request) }.unwrap()
}

/// Moves blocks, each given by its offsets in the source and the destination and its length, with
/// one access. Gives the posts, requests and signalled completions that it took.
fn cost(
    settings: &[(&str, &str)],
    direction: Direction,
    destination_type: MemoryType,
    blocks: &[(usize, usize, usize)],
) -> [u64; 3] {
    let extent = blocks.iter().map(|&(from, to, length)| from.max(to) + length).max().unwrap();
    let source: Vec<u8> = (0..extent).map(|offset| (offset % 251) as u8).collect();
    let (mut destination, mut expected) = (vec![0; extent], vec![0; extent]);
    let (from, to) = (source.as_ptr() as u64, destination.as_mut_ptr() as u64);
    let piece = |&(source_offset, offset, length): &(usize, usize, usize)| {
        expected[offset..][..length].copy_from_slice(&source[source_offset..][..length]);
        Piece {
            destination: to + offset as u64,
            source: from + source_offset as u64,
            length: length as u64,
        }
    };
    let pieces: Vec<Piece> = blocks.iter().map(piece).collect();

    let [mut near, mut far] = [(); 2].map(|()| Worker::open(settings));
    let connection = near.connect(&mut far);
    let mut sides = [(&source, MemoryType::HOST), (&destination, destination_type)];
    sides.rotate_left(usize::from(direction == Direction::Get));
    let local = register(&near, sides[0].0, sides[0].1, Rights::empty());
    let remote = register(&far, sides[1].0, sides[1].1, Rights::READ | Rights::WRITE);
    let mut access = Access::new(direction, &pieces);
    (access.registration, access.key) = (local.handle(), remote.key());
    // SAFETY: both buffers outlive the workers.
    let posted = unsafe { near.interface.access(connection, &access, Token(1)) };
    assert_eq!(posted, Ok(Posted::Pending));
    until(|| !near.step().completed.is_empty() || !near.seen.closed.is_empty());
    assert_eq!(
        (&near.seen.completed[..], &near.seen.closed[..]),
        (&[(Token(1), Ok(()))][..], &[][..])
    );
    assert!(destination == expected);
    ["posts", "requests", "signalled"].map(near.counts())
}

const ONE_RAIL: &[(&str, &str)] = &[("MAX_RNDV_RAILS", "1")];

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_long_access_takes_one_post_on_each_rail_and_a_put_ends_with_a_flush() {
    for (direction, each) in [(Direction::Put, 2), (Direction::Get, 1)] {
        let cost = |settings| cost(settings, direction, MemoryType::HOST, &[(0, 0, 1 << 20)]);
        assert_eq!([cost(ONE_RAIL), cost(&[])], [[1, each, 1], [2, 2 * each, 2]]);
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_block_list_is_posted_in_chains_and_gathered_where_the_peer_side_is_whole() {
    let list = |step| (0..1024).map(|index| (index * 200, index * step, 100)).collect::<Vec<_>>();
    assert_eq!(cost(ONE_RAIL, Direction::Put, MemoryType::HOST, &list(200)), [33, 1025, 33]);
    assert_eq!(cost(ONE_RAIL, Direction::Put, MemoryType::HOST, &list(100)), [5, 129, 5]);
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn what_lands_in_gpu_memory_is_followed_by_a_flush_on_each_rail() {
    // That of a get is posted by itself, once the get has completed.
    for (direction, each) in [(Direction::Put, [1, 2, 1]), (Direction::Get, [2, 2, 2])] {
        assert_eq!(cost(&[], direction, MemoryType::CUDA, &[(0, 0, 8)]), each);
        assert_eq!(
            cost(&[], direction, MemoryType::CUDA, &[(0, 0, 100_000)]),
            each.map(|count| 2 * count)
        );
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn read_only_pages_can_be_put_but_not_got_into() {
    static CONSTANT: [u8; 1000] = [7; 1000];
    let mut target = vec![0u8; 1000];
    let (here, there) = (CONSTANT.as_ptr() as u64, target.as_mut_ptr() as u64);
    let [mut near, mut far] = [(); 2].map(|()| Worker::open(&[]));
    let connection = near.connect(&mut far);
    let local = register(&near, &CONSTANT, MemoryType::HOST, Rights::empty());
    let remote = register(&far, &target, MemoryType::HOST, Rights::READ | Rights::WRITE);
    let mut start = |direction, destination, source| {
        let pieces = [Piece { destination, source, length: 1000 }];
        let mut access = Access::new(direction, &pieces);
        (access.registration, access.key) = (local.handle(), remote.key());
        // SAFETY: both buffers outlive the workers.
        unsafe { near.interface.access(connection, &access, Token(1)) }
    };
    assert_eq!(start(Direction::Get, here, there).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(start(Direction::Put, there, here), Ok(Posted::Pending));
    until(|| near.step().completed == [(Token(1), Ok(()))]);
    assert_eq!(target, CONSTANT);
}
