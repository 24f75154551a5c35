//! The memory behind VMM handles, and its passage between processes.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::pages::Backing;
use super::space::{GRANULARITY, Kind};
use crate::device::Card;
use crate::driver::{self, Driver, Handle};
use crate::entry::{In, Out, Untyped, call};
use crate::status::*;

const POSIX_DESCRIPTOR: c_int = 1;
const FABRIC: c_int = 8;
const ALLOCATION_PINNED: c_int = 1;
const LOCATION_DEVICE: c_int = 1;
const LOCATION_HOST_NUMA: c_int = 3;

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
        require(self.handle_types & !(POSIX_DESCRIPTOR | FABRIC) == 0, NOT_SUPPORTED)?;
        // Host memory is counted against the first device.
        if self.is_on_host() { Card::from_ordinal(0) } else { self.location.card() }
    }

    fn is_on_host(self) -> bool {
        self.location.kind == LOCATION_HOST_NUMA
    }
}

/// `CUmemFabricHandle`. It names the exporter's memory file, which the importer opens through `/proc`.
#[repr(C)]
#[derive(Clone, Copy)]
struct FabricHandle {
    process: u64,
    descriptor: u64,
    inode: u64,
    unused: [u64; 5],
}

/// It lives until it has neither references nor mappings.
pub(crate) struct Physical {
    pub(crate) imported: bool,
    pub(super) card: Card,
    pub(super) backing: Arc<Backing>,
    pub(super) rdma_capable: bool,
    pub(super) on_host: bool,
    /// The ways in which it can be exported.
    pub(super) handle_types: c_int,
    pub(super) mappings: usize,
    references: usize,
}

impl Physical {
    /// Imported device memory that cannot be exported again.
    fn new(card: Card, backing: Backing, rdma_capable: bool) -> Self {
        Self {
            imported: true,
            card,
            backing: backing.into(),
            rdma_capable,
            on_host: false,
            handle_types: 0,
            mappings: 0,
            references: 1,
        }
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

    fn add_physical(&mut self, result: Out<Handle>, memory: Physical) -> Result {
        let handle = driver::new_handle();
        result.set(handle)?;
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
        let backing = if properties.handle_types != 0 {
            Backing::shareable(&format!("{FILE_PREFIX}{}-{rdma_capable}", card.0), length)?
        } else {
            Backing::private(length)?
        };
        let (on_host, handle_types) = (properties.is_on_host(), properties.handle_types);
        let memory = Physical::new(card, backing, rdma_capable);
        driver.add_physical(handle, Physical { imported: false, on_host, handle_types, ..memory })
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
        let kind = if memory.on_host { LOCATION_HOST_NUMA } else { LOCATION_DEVICE };
        properties.set(Properties {
            kind: ALLOCATION_PINNED,
            handle_types: memory.handle_types,
            location: Location { kind, id },
            win32_metadata: std::ptr::null(),
            compression: 0,
            rdma_capable: memory.rdma_capable.into(),
            usage: 0,
            reserved: [0; 4],
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemExportToShareableHandle(
    shared: Untyped,
    handle: Handle,
    handle_type: c_int,
    flags: u64,
) -> Status {
    call("cuMemExportToShareableHandle", || {
        require([POSIX_DESCRIPTOR, FABRIC].contains(&handle_type) && flags == 0, INVALID_VALUE)?;
        let mut driver = driver::lock();
        let memory = driver.physical(handle)?;
        require(memory.handle_types & handle_type != 0, INVALID_VALUE)?;
        let file = memory.backing.file.as_ref().ok_or(INVALID_VALUE)?;
        if handle_type == FABRIC {
            let (process, descriptor) = (std::process::id().into(), file.as_raw_fd() as u64);
            let inode = file.metadata().or(Err(OPERATING_SYSTEM))?.ino();
            // SAFETY: this is the result's type for that kind of handle.
            return unsafe {
                shared.set(FabricHandle { process, descriptor, inode, unused: [0; 5] })
            };
        }
        // SAFETY: and this for the other kind.
        unsafe {
            shared.set::<c_int>(-1)?;
            shared.set(file.try_clone().or(Err(OPERATING_SYSTEM))?.into_raw_fd())
        }
    })
}

/// The card and the RDMA capability in the name of an exported file.
fn parse_name(name: &str) -> Option<(Card, bool)> {
    let (_, rest) = name.split_once(FILE_PREFIX)?;
    let (card, rdma_capable) = rest.split_once('-')?;
    Some((Card(card.parse().ok()?), rdma_capable.starts_with("true")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemImportFromShareableHandle(
    handle: Out<Handle>,
    shared: usize,
    handle_type: c_int,
) -> Status {
    call("cuMemImportFromShareableHandle", || {
        require([POSIX_DESCRIPTOR, FABRIC].contains(&handle_type), NOT_SUPPORTED)?;
        // The real driver takes descriptor 0 for a null pointer.
        require(shared != 0, INVALID_VALUE)?;
        let path = if handle_type == FABRIC {
            // SAFETY: the caller passes the address of such a handle.
            let named = unsafe { (shared as *const FabricHandle).read_unaligned() };
            let path = format!("/proc/{}/fd/{}", named.process, named.descriptor);
            require(
                fs::metadata(&path).is_ok_and(|file| file.ino() == named.inode),
                INVALID_VALUE,
            )?;
            path
        } else {
            format!("/proc/self/fd/{}", shared as c_int)
        };
        let name = fs::read_link(&path).or(Err(INVALID_VALUE))?;
        let (card, rdma_capable) = name.to_str().and_then(parse_name).ok_or(UNKNOWN)?;
        card.ordinal().ok_or(INVALID_DEVICE)?;
        let file = File::options().read(true).write(true).open(&path).or(Err(OPERATING_SYSTEM))?;
        let length = file.metadata().or(Err(OPERATING_SYSTEM))?.len() as usize;
        let backing = Backing::import(&file, length)?;
        driver::lock().add_physical(handle, Physical::new(card, backing, rdma_capable))
    })
}
