//! Devices and their primary contexts.

use std::ffi::{c_int, c_uint};
use std::path::Path;
use std::{fs, ptr};

use cuda_driver_sys::CUdevice_attribute::{self, *};
use cuda_driver_sys::CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED;
use cuda_driver_sys::{CUcontext, CUdevice, CUuuid};
use ucs::memory::PciAddress;
use uct::Result;
use uct_gpu::driver::{ContextHandle, Devices, Properties, printable};

use crate::api::Cuda;

/// The window onto their memory that cards without a resizable BAR have.
const SMALL_BAR: u64 = 256 << 20;

impl Cuda {
    pub fn device(&self, ordinal: u32) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: the output is valid, and the driver checks the ordinal.
        unsafe { self.cuDeviceGet(&mut device, ordinal as c_int)? };
        Ok(device)
    }

    /// An attribute of a device, or 0 if the driver does not know it.
    fn attribute(&self, ordinal: u32, attribute: c_uint) -> u32 {
        let Ok(device) = self.device(ordinal) else { return 0 };
        let mut value = 0;
        // SAFETY: the output is valid, and the driver checks the attribute.
        unsafe { self.cuDeviceGetAttribute(&mut value, attribute, device) }
            .map_or(0, |()| value as u32)
    }

    /// Whether a device has a feature.
    pub fn supports(&self, ordinal: u32, attribute: c_uint) -> bool {
        self.attribute(ordinal, attribute) != 0
    }

    /// Whether `context` is the device's primary one. This does not make that context.
    pub fn is_primary(&self, ordinal: u32, context: usize) -> bool {
        self.is_active(ordinal)
            && self.retain_context(ordinal).is_ok_and(|primary| {
                // SAFETY: the reference was taken just now, and nothing was made through it.
                let released = unsafe { self.release_context(ordinal) };
                released.is_ok() && primary.raw() == context
            })
    }
}

