//! dma-buf export. A memory file of the right length stands in for the descriptor. It lists the
//! addresses and lengths of the pages that hold the bytes, for the simulated libibverbs.

use std::ffi::c_int;
use std::io::Write;
use std::os::fd::IntoRawFd;

use rustix::param::page_size;

use super::pages::memory_file;
use super::space::Kind;
use crate::driver;
use crate::entry::{Out, call};
use crate::status::*;

const DMA_BUF: c_int = 1;
const THROUGH_PCIE: u64 = 1;

#[unsafe(no_mangle)]
extern "C" fn cuMemGetHandleForAddressRange(
    descriptor: Out<c_int>,
    address: usize,
    length: usize,
    handle_type: c_int,
    flags: u64,
) -> Status {
    call("cuMemGetHandleForAddressRange", || {
        require(handle_type == DMA_BUF && flags <= THROUGH_PCIE, INVALID_VALUE)?;
        require(length > 0 && (address | length).is_multiple_of(page_size()), INVALID_VALUE)?;
        let end = address.checked_add(length).ok_or(INVALID_VALUE)?;
        let mut driver = driver::lock();
        driver.current()?;
        let mut file = memory_file("sim-cuda-dmabuf", length)?;
        let mut next = address;
        while next < end {
            let region = driver.space.find(next).ok_or(INVALID_VALUE)?;
            let region_end = region.range.end.next_multiple_of(page_size());
            let alone = matches!(region.kind, Kind::Device) && next == address && end <= region_end;
            require(alone || matches!(region.kind, Kind::Chunk { .. }), INVALID_VALUE)?;
            let pages = &region.backing.as_ref().ok_or(INVALID_VALUE)?.pages;
            let extent = [pages.address + (next - region.range.start), region_end.min(end) - next];
            let extent = extent.map(usize::to_ne_bytes);
            file.write_all(extent.as_flattened()).map_err(|_| OUT_OF_MEMORY)?;
            next = region_end;
        }
        descriptor.set(-1)?;
        descriptor.set(file.into_raw_fd())
    })
}
