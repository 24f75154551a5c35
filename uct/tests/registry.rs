//! The registry and the tables cope with modules that misbehave, or that are older or newer.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr;

use ucs::settings::Settings;
use uct::abi::{self, Array, Linked, Output, Status, Visitor};
use uct::plugin::{Domain, NoInterface, Services};
use uct::{Attributes, Capabilities, Device, ErrorKind, Reach, Registry, Result};

struct Inert<const PANICS: bool>;

impl<const PANICS: bool> Domain for Inert<PANICS> {
    const NAME: &str = if PANICS { "panics" } else { "inert" };
    type Interface = NoInterface;

    fn open(_: &Services<'_>) -> Result<Self> {
        assert!(!PANICS, "the driver is on fire");
        Ok(Self)
    }

    fn attributes(&self) -> Attributes {
        Attributes::new(Capabilities::empty(), Reach::WORKER)
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(Vec::new())
    }
}

uct::module!(unsafe "first": Inert<false>, Inert<true>);
uct::module!(unsafe "second": Inert<false>);

unsafe extern "C" fn open(_: *const abi::Services, _: *mut *mut c_void, _: Output) -> Status {
    0
}

unsafe extern "C" fn attributes(_: *mut c_void, _: *mut Attributes, _: Output) -> Status {
    0
}

unsafe extern "C" fn devices(_: *mut c_void, _: Visitor<abi::Device>, _: Output) -> Status {
    0
}

/// A table whose size ends before `devices`, so that the function there must not be seen.
const SHORT_TABLE: abi::DomainTable = abi::DomainTable {
    size: offset_of!(abi::DomainTable, devices),
    attributes: Some(attributes),
    devices: Some(devices),
    // SAFETY: zeros are a size of 0 and null functions.
    ..unsafe { std::mem::zeroed() }
};

const fn module(major_version: u32) -> abi::Module {
    const COMPONENTS: &[*const abi::Component] = &[&abi::Component {
        size: size_of::<abi::Component>(),
        name: Array::new(b"short"),
        settings: None,
        open: Some(open),
        domain: &SHORT_TABLE,
        interface: ptr::null(),
    }];
    let components = Array::new(COMPONENTS);
    abi::Module { size: size_of::<abi::Module>(), major_version, components, set_logger: None }
}

static OLDER: abi::Module = module(abi::MAJOR_VERSION);
static FOREIGN: abi::Module = module(abi::MAJOR_VERSION + 1);

// SAFETY: the tables follow the ABI.
inventory::submit!(unsafe { Linked::new("older", &OLDER) });
// SAFETY: as above.
inventory::submit!(unsafe { Linked::new("foreign", &FOREIGN) });

fn failure_of(module: &str) -> String {
    let registry = Registry::linked();
    registry.failures().iter().find(|failure| failure.name == module).unwrap().reason.clone()
}

#[test]
fn a_panic_in_open_is_an_error_that_spares_other_components() {
    let registry = Registry::linked();
    let error = registry.component("panics").unwrap().open(&Settings::empty()).unwrap_err();
    assert_eq!(error.to_string(), "the plugin panicked: the driver is on fire");
    assert!(registry.component("inert").unwrap().open(&Settings::empty()).is_ok());
}

#[test]
fn the_second_module_with_a_name_is_passed_over() {
    assert_eq!(Registry::linked().component("inert").unwrap().module(), "first");
    assert_eq!(failure_of("second"), "module first already provides a transport named inert");
}

#[test]
fn functions_beyond_a_shorter_table_are_unsupported() {
    let domain = Registry::linked().component("short").unwrap().open(&Settings::empty()).unwrap();
    assert_eq!(domain.devices().unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(domain.interface().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_module_of_another_major_version_is_passed_over() {
    assert!(failure_of("foreign").contains("built for plugin ABI 2"));
}