impl Devices for Cuda {
    fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the output is valid.
        unsafe { self.cuDeviceGetCount(&mut count)? };
        Ok(count as u32)
    }

    fn properties(&self, ordinal: u32) -> Result<Properties> {
        let device = self.device(ordinal)?;
        let (mut name, mut pci, mut uuid, mut memory) =
            ([0_u8; 256], [0_u8; 32], CUuuid::default(), 0);
        // SAFETY: the outputs are valid, and have the room that is stated.
        unsafe {
            self.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)?;
            self.cuDeviceTotalMem_v2(&mut memory, device)?;
            // Only the newer call tells the MIG instances of one card apart.
            self.cuDeviceGetUuid_v2(&mut uuid, device)
                .or_else(|_| self.cuDeviceGetUuid(&mut uuid, device))?;
            // A device that is on no PCI bus leaves the text empty.
            let _ = self.cuDeviceGetPCIBusId(pci.as_mut_ptr().cast(), pci.len() as c_int, device);
        }
        let name = printable(&name);
        let pci = PciAddress::parse(&printable(&pci)).unwrap_or(PciAddress::NONE);
        let attribute = |which: CUdevice_attribute| self.attribute(ordinal, which as c_uint);
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        Ok(Properties {
            small_bar: has_small_bar(
                &name,
                &Path::new("/sys/bus/pci/devices").join(pci.to_string()),
            ),
            kernels_reach_host: attribute(
                CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
            ) != 0,
            architecture: format!("sm_{major}{minor}"),
            warp_size: attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            alignment: attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT) as usize,
            integrated: attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
            uuid: uuid.bytes.map(|byte| byte as u8),
            name,
            pci,
            memory,
        })
    }

    fn current_device(&self) -> Option<u32> {
        let mut current = 0;
        // SAFETY: the output is valid.
        unsafe { self.cuCtxGetDevice(&mut current) }.ok()?;
        (0..self.device_count().ok()?).find(|&ordinal| self.device(ordinal) == Ok(current))
    }

    fn current_context(&self) -> Option<ContextHandle> {
        let mut context = ptr::null_mut();
        // SAFETY: the output is valid, and the application keeps its thread's context during its call.
        unsafe {
            self.cuCtxGetCurrent(&mut context).ok()?;
            (!context.is_null()).then(|| ContextHandle::new(context as usize))
        }
    }

    fn is_active(&self, ordinal: u32) -> bool {
        let Ok(device) = self.device(ordinal) else { return false };
        let (mut flags, mut active) = (0, 0);
        // SAFETY: the outputs are valid.
        unsafe { self.cuDevicePrimaryCtxGetState(device, &mut flags, &mut active) }.is_ok()
            && active != 0
    }

    fn retain_context(&self, ordinal: u32) -> Result<ContextHandle> {
        let mut context = ptr::null_mut();
        // SAFETY: the output is valid, and the context lives until the reference is released.
        unsafe {
            self.cuDevicePrimaryCtxRetain(&mut context, self.device(ordinal)?)?;
            Ok(ContextHandle::new(context as usize))
        }
    }

    unsafe fn release_context(&self, ordinal: u32) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuDevicePrimaryCtxRelease_v2(self.device(ordinal)?) }?)
    }

    fn context_id(&self, ordinal: u32, context: &ContextHandle) -> Result<Option<u64>> {
        let mut id = 0;
        // SAFETY: the output is valid, and the handle of a primary context outlasts a reset.
        match unsafe { self.cuCtxGetId(context.raw() as CUcontext, &mut id) } {
            Ok(()) => Ok(Some(id)),
            Err(failure) if failure.is(CUDA_ERROR_CONTEXT_IS_DESTROYED) => Ok(None),
            // Before CUDA 12 a reset shows only until the device is used again.
            Err(failure) if failure.status.is_none() => Ok(self.is_active(ordinal).then_some(0)),
            Err(failure) => Err(failure.into()),
        }
    }

    fn enter(&self, context: &ContextHandle) -> Result<usize> {
        // SAFETY: the handle is valid.
        unsafe { self.cuCtxPushCurrent_v2(context.raw() as CUcontext)? };
        // The driver's own stack remembers the previous context.
        Ok(0)
    }

    fn leave(&self, _: usize) -> Result<()> {
        // SAFETY: the output is valid.
        Ok(unsafe { self.cuCtxPopCurrent_v2(&mut ptr::null_mut()) }?)
    }
}

/// The driver does not say, so this goes by the card's name and by its folder in sysfs.
fn has_small_bar(name: &str, folder: &Path) -> bool {
    let window = || {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        // In a sandbox the driver's address may be that of some other device.
        read("vendor").filter(|vendor| vendor.trim() == "0x10de")?;
        let resources = read("resource")?;
        let mut bounds = (resources.lines().nth(1)?.split_whitespace())
            .map(|number| u64::from_str_radix(number.trim_start_matches("0x"), 16).ok());
        let (first, last) = (bounds.next()??, bounds.next()??);
        last.checked_sub(first).filter(|&distance| distance > 0)
    };
    name.split([' ', '-']).any(|word| ["T4", "T4G"].contains(&word))
        || window().is_some_and(|distance| distance < SMALL_BAR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_bar_is_known_by_name_or_by_the_second_pci_resource() {
        let folder = tempfile::tempdir().unwrap();
        let small = |name| has_small_bar(name, folder.path());
        assert!(small("Tesla T4") && !small("NVIDIA T400") && !small("NVIDIA H100"));

        fs::write(folder.path().join("vendor"), "0x10de\n").unwrap();
        for (last, expected) in [("0x100fffffff", true), ("0x2fffffffff", false)] {
            let resources =
                format!("0xfa000000 0xfaffffff 0x40200\n0x1000000000 {last} 0x14220c\n");
            fs::write(folder.path().join("resource"), resources).unwrap();
            assert_eq!(small("NVIDIA card"), expected);
        }
    }
}
