//! The memory behind VMM handles, and its passage between processes.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::sync::Arc;

use super::pages::Backing;
use super::space::{GRANULARITY, Kind};
use crate::device::Card;
use crate::driver::{self, Driver, Handle};
use crate::entry::{In, Out, call};
use crate::status::*;

pub(super) const POSIX_DESCRIPTOR: c_int = 1;
const ALLOCATION_PINNED: c_int = 1;
const LOCATION_DEVICE: c_int = 1;

/// A descriptor carries its card and its RDMA capability in the file's name, after this.
const FILE_PREFIX: &str = "sim-cuda-vmm-";

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Location {
    kind: c_int,
    id: c_int,
}

impl Location {
    pub(super) fn card(self) -> Result<Card> {
        require(self.kind == LOCATION_DEVICE, INVALID_VALUE)?;
        Card::from_ordinal(self.id)
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Properties {
    kind: c_int,
    handle_types: c_int,
    location: Location,
    win32_metadata: *const c_void,
    compression: u8,
    rdma_capable: u8,
    usage: u16,
    reserved: [u8; 4],
}

impl Properties {
    fn card(self) -> Result<Card> {
        require(self.kind == ALLOCATION_PINNED && self.win32_metadata.is_null(), INVALID_VALUE)?;
        require(matches!(self.handle_types, 0 | POSIX_DESCRIPTOR), NOT_SUPPORTED)?;
        self.location.card()
    }
}

/// It lives until it has neither references nor mappings.
pub(crate) struct Physical {
    pub(crate) imported: bool,
    pub(super) card: Card,
    pub(super) backing: Arc<Backing>,
    pub(super) rdma_capable: bool,
    pub(super) mappings: usize,
    references: usize,
}

impl Physical {
    pub(super) fn is_exportable(&self) -> bool {
        self.backing.file.is_some()
    }
}

impl Driver {
    /// The memory of a handle that has not been released.
    pub(super) fn physical(&mut self, handle: Handle) -> Result<&mut Physical> {
        self.physicals.get_mut(&handle).filter(|memory| memory.references > 0).ok_or(INVALID_VALUE)
    }

    pub(super) fn drop_unused_physicals(&mut self) {
        self.physicals.retain(|_, memory| memory.references + memory.mappings > 0);
    }

    fn add_physical(
        &mut self,
        result: Out<Handle>,
        card: Card,
        backing: Backing,
        rdma_capable: bool,
        imported: bool,
    ) -> Result {
        let (handle, backing) = (driver::new_handle(), backing.into());
        result.set(handle)?;
        let memory = Physical { imported, card, backing, rdma_capable, mappings: 0, references: 1 };
        self.physicals.insert(handle, memory);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    granularity: Out<usize>,
    properties: In<Properties>,
    option: u32,
) -> Status {
    call("cuMemGetAllocationGranularity", || {
        properties.get()?.card()?;
        require(option <= 1, INVALID_VALUE)?;
        granularity.set(GRANULARITY)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Handle>,
    length: usize,
    properties: In<Properties>,
    flags: u64,
) -> Status {
    call("cuMemCreate", || {
        let properties = properties.get()?;
        let (card, rdma_capable) = (properties.card()?, properties.rdma_capable != 0);
        require(flags == 0 && length.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        let mut driver = driver::lock();
        driver.check_room(card, length)?;
        let backing = if properties.handle_types == POSIX_DESCRIPTOR {
            Backing::shareable(&format!("{FILE_PREFIX}{}-{rdma_capable}", card.0), length)?
        } else {
            Backing::private(length)?
        };
        driver.add_physical(handle, card, backing, rdma_capable, false)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle) -> Status {
    call("cuMemRelease", || {
        let mut driver = driver::lock();
        driver.physical(handle)?.references -= 1;
        driver.drop_unused_physicals();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: usize) -> Status {
    call("cuMemRetainAllocationHandle", || {
        let mut driver = driver::lock();
        let region = driver.space.find(address).ok_or(INVALID_VALUE)?;
        let Kind::Chunk { physical, .. } = region.kind else { return Err(INVALID_VALUE) };
        handle.set(physical)?;
        driver.physicals.entry(physical).and_modify(|memory| memory.references += 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationPropertiesFromHandle(
    properties: Out<Properties>,
    handle: Handle,
) -> Status {
    call("cuMemGetAllocationPropertiesFromHandle", || {
        let mut driver = driver::lock();
        let memory = driver.physical(handle)?;
        let id = memory.card.ordinal().ok_or(INVALID_DEVICE)?;
        properties.set(Properties {
            kind: ALLOCATION_PINNED,
            handle_types: if memory.is_exportable() { POSIX_DESCRIPTOR } else { 0 },
            location: Location { kind: LOCATION_DEVICE, id },
            win32_metadata: std::ptr::null(),
            compression: 0,
            rdma_capable: memory.rdma_capable.into(),
            usage: 0,
            reserved: [0; 4],
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemExportToShareableHandle(
    descriptor: Out<c_int>,
    handle: Handle,
    handle_type: c_int,
    flags: u64,
) -> Status {
    call("cuMemExportToShareableHandle", || {
        require(handle_type == POSIX_DESCRIPTOR && flags == 0, INVALID_VALUE)?;
        let mut driver = driver::lock();
        let file = driver.physical(handle)?.backing.file.as_ref().ok_or(INVALID_VALUE)?;
        descriptor.set(-1)?;
        descriptor.set(file.try_clone().or(Err(OPERATING_SYSTEM))?.into_raw_fd())
    })
}

/// The card and the RDMA capability in the name of an exported file.
fn parse_name(name: &str) -> Option<(Card, bool)> {
    let (_, rest) = name.split_once(FILE_PREFIX)?;
    let (card, rdma_capable) = rest.split_once('-')?;
    Some((Card(card.parse().ok()?), rdma_capable.starts_with("true")))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemImportFromShareableHandle(
    handle: Out<Handle>,
    descriptor: usize,
    handle_type: c_int,
) -> Status {
    call("cuMemImportFromShareableHandle", || {
        require(handle_type == POSIX_DESCRIPTOR, NOT_SUPPORTED)?;
        // The real driver takes descriptor 0 for a null pointer.
        require(descriptor != 0, INVALID_VALUE)?;
        let path = format!("/proc/self/fd/{}", descriptor as c_int);
        let name = fs::read_link(&path).or(Err(INVALID_VALUE))?;
        let (card, rdma_capable) = name.to_str().and_then(parse_name).ok_or(UNKNOWN)?;
        card.ordinal().ok_or(INVALID_DEVICE)?;
        let file = File::options().read(true).write(true).open(&path).or(Err(OPERATING_SYSTEM))?;
        let length = file.metadata().or(Err(OPERATING_SYSTEM))?.len() as usize;
        let backing = Backing::import(&file, length)?;
        driver::lock().add_physical(handle, card, backing, rdma_capable, true)
    })
}
