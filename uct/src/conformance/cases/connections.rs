//! Making and ending connections.

use crate::conformance::bytes::pattern;
use crate::conformance::pair::{End, Pair};
use crate::conformance::side::{Pace, Side};
use crate::conformance::{Checked, Stop, Subject};
use crate::{Capabilities, ConnectionId, ErrorKind, Link, Reach, Token};

pub fn kept_apart(subject: &Subject<'_>, pace: Pace) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, pace)?;
    let mut connections = vec![(near, far)];
    for _ in 0..5 {
        connections.push(pair.connect()?);
    }
    // The connections are ended one by one, and those that are left carry on.
    while let Some(&(last_near, last_far)) = connections.last() {
        for (seed, &(near, far)) in connections.iter().enumerate() {
            pair.send(near, seed, 100)?;
            pair.send(far, seed + 10, 200)?;
        }
        for (seed, &(near, far)) in connections.iter().enumerate() {
            pair.expect(far, seed, 100)?;
            pair.expect(near, seed + 10, 200)?;
        }
        pair.disconnect(last_near);
        pair.until_closed(last_far)?;
        pair.disconnect(last_far);
        connections.pop();
    }
    let (near, far) = pair.connect()?;
    pair.exchange(near, far)?;
    pair.finish()
}

pub fn garbage_addresses(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    let mut truncated = pair.sides[far.side].interface().address();
    truncated.pop();
    for address in [Vec::new(), vec![0xff; 7], vec![0; 64], pattern(0, 3000), truncated] {
        refused(&mut pair, &address)?;
    }
    pair.exchange(near, far)
}

pub fn stale_address(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::MESSAGES)?;
    let address = subject.open_acceptor()?.interface()?.address();
    // These interfaces are opened later, so that they may take over the name or port.
    let mut pair = Pair::open(subject, Pace::Sleeping)?;
    refused(&mut pair, &address)?;
    let (near, far) = pair.connect()?;
    pair.exchange(near, far)
}

fn refused(pair: &mut Pair<'_>, address: &[u8]) -> Checked {
    let Ok(connection) = pair.sides[0].connect(address, &Link::default()) else { return Ok(()) };
    let end = End { side: 0, connection };
    pair.until("a bad address to be refused", |pair| {
        ensure!(!pair.record(end).connected, "a bad address of {} bytes connected", address.len());
        Ok(pair.record(end).closed.is_some())
    })?;
    pair.disconnect(end);
    Ok(())
}

pub fn unknown_ids(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    let (gone, _) = pair.connect()?;
    pair.disconnect(gone);
    for connection in [gone.connection, ConnectionId(1000), ConnectionId(u32::MAX)] {
        let interface = pair.sides[0].interface();
        match interface.send(connection, b"lost", &[], Token::NONE) {
            Ok(_) => return Err(Stop::Failed(format!("unknown id {} took a send", connection.0))),
            Err(error) => ensure!(!error.to_string().contains("panicked"), "{error}"),
        }
        let taken = interface.send_short(connection, [0; 2], b"lost".into());
        ensure!(!taken, "unknown id {} took a short send", connection.0);
        ensure!(interface.bytes_moved(connection) == 0, "unknown id {} shows life", connection.0);
        interface.disconnect(connection);
    }
    pair.exchange(near, far)
}

pub fn abandoned(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    for turns in 0..3 {
        let end = pair.dial(&Link::default())?;
        (0..turns).try_for_each(|_| pair.sides[0].progress())?;
        pair.disconnect(end);
        pair.settle()?;
    }
    pair.until("abandoned connections to be closed", |pair| {
        let connections = pair.sides.iter().flat_map(|side| side.journal.connections.values());
        Ok(connections.filter(|record| record.closed.is_none()).count() == 2)
    })?;
    pair.exchange(near, far)
}

pub fn close(subject: &Subject<'_>, pace: Pace) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, pace)?;
    let (other_near, other_far) = pair.connect()?;
    for (sender, receiver, sated) in [(near, far, false), (other_far, other_near, true)] {
        pair.sides[receiver.side].journal.sated = sated;
        (0..20).try_for_each(|seed| pair.send(sender, seed, 100))?;
        pair.until_complete()?;
        pair.disconnect(sender);
        pair.until_closed(receiver)?;
        (0..20).try_for_each(|seed| pair.expect(receiver, seed, 100))?;

        let interface = pair.sides[receiver.side].interface();
        let sent = interface.send(receiver.connection, b"late", &[], Token::NONE);
        let refused = sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed);
        ensure!(refused, "a send after the close gave {sent:?}");
    }
    pair.finish()
}

pub fn dropped(subject: &Subject<'_>) -> Checked {
    if subject.attributes.reach == Reach::WORKER {
        return Err(Stop::NotApplicable("it leads to no other interface".into()));
    }
    let (mut pair, near, far) = Pair::connected(subject, Pace::Sleeping)?;
    pair.send(far, 0, 100)?;
    pair.until_complete()?;
    pair.sides.pop();
    pair.until_closed(near)?;
    pair.expect(near, 0, 100)
}

pub fn quiesced(subject: &Subject<'_>) -> Checked {
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    let message = pattern(0, 500);
    for end in [far, near] {
        for _ in 0..100 {
            let _ = pair.sides[end.side].post(Some(end.connection), |interface, token| {
                interface.send(end.connection, &[], &message, token)
            })?;
        }
    }
    // From here on the journal objects to any event or token of this end.
    pair.disconnect(near);
    pair.until_closed(far)?;
    pair.settle()
}

pub fn idle(subject: &Subject<'_>) -> Checked {
    let rest = |pair: &mut Pair<'_>, after: &str| {
        pair.until(&format!("wake-ups to stop after {after}"), |pair| {
            Ok((0..10).all(|_| pair.sides.iter_mut().all(Side::rests)))
        })
    };
    let (mut pair, near, far) = Pair::connected(subject, Pace::Sleeping)?;
    rest(&mut pair, "connecting")?;
    pair.exchange(near, far)?;
    rest(&mut pair, "a message")?;
    let count = super::messages::fill(&mut pair, near, 1024)?;
    (0..count).try_for_each(|seed| pair.expect(far, seed, 1024))?;
    rest(&mut pair, "back-pressure")?;
    pair.disconnect(near);
    pair.until_closed(far)?;
    rest(&mut pair, "a close")?;
    pair.disconnect(far);
    rest(&mut pair, "a disconnect")
}
