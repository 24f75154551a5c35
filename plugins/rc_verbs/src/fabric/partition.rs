//! An InfiniBand port's table of partition keys, and the choice of an entry.

use std::path::Path;

use super::sysfs::{attribute, hexadecimal};

/// The key of a full member of the default partition, which is the only one that RoCE has.
pub const DEFAULT: u16 = 0xffff;
/// The bit of a key that marks a full member. The other bits name the partition.
const FULL_MEMBER: u16 = 0x8000;

/// Whether packets pass between ports with these keys. Two limited members do not reach each other.
pub fn joins(one: u16, other: u16) -> bool {
    (one ^ other) & !FULL_MEMBER == 0 && (one | other) & FULL_MEMBER != 0
}

/// The index and the key of the first entry with full membership, or else of the first, among those of
/// the partition `wanted` if there is one. The error says what the table holds.
pub fn choose(port: &Path, wanted: Option<u16>) -> Result<(u16, u16), String> {
    let read = |index| Some((index, hexadecimal(&attribute(port, &format!("pkeys/{index}"))?)?));
    let entries = || (0..=u16::MAX).map_while(read).filter(|(_, key)| key & !FULL_MEMBER != 0);
    let fitting =
        || entries().filter(|(_, key)| wanted.is_none_or(|wanted| key & !FULL_MEMBER == wanted));
    fitting().find(|(_, key)| key & FULL_MEMBER != 0).or_else(|| fitting().next()).ok_or_else(
        || {
            let keys: Vec<_> = entries().map(|(_, key)| format!("{key:#06x}")).collect();
            if keys.is_empty() { "none".into() } else { keys.join(", ") }
        },
    )
}
