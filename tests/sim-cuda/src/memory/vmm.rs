//! VMM address ranges: reserving them, mapping chunks into them and granting access.

use std::ffi::c_int;

use super::access::Access;
use super::physical::Location;
use super::space::{GRANULARITY, Kind, Region, Space};
use crate::driver::{self, Handle};
use crate::entry::{In, Out, call};
use crate::status::*;

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Grant {
    location: Location,
    flags: c_int,
}

impl Space {
    /// The starts of the chunks that make up exactly this range.
    fn whole_chunks(&self, address: usize, length: usize) -> Result<Vec<usize>> {
        let end = address.checked_add(length).ok_or(INVALID_VALUE)?;
        let (mut starts, mut next) = (Vec::new(), address);
        while next < end {
            let region = self.starting_at(next).ok_or(INVALID_VALUE)?;
            require(matches!(region.kind, Kind::Chunk { .. }), INVALID_VALUE)?;
            starts.push(next);
            next = region.range.end;
        }
        require(length > 0 && next == end, INVALID_VALUE)?;
        Ok(starts)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressReserve(
    address: Out<usize>,
    length: usize,
    alignment: usize,
    wish: usize,
    flags: u64,
) -> Status {
    call("cuMemAddressReserve", || {
        require(length > 0 && length.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        require(flags == 0 && (alignment == 0 || alignment.is_power_of_two()), INVALID_VALUE)?;
        address.set(0)?;
        address.set(driver::lock().space.reserve(length, alignment, (wish != 0).then_some(wish))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAddressFree(address: usize, length: usize) -> Status {
    call("cuMemAddressFree", || {
        let space = &mut driver::lock().space;
        let range = space.reservation(address).ok_or(INVALID_VALUE)?;
        let exact = (range.start, range.len()) == (address, length);
        require(exact && !space.overlaps(&range), INVALID_VALUE)?;
        space.unreserve(address);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    address: usize,
    length: usize,
    offset: usize,
    handle: Handle,
    flags: u64,
) -> Status {
    call("cuMemMap", || {
        let mut driver = driver::lock();
        let reservation = driver.space.reservation(address).ok_or(INVALID_VALUE)?;
        let aligned = address.is_multiple_of(GRANULARITY) && length.is_multiple_of(GRANULARITY);
        let fits = length > 0 && length <= reservation.end - address;
        require(flags == 0 && aligned && fits, INVALID_VALUE)?;
        let range = address..address + length;
        require(!driver.space.overlaps(&range), INVALID_VALUE)?;
        let memory = driver.physical(handle)?;
        // The real driver maps a handle whole or not at all.
        require(offset == 0 && length == memory.backing.pages.length, NOT_SUPPORTED)?;
        memory.mappings += 1;
        let kind = Kind::Chunk { physical: handle, rights: Vec::new() };
        let region = Region::new(kind, range, memory.card, None, Some(memory.backing.clone()));
        driver.space.insert(region);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: usize, length: usize) -> Status {
    call("cuMemUnmap", || {
        let mut driver = driver::lock();
        for start in driver.space.whole_chunks(address, length)? {
            if let Some(Kind::Chunk { physical, .. }) = driver.space.remove(start).map(|r| r.kind) {
                driver.physicals.entry(physical).and_modify(|memory| memory.mappings -= 1);
            }
        }
        driver.drop_unused_physicals();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemSetAccess(
    address: usize,
    length: usize,
    grants: In<Grant>,
    count: usize,
) -> Status {
    call("cuMemSetAccess", || {
        require(count > 0, INVALID_VALUE)?;
        let space = &mut driver::lock().space;
        let starts = space.whole_chunks(address, length)?;
        for index in 0..count {
            // SAFETY: the caller passes `count` grants.
            let grant = unsafe { grants.at(index) }?;
            let card = grant.location.card()?;
            let right =
                [Access::Read, Access::Write].into_iter().find(|&r| r as c_int == grant.flags);
            require(right.is_some() || grant.flags == 0, INVALID_VALUE)?;
            for &start in &starts {
                if let Some(Region { kind: Kind::Chunk { rights, .. }, .. }) = space.find_mut(start)
                {
                    rights.retain(|&(holder, _)| holder != card);
                    rights.extend(right.map(|right| (card, right)));
                }
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAccess(flags: Out<u64>, location: In<Location>, address: usize) -> Status {
    call("cuMemGetAccess", || {
        let card = location.get()?.card()?;
        let driver = driver::lock();
        let region = driver.space.find(address).ok_or(INVALID_VALUE)?;
        let Kind::Chunk { rights, .. } = &region.kind else { return Err(INVALID_VALUE) };
        let right = rights.iter().find(|&&(holder, _)| holder == card);
        flags.set(right.map_or(0, |&(_, right)| right as u64))
    })
}
