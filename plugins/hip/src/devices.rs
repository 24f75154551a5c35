//! Devices. HIP has no contexts to make, so a device's ordinal stands for its context.

use std::ffi::c_int;

use hip_sys::hiprt::hipUUID;
use ucs::memory::PciAddress;
use uct::Result;
use uct_gpu::driver::{ContextHandle, Devices, Properties, printable};

use crate::generation::Generation;
use crate::loader::Hip;

/// What `enter` gives when the thread was on that device already.
const UNCHANGED: usize = usize::MAX;

/// Room for every release's `hipDeviceProp_t`.
#[repr(C, align(8))]
struct RawProperties([u8; 4096]);

impl RawProperties {
    fn bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }
}

impl Hip {
    pub fn pci_address(&self, ordinal: c_int) -> PciAddress {
        let mut text = [0_u8; 32];
        // A failure leaves the text empty.
        // SAFETY: the output has the room that is stated.
        let _ = unsafe { self.hipDeviceGetPCIBusId(text.as_mut_ptr().cast(), 32, ordinal) };
        PciAddress::parse(&printable(&text)).unwrap_or(PciAddress::NONE)
    }

    /// Cards without a serial number all report one UUID, and the partitions of one card may all
    /// report one PCI address. Together the two tell the devices of a host apart.
    fn identity(&self, ordinal: c_int, pci: PciAddress) -> [u8; 16] {
        let mut uuid = hipUUID { bytes: [0; 16] };
        // SAFETY: the output is valid. A `hipDevice_t` is the ordinal.
        let _ = unsafe { self.hipDeviceGetUuid(&mut uuid, ordinal) };
        let PciAddress { domain, bus, slot, function } = pci;
        let place = [domain, bus.into(), slot.into(), function.into()]
            .into_iter()
            .fold(0, |place, part| place << 32 | u128::from(part));
        (u128::from_ne_bytes(uuid.bytes.map(|byte| byte as u8)) ^ place).to_ne_bytes()
    }
}

impl Devices for Hip {
    fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the output is valid.
        unsafe { self.hipGetDeviceCount(&mut count)? };
        Ok(count as u32)
    }

    fn properties(&self, ordinal: u32) -> Result<Properties> {
        let (ordinal, generation) = (ordinal as c_int, self.generation()?);
        let mut raw = RawProperties([0; _]);
        let output = (&raw mut raw).cast();
        // SAFETY: the output has room for either struct, and the runtime checks the ordinal.
        unsafe {
            match generation {
                Generation::Five => self.hipGetDeviceProperties(output, ordinal)?,
                Generation::SixOrLater => self.hipGetDevicePropertiesR0600(output, ordinal)?,
            }
        }
        let (at, pci) = (generation.property_offsets(), self.pci_address(ordinal));
        let number = |offset| u32::from_ne_bytes(raw.bytes(offset));
        let size = |offset| usize::from_ne_bytes(raw.bytes(offset));
        Ok(Properties {
            name: printable(&raw.bytes::<256>(at.name)),
            architecture: printable(&raw.bytes::<256>(at.architecture)),
            warp_size: number(at.warp_size),
            multiprocessors: number(at.multiprocessors),
            alignment: size(at.alignment),
            integrated: number(at.integrated) != 0,
            uuid: self.identity(ordinal, pci),
            pci,
            memory: size(at.memory),
            small_bar: number(at.large_bar) == 0,
            // Registered memory has an address of its own on the device.
            kernels_reach_host: false,
        })
    }

    /// A thread that has chosen none is on device 0.
    fn current_device(&self) -> Option<u32> {
        let mut ordinal = 0;
        // SAFETY: the output is valid.
        unsafe { self.hipGetDevice(&mut ordinal) }.ok().map(|()| ordinal as u32)
    }

    /// Device 0 counts as chosen unless the process has given work only to others.
    fn current_context(&self) -> Option<ContextHandle> {
        let ordinal = self.current_device()?;
        let others = || (1..self.device_count().unwrap_or(0)).any(|other| self.is_active(other));
        let by_default = ordinal == 0 && !self.is_active(0) && others();
        self.retain_context(ordinal).ok().filter(|_| !by_default)
    }

    /// Whether a stream of the device has had work. Early releases say that none has.
    fn is_active(&self, ordinal: u32) -> bool {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: the outputs are valid. A `hipDevice_t` is the ordinal.
        unsafe { self.hipDevicePrimaryCtxGetState(ordinal as c_int, &mut flags, &mut active) }
            .is_ok()
            && active != 0
    }

    fn retain_context(&self, ordinal: u32) -> Result<ContextHandle> {
        // SAFETY: an ordinal is valid for as long as the process lives, or else refused.
        Ok(unsafe { ContextHandle::new(ordinal as usize) })
    }

    unsafe fn release_context(&self, _: u32) -> Result<()> {
        Ok(())
    }

    fn enter(&self, context: &ContextHandle) -> Result<usize> {
        let (wanted, mut previous) = (context.raw() as c_int, 0);
        // SAFETY: the output is valid, and the runtime checks the ordinal.
        unsafe {
            self.hipGetDevice(&mut previous)?;
            if previous == wanted {
                return Ok(UNCHANGED);
            }
            self.hipSetDevice(wanted)?;
        }
        Ok(previous as usize)
    }

    fn leave(&self, previous: usize) -> Result<()> {
        if previous != UNCHANGED {
            // SAFETY: the runtime checks the ordinal.
            unsafe { self.hipSetDevice(previous as c_int)? };
        }
        Ok(())
    }
}
