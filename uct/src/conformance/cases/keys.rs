//! Atomics, and accesses with keys that do not allow them.

use std::sync::atomic::{AtomicU64, Ordering};

use super::access::register;
use crate::conformance::pair::{End, Pair};
use crate::conformance::side::Pace;
use crate::conformance::{Checked, Subject};
use crate::{Access, Capabilities, Direction, ErrorKind, Piece, RemoteAtomic, Rights, Span};

fn words(count: usize) -> Vec<AtomicU64> {
    (0..count).map(|_| AtomicU64::new(0)).collect()
}

fn values(words: &[AtomicU64]) -> Vec<u64> {
    words.iter().map(|word| word.load(Ordering::SeqCst)).collect()
}

fn span(words: &[AtomicU64]) -> Span {
    Span { address: words.as_ptr().expose_provenance(), length: size_of_val(words) }
}

fn add(word: &AtomicU64, operand: u64) -> RemoteAtomic {
    let address = word.as_ptr().expose_provenance() as u64;
    RemoteAtomic { address, operand, expected: 0, compare: false }
}

/// Starts an atomic, whose word and `fetched` outlive the pair.
fn start(
    pair: &mut Pair<'_>,
    end: End,
    atomic: RemoteAtomic,
    key: &[u8],
    fetched: &AtomicU64,
) -> Checked {
    // SAFETY: `fetched` outlives the pair.
    pair.post(end, |interface, token| unsafe {
        interface.atomic(end.connection, &atomic, key, fetched.as_ptr(), token)
    })
}

pub fn atomics(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::ATOMICS | Capabilities::REGISTER)?;
    let (target, fetched) = (words(3), words(600));
    let (mut pair, near, far) = Pair::connected(subject, Pace::Sleeping)?;
    let (other, _) = pair.connect()?;
    pair.sides[far.side].absent = far.side != near.side;
    let (_, key) = register(&mut pair, far.side, span(&target), Rights::ATOMIC)?;

    // Every byte of the step differs, so that a swapped order shows.
    let step = 0x0001_0203_0405_0607;
    for (end, fetched) in [near, other].into_iter().cycle().zip(&fetched) {
        start(&mut pair, end, add(&target[1], step), &key, fetched)?;
    }
    pair.until_complete()?;
    let mut seen = values(&fetched);
    seen.sort_unstable();
    ensure!(seen.into_iter().eq((0..600).map(|count| count * step)), "adds fetched wrong values");

    for (expected, held) in [(7, 600 * step), (600 * step, 600 * step), (600 * step, 42)] {
        let swap = RemoteAtomic { expected, compare: true, ..add(&target[1], 42) };
        start(&mut pair, near, swap, &key, &fetched[0])?;
        pair.until_complete()?;
        let found = values(&fetched)[0];
        ensure!(found == held, "a compare-and-swap fetched {found} instead of {held}");
    }
    ensure!(values(&target) == [0, 42, 0], "the words hold {:?}", values(&target));
    pair.finish()
}

/// Good operations before and after each bad one are carried out exactly once, the bad one fails as
/// `Invalid`, and the connection lives on. The peer gives no help.
pub fn refused(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::PUT | Capabilities::GET | Capabilities::REGISTER)?;
    let (local, open, shut, counter) = (words(4), words(1), words(3), words(1));
    let (mut pair, near, far) = Pair::connected(subject, Pace::Sleeping)?;
    pair.sides[far.side].absent = far.side != near.side;
    let (registration, _) = register(&mut pair, near.side, span(&local), Rights::empty())?;
    let mut key =
        |words, rights| register(&mut pair, far.side, span(words), rights).map(|made| made.1);
    let both = Rights::READ | Rights::WRITE;
    let atomics = subject.attributes.can(Capabilities::ATOMICS);
    let counter_key = if atomics { key(&counter, Rights::ATOMIC)? } else { Vec::new() };
    let (good, narrow) = (key(&open, both)?, key(&shut[..1], both)?);
    let (read_only, write_only) = (key(&shut, Rights::READ)?, key(&shut, Rights::WRITE)?);
    let dead = key(&shut, both)?;
    pair.registrations.pop();

    let attempts = [
        ("a dead key", Direction::Put, &dead[..]),
        ("a dead key", Direction::Get, &dead),
        ("a key to other bytes", Direction::Put, &narrow),
        ("a key without the right", Direction::Put, &read_only),
        ("a key without the right", Direction::Get, &write_only),
        ("a truncated key", Direction::Put, &good[..good.len().saturating_sub(1)]),
        ("garbage", Direction::Get, &[0xff; 40]),
    ];
    pair.sides[near.side].journal.failures = Some(Vec::new());
    for (round, (what, direction, key)) in (1..).zip(attempts) {
        local[0].store(round, Ordering::SeqCst);
        let steps = [(Direction::Put, 0, &open[0], &good[..]), (direction, 1, &shut[1], key)];
        let mut errors = Vec::new();
        for (direction, here, there, key) in
            steps.into_iter().chain([(Direction::Put, 0, &open[0], &good[..])])
        {
            let [here, there] =
                [&local[here], there].map(|word| word.as_ptr().expose_provenance() as u64);
            let (destination, source) =
                if direction == Direction::Put { (there, here) } else { (here, there) };
            let pieces = [Piece { destination, source, length: 8 }];
            let access = Access { direction, pieces: &pieces, registration, key };
            local[1].store(u64::MAX, Ordering::SeqCst);
            pair.post(near, |interface, token| {
                // SAFETY: all the words outlive the pair.
                unsafe { interface.access(near.connection, &access, token) }.or_else(|error| {
                    errors.push(error);
                    Ok(crate::Posted::Done)
                })
            })?;
            if atomics {
                start(&mut pair, near, add(&counter[0], 1), &counter_key, &local[2])?;
            }
        }
        pair.until_complete()?;
        errors.append(pair.sides[near.side].journal.failures.get_or_insert_default());
        let refused = matches!(&errors[..], [error] if error.kind() == ErrorKind::Invalid);
        ensure!(refused, "a {direction:?} with {what} gave the errors {errors:?}");
        ensure!(values(&shut) == [0; 3], "a {direction:?} with {what} changed the memory");
        ensure!(values(&open) == [round], "a put beside one with {what} was lost");
        let count = values(&counter)[0];
        ensure!(!atomics || count == 3 * round, "{} adds beside {what} made {count}", 3 * round);
    }
    pair.sides[far.side].absent = false;
    pair.exchange(near, far)?;
    pair.finish()
}
