//! An open memory domain.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use ucs::fork::Birth;
use ucs::memory::{MemoryInfo, MemoryKind};

use super::{Allocation, Component, Interface, Mapping, Registration, entry};
use crate::abi::{self, Array, Output, Registered, Visitor, call};
use crate::{
    Attributes, Capabilities, Device, Dmabuf, Error, ErrorKind, Export, Reach, RegisterRequest,
    Result, Span,
};

/// A component, open for one context. All that is made from it keeps it alive.
#[derive(Debug)]
pub struct Domain {
    pub(super) component: Component,
    pub(super) this: *mut c_void,
    pub(super) birth: Birth,
    attributes: Attributes,
}

// SAFETY: the ABI lets any threads call a domain at once.
unsafe impl Send for Domain {}
// SAFETY: as for `Send`.
unsafe impl Sync for Domain {}

impl Domain {
    /// # Safety
    /// `this` is an open domain of `component`, which the result then owns.
    pub(super) unsafe fn new(component: Component, this: *mut c_void) -> Result<Arc<Self>> {
        let attributes = Attributes::new(Capabilities::empty(), Reach::WORKER);
        let mut domain = Self { component, this, birth: Birth::now(), attributes };
        let describe = entry(domain.table().attributes)?;
        // SAFETY: the domain is open, and the output outlives the call.
        let _ = call(|reason| unsafe { describe(this, &mut domain.attributes, reason) })?;

        let Attributes { max_message, max_key, .. } = domain.attributes;
        if domain.attributes.can(Capabilities::MESSAGES) && max_message < Attributes::LEAST_MESSAGE
        {
            let reason = format!(
                "its messages hold {max_message} bytes, but {} are needed",
                Attributes::LEAST_MESSAGE
            );
            return Err(Error::new(ErrorKind::Invalid, reason));
        }
        if max_key > Attributes::MOST_KEY {
            let reason =
                format!("its keys take {max_key} bytes, but the limit is {}", Attributes::MOST_KEY);
            return Err(Error::new(ErrorKind::Invalid, reason));
        }
        Ok(Arc::new(domain))
    }

    pub(super) fn table(&self) -> &abi::DomainTable {
        &self.component.domain
    }

    /// Its name in `UCX_TLS`.
    pub fn name(&self) -> &str {
        self.component.name()
    }

