//! Legacy IPC: a handle names the exporter's memory file, which the importer opens through `/proc`.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use super::pages::Backing;
use super::space::{Kind, Region};
use crate::context::Context;
use crate::device::Card;
use crate::entry::{Out, call};
use crate::status::*;
use crate::{driver, settings};

const MAGIC: u64 = u64::from_be_bytes(*b"sim-cuda");
const LAZY_ENABLE_PEER_ACCESS: u32 = 1;

/// `CUipcMemHandle`: 64 bytes, which calls pass on the stack.
#[repr(C)]
struct IpcHandle {
    magic: u64,
    process: u64,
    descriptor: u64,
    /// With `inode`, tells the allocation from a later file that has its descriptor.
    file_system: u64,
    inode: u64,
    length: u64,
    card: u64,
    /// Where the allocation is in the exporter.
    address: u64,
}

impl IpcHandle {
    fn open(&self) -> Result<File> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let is_ours = |found: std::io::Result<fs::Metadata>| {
            let wanted = (self.file_system, self.inode, self.length);
            let same = found.is_ok_and(|found| (found.dev(), found.ino(), found.len()) == wanted);
            require(same, INVALID_HANDLE)
        };
        // Before, so as not to open an unrelated file; after, since the exporter may just have freed.
        is_ours(fs::metadata(&path))?;
        let file = File::options().read(true).write(true).open(&path).or(Err(MAP_FAILED))?;
        is_ours(file.metadata())?;
        Ok(file)
    }

    /// The real driver may open the handle of freed memory, so here that always succeeds while the
    /// exporter lives, and shows bytes that nobody shares.
    fn map(&self) -> Result<Backing> {
        let exporter_lives = || {
            fs::read_dir(format!("/proc/{}/fd", self.process))
                .is_ok_and(|mut all| all.next().is_some())
        };
        match self.open() {
            Err(INVALID_HANDLE) if exporter_lives() => Backing::private(self.length as usize),
            file => Backing::import(&file?, self.length as usize),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcGetMemHandle(handle: Out<IpcHandle>, address: usize) -> Status {
    call("cuIpcGetMemHandle", || {
        let mut driver = driver::lock();
        driver.current()?;
        let region = driver.space.find(address).ok_or(INVALID_VALUE)?;
        require(matches!(region.kind, Kind::Device), INVALID_VALUE)?;
        let file = region.backing.as_ref().and_then(|backing| backing.file.as_ref());
        let file = file.ok_or(INVALID_VALUE)?;
        let metadata = file.metadata().or(Err(OPERATING_SYSTEM))?;
        handle.set(IpcHandle {
            magic: MAGIC,
            process: std::process::id().into(),
            descriptor: file.as_raw_fd() as u64,
            file_system: metadata.dev(),
            inode: metadata.ino(),
            length: metadata.len(),
            card: region.card.0.into(),
            address: region.range.start as u64,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcOpenMemHandle_v2(address: Out<usize>, handle: IpcHandle, flags: u32) -> Status {
    call("cuIpcOpenMemHandle", || {
        let mut driver = driver::lock();
        let &mut Context { handle: context, card, .. } = driver.current()?;
        address.set(0)?;
        require(handle.magic == MAGIC && flags <= LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE)?;
        require(handle.process != std::process::id().into(), INVALID_CONTEXT)?;
        let home = Card(handle.card as u8);
        require(home == card || flags == LAZY_ENABLE_PEER_ACCESS, PEER_ACCESS_UNSUPPORTED)?;

        for region in driver.space.regions_mut() {
            if let Kind::Import { inode, opener, references, .. } = &mut region.kind
                && (*inode, *opener) == (handle.inode, card)
            {
                require(region.context == Some(context), ALREADY_MAPPED)?;
                *references += 1;
                return address.set(region.range.start);
            }
        }

        let length = handle.length as usize;
        let (exporter, exported) = (handle.process, handle.address..handle.address + handle.length);
        let is_in_the_way = |region: &Region| {
            matches!(&region.kind, Kind::Import { inode, origin: (process, range), .. }
                if *inode != handle.inode && *process == exporter
                    && range.start < exported.end && exported.start < range.end)
        };
        let refused = settings::get().already_mapped && driver.space.regions().any(is_in_the_way);
        require(!refused, ALREADY_MAPPED)?;
        let backing = handle.map()?;
        let origin = (exporter, exported);
        let kind = Kind::Import { inode: handle.inode, origin, opener: card, references: 1 };
        let shown = if home.ordinal().is_some() { home } else { card };
        address.set(driver.space.place(kind, length, shown, Some(context), Some(backing))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcOpenMemHandle(address: Out<usize>, handle: IpcHandle, flags: u32) -> Status {
    cuIpcOpenMemHandle_v2(address, handle, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuIpcCloseMemHandle(address: usize) -> Status {
    call("cuIpcCloseMemHandle", || {
        let context = driver::lock().current()?.handle;
        crate::context::synchronize(context)?;
        let mut driver = driver::lock();
        let region = driver.space.find_mut(address).ok_or(INVALID_VALUE)?;
        require(region.range.start == address, INVALID_VALUE)?;
        let Kind::Import { references, .. } = &mut region.kind else { return Err(INVALID_VALUE) };
        *references -= 1;
        if *references == 0 {
            driver.space.remove(address);
        }
        Ok(())
    })
}
