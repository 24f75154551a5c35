//! Making frames that are well formed, and that no worker would send.

use arbitrary::{Result, Unstructured};
use zerocopy::{FromBytes, IntoBytes};

use super::network::Packet;
use ucp_proto::wire::{Header, Kind};

const HEADER: usize = size_of::<Header>();

/// Knows the packets that have passed, and so the ids, cookies and addresses that mean something.
#[derive(Default)]
pub struct Forger {
    pub seen: Vec<Packet>,
}

fn word_at(bytes: &[u8], at: usize) -> u64 {
    u64::read_from_prefix(bytes.get(at..).unwrap_or_default()).map_or(0, |(word, _)| word)
}

impl Forger {
    /// A packet that has passed, most likely of late.
    pub fn recall(&self, script: &mut Unstructured<'_>) -> Result<Packet> {
        let reach = if script.ratio(1, 4)? { self.seen.len() } else { self.seen.len().min(4) };
        Ok(script.choose(&self.seen[self.seen.len() - reach..])?.clone())
    }

    /// A value to put in the place of `old`.
    fn word(&self, old: u64, script: &mut Unstructured<'_>) -> Result<u64> {
        let small = u64::from(script.arbitrary::<u8>()?);
        Ok(match script.int_in_range(0..=9)? {
            0 => small % 4,
            1 => old.wrapping_add(small % 16),
            2 => old.wrapping_sub(small % 16),
            3 => old.wrapping_add(1 << (small % 64)),
            4 => u64::MAX - small % 16,
            5 => (u64::MAX >> (small % 64)).wrapping_sub(old),
            6 => script.arbitrary()?,
            7 => word_at(&self.recall(script)?.bytes, 8),
            _ => word_at(&self.recall(script)?.bytes, HEADER + 4 * (small as usize % 20)),
        })
    }

    /// Changes one thing about a packet.
    pub fn alter(&self, packet: &mut Packet, script: &mut Unstructured<'_>) -> Result<()> {
        let Packet { bytes, bulk } = packet;
        let (mut header, _) = Header::read_from_prefix(bytes).unwrap();
        let whole = header.length as usize == bytes.len() - HEADER;
        let mut kind = bytes[0];
        match script.int_in_range(0..=15)? {
            0 => kind = script.int_in_range(Kind::Bye as u8..=Kind::Closing as u8)?,
            1 | 2 => header.detail = script.int_in_range(0..=10)?,
            3 => header.extra = self.word(header.extra.into(), script)? as u16,
            4 | 5 => header.word = self.word(header.word, script)?,
            6 => bytes.truncate(script.int_in_range(HEADER..=bytes.len())?),
            7 => bytes.extend(self.recall(script)?.bytes[HEADER..].iter().take(96)),
            8 => *bulk = Some(self.word(bulk.unwrap_or(0) as u64, script)? as usize >> 1),
            9 => {
                let length = self.word(header.length.into(), script)? as u32;
                bytes[4..8].copy_from_slice(length.as_bytes());
                return Ok(());
            }
            _ => {
                // Fields start at multiples of 4, counted from one end or the other.
                let (last, step) = (bytes.len() - 8, 4 * script.int_in_range(0..=20)?);
                let at =
                    if script.arbitrary()? { HEADER + step } else { last.saturating_sub(step) };
                if (HEADER..=last).contains(&at) {
                    let word = self.word(word_at(bytes, at), script)?;
                    bytes[at..at + 8].copy_from_slice(word.as_bytes());
                }
            }
        }
        if whole {
            header = header.with_length(bytes.len() - HEADER);
        }
        bytes[..HEADER].copy_from_slice(header.as_bytes());
        bytes[0] = kind;
        Ok(())
    }

    /// A frame of any kind, with a body of words.
    pub fn invent(&self, script: &mut Unstructured<'_>) -> Result<Packet> {
        let mut header = Header::new(Kind::Bye, self.word(0, script)?);
        header.detail = if script.arbitrary()? { script.int_in_range(0..=10)? } else { 0 };
        let words = (0..script.int_in_range(0..=5)?).map(|_| self.word(0, script));
        let body = words.collect::<Result<Vec<u64>>>()?;
        let mut bytes = [header.with_length(8 * body.len()).as_bytes(), body.as_bytes()].concat();
        bytes[0] = script.int_in_range(Kind::Bye as u8..=Kind::Closing as u8)?;
        Ok(Packet { bytes, bulk: None })
    }
}