    /// What it can do.
    #[inline]
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// Its devices, or why there are none. This may start a driver.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let list = entry(self.table().devices)?;
        let mut devices = Vec::new();
        // SAFETY: the module lends each item for the visit.
        let mut visit = |device: *const abi::Device| unsafe {
            let abi::Device { name, details, pci, .. } = *device;
            let mut device = Device::new(name.text());
            (device.pci, device.details) = (pci.known(), details.text());
            devices.push(device);
        };
        // SAFETY: the domain is open, and the visitor outlives the call.
        let _ = call(|reason| unsafe { list(self.this, Visitor::new(&mut visit), reason) })?;
        Ok(devices)
    }

    /// Opens the state of one worker.
    pub fn interface(self: &Arc<Self>) -> Result<Interface> {
        let open = entry(self.table().open_interface)?;
        let mut this = ptr::null_mut();
        // SAFETY: the domain is open, and on success `this` is its interface.
        unsafe {
            call(|reason| open(self.this, &mut this, reason))
                .map(|_| Interface::new(Arc::clone(self), this))
        }
    }

    /// The id of the allocation that holds `address` now, if that is this domain's memory.
    pub fn allocation_id(&self, address: usize) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the domain is open, and the output outlives the call.
        unsafe { self.table().allocation_id?(self.this, address, &mut id) }.then_some(id)
    }

    /// Whether [`Domain::allocation_id`] will find nothing until the process loads another library.
    pub fn is_dormant(&self) -> bool {
        // SAFETY: the domain is open.
        self.table().is_dormant.is_some_and(|is_dormant| unsafe { is_dormant(self.this) })
    }

    /// Describes the allocation that holds `address`.
    pub fn describe(&self, address: usize) -> Result<MemoryInfo> {
        let describe = entry(self.table().describe)?;
        let mut memory = MemoryInfo::new(self.attributes.memory_type, 0, 0, 0);
        // SAFETY: the domain is open, and the output outlives the call.
        call(|reason| unsafe { describe(self.this, address, &mut memory, reason) }).map(|_| memory)
    }

    /// Makes a dma-buf that covers `span`.
    pub fn export_dmabuf(&self, span: Span) -> Result<Dmabuf> {
        let export = entry(self.table().export_dmabuf)?;
        let (mut descriptor, mut offset) = (-1, 0);
        // SAFETY: the domain is open, the outputs outlive the call, and the descriptor is ours.
        unsafe {
            let _ = call(|reason| export(self.this, span, &mut descriptor, &mut offset, reason))?;
            Ok(Dmabuf { descriptor: entry(own(descriptor))?, offset })
        }
    }

    /// Allocates at least `length` zeroed bytes, on `device` or else the default one.
    pub fn allocate(
        self: &Arc<Self>,
        kind: MemoryKind,
        device: Option<u32>,
        length: usize,
    ) -> Result<Allocation> {
        let allocate = entry(self.table().allocate)?;
        let mut memory = MemoryInfo::new(self.attributes.memory_type, 0, 0, 0);
        // SAFETY: the domain is open, and the output outlives the call.
        let _ = call(|reason| unsafe {
            allocate(self.this, kind, ordinal(device), length.max(1), &mut memory, reason)
        })?;
        Ok(Allocation { domain: Arc::clone(self), memory })
    }

    /// Registers memory.
    ///
    /// # Safety
    /// The memory is as described, and outlives the registration.
    pub unsafe fn register(
        self: &Arc<Self>,
        request: &RegisterRequest<'_>,
    ) -> Result<Registration> {
        let register = entry(self.table().register_memory)?;
        let request = abi::Register {
            size: size_of::<abi::Register>(),
            memory: request.memory,
            span: request.span,
            dmabuf_offset: request.dmabuf.as_ref().map_or(0, |dmabuf| dmabuf.offset),
            dmabuf: request.dmabuf.as_ref().map_or(-1, |dmabuf| dmabuf.descriptor.as_raw_fd()),
            rights: request.rights,
        };
        let (mut made, mut key) = (Registered::new(0, request.span), Vec::new());
        // SAFETY: the domain is open, the caller vouches for the memory, and the rest outlives the call.
        let _ = call(|reason| unsafe {
            register(self.this, &request, &mut made, Output::to(&mut key), reason)
        })?;
        Ok(Registration { domain: Arc::clone(self), made, key })
    }

    /// Exports an allocation for another process to map.
    ///
    /// # Safety
    /// `memory` describes a live allocation, which the importer will be able to write.
    pub unsafe fn export(&self, memory: &MemoryInfo) -> Result<Export> {
        let export = entry(self.table().export_memory)?;
        let (mut key, mut descriptor) = (Vec::new(), -1);
        // SAFETY: the domain is open, the outputs outlive the call, and the descriptor is ours.
        unsafe {
            let _ = call(|reason| {
                export(self.this, memory, Output::to(&mut key), &mut descriptor, reason)
            })?;
            Ok(Export { key, descriptor: own(descriptor) })
        }
    }

    /// Maps the allocation behind a peer's key, for copies by `device`.
    pub fn import(
        self: &Arc<Self>,
        key: &[u8],
        descriptor: Option<BorrowedFd<'_>>,
        device: Option<u32>,
    ) -> Result<Mapping> {
        let import = entry(self.table().import_memory)?;
        let descriptor = descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd());
        let mut made = Registered::new(0, Span::default());
        // SAFETY: the domain is open, and the arguments outlive the call.
        let _ = call(|reason| unsafe {
            import(self.this, Array::new(key), descriptor, ordinal(device), &mut made, reason)
        })?;
        Ok(Mapping { domain: Arc::clone(self), made })
    }

    /// A function that releases something, unless this is a forked child: the parent still uses it.
    pub(super) fn releasing<F>(&self, function: Option<F>) -> Option<F> {
        function.filter(|_| !self.birth.inherited())
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        if let Some(close) = self.releasing(self.table().close) {
            // SAFETY: all that was made from the domain held it alive, so nothing is left.
            unsafe { close(self.this) }
        }
    }
}

fn ordinal(device: Option<u32>) -> i32 {
    device.map_or(-1, |device| device.try_into().unwrap_or(i32::MAX))
}

/// # Safety
/// `descriptor` is negative, or open and owned by nobody else.
pub(super) unsafe fn own(descriptor: i32) -> Option<OwnedFd> {
    // SAFETY: the caller vouches for the descriptor.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })
}
