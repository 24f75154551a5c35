//! Messages and descriptors.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};

use crate::conformance::bytes::pattern;
use crate::conformance::journal::Arrival;
use crate::conformance::pair::{End, Pair};
use crate::conformance::side::Pace;
use crate::conformance::{Checked, Stop, Subject};
use crate::{Capabilities, Error, Posted, Token};

/// The longest message to try: the transport's limit, within reason.
fn longest(subject: &Subject<'_>) -> usize {
    subject.attributes.max_message.min(4 << 20)
}

pub fn boundaries(subject: &Subject<'_>, pace: Pace) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, pace)?;
    let longest = longest(subject);
    let powers = (8..=longest.ilog2()).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
    let mut lengths: Vec<usize> = (1..=130).chain(powers).chain([longest - 1, longest]).collect();
    lengths.retain(|&length| length <= longest);
    // One at a time, then all at once in both directions.
    for (seed, &length) in lengths.iter().enumerate() {
        pair.send(near, seed, length)?;
        pair.expect(far, seed, length)?;
    }
    for (seed, &length) in lengths.iter().enumerate() {
        pair.send(near, seed + 1, length)?;
        pair.send(far, seed + 2, length)?;
    }
    for (seed, &length) in lengths.iter().enumerate() {
        pair.expect(far, seed + 1, length)?;
        pair.expect(near, seed + 2, length)?;
    }
    pair.finish()
}

/// Sends with no progress until the connection is busy, or has taken more than a transport with
/// any limit would. Returns the number of messages taken.
pub fn fill(pair: &mut Pair<'_>, end: End, length: usize) -> Checked<usize> {
    let most = ((32 << 20) / length).min(50_000);
    for seed in 0..most {
        let posted = pair.sides[end.side].post(Some(end.connection), |interface, token| {
            interface.send(end.connection, &[], &pattern(seed, length), token)
        })?;
        if posted == Posted::Busy {
            return Ok(seed);
        }
    }
    Ok(most)
}

pub fn back_pressure(subject: &Subject<'_>, pace: Pace) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, pace)?;
    for length in [longest(subject), 1000, 8] {
        let taken = fill(&mut pair, near, length)?;
        // The sender goes to sleep first, so that only the receiver's reading can wake it.
        pair.sides[near.side].step()?;
        (taken..taken + 20).try_for_each(|seed| pair.send(near, seed, length))?;
        (0..taken + 20).try_for_each(|seed| pair.expect(far, seed, length))?;
    }
    pair.finish()
}

pub fn complete(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    let separate = near.side != far.side;
    (0..10).try_for_each(|seed| pair.send(near, seed, 8))?;
    pair.until_complete()?;
    pair.sides[near.side].absent = separate;
    (0..10).try_for_each(|seed| pair.expect(far, seed, 8))?;

    // Urgent messages have no completion, and leave with the next flush or progress call.
    for by_flush in [false, true] {
        pair.sides[near.side].absent = false;
        for seed in 0..3 {
            pair.post(near, |interface, _| {
                let posted =
                    interface.send(near.connection, &pattern(seed, 8), &[], Token::NONE)?;
                Ok(if posted == Posted::Busy { posted } else { Posted::Done })
            })?;
        }
        if !(by_flush && pair.sides[near.side].interface().flush()) {
            pair.sides[near.side].progress()?;
        }
        pair.sides[near.side].absent = separate;
        (0..3).try_for_each(|seed| pair.expect(far, seed, 8))?;
    }
    Ok(())
}

pub fn enough(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Sleeping)?;
    pair.sides[far.side].journal.sated = true;
    (0..200).try_for_each(|seed| pair.send(near, seed, 1 + seed * 5))?;
    (0..200).try_for_each(|seed| pair.expect(far, seed, 1 + seed * 5))?;
    pair.finish()
}

pub fn overlong(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    if longest(subject) < subject.attributes.max_message {
        return Err(Stop::NotApplicable("its limit is too high to try".into()));
    }
    let payload = vec![0; longest(subject)];
    let sent = pair.sides[near.side].interface().send(near.connection, &[0], &payload, Token::NONE);
    ensure!(sent.is_err(), "a message beyond max_message gave {sent:?}");
    pair.exchange(near, far)?;
    pair.finish()
}

