//! Worker addresses.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{Reader, VERSION};
use crate::{Error, Result};

/// Names one worker among all others, for life. A worker proves its id to each peer, so none can
/// pass for another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(NonZeroU64);

impl WorkerId {
    /// Fills a field that will be set before it is read.
    #[doc(hidden)]
    pub const PLACEHOLDER: Self = Self(NonZeroU64::MAX);

    pub(super) fn from_hash([bits, ..]: [u64; 4]) -> Self {
        Self(NonZeroU64::MIN.saturating_add(bits >> 1))
    }

    /// The id with these bits. 0 and all ones are no ids.
    #[doc(hidden)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).filter(|bits| *bits != NonZeroU64::MAX).map(Self)
    }

    #[doc(hidden)]
    #[inline]
    pub fn bits(self) -> u64 {
        self.0.get()
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Self::from_bits(reader.value()?).ok_or_else(|| Error::violation("a malformed worker id"))
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl fmt::Debug for WorkerId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "WorkerId({self})")
    }
}

/// A transport that a worker has, and its interface's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneAddress {
    pub name: String,
    pub address: Vec<u8>,
}

impl LaneAddress {
    pub(super) fn write_all(lanes: &[Self], bytes: &mut Vec<u8>) {
        bytes.extend((lanes.len() as u16).to_le_bytes());
        for field in lanes.iter().flat_map(|lane| [lane.name.as_bytes(), &lane.address]) {
            bytes.extend((field.len() as u16).to_le_bytes());
            bytes.extend(field);
        }
    }

    pub(super) fn read_all(reader: &mut Reader<'_>) -> Result<Vec<Self>> {
        let count: u16 = reader.value()?;
        let mut field = || reader.value::<u16>().and_then(|length| reader.bytes(length.into()));
        (0..count)
            .map(|_| {
                // A name ends up in errors and logs.
                let name =
                    str::from_utf8(field()?).ok().filter(|it| !it.contains(char::is_control));
                let name =
                    name.ok_or_else(|| Error::violation("a malformed name of a transport"))?;
                Ok(Self { name: name.into(), address: field()?.to_vec() })
            })
            .collect()
    }
}

/// How to reach a worker. Pass it to the peer in any way, as bytes or as one word of text.
///
/// It holds a random secret that a connecting peer must prove it knows, so show it only to peers.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    #[doc(hidden)]
    pub worker: WorkerId,
    #[doc(hidden)]
    pub secret: [u8; 16],
    /// The transports that carry messages.
    #[doc(hidden)]
    pub lanes: Vec<LaneAddress>,
}

const MAGIC: &[u8] = b"ua";
const CHECKSUM: usize = 4;

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let [sum, ..]: [_; 8] = zerocopy::transmute!(*blake3::hash(bytes).as_bytes());
    sum
}

impl Address {
    /// The worker that it leads to.
    pub fn worker(&self) -> WorkerId {
        self.worker
    }

    /// A hash of all but the secret.
    pub(super) fn fingerprint(&self) -> [u8; 16] {
        let mut bytes = self.worker.bits().to_le_bytes().to_vec();
        LaneAddress::write_all(&self.lanes, &mut bytes);
        let [fingerprint, _] = zerocopy::transmute!(*blake3::hash(&bytes).as_bytes());
        fingerprint
    }

    /// The address as bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes =
            [MAGIC, &[VERSION], &self.worker.bits().to_le_bytes(), &self.secret].concat();
        LaneAddress::write_all(&self.lanes, &mut bytes);
        bytes.extend(checksum(&bytes));
        bytes
    }

    /// Reads what [`Address::to_bytes`] made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (checked, sum) = bytes.split_last_chunk::<CHECKSUM>().ok_or_else(damaged)?;
        if checksum(checked) != *sum {
            return Err(damaged());
        }
        let (&version, fields) =
            checked.strip_prefix(MAGIC).and_then(<[u8]>::split_first).ok_or_else(damaged)?;
        super::check_version("the address", version.into())?;
        let read = |mut reader: Reader<'_>| -> Result<Self> {
            Ok(Self {
                worker: WorkerId::read(&mut reader)?,
                secret: reader.value()?,
                lanes: LaneAddress::read_all(&mut reader)?,
            })
        };
        read(Reader(fields)).map_err(|_| damaged())
    }
}

fn damaged() -> Error {
    Error::invalid("this is not a worker's address, or it was cut short or changed")
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&URL_SAFE_NO_PAD.encode(self.to_bytes()))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| damaged())?)
    }
}

impl fmt::Debug for Address {
    /// Leaves the secret out, since this form ends up in logs.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transports: Vec<&str> = self.lanes.iter().map(|lane| lane.name.as_str()).collect();
        write!(formatter, "Address({} by {})", self.worker, transports.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample() -> Address {
        let lanes = vec![LaneAddress { name: "wire".into(), address: vec![1, 2, 3] }];
        Address { worker: WorkerId::from_bits(9).unwrap(), secret: [7; 16], lanes }
    }

    #[test]
    fn text_reads_back_with_white_space_around_it() {
        assert_eq!(format!(" {}\r\n", sample()).parse::<Address>().unwrap(), sample());
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_changed_or_shortened_address_is_refused(index in any::<prop::sample::Index>(), flip in 1..=255u8) {
            let mut bytes = sample().to_bytes();
            let index = index.index(bytes.len());
            prop_assert!(Address::from_bytes(&bytes[..index]).is_err());
            bytes[index] ^= flip;
            prop_assert!(Address::from_bytes(&bytes).is_err());
        }

        #[test]
        fn any_fields_with_a_right_checksum_are_read_within_their_length(fields in prop::collection::vec(0..4u8, 0..80)) {
            let mut bytes = [MAGIC, &[VERSION], &fields].concat();
            bytes.extend(checksum(&bytes));
            if let Ok(address) = Address::from_bytes(&bytes) {
                prop_assert!(address.lanes.iter().map(|lane| lane.address.len() + 4).sum::<usize>() <= fields.len());
            }
        }
    }
}
