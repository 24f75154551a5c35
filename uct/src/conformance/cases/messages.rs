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
