//! Bulk payloads.

use crate::Capabilities;
use crate::conformance::bytes::{Scattered, compare, pattern, shapes};
use crate::conformance::journal::{Arrival, Journal};
use crate::conformance::pair::{End, Pair};
use crate::conformance::side::Pace;
use crate::conformance::{Checked, Stop, Subject};

struct Payload {
    header: Vec<u8>,
    content: Vec<u8>,
    source: Scattered,
}

impl Payload {
    fn new(header: Vec<u8>, lengths: &[usize]) -> Self {
        let content = pattern(lengths.len(), lengths.iter().sum());
        Self { header, source: Scattered::holding(lengths, &content), content }
    }

    /// The payload must outlive the pair.
    fn send(&self, pair: &mut Pair<'_>, end: End) -> Checked {
        pair.post(end, |interface, token| {
            // The header and the list are gone after the call, since the transport copies them.
            let (header, spans) = (self.header.clone(), self.source.spans.clone());
            // SAFETY: every case declares its payloads before its pair.
            unsafe { interface.send_bulk(end.connection, &header, &spans, token) }
        })
    }

    fn expect(&self, pair: &mut Pair<'_>, end: End) -> Checked {
        let Arrival::Bulk { header, length, landing } = pair.receive(end)? else {
            return Err(Stop::Failed("something overtook a bulk payload".into()));
        };
        compare("a bulk header", &header, &self.header)?;
        let sent = self.content.len();
        ensure!(length == sent, "a payload of {sent} bytes was announced as {length}");
        landing.map_or(Ok(()), |landing| landing.check("a bulk payload", &self.content))
    }
}

fn payloads(header: impl Fn(usize) -> Vec<u8>) -> Vec<Payload> {
    let hollow = [vec![], vec![0], vec![0, 5, 0, 0, 70_000, 0]];
    let shapes = hollow.into_iter().chain(shapes()).enumerate();
    shapes.map(|(index, lengths)| Payload::new(header(index), &lengths)).collect()
}

pub fn ordered(subject: &Subject<'_>, pace: Pace) -> Checked {
    subject.needs(Capabilities::BULK)?;
    let payloads = payloads(|index| vec![index as u8; [0, 1, 24, 64][index % 4]]);
    let (mut pair, near, far) = Pair::connected(subject, pace)?;
    for payload in &payloads {
        payload.send(&mut pair, near)?;
        payload.expect(&mut pair, far)?;
    }
    // Back to back in one direction, and between messages in the other.
    for (seed, payload) in payloads.iter().rev().enumerate() {
        payload.send(&mut pair, near)?;
        payload.send(&mut pair, far)?;
        pair.send(far, seed, 100)?;
    }
    for (seed, payload) in payloads.iter().rev().enumerate() {
        payload.expect(&mut pair, far)?;
        payload.expect(&mut pair, near)?;
        pair.expect(near, seed, 100)?;
    }
    pair.finish()
}

pub fn discarded(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::BULK)?;
    let (unwanted, wanted) = (payloads(|_| vec![Journal::DISCARD]), Payload::new(vec![], &[5000]));
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    for (seed, payload) in unwanted.iter().enumerate() {
        payload.send(&mut pair, near)?;
        wanted.send(&mut pair, near)?;
        pair.send(near, seed, 100)?;
        payload.expect(&mut pair, far)?;
        wanted.expect(&mut pair, far)?;
        pair.expect(far, seed, 100)?;
    }
    pair.finish()
}

pub fn interrupted(subject: &Subject<'_>) -> Checked {
    subject.needs(Capabilities::BULK)?;
    let payload = Payload::new(vec![], &[24 << 20]);
    // Declared here, since its buffer must outlive the pair.
    let record;
    let (mut pair, near, far) = Pair::connected(subject, Pace::Polling)?;
    payload.send(&mut pair, near)?;
    pair.until("a bulk payload to be placed", |pair| {
        Ok(pair.record(far).filling.is_some() || !pair.record(far).arrivals.is_empty())
    })?;
    record = pair.disconnect(far);
    let landed = || match &record.filling {
        Some((_, Arrival::Bulk { landing: Some(landing), .. })) => landing.bytes(),
        _ => &[],
    };
    let before = landed().to_vec();
    pair.until_closed(near)?;
    pair.settle()?;
    compare("a buffer that was handed back", landed(), &before)
}
