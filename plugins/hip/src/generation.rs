//! What ROCm 6 changed. `hip-sys` describes ROCm 5, so the later values are spelled out here.

use std::ffi::{c_int, c_uint};
use std::mem::offset_of;

use hip_sys::hiprt::{hipDeviceProp_t, hipMemoryType};

/// The releases that share a binary interface, as far as we use it.
#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Five,
    SixOrLater,
}

/// Where memory is, by `hipMemoryType`.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Device,
    Managed,
}

/// Where the fields that we read are in `hipDeviceProp_t`.
pub struct PropertyOffsets {
    pub name: usize,
    pub architecture: usize,
    pub memory: usize,
    pub alignment: usize,
    pub warp_size: usize,
    pub multiprocessors: usize,
    pub integrated: usize,
    pub large_bar: usize,
}

impl Generation {
    /// The generation of a `hipRuntimeGetVersion`, or else the major version that is too old.
    pub fn of(version: c_int) -> Result<Self, c_int> {
        match version / 10_000_000 {
            5 => Ok(Self::Five),
            6.. => Ok(Self::SixOrLater),
            major => Err(major),
        }
    }

    /// `None` for unregistered memory and for arrays.
    pub fn place(self, memory_type: c_uint) -> Option<Place> {
        use hipMemoryType::*;
        let values = match self {
            Self::Five => [hipMemoryTypeHost, hipMemoryTypeDevice, hipMemoryTypeManaged]
                .map(|value| value as c_uint),
            Self::SixOrLater => [1, 2, 3],
        };
        let index = values.iter().position(|&value| value == memory_type)?;
        Some([Place::Host, Place::Device, Place::Managed][index])
    }

    pub fn property_offsets(self) -> PropertyOffsets {
        match self {
            Self::Five => PropertyOffsets {
                name: offset_of!(hipDeviceProp_t, name),
                architecture: offset_of!(hipDeviceProp_t, gcnArchName),
                memory: offset_of!(hipDeviceProp_t, totalGlobalMem),
                alignment: offset_of!(hipDeviceProp_t, textureAlignment),
                warp_size: offset_of!(hipDeviceProp_t, warpSize),
                multiprocessors: offset_of!(hipDeviceProp_t, multiProcessorCount),
                integrated: offset_of!(hipDeviceProp_t, integrated),
                large_bar: offset_of!(hipDeviceProp_t, isLargeBar),
            },
            // `hipDeviceProp_tR0600`.
            Self::SixOrLater => PropertyOffsets {
                name: 0,
                architecture: 1160,
                memory: 288,
                alignment: 368,
                warp_size: 308,
                multiprocessors: 388,
                integrated: 396,
                large_bar: 1464,
            },
        }
    }
}
