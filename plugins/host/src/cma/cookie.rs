//! What tells a peer from a later process that has its pid.

use rustix::mm::{Advice, madvise};
use uct::{Error, Result};

use crate::mapping::Mapping;
use crate::random;

/// The bytes that tell one interface from all others.
pub type Value = [u8; 16];

/// Where, after the cookie, lie as many bytes that peers may overwrite.
pub const SCRATCH_OFFSET: u64 = 128;

/// A random value, in a page at a random address that no other process is likely to have mapped.
pub struct Cookie {
    page: Mapping,
    value: Value,
}

impl Cookie {
    /// A new cookie.
    pub fn new() -> Result<Self> {
        let size = rustix::param::page_size();
        // From 32 to 64 TiB, far from where Linux puts programs, heaps and libraries.
        let hint = (1 << 45 | u64::from_ne_bytes(random()?) >> 19) as usize & !(size - 1);
        let (page, value) = (Mapping::private(hint, size)?, random()?);
        // SAFETY: the page is new. A forked child, which must not pass for its parent, never uses
        // the interfaces that it inherits.
        unsafe {
            page.base().cast::<Value>().write(value);
            madvise(page.base(), size, Advice::LinuxDontFork)
        }
        .map_err(|cause| Error::system("keep a page from forked children", cause))?;
        Ok(Self { page, value })
    }

    /// What a peer needs in order to find it.
    pub fn address(&self) -> Address {
        let location = self.page.span().address as u64;
        Address { location, value: self.value }
    }
}

/// The address of an interface.
#[derive(Clone, Copy)]
pub struct Address {
    /// Where its cookie is.
    pub location: u64,
    /// What its cookie holds.
    pub value: Value,
}

impl Address {
    /// The form that travels.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.location.to_le_bytes()[..], &self.value].concat()
    }

    /// Reads a peer's bytes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (location, value) = bytes.split_first_chunk()?;
        let location = u64::from_le_bytes(*location);
        let address = Self { location, value: value.try_into().ok()? };
        location.is_multiple_of(rustix::param::page_size() as u64).then_some(address)
    }
}
