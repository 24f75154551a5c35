//! Puts and gets.

use ucs::memory::{MemoryFlags, MemoryInfo, MemoryType};

use crate::conformance::bytes::{Scattered, pattern, shapes};
use crate::conformance::pair::Pair;
use crate::conformance::side::Pace;
use crate::conformance::{Checked, Subject};
use crate::{
    Access, Capabilities, ConnectionId, Direction, Link, Piece, RegisterRequest, Rights, Span,
    Token,
};

pub fn exact(subject: &Subject<'_>, direction: Direction) -> Checked {
    let put = direction == Direction::Put;
    subject.needs(if put { Capabilities::PUT } else { Capabilities::GET })?;
    for lengths in shapes() {
        let content = pattern(lengths.len(), lengths.iter().sum());
        let source = Scattered::holding(&lengths, &content);
        let destination = Scattered::blank(&lengths);
        let pieces = source.spans.iter().zip(&destination.spans).map(|(from, to)| Piece {
            destination: to.address as u64,
            source: from.address as u64,
            length: from.length as u64,
        });
        let pieces: Vec<Piece> = pieces.collect();

        let mut pair = Pair::open(subject, Pace::Sleeping)?;
        let acceptor = pair.acceptor();
        let near = if subject.attributes.can(Capabilities::MESSAGES) {
            pair.connect()?.0
        } else {
            let mut link = Link::default();
            link.peer_pid = std::process::id();
            pair.dial(&link)?
        };
        // The peer gives no help.
        pair.sides[acceptor].absent = acceptor != near.side;

        let (mut registration, mut key) = (0, Vec::new());
        if subject.attributes.can(Capabilities::REGISTER) {
            let (local, remote, rights) = match direction {
                Direction::Put => (source.whole, destination.whole, Rights::WRITE),
                Direction::Get => (destination.whole, source.whole, Rights::READ),
            };
            (registration, _) = register(&mut pair, near.side, local, Rights::empty())?;
            (_, key) = register(&mut pair, acceptor, remote, rights)?;
            ensure!(key.len() <= subject.attributes.max_key, "a key is longer than max_key");
        }
        let access = Access { direction, pieces: &pieces, registration, key: &key };

        let interface = pair.sides[near.side].interface();
        // SAFETY: both buffers outlive the pair.
        let stray = unsafe { interface.access(ConnectionId(1000), &access, Token::NONE) };
        ensure!(stray.is_err(), "an unknown connection id gave {stray:?}");
        // SAFETY: as above.
        pair.post(near, |interface, token| unsafe {
            interface.access(near.connection, &access, token)
        })?;
        pair.until_complete()?;
        destination.check("the destination", &content)?;
        source.check("the source", &content)?;
        pair.finish()?;
    }
    Ok(())
}

/// Registers heap memory that outlives the pair, and returns the handle and the key.
pub fn register(
    pair: &mut Pair<'_>,
    side: usize,
    span: Span,
    rights: Rights,
) -> Checked<(u64, Vec<u8>)> {
    let mut memory = MemoryInfo::new(MemoryType::HOST, span.address, span.length, 0);
    memory.flags = MemoryFlags::CPU;
    let request = RegisterRequest { rights, ..RegisterRequest::new(&memory, span) };
    // SAFETY: the memory outlives the pair, which keeps the registration.
    let registration = unsafe { pair.sides[side].interface().domain().register(&request) }?;
    let made = (registration.handle(), registration.key().to_vec());
    pair.registrations.push(registration);
    Ok(made)
}
