//! The C ABI between Ucxide and its modules.
//!
//! - A module `libuct_NAME.so` exports one data symbol, `uct_module_NAME`, which is a [`Module`].
//! - A table or struct that starts with `size` only grows. Each side reads the smaller of the two
//!   sizes and gives missing fields their defaults. A null function is an unsupported operation.
//!   A new field starts at or after the old size: one in the old padding would leave it the same.
//! - A [`Status`] is 0 for done, 1 for pending, 2 for busy, or a negative [`crate::ErrorKind`]. A
//!   function that fails writes the cause, in UTF-8, to its `reason`.
//! - Pointers are borrowed for the call. Nothing allocated on one side is freed on the other, and
//!   nothing unwinds. A descriptor that is returned or reported changes owner; one that is passed
//!   as an argument does not. -1 is no descriptor.
//! - Domain functions may run on any threads at once. Calls to one interface never overlap,
//!   though they may come from different threads, and none is made from within an event.
//!
//! Each function means what its namesake in [`crate::plugin`] means.

mod tables;
mod values;

pub use tables::{Component, DomainTable, Events, InterfaceTable, Logger, Module, Services};
pub use values::{
    Access, Array, Bytes, Device, Output, Register, Registered, Setting, Status, Visitor,
};
pub(crate) use values::{Reason, call, read_versioned, write_versioned};

/// A module with another major version is refused. Within one, the sizes tell versions apart.
pub const MAJOR_VERSION: u32 = 1;

/// A module that is linked into the program, as `inventory` collects it.
#[derive(Debug)]
pub struct Linked(pub(crate) &'static str, pub(crate) &'static Module);

impl Linked {
    /// Offers `module` to every registry under `name`.
    ///
    /// # Safety
    /// The module follows this ABI.
    pub const unsafe fn new(name: &'static str, module: &'static Module) -> Self {
        Self(name, module)
    }
}

inventory::collect!(Linked);
