//! A port's GID table, and the choice of an entry.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use super::survey::attribute;
use super::{Link, Locator};

/// The table of the port at `directory`. Entries are read when asked for, as there are hundreds.
pub struct Table<'a> {
    pub directory: &'a Path,
    /// The port's LID, if it is InfiniBand.
    pub lid: Option<u16>,
}

impl Table<'_> {
    /// The entry `wanted`, or else the one that leads furthest.
    pub fn choose(&self, wanted: Option<u8>) -> Option<(u8, Locator)> {
        if let Some(index) = wanted.or(self.lid.map(|_| 0)) {
            return self.entry(index);
        }
        let mut seen = Vec::new();
        for entry in self.entries() {
            if drawbacks(&entry.1) == [false; 3] {
                return Some(entry);
            }
            seen.push(entry);
        }
        seen.into_iter().min_by_key(|(_, locator)| drawbacks(locator))
    }

    pub fn list(&self) -> String {
        let entries: Vec<_> =
            self.entries().map(|(index, gid)| format!("{index} = {gid}")).collect();
        if entries.is_empty() { "nothing".into() } else { entries.join(", ") }
    }

    /// A queue pair cannot name an entry beyond these.
    fn entries(&self) -> impl Iterator<Item = (u8, Locator)> {
        (0..=u8::MAX).filter_map(|index| self.entry(index))
    }

    fn entry(&self, index: u8) -> Option<(u8, Locator)> {
        let gid: Ipv6Addr = attribute(self.directory, &format!("gids/{index}"))?.parse().ok()?;
        // An unused entry may still have a prefix.
        if gid.is_unspecified() || gid.to_bits() as u64 == 0 {
            return None;
        }
        let kind = attribute(self.directory, &format!("gid_attrs/types/{index}"));
        let link = match self.lid {
            Some(_) => Link::INFINIBAND,
            None if kind.is_some_and(|kind| kind.contains("v2")) => Link::ROCE_V2,
            None => Link::ROCE_V1,
        };
        Some((index, Locator { link, lid: self.lid.unwrap_or(0).into(), gid: gid.octets() }))
    }
}

/// What speaks against a RoCE entry, the gravest first.
fn drawbacks(locator: &Locator) -> [bool; 3] {
    let address = locator.address().to_canonical();
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    [locator.link == Link::ROCE_V1, link_local, address.is_ipv6()]
}
