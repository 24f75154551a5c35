//! Devices and their contexts.

use ucs::memory::PciAddress;
use uct::Result;

use super::ContextHandle;

/// What a device is.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// What code must be compiled for, such as `sm_90` or `gfx90a:sramecc+:xnack-`.
    pub architecture: String,
    /// The threads of a warp, or wavefront.
    pub warp_size: u32,
    /// Its multiprocessors, or compute units.
    pub multiprocessors: u32,
    /// The alignment in bytes that suits every use of its memory.
    pub alignment: usize,
    /// It shares the host's memory.
    pub integrated: bool,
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

impl Properties {
    /// The facts for users, as lines of `name: value`.
    pub(crate) fn details(&self) -> String {
        let Self { name, architecture, warp_size, multiprocessors, alignment, .. } = self;
        let (memory, integrated) = (self.memory >> 20, if self.integrated { "yes" } else { "no" });
        format!(
            "name: {name}\narchitecture: {architecture}\nwarp size: {warp_size}\n\
             multiprocessors: {multiprocessors}\nmemory: {memory} MiB\n\
             alignment: {alignment} B\nintegrated: {integrated}"
        )
    }
}

/// A driver's text as one line, whatever its bytes and whether or not a zero ends it.
pub fn printable(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).replace(char::is_control, "\u{fffd}")
}

/// Finds devices and switches among them. No call needs a context.
pub trait Devices {
    /// How many devices the process sees.
    fn device_count(&self) -> Result<u32>;

    /// Describes a device, without making a context on it.
    fn properties(&self, ordinal: u32) -> Result<Properties>;

    /// The calling thread's device, if it has chosen one.
    fn current_device(&self) -> Option<u32>;

    /// The context that the application has chosen for the calling thread, for use during this call
    /// of the application's.
    fn current_context(&self) -> Option<ContextHandle>;

    /// Whether the process has a context on this device already.
    fn is_active(&self, ordinal: u32) -> bool;

    /// Takes a reference to the device's context, which is made if need be.
    fn retain_context(&self, ordinal: u32) -> Result<ContextHandle>;

    /// Gives up such a reference.
    ///
    /// # Safety
    /// Neither the handle nor anything made in the context through it is used again.
    unsafe fn release_context(&self, ordinal: u32) -> Result<()>;

    /// A number that changes when a reset of the device destroys its retained `context`, or `None`
    /// until that has been made anew. It is asked before every use of the context.
    fn context_id(&self, _ordinal: u32, _context: &ContextHandle) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    /// Makes a context current in this thread. The result is for [`Devices::leave`].
    fn enter(&self, context: &ContextHandle) -> Result<usize>;

    /// Undoes the thread's latest [`Devices::enter`], which returned `previous`.
    fn leave(&self, previous: usize) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn any_bytes_make_one_printable_line() {
        assert_eq!(printable(b"MI210\0junk"), "MI210");
        assert_eq!(printable(b"a\xffb\nc\x1b"), "a\u{fffd}b\u{fffd}c\u{fffd}");
        assert_eq!(printable(b""), "");
    }
}
