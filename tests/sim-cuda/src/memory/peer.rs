//! Peer memory, by which a kernel module lets a NIC pin device memory at its own address.

use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::space::Kind;
use crate::driver;

#[unsafe(no_mangle)]
extern "C" fn simCudaOpenToPeers(address: usize) {
    let driver = driver::lock();
    let region = driver.space.find(address).filter(|region| matches!(region.kind, Kind::Device));
    let region = region.expect("simCudaOpenToPeers wants memory from cuMemAlloc");
    let file = region.backing.as_ref().and_then(|backing| backing.file.as_ref());
    let (start, length) = (region.range.start as _, region.range.len());
    let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: this replaces the region's inaccessible pages, which are unmapped when it is freed.
    unsafe { mmap(start, length, rights, flags, file.expect("its bytes are in a file"), 0) }
        .expect("the allocation can be mapped again");
}
