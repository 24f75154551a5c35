//! A memory region.

use std::os::fd::RawFd;
use std::sync::Arc;

use libc::EINVAL;

use super::attachment::Attachment;
use super::pages::{Pages, page_size};
use crate::abi::*;
use crate::shared::process::{LOCAL_KEY, MAX_REGIONS, Verb};
use crate::{Result, require};

const REMOTE_CHANGES: u32 = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
pub(crate) const RIGHTS: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | REMOTE_CHANGES;
/// Flags that a device may ignore, relaxed ordering among them.
const OPTIONAL: u32 = (1 << 30) - (1 << 20);

pub(crate) struct Registration {
    pub verb: Verb,
    pub dmabuf: Option<RawFd>,
    /// An address, or an offset in the dma-buf.
    pub start: usize,
    pub length: usize,
    pub iova: u64,
    pub access: u32,
}

pub(crate) struct Region {
    attachment: Arc<Attachment>,
    pub domain: u64,
    pub key: u32,
    _pages: Pages,
}

impl Region {
    pub fn new(attachment: &Arc<Attachment>, domain: u64, wanted: &Registration) -> Result<Self> {
        let &Registration { verb, dmabuf, start, length, iova, access } = wanted;
        attachment.admit(verb)?;
        let writable = access & IBV_ACCESS_LOCAL_WRITE != 0;
        require(access & !(RIGHTS | OPTIONAL) == 0, EINVAL)?;
        require(writable || access & REMOTE_CHANGES == 0, EINVAL)?;
        require(length > 0 && iova.checked_add(length as u64).is_some(), EINVAL)?;
        require(start % page_size() == iova as usize % page_size(), EINVAL)?;
        let pages = match dmabuf {
            Some(dmabuf) => Pages::import(dmabuf, start, length)?,
            None => Pages::pin(start, length, writable)?,
        };

        let process = &attachment.process;
        let ticket = process.regions.claim()?;
        // Processes count from different keys, so that one's key fails at another. None is zero.
        let key =
            (ticket + process.slot.get() * 61 * MAX_REGIONS as u64) as u32 & !LOCAL_KEY | 1 << 30;
        let entry = process.regions.at(ticket);
        entry.domain.set(domain);
        entry.iova.set(iova);
        entry.address.set(pages.address as u64);
        entry.length.set(length as u64);
        entry.access.set(access);
        entry.gpu.set(pages.gpu);
        entry.device.set(attachment.device as u64);
        entry.verb.set(verb as u64);
        entry.dmabuf_offset.set(start as u64);
        entry.key.set(key);
        process.counters.registrations.add(1);
        Ok(Self { attachment: Arc::clone(attachment), domain, key, _pages: pages })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let (process, key) = (&self.attachment.process, u64::from(self.key));
        process.regions.at(key).key.clear();
        self.attachment.quiesce(|write| write.key.get() == key);
        process.regions.release(key);
        process.counters.deregistrations.add(1);
    }
}
