//! Devices and their properties.

use std::ffi::{c_char, c_int};

use crate::entry::{Out, call};
use crate::settings;
use crate::status::*;

/// A device by its place in the machine, which unlike its ordinal is the same in every process.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Card(pub(crate) u8);

impl Card {
    pub(crate) fn from_ordinal(ordinal: c_int) -> Result<Self> {
        settings::get().visible.get(ordinal as usize).copied().ok_or(INVALID_DEVICE)
    }

    /// `None` for a card that `CUDA_VISIBLE_DEVICES` hides.
    pub(crate) fn ordinal(self) -> Option<c_int> {
        settings::get().visible.iter().position(|&card| card == self).map(|index| index as c_int)
    }

    fn uuid(self) -> [u8; 16] {
        let mut uuid = *b"?simulated-cuda?";
        (uuid[0], uuid[15]) = (self.0, self.0);
        uuid
    }

    pub(crate) fn uuid_digits(self) -> String {
        self.uuid().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn pci_bus(self) -> u8 {
        self.0.wrapping_add(0x1a)
    }
}

/// The values are an H100's. Attributes not listed read as zero, which for most means "no".
fn attribute(card: Card, attribute: c_int) -> Result<c_int> {
    Ok(match attribute {
        1..=3 => 1024,               // MAX_THREADS_PER_BLOCK, MAX_BLOCK_DIM_X and _Y
        4 => 64,                     // MAX_BLOCK_DIM_Z
        5 => c_int::MAX,             // MAX_GRID_DIM_X
        6 | 7 => 65535,              // MAX_GRID_DIM_Y and _Z
        10 => 32,                    // WARP_SIZE
        14 => 512,                   // TEXTURE_ALIGNMENT
        16 => 132,                   // MULTIPROCESSOR_COUNT
        19 | 41 | 91 | 99 => 1,      // mapping, unified addressing and registering of host memory
        33 => card.pci_bus().into(), // PCI_BUS_ID
        39 => 2048,                  // MAX_THREADS_PER_MULTIPROCESSOR
        40 => 3,                     // ASYNC_ENGINE_COUNT
        75 => 9,                     // COMPUTE_CAPABILITY_MAJOR
        83 | 89 => 1,                // MANAGED_MEMORY, CONCURRENT_MANAGED_ACCESS
        102 | 103 => 1,              // VMM, and its export as a POSIX descriptor
        115 => 1,                    // MEMORY_POOLS_SUPPORTED
        110 | 116 | 124 => 1,        // GPUDirect RDMA with and without VMM, DMA_BUF_SUPPORTED
        131 => -1,                   // NUMA_ID
        _ if (1..=143).contains(&attribute) => 0,
        _ => return Err(INVALID_VALUE),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    call("cuDeviceGetCount", || count.set(settings::get().visible.len() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    call("cuDeviceGet", || Card::from_ordinal(ordinal).and_then(|_| device.set(ordinal)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: Out<c_char>, capacity: c_int, device: c_int) -> Status {
    call("cuDeviceGetName", || {
        Card::from_ordinal(device)?;
        // SAFETY: the caller states the capacity.
        unsafe { name.set_text(&settings::get().name, capacity) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetPCIBusId(
    id: Out<c_char>,
    capacity: c_int,
    device: c_int,
) -> Status {
    call("cuDeviceGetPCIBusId", || {
        let text = format!("0000:{:02X}:00.0", Card::from_ordinal(device)?.pci_bus());
        // SAFETY: the caller states the capacity.
        unsafe { id.set_text(&text, capacity) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) -> Status {
    call("cuDeviceGetUuid", || uuid.set(Card::from_ordinal(device)?.uuid()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: c_int) -> Status {
    cuDeviceGetUuid_v2(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) -> Status {
    call("cuDeviceTotalMem", || {
        Card::from_ordinal(device)?;
        bytes.set(settings::get().memory)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, which: c_int, device: c_int) -> Status {
    call("cuDeviceGetAttribute", || value.set(attribute(Card::from_ordinal(device)?, which)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<c_int>, device: c_int, peer: c_int) -> Status {
    call("cuDeviceCanAccessPeer", || {
        can.set((Card::from_ordinal(device)? != Card::from_ordinal(peer)?).into())
    })
}
