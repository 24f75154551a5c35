//! A component that is not open yet.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ucs::memory::PciAddress;
use ucs::settings::{Declaration, Lookup};
use ucs::topology::Topology;

use super::{Domain, entry};
use crate::Result;
use crate::abi::{self, Array, Output, Visitor, call, read_versioned};

/// A transport by name, from a module that is linked or loaded.
#[derive(Clone, Debug)]
pub struct Component {
    name: String,
    module: String,
    table: abi::Component,
    pub(super) domain: abi::DomainTable,
    pub(super) interface: abi::InterfaceTable,
}

// SAFETY: the pointers lead to constant tables of a module that is never unloaded.
unsafe impl Send for Component {}
// SAFETY: as for `Send`.
unsafe impl Sync for Component {}

/// The declaration of a setting, from any module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingInfo {
    /// Its full name.
    pub name: String,
    /// Less specific names that also set it, in the order tried.
    pub fallbacks: Vec<String>,
    /// Its value when it is not set.
    pub default: String,
    /// What it does.
    pub help: String,
}

impl From<&Declaration> for SettingInfo {
    fn from(declaration: &Declaration) -> Self {
        Self {
            name: declaration.name.into(),
            fallbacks: declaration.fallbacks.iter().map(|&name| name.into()).collect(),
            default: declaration.default.into(),
            help: declaration.help.into(),
        }
    }
}

impl Component {
    /// # Safety
    /// `table` is a component of a module that follows the ABI.
    pub(crate) unsafe fn new(table: *const abi::Component, module: &str) -> Self {
        let empty = abi::Component {
            size: size_of::<abi::Component>(),
            name: Array::new(&[]),
            settings: None,
            open: None,
            domain: ptr::null(),
            interface: ptr::null(),
        };
        let domain = abi::DomainTable { size: size_of::<abi::DomainTable>(), ..Default::default() };
        let interface =
            abi::InterfaceTable { size: size_of::<abi::InterfaceTable>(), ..Default::default() };
        // SAFETY: the tables start with their sizes and live for ever.
        unsafe {
            let table = read_versioned(table, empty);
            Self {
                name: table.name.text(),
                module: module.into(),
                domain: if table.domain.is_null() {
                    domain
                } else {
                    read_versioned(table.domain, domain)
                },
                interface: if table.interface.is_null() {
                    interface
                } else {
                    read_versioned(table.interface, interface)
                },
                table,
            }
        }
    }

    /// Its name in `UCX_TLS`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of its module.
    pub fn module(&self) -> &str {
        &self.module
    }

    /// The settings that it declares.
    pub fn settings(&self) -> Vec<SettingInfo> {
        let mut settings = Vec::new();
        // SAFETY: the module lends each item for the visit.
        let mut visit = |setting: *const abi::Setting| unsafe {
            settings.push(SettingInfo {
                name: (*setting).name.text(),
                fallbacks: (*setting)
                    .fallbacks
                    .text()
                    .split_terminator(',')
                    .map(Into::into)
                    .collect(),
                default: (*setting).default_value.text(),
                help: (*setting).help.text(),
            });
        };
        if let Some(list) = self.table.settings {
            // SAFETY: the visitor outlives the call.
            unsafe { list(Visitor::new(&mut visit)) };
        }
        settings
    }

    /// Opens a domain.
    pub fn open(&self, settings: &dyn Lookup) -> Result<Arc<Domain>> {
        let open = entry(self.table.open)?;
        let context = ptr::from_ref(&settings).cast_mut().cast();
        let services =
            abi::Services { size: size_of::<abi::Services>(), context, setting, distance };
        let mut this = ptr::null_mut();
        // SAFETY: the services outlive the call, and on success `this` is this component's domain.
        unsafe {
            let _ = call(|reason| open(&services, &mut this, reason))?;
            Domain::new(self.clone(), this)
        }
    }
}

unsafe extern "C" fn setting(
    context: *mut c_void,
    name: Array,
    value: Output,
    origin: Output,
) -> bool {
    // SAFETY: `context` is the reference of `Component::open`, and the module lends the rest.
    unsafe {
        let Some(entry) = (*context.cast::<&dyn Lookup>()).lookup(&name.text()) else {
            return false;
        };
        value.put(entry.value.as_bytes());
        origin.put(entry.origin.as_bytes());
    }
    true
}

extern "C" fn distance(from: PciAddress, to: PciAddress) -> u32 {
    Topology::system().distance(from, to) as u32
}
