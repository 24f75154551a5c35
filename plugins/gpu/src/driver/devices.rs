//! Devices and their contexts.

use ucs::memory::PciAddress;
use uct::Result;

use super::ContextHandle;

/// What a device is.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// Names the device in every process, whatever its ordinal there.
    pub uuid: [u8; 16],
    /// Where it is, or [`PciAddress::NONE`].
    pub pci: PciAddress,
    /// Its memory in bytes.
    pub memory: usize,
    /// Other devices see its memory through a window that whole allocations would soon fill.
    pub small_bar: bool,
    /// Its kernels address pinned host memory by the host's own pointers.
    pub kernels_reach_host: bool,
}

/// Finds devices and switches among them. No call needs a context.
pub trait Devices {
    /// How many devices the process sees.
    fn device_count(&self) -> Result<u32>;

    /// Describes a device, without making a context on it.
    fn properties(&self, ordinal: u32) -> Result<Properties>;

    /// The calling thread's device, if it has chosen one.
    fn current_device(&self) -> Option<u32>;

    /// Whether the process has a context on this device already.
    fn is_active(&self, ordinal: u32) -> bool;

    /// Takes a reference to the device's context, which is made if need be.
    fn retain_context(&self, ordinal: u32) -> Result<ContextHandle>;

    /// Gives up such a reference.
    ///
    /// # Safety
    /// Neither the handle nor anything made in the context through it is used again.
    unsafe fn release_context(&self, ordinal: u32) -> Result<()>;

    /// Makes a context current in this thread. The result is for [`Devices::leave`].
    fn enter(&self, context: &ContextHandle) -> Result<usize>;

    /// Undoes the thread's latest [`Devices::enter`], which returned `previous`.
    fn leave(&self, previous: usize) -> Result<()>;
}
