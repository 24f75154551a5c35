//! The C tables of a [`Domain`].
//!
//! Each function relies on the ABI's rules: `this` is the pointer that `open` gave out, and every
//! other pointer is valid for the call.

use std::ffi::c_void;
use std::os::fd::{BorrowedFd, IntoRawFd};

use ucs::memory::{MemoryInfo, MemoryKind, MemoryType, PciAddress};

use super::guard::{fallible, infallible, role};
use super::{Domain, Services, interface_table, services};
use crate::abi::{
    self, Array, Output, Registered, Status, Visitor, read_versioned, write_versioned,
};
use crate::{Attributes, Dmabuf, RegisterRequest, Span};

/// The table of a module.
pub const fn module(components: &'static [*const abi::Component]) -> abi::Module {
    abi::Module {
        size: size_of::<abi::Module>(),
        major_version: abi::MAJOR_VERSION,
        components: Array::new(components),
        set_logger: Some(services::set_logger),
    }
}

/// The table of the component `D`.
pub const fn component<D: Domain>() -> *const abi::Component {
    const {
        &abi::Component {
            size: size_of::<abi::Component>(),
            name: Array::from_text(D::NAME),
            settings: Some(settings::<D>),
            open: Some(open::<D>),
            domain: const { &table::<D>() },
            interface: const { &interface_table::table::<D::Interface>() },
        }
    }
}

const fn table<D: Domain>() -> abi::DomainTable {
    abi::DomainTable {
        size: size_of::<abi::DomainTable>(),
        close: Some(close::<D>),
        attributes: Some(attributes::<D>),
        devices: Some(devices::<D>),
        open_interface: Some(open_interface::<D>),
        allocation_id: Some(allocation_id::<D>),
        describe: Some(describe::<D>),
        export_dmabuf: Some(export_dmabuf::<D>),
        allocate: Some(allocate::<D>),
        free: Some(free::<D>),
        register_memory: Some(register::<D>),
        deregister_memory: Some(deregister::<D>),
        export_memory: Some(export::<D>),
        import_memory: Some(import::<D>),
        unmap: Some(unmap::<D>),
        is_dormant: Some(is_dormant::<D>),
    }
}

unsafe fn domain<'a, D>(this: *mut c_void) -> &'a D {
    // SAFETY: by the ABI's rules.
    unsafe { &*this.cast() }
}

unsafe fn read_memory(memory: *const MemoryInfo) -> MemoryInfo {
    // SAFETY: by the ABI's rules.
    unsafe { read_versioned(memory, MemoryInfo::new(MemoryType::HOST, 0, 0, 0)) }
}

unsafe fn borrow_descriptor<'a>(descriptor: i32) -> Option<BorrowedFd<'a>> {
    // SAFETY: by the ABI's rules.
    (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })
}

unsafe extern "C" fn settings<D: Domain>(visitor: Visitor<abi::Setting>) {
    for declaration in D::SETTINGS {
        let fallbacks = declaration.fallbacks.join(",");
        let setting = abi::Setting {
            size: size_of::<abi::Setting>(),
            name: Array::from_text(declaration.name),
            fallbacks: Array::from_text(&fallbacks),
            default_value: Array::from_text(declaration.default),
            help: Array::from_text(declaration.help),
        };
        // SAFETY: by the ABI's rules.
        unsafe { (visitor.visit)(visitor.context, &setting) };
    }
}

unsafe extern "C" fn open<D: Domain>(
    services: *const abi::Services,
    opened: *mut *mut c_void,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || D::open(&Services::new(&*services)).map(|domain| give(domain, opened)))
    }
}

/// Hands `value` to the caller, who gives it back to [`close`].
unsafe fn give<T>(value: T, this: *mut *mut c_void) {
    // SAFETY: by the ABI's rules.
    unsafe { *this = Box::into_raw(Box::new(value)).cast() }
}

pub(super) unsafe extern "C" fn close<T>(this: *mut c_void) {
    // SAFETY: `this` is the box of `give`, and is closed once.
    infallible((), || drop(unsafe { Box::from_raw(this.cast::<T>()) }));
}

unsafe extern "C" fn attributes<D: Domain>(
    this: *mut c_void,
    attributes: *mut Attributes,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            write_versioned(attributes, domain::<D>(this).attributes());
            Ok(())
        })
    }
}

