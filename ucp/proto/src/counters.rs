//! What an endpoint has moved, and how.

use crate::select::Protocol;
use crate::{Error, ErrorKind};

/// An endpoint's totals since it connected.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// One entry for each protocol that has been used.
    pub protocols: Vec<ProtocolCounters>,
    /// The times that a protocol failed, and another took over.
    pub fallbacks: u64,
    /// The times that the peer's memory was mapped here already.
    pub mapping_hits: u64,
    /// The times that it had to be mapped.
    pub mapping_misses: u64,
}

/// What one protocol has moved. Puts count as sent and gets as received. The target of an access
/// counts it only if it took part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProtocolCounters {
    /// The protocol's name.
    pub protocol: &'static str,
    /// To the peer.
    pub sent: Traffic,
    /// From the peer.
    pub received: Traffic,
}

/// Transfers in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// How many.
    pub operations: u64,
    /// Their payload.
    pub bytes: u64,
}

/// The running totals.
#[derive(Default)]
pub struct Tally {
    sent: [Traffic; Protocol::ALL.len()],
    received: [Traffic; Protocol::ALL.len()],
    pub fallbacks: u64,
    pub mapping_hits: u64,
    pub mapping_misses: u64,
}

impl Traffic {
    #[inline]
    fn add(&mut self, operations: u64, bytes: usize) {
        self.operations += operations;
        self.bytes = self.bytes.wrapping_add(bytes as u64);
    }
}

impl Tally {
    #[inline]
    pub fn sent(&mut self, protocol: Protocol, operations: u64, bytes: usize) {
        self.sent[protocol as usize].add(operations, bytes);
    }

    #[inline]
    pub fn received(&mut self, protocol: Protocol, operations: u64, bytes: usize) {
        self.received[protocol as usize].add(operations, bytes);
    }

    pub fn counters(&self) -> Counters {
        let protocols = (Protocol::ALL.into_iter().zip(self.sent).zip(self.received))
            .filter(|&((_, sent), received)| (sent, received) != Default::default())
            .map(|((id, sent), received)| ProtocolCounters { protocol: id.name(), sent, received })
            .collect();
        Counters {
            protocols,
            fallbacks: self.fallbacks,
            mapping_hits: self.mapping_hits,
            mapping_misses: self.mapping_misses,
        }
    }
}

/// What a worker's endpoints add up to.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub sent: Traffic,
    pub received: Traffic,
    pub fallbacks: u64,
    /// How many were connected, how many of those were lost, and how many never were.
    pub connected: u64,
    pub lost: u64,
    pub unreachable: u64,
}

impl Totals {
    pub fn add(&mut self, counters: &Counters) {
        for ProtocolCounters { sent, received, .. } in &counters.protocols {
            self.sent.add(sent.operations, sent.bytes as usize);
            self.received.add(received.operations, received.bytes as usize);
        }
        self.fallbacks += counters.fallbacks;
    }

    /// Takes over the figures of an endpoint that has ended with `error`.
    pub fn on_end(&mut self, was_connected: bool, counters: &Counters, error: &Error) {
        self.add(counters);
        let failures = if was_connected { &mut self.lost } else { &mut self.unreachable };
        *failures += u64::from(error.kind() != ErrorKind::Closed);
    }
}
