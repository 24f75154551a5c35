//! Allocating and freeing device, managed and pool memory.

use super::pages::Backing;
use super::space::Kind;
use crate::device::Card;
use crate::driver::{self, Driver, Handle};
use crate::entry::{Out, call};
use crate::status::*;
use crate::{context, settings};

impl Driver {
    /// Counts only this process's memory, and no managed memory, which can be oversubscribed.
    fn free_memory(&self, card: Card) -> usize {
        let regions = (self.space.regions())
            .filter(|region| {
                region.card == card && matches!(region.kind, Kind::Device | Kind::Pool)
            })
            .map(|region| region.range.len());
        let physicals = (self.physicals.values())
            .filter(|physical| physical.card == card && !physical.imported)
            .map(|physical| physical.backing.pages.length);
        settings::get().memory - regions.chain(physicals).sum::<usize>()
    }

    pub(super) fn check_room(&self, card: Card, length: usize) -> Result {
        require(length > 0, INVALID_VALUE)?;
        require(length <= self.free_memory(card), OUT_OF_MEMORY)
    }

    /// The context, if any, of the allocation that `cuMemFree` would free at `address`.
    fn freeable(&self, address: usize) -> Result<Option<Handle>> {
        let region = self.space.starting_at(address).ok_or(INVALID_VALUE)?;
        require(matches!(region.kind, Kind::Device | Kind::Managed | Kind::Pool), INVALID_VALUE)?;
        Ok(region.context)
    }

    fn free(&mut self, address: usize) -> Result {
        self.freeable(address)?;
        self.space.remove(address);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<usize>, length: usize) -> Status {
    call("cuMemAlloc", || {
        let mut driver = driver::lock();
        let &mut context::Context { handle, card, .. } = driver.current()?;
        address.set(0)?;
        driver.check_room(card, length)?;
        let backing = Backing::shareable("sim-cuda-device", length)?;
        address.set(driver.space.place(Kind::Device, length, card, Some(handle), Some(backing))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(address: Out<usize>, length: usize, flags: u32) -> Status {
    call("cuMemAllocManaged", || {
        let mut driver = driver::lock();
        let &mut context::Context { handle, card, .. } = driver.current()?;
        address.set(0)?;
        // `CU_MEM_ATTACH_GLOBAL` or `CU_MEM_ATTACH_HOST`.
        require(length > 0 && matches!(flags, 1 | 2), INVALID_VALUE)?;
        address.set(driver.space.place(Kind::Managed, length, card, Some(handle), None)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<usize>, length: usize, stream: Handle) -> Status {
    call("cuMemAllocAsync", || {
        let mut driver = driver::lock();
        let context = driver.stream_context(stream)?;
        let card = driver.context(context)?.card;
        address.set(0)?;
        if length == 0 {
            return Ok(());
        }
        driver.check_room(card, length)?;
        let backing = Backing::private(length)?;
        address.set(driver.space.place(Kind::Pool, length, card, None, Some(backing))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: usize) -> Status {
    call("cuMemFree", || {
        driver::lock().current()?;
        if address == 0 {
            return Ok(());
        }
        let owner = driver::lock().freeable(address)?;
        owner.map(context::synchronize).transpose()?;
        driver::lock().free(address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: usize, stream: Handle) -> Status {
    call("cuMemFreeAsync", || {
        let mut driver = driver::lock();
        let idle = driver.stream_marks(stream)?.iter().all(|mark| mark.query().is_ok());
        if address == 0 {
            return Ok(());
        }
        driver.freeable(address)?;
        if idle {
            return driver.free(address);
        }
        driver.submit(stream, Box::new(move || driver::lock().free(address))).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    call("cuMemGetInfo", || {
        let mut driver = driver::lock();
        let card = driver.current()?.card;
        free.set_if_wanted(driver.free_memory(card));
        total.set_if_wanted(settings::get().memory);
        Ok(())
    })
}