unsafe extern "C" fn devices<D: Domain>(
    this: *mut c_void,
    visitor: Visitor<abi::Device>,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            for device in domain::<D>(this).devices()? {
                let item = abi::Device {
                    size: size_of::<abi::Device>(),
                    name: Array::from_text(&device.name),
                    details: Array::from_text(&device.details),
                    pci: device.pci.unwrap_or(PciAddress::NONE),
                };
                (visitor.visit)(visitor.context, &item);
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn open_interface<D: Domain>(
    this: *mut c_void,
    opened: *mut *mut c_void,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || domain::<D>(this).interface().map(|interface| give(interface, opened)))
    }
}

unsafe extern "C" fn allocation_id<D: Domain>(
    this: *mut c_void,
    address: usize,
    id: *mut u64,
) -> bool {
    // SAFETY: by the ABI's rules.
    unsafe {
        infallible(None, || domain::<D>(this).detector()?.allocation_id(address))
            .map(|found| *id = found)
            .is_some()
    }
}

unsafe extern "C" fn is_dormant<D: Domain>(this: *mut c_void) -> bool {
    // SAFETY: by the ABI's rules.
    unsafe { infallible(false, || domain::<D>(this).detector().is_some_and(|it| it.is_dormant())) }
}

unsafe extern "C" fn describe<D: Domain>(
    this: *mut c_void,
    address: usize,
    memory: *mut MemoryInfo,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            role(domain::<D>(this).detector())?
                .describe(address)
                .map(|info| write_versioned(memory, info))
        })
    }
}

unsafe extern "C" fn export_dmabuf<D: Domain>(
    this: *mut c_void,
    span: Span,
    descriptor: *mut i32,
    offset: *mut u64,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            let dmabuf = role(domain::<D>(this).detector())?.export_dmabuf(span)?;
            (*offset, *descriptor) = (dmabuf.offset, dmabuf.descriptor.into_raw_fd());
            Ok(())
        })
    }
}

unsafe extern "C" fn allocate<D: Domain>(
    this: *mut c_void,
    kind: MemoryKind,
    device: i32,
    length: usize,
    memory: *mut MemoryInfo,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            let allocator = role(domain::<D>(this).allocator())?;
            allocator
                .allocate(kind, device.try_into().ok(), length)
                .map(|info| write_versioned(memory, info))
        })
    }
}

unsafe extern "C" fn free<D: Domain>(this: *mut c_void, memory: *const MemoryInfo) {
    // SAFETY: by the ABI's rules.
    infallible(None, || unsafe {
        domain::<D>(this).allocator().map(|allocator| allocator.free(&read_memory(memory)))
    });
}

unsafe extern "C" fn register<D: Domain>(
    this: *mut c_void,
    request: *const abi::Register,
    registered: *mut Registered,
    key: Output,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            let abi::Register { memory, span, dmabuf_offset: offset, dmabuf, rights, .. } =
                *request;
            let dmabuf = borrow_descriptor(dmabuf).map(|descriptor| Dmabuf { descriptor, offset });
            let request = RegisterRequest { memory: &read_memory(memory), span, rights, dmabuf };
            let mut bytes = Vec::new();
            write_versioned(
                registered,
                role(domain::<D>(this).registrar())?.register(&request, &mut bytes)?,
            );
            key.put(&bytes);
            Ok(())
        })
    }
}

unsafe extern "C" fn deregister<D: Domain>(this: *mut c_void, handle: u64) {
    // SAFETY: by the ABI's rules.
    infallible(None, || unsafe {
        domain::<D>(this).registrar().map(|registrar| registrar.deregister(handle))
    });
}

unsafe extern "C" fn export<D: Domain>(
    this: *mut c_void,
    memory: *const MemoryInfo,
    key: Output,
    descriptor: *mut i32,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            let export = role(domain::<D>(this).mapper())?.export(&read_memory(memory))?;
            key.put(&export.key);
            *descriptor = export.descriptor.map_or(-1, IntoRawFd::into_raw_fd);
            Ok(())
        })
    }
}

unsafe extern "C" fn import<D: Domain>(
    this: *mut c_void,
    key: Array,
    descriptor: i32,
    device: i32,
    mapped: *mut Registered,
    reason: Output,
) -> Status {
    // SAFETY: by the ABI's rules.
    unsafe {
        fallible(reason, || {
            let mapper = role(domain::<D>(this).mapper())?;
            let mapping =
                mapper.import(key.get(), borrow_descriptor(descriptor), device.try_into().ok())?;
            write_versioned(mapped, mapping);
            Ok(())
        })
    }
}

unsafe extern "C" fn unmap<D: Domain>(this: *mut c_void, handle: u64) {
    // SAFETY: by the ABI's rules.
    infallible(None, || unsafe { domain::<D>(this).mapper().map(|mapper| mapper.unmap(handle)) });
}
