//! Pinned host memory, allocated or registered.

use super::pages;
use super::space::{Kind, Region};
use crate::context::{self, Context};
use crate::driver;
use crate::entry::{Out, call};
use crate::status::*;

const ALL_ALLOCATION_FLAGS: u32 = 0x7;
const ALL_REGISTRATION_FLAGS: u32 = 0xf;

fn allocate(address: Out<usize>, length: usize) -> Result {
    let mut driver = driver::lock();
    let &mut Context { handle, card, .. } = driver.current()?;
    address.set(0)?;
    if length == 0 {
        return Ok(());
    }
    address.set(driver.space.place(Kind::Pinned, length, card, Some(handle), None)?)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<usize>, length: usize) -> Status {
    call("cuMemAllocHost", || allocate(address, length))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<usize>, length: usize, flags: u32) -> Status {
    call("cuMemHostAlloc", || {
        require(flags <= ALL_ALLOCATION_FLAGS, INVALID_VALUE)?;
        allocate(address, length)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: usize) -> Status {
    call("cuMemFreeHost", || {
        let mut driver = driver::lock();
        driver.current()?;
        if address == 0 {
            return Ok(());
        }
        let region = driver.space.starting_at(address).ok_or(INVALID_VALUE)?;
        require(matches!(region.kind, Kind::Pinned), INVALID_VALUE)?;
        let owner = region.context;
        drop(driver);
        owner.map(context::synchronize).transpose()?;
        driver::lock().space.remove(address).map(drop).ok_or(INVALID_VALUE)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemHostRegister_v2(address: usize, length: usize, flags: u32) -> Status {
    call("cuMemHostRegister", || {
        let mut driver = driver::lock();
        let &mut Context { handle, card, .. } = driver.current()?;
        require(length > 0 && flags <= ALL_REGISTRATION_FLAGS, INVALID_VALUE)?;
        require(pages::is_mapped(address, length), INVALID_VALUE)?;
        let foreign =
            driver.space.find(address).is_none_or(|region| matches!(region.kind, Kind::Registered));
        require(foreign && driver.space.reservation(address).is_none(), INVALID_VALUE)?;
        let range = address..address + length;
        require(!driver.space.overlaps(&range), HOST_MEMORY_ALREADY_REGISTERED)?;
        driver.space.insert(Region::new(Kind::Registered, range, card, Some(handle), None));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostUnregister(address: usize) -> Status {
    call("cuMemHostUnregister", || {
        let mut driver = driver::lock();
        let region = driver.space.find(address).ok_or(HOST_MEMORY_NOT_REGISTERED)?;
        let registered = matches!(region.kind, Kind::Registered);
        require(registered && region.range.start == address, INVALID_VALUE)?;
        driver.space.remove(address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(
    pointer: Out<usize>,
    address: usize,
    flags: u32,
) -> Status {
    call("cuMemHostGetDevicePointer", || {
        let mut driver = driver::lock();
        driver.current()?;
        let pinned = driver.space.find(address).is_some_and(|region| region.kind.is_host());
        require(pinned && flags == 0, INVALID_VALUE)?;
        pointer.set(address)
    })
}
