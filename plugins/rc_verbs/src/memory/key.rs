//! A remote key, as it travels between peers.
//!
//! The target's NIC enforces bounds and rights. They are in the key too, so that an honest mistake
//! gets an exact error and costs no queue pair.

use uct::{Error, ErrorKind, Result, Rights, Span};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::settings::MOST_RAILS;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    host: U64,
    address: U64,
    length: U64,
    /// The address by which the NIC knows the first byte.
    iova: U64,
    rights: u8,
    on_device: u8,
    ports: u8,
}

/// A port through which the memory is reached, and its rkey there.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct PortKey {
    pub port: u8,
    pub key: U32,
}

pub struct Key<'a> {
    header: &'a Header,
    pub ports: &'a [PortKey],
}

impl<'a> Key<'a> {
    pub const LONGEST: usize = size_of::<Header>() + MOST_RAILS * size_of::<PortKey>();

    pub(super) fn write(
        bytes: &mut Vec<u8>,
        host: u64,
        (span, iova): (Span, u64),
        rights: Rights,
        on_device: bool,
        ports: &[PortKey],
    ) {
        let header = Header {
            host: host.into(),
            address: (span.address as u64).into(),
            length: (span.length as u64).into(),
            iova: iova.into(),
            rights: rights.bits() as u8,
            on_device: on_device.into(),
            ports: ports.len() as u8,
        };
        bytes.extend(header.as_bytes().iter().chain(ports.as_bytes()));
    }

    /// Reads a key that should give `right` on the peer `host`, which has `ports` ports. Bytes after
    /// the ports are ignored, so that later releases can add some.
    #[inline]
    pub fn parse(bytes: &'a [u8], host: u64, ports: usize, right: Rights) -> Result<Self> {
        let key = Header::ref_from_prefix(bytes).ok().and_then(|(header, rest)| {
            let (ports, _) =
                <[PortKey]>::ref_from_prefix_with_elems(rest, header.ports.into()).ok()?;
            header.iova.get().checked_add(header.length.get())?;
            (1..=MOST_RAILS).contains(&ports.len()).then_some(Self { header, ports })
        });
        let problem = match key {
            None => "is cut short or damaged",
            Some(key) if key.header.host != host => "is of another peer",
            Some(key) if key.ports.iter().any(|port| usize::from(port.port) >= ports) => {
                "names a port that the peer does not have"
            }
            Some(key) if u32::from(key.header.rights) & right.bits() == 0 => {
                "does not give the right to do this"
            }
            Some(key) => return Ok(key),
        };
        Err(invalid(problem))
    }

    pub fn on_device(&self) -> bool {
        self.header.on_device != 0
    }

    /// The address of its first byte.
    pub fn start(&self) -> u64 {
        self.header.address.get()
    }

    /// How the peer's NIC knows `address`, which is within bounds.
    pub fn iova(&self, address: u64) -> u64 {
        self.header.iova.get() + (address - self.start())
    }

    #[inline]
    pub fn check_bounds(&self, address: u64, length: u64) -> Result<()> {
        let (start, size) = (self.start(), self.header.length.get());
        let end = address.checked_add(length).and_then(|end| end.checked_sub(start));
        if address >= start && end.is_some_and(|end| end <= size) {
            return Ok(());
        }
        Err(invalid(format_args!(
            "covers {size} bytes at {start:#x}, and {length} bytes at {address:#x} are outside"
        )))
    }
}

#[cold]
fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("the remote key {problem}"))
}