/// Offers `pattern(seed, length)` to `send_short`.
fn send_short(pair: &mut Pair<'_>, end: End, seed: usize, length: usize) -> bool {
    let message = pattern(seed, length);
    let header = [0, 8].map(|at| u64::from_ne_bytes(std::array::from_fn(|it| message[at + it])));
    pair.sides[end.side].interface().send_short(end.connection, header, message[16..].into())
}

pub fn short(subject: &Subject<'_>, pace: Pace) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, pace)?;
    let (longest, mut taken) = (longest(subject), 0);
    for length in (16..=300).chain([1000, 5000, longest]).filter(|&length| length <= longest) {
        pair.sides[far.side].step()?;
        if send_short(&mut pair, near, length, length) {
            taken += 1;
            pair.sides[near.side].absent = near.side != far.side;
            pair.expect(far, length, length)?;
            pair.sides[near.side].absent = false;
        }
    }
    pair.finish()?;
    if taken == 0 {
        return Err(Stop::NotApplicable("it takes no short send".into()));
    }
    if longest == subject.attributes.max_message {
        ensure!(!send_short(&mut pair, near, 0, longest + 1), "it took more than max_message");
    }
    // Among other sends, and beyond the room that the connection has.
    for seed in 0..1000 {
        if seed % 7 == 0 || !send_short(&mut pair, near, seed, 24) {
            pair.send(near, seed, 24)?;
        }
    }
    (0..1000).try_for_each(|seed| pair.expect(far, seed, 24))?;
    pair.disconnect(far);
    pair.until_closed(near)?;
    ensure!(!send_short(&mut pair, near, 0, 24), "a closed connection took a short send");
    Ok(())
}

pub fn signs_of_life(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    let count =
        |pair: &mut Pair<'_>| pair.sides[near.side].interface().bytes_moved(near.connection);
    let at_first = count(&mut pair);
    pair.send(far, 0, 100)?;
    pair.expect(near, 0, 100)?;
    pair.settle()?;
    let heard = count(&mut pair);
    if heard == 0 || near.side == far.side {
        return Err(Stop::NotApplicable("it keeps no count of a peer's bytes".into()));
    }
    ensure!(heard != at_first, "a message arrived, and the count stayed at {heard}");
    pair.sides[far.side].absent = true;
    for seed in 0..5 {
        pair.send(near, seed, 24)?;
        pair.sides[near.side].progress()?;
        std::thread::sleep(std::time::Duration::from_millis(50));
        ensure!(count(&mut pair) == heard, "messages that the peer never read changed the count");
    }
    Ok(())
}

pub fn descriptors(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::DESCRIPTORS)?;
    let (mut pair, near, far) = Pair::connected(subject, Pace::Sleeping)?;
    // Each file is known by its size. Two in three are followed by a message.
    for (sender, receiver) in [(near, far), (far, near)] {
        for seed in 0..20 {
            let file = memfd_create("conformance", MemfdFlags::CLOEXEC)
                .and_then(|file| ftruncate(&file, seed as u64).map(|()| file))
                .map_err(|cause| Error::system("create a file", cause))?;
            pair.post(sender, |interface, _| {
                interface.send_descriptor(sender.connection, file.as_fd())
            })?;
            if seed % 3 != 1 {
                pair.send(sender, seed, 50)?;
            }
        }
        for seed in 0..20 {
            let Arrival::Descriptor(descriptor) = pair.receive(receiver)? else {
                return Err(Stop::Failed(format!("something overtook descriptor {seed}")));
            };
            let size = File::from(descriptor).metadata().map(|metadata| metadata.len()).ok();
            ensure!(size == Some(seed as u64), "descriptor {seed} is of another file");
            if seed % 3 != 1 {
                pair.expect(receiver, seed, 50)?;
            }
        }
    }
    pair.finish()
}
