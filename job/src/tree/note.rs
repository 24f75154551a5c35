//! What ranks tell each other: active messages with ids that are kept for jobs.

use std::sync::Arc;

use ucp::{Endpoint, Error, ErrorKind, Incoming, Request, Result};

/// The id of the messages between neighbours in a tree.
pub const TREE: u32 = 0xffff_ff00;
/// The id of the messages to and from rank 0 at a meeting.
pub const MEETING: u32 = 0xffff_ff01;

/// The most bytes of a text that travel, so that two fit a header.
const LONGEST_TEXT: usize = 4000;

/// Bytes that are shared among the sends to several ranks.
pub type Payload = Arc<Vec<u8>>;

pub enum Note {
    Step(Step),
    /// The job has failed.
    Alarm(Error),
}

/// A rank's part in a collective call, or the call's result.
pub struct Step {
    /// The call and its arguments in words, which must be the same on every rank.
    pub call: String,
    pub outcome: Result<Payload>,
}

impl Note {
    /// The header is a byte for the sort of note, one for the kind of error or 0, and then the call
    /// and the error's text with a zero between them.
    pub fn start_send(&self, id: u32, to: &Endpoint) -> Request<Payload> {
        let (sort, call, outcome) = match self {
            Self::Step(Step { call, outcome }) => (0, &call[..], outcome.clone()),
            Self::Alarm(error) => (1, "", Err(error.clone())),
        };
        let (kind, reason) = match &outcome {
            Ok(_) => (0, String::new()),
            Err(error) => (error.kind() as u8, error.to_string()),
        };
        let [call, reason] =
            [call, &reason].map(|text| &text.as_bytes()[..text.len().min(LONGEST_TEXT)]);
        let header = [&[sort, kind], call, &[0], reason].concat();
        to.start_send_active(id, &header, outcome.unwrap_or_default())
    }

    pub fn receive(incoming: Incoming) -> Result<Self> {
        let (&[sort, kind], texts) = incoming.header().split_first_chunk().ok_or_else(garbled)?;
        let texts = String::from_utf8_lossy(texts).into_owned();
        let (call, reason) = texts.split_once('\0').ok_or_else(garbled)?;
        let outcome = if kind == 0 {
            let mut payload = vec![0; incoming.message().len()];
            incoming.recv(&mut payload)?;
            Ok(Arc::new(payload))
        } else {
            Err(Error::new(ErrorKind::from_code(kind), reason))
        };
        match (sort, outcome) {
            (0, outcome) => Ok(Self::Step(Step { call: call.into(), outcome })),
            (1, Err(error)) => Ok(Self::Alarm(error)),
            _ => Err(garbled()),
        }
    }
}

pub fn garbled() -> Error {
    Error::new(ErrorKind::PeerLost, "a message is not in the job's protocol")
}

/// Marks `bytes` as those of `rank`. Records are joined end to end, in any order.
pub fn record(rank: usize, bytes: &[u8]) -> Vec<u8> {
    [&(rank as u64).to_le_bytes(), &(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

/// The records in `payload`, sorted by rank.
pub fn records(mut payload: &[u8]) -> Result<Vec<(usize, &[u8])>> {
    fn number(payload: &mut &[u8]) -> Option<usize> {
        u64::from_le_bytes(payload.split_off(..8)?.try_into().ok()?).try_into().ok()
    }
    let mut records = Vec::new();
    while !payload.is_empty() {
        let (rank, length) = number(&mut payload).zip(number(&mut payload)).ok_or_else(garbled)?;
        records.push((rank, payload.split_off(..length).ok_or_else(garbled)?));
    }
    records.sort_unstable_by_key(|&(rank, _)| rank);
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_by_rank_and_a_cut_one_is_refused() {
        let payload = [record(2, b"two"), record(0, b""), record(1, b"1")].concat();
        assert_eq!(records(&payload).unwrap(), [(0, &b""[..]), (1, b"1"), (2, b"two")]);
        for cut in 1..record(2, b"two").len() {
            assert!(records(&payload[..cut]).is_err());
        }
    }
}
